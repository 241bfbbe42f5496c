"""Reading an utterance's events, and decoding its PCM."""

import asyncio
from collections.abc import AsyncGenerator

import numpy as np
from wyoming.audio import AudioChunk, AudioFormat, AudioStop
from wyoming.event import Event

from streamverify.audio.samples import MAX_CHANNELS, validate_sample_rate
from streamverify.errors import AudioError
from streamverify.service.stream import Samples
from streamverify.wyoming.connection import EventConnection
from streamverify.wyoming.settings import (
    MAX_UTTERANCE_BYTES,
    MAX_UTTERANCE_EVENTS,
    MAX_UTTERANCE_S,
)

AUDIO_EVENT_TYPES = ("audio-start", "audio-chunk", "audio-stop")
_MIN_BLOCK_S = 0.04  # the service charges at least 20 ms per block; Home Assistant sends 10 ms


async def read_utterance(
    client: EventConnection, first_event: Event, timeout_s: float
) -> AsyncGenerator[Event]:
    """Yield the audio events from `first_event` to audio-stop, within the stated limits."""
    loop = asyncio.get_running_loop()
    started_at, duration_s, byte_count = loop.time(), 0.0, 0
    event: Event | None = first_event
    while event:
        byte_count += len(event.payload or b"")
        if AudioChunk.is_type(event.type):
            sizes = [event.data.get(key) for key in ("rate", "width", "channels")]
            if not all(type(size) is int and size > 0 for size in sizes):
                raise client.create_error("sent audio without a positive rate, width and channels")
            duration_s += AudioChunk.from_event(event).seconds
        elif event.type == "audio-start" and event is not first_event:
            # An upstream may discard the earlier audio, which is the audio that was verified.
            raise client.create_error("sent audio-start within an utterance")
        if max(duration_s, loop.time() - started_at) > MAX_UTTERANCE_S:
            raise client.create_error(f"sent an utterance longer than {MAX_UTTERANCE_S:g} s")
        if byte_count > MAX_UTTERANCE_BYTES or client.event_count > MAX_UTTERANCE_EVENTS:
            limits = f"{MAX_UTTERANCE_BYTES >> 20} MiB or {MAX_UTTERANCE_EVENTS} events"
            raise client.create_error(f"sent an utterance of more than {limits}")
        if event.type in AUDIO_EVENT_TYPES:
            yield event
        if AudioStop.is_type(event.type):
            return
        event = await client.read_event(timeout_s)
    raise client.create_error("closed the connection before audio-stop")


class PcmDecoder:
    """Joins the chunks of one utterance into blocks, wherever the chunk boundaries fall."""

    def __init__(self, audio_format: AudioFormat) -> None:
        if audio_format.width not in (2, 4) or audio_format.channels > MAX_CHANNELS:
            raise AudioError(
                f"expected a sample width of 2 or 4 bytes and at most {MAX_CHANNELS} channels, got "
                f"{audio_format.width} and {audio_format.channels}"
            )
        self.sample_rate = validate_sample_rate(audio_format.rate)
        self._width, self._channel_count = audio_format.width, audio_format.channels
        self._frame_bytes = self._width * self._channel_count
        self._pending = b""

    def append_chunk(self, chunk: AudioChunk) -> None:
        expected = self.sample_rate, self._width, self._channel_count
        if (actual := (chunk.rate, chunk.width, chunk.channels)) != expected:
            raise AudioError(f"(rate, width, channels) changed from {expected} to {actual}")
        self._pending += chunk.audio

    @property
    def has_block(self) -> bool:
        return len(self._pending) >= _MIN_BLOCK_S * self.sample_rate * self._frame_bytes

    def take_samples(self) -> Samples:
        """Remove and return all complete frames, shaped (samples, channels) unless mono."""
        frame_count = len(self._pending) // self._frame_bytes
        samples = np.frombuffer(
            self._pending, f"<i{self._width}", frame_count * self._channel_count
        )
        self._pending = self._pending[samples.nbytes :]
        return samples if self._channel_count == 1 else samples.reshape(-1, self._channel_count)
