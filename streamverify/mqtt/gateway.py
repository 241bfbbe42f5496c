"""A gateway: sends a source's audio to the service, and passes on the replies."""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import aclosing, suppress

import numpy as np

from streamverify.audio.samples import convert_to_mono
from streamverify.events import Decision, Error
from streamverify.mqtt import wire
from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.client import Connection, run_until_first_done, stay_connected
from streamverify.mqtt.replies import ReceivedReply, decode_replies
from streamverify.mqtt.topics import REPLY_KINDS, Message, format_topic
from streamverify.pipeline.chunks import Source
from streamverify.service.requests import Address
from streamverify.service.settings import IDLE_TIMEOUT_S

_PACKET_S = 0.064
_LAST_REPLY_TIMEOUT_S = _SEND_TIMEOUT_S = 1.0


class GatewayClient:
    def __init__(
        self,
        address: Address,
        on_reply: Callable[[ReceivedReply], None],
        *,
        name: str | None = None,
        is_continuous: bool = False,
        encoding: int = wire.PCM16,
    ) -> None:
        self._address, self._on_reply = address, on_reply
        self._topic = format_topic(address, "audio", name)
        self._is_continuous, self._encoding = is_continuous, encoding
        self._stream_id, self._sequence = secrets.randbits(32), 0
        self._connection: Connection | None = None
        self._is_connected, self._is_decided = asyncio.Event(), asyncio.Event()
        self._has_sent_last = False
        self.decision: Decision | None = None
        self.error: Error | None = None

    async def run(self, broker: Broker, source: Source) -> None:
        """Return at an attempt's decision, or at the end of a continuous source."""
        await run_until_first_done(
            stay_connected(broker, self._use_connection), self._send_until_decided(source)
        )
        if self.decision is None and not (self._is_continuous and self.error):
            raise BrokerError(
                f"no decision arrived; is a worker serving site {self._address.site}?"
            )

    async def _use_connection(self, connection: Connection) -> None:
        connection.on_message = self._handle_message
        await connection.subscribe([format_topic(self._address, kind) for kind in REPLY_KINDS])
        self._connection, connection.is_established = connection, True
        self._is_connected.set()
        try:
            await connection.wait_until_lost()
        finally:
            self._connection = None

    def _handle_message(self, message: Message) -> None:
        for reply in decode_replies(message):
            is_own = reply.request_id == f"{self._stream_id:08x}"
            if isinstance(reply.event, Error) and (is_own or reply.request_id is None):
                self.error = reply.event
            elif not is_own:
                continue
            elif isinstance(reply.event, Decision) and not self._is_decided.is_set():
                self.decision = reply.event
                if not self._is_continuous:
                    self._is_decided.set()
            self._on_reply(reply)

    async def _send_until_decided(self, source: Source) -> None:
        await run_until_first_done(self._send_audio(source), self._is_decided.wait())
        if not self._has_sent_last:  # the service may be waiting for audio to adapt to
            await self._send_packet(source.sample_rate, np.empty(0, np.int16), is_last=True)

    async def _send_audio(self, source: Source) -> None:
        await self._is_connected.wait()
        rate, pending = source.sample_rate, np.empty(0, np.int16)
        packet_size = round(_PACKET_S * rate)
        async with aclosing(aiter(source)) as chunks:
            async for chunk in chunks:
                self._sequence += math.ceil(chunk.dropped_samples / packet_size)  # shows as a gap
                scaled = np.round(convert_to_mono(chunk.samples, rate) * 32768).clip(-32768, 32767)
                pending = np.concatenate([pending, scaled.astype(np.int16)])
                while pending.size >= packet_size:
                    await self._send_packet(rate, pending[:packet_size])
                    pending = pending[packet_size:]
        await self._send_packet(rate, pending, is_last=True)
        is_answered = self._is_continuous and self.decision is not None
        await asyncio.sleep(_LAST_REPLY_TIMEOUT_S + (0.0 if is_answered else IDLE_TIMEOUT_S))

    async def _send_packet(self, rate: int, samples: wire.Pcm, is_last: bool = False) -> None:
        """Audio is dropped while the broker is unreachable, because old audio is not accepted."""
        packet = wire.Packet(
            self._stream_id, self._sequence, rate, samples, self._is_continuous, is_last
        )
        self._sequence, self._has_sent_last = self._sequence + 1, is_last
        if self._connection:
            self._connection.send(Message(self._topic, packet.encode(self._encoding)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connection.wait_until_written(), _SEND_TIMEOUT_S)
