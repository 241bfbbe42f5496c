"""Capturing one gateway's streams, clips and Hermes frames, for enrolment."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamverify.audio.files import read_audio
from streamverify.errors import AudioError
from streamverify.mqtt import hermes
from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.client import Connection, connect
from streamverify.mqtt.topics import Message, format_topic, parse_topic
from streamverify.mqtt.wire import Packet, Sequencer
from streamverify.pipeline.chunks import Source
from streamverify.service.capture import GatewayAudioSource
from streamverify.service.requests import Address, RequestError
from streamverify.service.settings import MAX_CLIP_S

_log = logging.getLogger(__name__)


@asynccontextmanager
async def capture_gateway(broker: Broker, address: Address) -> AsyncIterator[Source]:
    """Yield once the gateway has sent audio, which sets the source's sample rate."""
    source = GatewayAudioSource(str(address))
    filters = [format_topic(address, "audio/#"), format_topic(address, "clip/#")]
    if address.site == hermes.SITE:
        filters += hermes.create_frame_filters(address.gateway)
    async with connect(broker) as connection:
        connection.on_message = _AudioExtractor(source).handle_message
        await connection.subscribe(filters)
        _log.info("Waiting for audio from %s", address)
        watcher = asyncio.create_task(_report_disconnection(connection, source))
        try:
            await source.wait_for_audio()
            yield source
        finally:
            watcher.cancel()


async def _report_disconnection(connection: Connection, source: GatewayAudioSource) -> None:
    try:
        await connection.wait_until_lost()
    except Exception as error:
        source.fail(BrokerError(f"the recording was interrupted: {error}"))


class _AudioExtractor:
    def __init__(self, source: GatewayAudioSource) -> None:
        self._source = source
        self._selector = hermes.FrameSelector()
        self._sequencers: dict[int, Sequencer] = {}

    def handle_message(self, message: Message) -> None:
        if message.retain:
            return
        try:
            if not (topic := parse_topic(message.topic)):
                if self._selector.is_selected(message.topic):
                    frame = hermes.parse_frame(message.payload)
                    self._source.put(frame.samples, frame.sample_rate)
            elif topic.kind == "clip":
                self._source.put(*read_audio(message.payload, max_s=MAX_CLIP_S))
            else:
                self._handle_packet(Packet.decode(message.payload))
        except (RequestError, AudioError) as error:
            _log.warning("Skipping a message on %s: %s", message.topic, error)

    def _handle_packet(self, packet: Packet) -> None:
        sequencer = self._sequencers.get(packet.stream_id)
        if not sequencer or sequencer.is_restart(packet, 1):
            sequencer = self._sequencers[packet.stream_id] = Sequencer(packet)
        if (lost_count := sequencer.advance(packet)) is not None:
            self._source.put(packet.samples, packet.sample_rate, lost_count)
