"""A gateway's audio as a source, to enrol through the device that people will speak to."""

import asyncio
from collections.abc import AsyncGenerator

import soxr

from streamverify.audio.samples import convert_to_mono
from streamverify.errors import AudioError
from streamverify.pipeline.chunks import Chunk, Source
from streamverify.service.stream import Samples

FIRST_AUDIO_TIMEOUT_S, NEXT_AUDIO_TIMEOUT_S = 60.0, 15.0
_CHUNK_S = 1.0
_MAX_TOTAL_S = 900.0  # bounds the queue; an enrolment ends long before


class GatewayAudioSource(Source):
    """A transport fills it. It spans streams, clips and utterances, and ends when they stop."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._queue: asyncio.Queue[Chunk | Exception] = asyncio.Queue()
        self._has_audio = asyncio.Event()
        self._total_s = 0.0
        self._resampler: soxr.ResampleStream | None = None
        self._input_rate = self.sample_rate = 0

    def put(self, samples: Samples, sample_rate: int, dropped_samples: int = 0) -> None:
        """Queue audio. The first call sets `sample_rate`, to which later audio is resampled."""
        self._total_s += len(samples) / sample_rate
        if self._total_s > _MAX_TOTAL_S:
            return
        self.sample_rate = self.sample_rate or sample_rate
        mono = convert_to_mono(samples, sample_rate)
        if sample_rate != self.sample_rate:
            if not self._resampler or sample_rate != self._input_rate:
                self._resampler = soxr.ResampleStream(sample_rate, self.sample_rate, 1)
            mono = self._resampler.resample_chunk(mono)
        self._input_rate, chunk_size = sample_rate, round(_CHUNK_S * self.sample_rate)
        dropped_samples = dropped_samples * self.sample_rate // sample_rate
        for start in range(0, mono.size, chunk_size):
            chunk = Chunk(mono[start : start + chunk_size], 0 if start else dropped_samples)
            self._queue.put_nowait(chunk)
        self._has_audio.set()

    def fail(self, error: Exception) -> None:
        """Make the consumer raise `error`."""
        self._queue.put_nowait(error)
        self._has_audio.set()

    async def wait_for_audio(self) -> None:
        """Call this before reading `sample_rate`."""
        try:
            await asyncio.wait_for(self._has_audio.wait(), FIRST_AUDIO_TIMEOUT_S)
        except TimeoutError:
            message = f"{self._description} sent no audio in {FIRST_AUDIO_TIMEOUT_S:g} s"
            raise AudioError(message) from None
        if not self.sample_rate and isinstance(error := self._queue.get_nowait(), Exception):
            raise error

    async def __aiter__(self) -> AsyncGenerator[Chunk]:
        while True:
            try:
                item = await asyncio.wait_for(self._queue.get(), NEXT_AUDIO_TIMEOUT_S)
            except TimeoutError:
                return
            if isinstance(item, Exception):
                raise item
            yield item

    def close(self) -> None:
        """The transport owns the connection."""
