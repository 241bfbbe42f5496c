"""From MQTT messages to the service's requests: topics, stream ids and Hermes utterances."""

import logging
import random
from collections import OrderedDict
from dataclasses import dataclass, field
from urllib.parse import unquote

from streamverify.features.grid import SAMPLE_RATE
from streamverify.mqtt import hermes
from streamverify.mqtt.topics import ROOT, GatewayTopic, Message, parse_claimed_name, parse_topic
from streamverify.mqtt.wire import Packet, Sequencer
from streamverify.service.requests import (
    MAX_AUDIO_AGE_S,
    MAX_ID_CHARACTERS,
    Address,
    Request,
    RequestError,
    Sink,
)
from streamverify.service.service import Service
from streamverify.service.settings import IDLE_TIMEOUT_S
from streamverify.service.stream import Stream

_log = logging.getLogger(__name__)
_MAX_TRACKED_STREAMS, _TRACKING_S = 64, 120.0  # per gateway, so that late packets reopen nothing
_MAX_REORDERING = 16  # packets
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 5.0, 15.0  # for a shed or refused continuous stream


def create_filters(sites: list[str], share_group: str | None, with_hermes: bool) -> list[str]:
    """An empty `sites` subscribes to all sites."""
    filters = [f"{ROOT}/{site}/+/audio/#" for site in sites or ["+"]]
    if share_group:
        filters.append(f"$share/{share_group}/{ROOT}/+/+/clip/#")
    else:
        filters += [f"{ROOT}/{site}/+/clip/#" for site in sites or ["+"]]
    if with_hermes:
        filters += [*hermes.create_frame_filters(), *hermes.BOUNDARY_TOPICS]
    return filters


@dataclass(slots=True)
class _PacketStream:
    stream: Stream
    topic: GatewayTopic
    sequencer: Sequencer
    last_packet_at: float
    retry_delay_s: float  # random, so that streams that were shed together return one by one
    has_last_packet: bool = False

    def is_replaced_by(self, packet: Packet, received_at: float) -> bool:
        """Return whether `packet`, which has this stream's id, starts another stream."""
        stream = self.stream
        if stream.is_open:
            return self.sequencer.is_restart(packet, _MAX_REORDERING)
        if self.sequencer.compute_offset(packet) < 0:
            return self.sequencer.is_restart(packet, 0)
        if self.has_last_packet:
            return True
        if not (stream.request.is_continuous and stream.abort_reason):
            return False
        return not stream.error or received_at - stream.last_audio_at >= self.retry_delay_s


@dataclass(slots=True)
class _Utterance:
    stream: Stream
    selector: hermes.FrameSelector = field(default_factory=hermes.FrameSelector)
    channel_shape: tuple[int, ...] | None = None  # None until the first frame


class MessageAdapter:
    """A gateway has one stream or utterance at a time: a new one ends the previous one."""

    def __init__(self, service: Service, sink: Sink) -> None:
        self._service, self._sink = service, sink
        self._streams: dict[Address, OrderedDict[int, _PacketStream]] = {}  # the current one last
        self._utterances: dict[str, _Utterance] = {}  # by Hermes site id

    def handle_message(self, message: Message, received_at: float) -> None:
        if message.retain:  # the broker may replay it at any time
            return
        address = None
        try:
            if message.topic.startswith(hermes.FRAME_PREFIX):
                utterance = self._utterances.get(hermes.get_site_id(message.topic))
                if utterance and utterance.stream.is_open:
                    address = utterance.stream.request.address
                    self._handle_frame(utterance, message, received_at)
            elif topic := parse_topic(message.topic):
                address = topic.address
                if topic.kind == "audio" and len(topic.levels) <= 1:
                    self._handle_packet(topic, Packet.decode(message.payload), received_at)
                else:
                    self._handle_clip(topic, message.payload, received_at)
            elif boundary := hermes.parse_boundary(message):
                address = boundary.address
                self._handle_boundary(boundary)
        except Exception as error:
            if not isinstance(error, RequestError):
                _log.error("A message of %s failed: %r", address, error, exc_info=error)
                error = RequestError("internal", "the service failed on this message")
            if address:
                self._service.report_error(address, error, self._sink)

    def prune_streams(self) -> None:
        """Free the state of gateways that have stopped sending."""
        min_time = self._service.clock() - _TRACKING_S
        self._streams = {
            address: streams
            for address, streams in self._streams.items()
            if any(tracked.last_packet_at > min_time for tracked in streams.values())
        }
        self._utterances = {key: u for key, u in self._utterances.items() if u.stream.is_open}

    def _handle_clip(self, topic: GatewayTopic, payload: bytes, received_at: float) -> None:
        if topic.kind != "clip" or len(topic.levels) > 2:
            raise RequestError("malformed", "send to audio[/<name>] or to clip[/<name>[/<id>]]")
        clip_id = unquote(topic.levels[1])[:MAX_ID_CHARACTERS] if len(topic.levels) == 2 else None
        request = Request(topic.address, clip_id, parse_claimed_name(topic))
        self._service.submit_clip(request, payload, self._sink, received_at)

    def _handle_packet(self, topic: GatewayTopic, packet: Packet, received_at: float) -> None:
        streams = self._streams.get(topic.address)
        tracked = streams.get(packet.stream_id) if streams else None
        if not tracked or tracked.is_replaced_by(packet, received_at):
            if packet.is_continuous and self._service.clock() - received_at > MAX_AUDIO_AGE_S:
                return  # it resumes with its first recent packet
            tracked = self._open_stream(topic, packet, received_at, is_reused=bool(tracked))
        stream, idle_s = tracked.stream, received_at - tracked.last_packet_at
        tracked.last_packet_at = received_at
        if stream.is_open and not (
            (topic is tracked.topic or parse_claimed_name(topic) == stream.request.name)
            and packet.sample_rate == stream.sample_rate
            and packet.is_continuous == stream.request.is_continuous
        ):
            raise RequestError("malformed", "a stream cannot change its name, mode or rate")
        lost_count = tracked.sequencer.advance(packet)
        if lost_count is not None:
            tracked.has_last_packet = packet.is_last
        if not stream.is_open:
            if idle_s > IDLE_TIMEOUT_S and not stream.request.is_continuous:
                raise RequestError("malformed", f"stream {stream.request.id} ended; use a new id")
        elif lost_count is not None:
            try:
                if lost_count:
                    stream.skip(lost_count)
                stream.feed(packet.samples, received_at)
            finally:
                if packet.is_last:
                    stream.end()

    def _open_stream(
        self, topic: GatewayTopic, packet: Packet, received_at: float, is_reused: bool
    ) -> _PacketStream:
        request = Request(
            topic.address,
            f"{packet.stream_id:08x}",
            parse_claimed_name(topic),
            packet.is_continuous,
            is_resumable=not packet.is_continuous,
            is_resumed=not (packet.is_continuous or is_reused) and packet.sequence != 0,
        )
        if streams := self._streams.get(topic.address):
            next(reversed(streams.values())).stream.end()
        stream = self._service.open_stream(request, packet.sample_rate, self._sink)
        streams = self._streams.setdefault(topic.address, OrderedDict())
        retry_delay_s = random.uniform(_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        tracked = _PacketStream(stream, topic, Sequencer(packet), received_at, retry_delay_s)
        streams[packet.stream_id] = tracked
        streams.move_to_end(packet.stream_id)
        if len(streams) > _MAX_TRACKED_STREAMS:
            streams.popitem(last=False)
        return tracked

    def _handle_boundary(self, boundary: hermes.Boundary) -> None:
        site_id, session_id = boundary.address.gateway, boundary.session_id
        if previous := self._utterances.get(site_id):
            previous_id = previous.stream.request.id
            if boundary.is_start or None in (session_id, previous_id) or session_id == previous_id:
                previous.stream.end()
        if boundary.is_start:
            request = Request(boundary.address, session_id)
            stream = self._service.open_stream(request, SAMPLE_RATE, self._sink)
            self._utterances[site_id] = _Utterance(stream)

    def _handle_frame(self, utterance: _Utterance, message: Message, received_at: float) -> None:
        if not utterance.selector.is_selected(message.topic):
            return
        frame, stream = hermes.parse_frame(message.payload), utterance.stream
        shape = frame.samples.shape[1:]
        if utterance.channel_shape is None:
            utterance.channel_shape, stream.sample_rate = shape, frame.sample_rate
        elif frame.sample_rate != stream.sample_rate or shape != utterance.channel_shape:
            raise RequestError("malformed", "an utterance cannot change its rate or channel count")
        stream.feed(frame.samples, received_at)
