"""From chunks of samples to the speech in each step of the grid."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from numpy.typing import ArrayLike

from streamverify.audio.samples import convert_to_mono, validate_sample_rate
from streamverify.common.arrays import Floats
from streamverify.errors import AudioError
from streamverify.features.blocks import NO_BLOCKS, Blocks, Steps
from streamverify.features.grid import BLOCK_SAMPLES, SAMPLE_RATE, STEP_BLOCKS, STEP_SAMPLES
from streamverify.features.spectrum import OVERLAP_SAMPLES, compute_log_mel
from streamverify.features.vad import VadWeights, VoiceActivityDetector

_BATCH_STEPS = 48  # long chunks are processed in batches that stay in the CPU's cache


class FrontEnd:
    """Resamples one stream, computes its spectrum and keeps the speech."""

    def __init__(
        self, detector: VadWeights, sample_rate: int, *, keep_waveforms: bool = False
    ) -> None:
        self.sample_rate = validate_sample_rate(sample_rate)
        self.sample_count = 0  # received or skipped
        self._detector = VoiceActivityDetector(detector)
        self._keep_waveforms = keep_waveforms
        self._resampler = None
        if self.sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(self.sample_rate, SAMPLE_RATE, 1)
        self._next_step_index = 0
        self._pending = np.zeros(OVERLAP_SAMPLES, np.float32)
        self._discard_count = 0

    @property
    def time_s(self) -> float:
        return self.sample_count / self.sample_rate

    def feed(self, samples: Floats) -> Iterator[Steps]:
        """The steps that the mono `samples` complete, computed on demand."""
        self.sample_count += samples.size
        resampled = self._resampler.resample_chunk(samples) if self._resampler else samples
        return self._compute_steps(resampled)

    def finish(self) -> Iterator[Steps]:
        """The steps that the resampler still buffered."""
        tail = np.empty(0, np.float32)
        if self._resampler:
            tail = self._resampler.resample_chunk(tail, last=True)
            self._resampler.clear()
        return self._compute_steps(tail)

    def process_all(self, chunks: Iterable[ArrayLike]) -> Iterator[Steps]:
        """Validate and feed each chunk of a recording, then finish."""
        for chunk in chunks:
            yield from self.feed(convert_to_mono(chunk, self.sample_rate))
        yield from self.finish()

    def skip(self, sample_count: int) -> list[Steps]:
        """Move past lost audio. No frame spans the gap: work resumes at the next whole step."""
        if sample_count < 0:
            raise AudioError(f"n_samples must not be negative, got {sample_count}")
        flushed = list(self.finish())
        self.sample_count += sample_count
        position = round(self.time_s * SAMPLE_RATE)
        self._next_step_index = -(-(position + OVERLAP_SAMPLES) // STEP_SAMPLES)
        self._discard_count = self._next_step_index * STEP_SAMPLES - OVERLAP_SAMPLES - position
        self._pending = self._pending[:0]
        return flushed

    def _compute_steps(self, samples: Floats) -> Iterator[Steps]:
        if self._discard_count:
            discarded = min(self._discard_count, samples.size)
            samples, self._discard_count = samples[discarded:], self._discard_count - discarded
        pending = np.concatenate((self._pending, samples))
        while (count := min((pending.size - OVERLAP_SAMPLES) // STEP_SAMPLES, _BATCH_STEPS)) > 0:
            steps = self._detect_speech(pending[: count * STEP_SAMPLES + OVERLAP_SAMPLES])
            pending = pending[count * STEP_SAMPLES :]
            self._next_step_index += count
            yield steps
        self._pending = pending.copy()  # a view would keep a long chunk alive

    def _detect_speech(self, samples: Floats) -> Steps:
        blocks = Blocks(compute_log_mel(samples))
        is_speech = self._detector.feed(blocks.log_mel)
        flags = is_speech.tolist()
        counts = [sum(flags[i : i + STEP_BLOCKS]) for i in range(0, len(flags), STEP_BLOCKS)]
        if not any(flags):
            return Steps(self._next_step_index, counts, NO_BLOCKS)
        if self._keep_waveforms:
            windows = np.lib.stride_tricks.sliding_window_view(
                samples, BLOCK_SAMPLES + OVERLAP_SAMPLES
            )
            blocks.waveforms = windows[::BLOCK_SAMPLES].copy()
        return Steps(self._next_step_index, counts, blocks if all(flags) else blocks[is_speech])


def find_speech(
    detector: VadWeights, samples: ArrayLike, sample_rate: int, *, keep_waveforms: bool = False
) -> Steps:
    """All the steps of a recording."""
    front_end = FrontEnd(detector, sample_rate, keep_waveforms=keep_waveforms)
    return Steps.concatenate(list(front_end.process_all([samples])))
