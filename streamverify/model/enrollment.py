"""Gathering one recording for enrolment, up to the limits."""

from collections import deque
from itertools import takewhile
from operator import not_
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamverify.audio.samples import convert_to_mono
from streamverify.common.arrays import Floats
from streamverify.features.frontend import FrontEnd
from streamverify.features.grid import BLOCK_S, STEP_S
from streamverify.features.vad import VadWeights
from streamverify.features.warmup import Warmup

MIN_SPEECH_S = 3.0
GOOD_SPEECH_S = 15.0
MAX_SPEECH_S = 120.0
MAX_AUDIO_S = 300.0
_LEAD_IN_S = 4.0  # kept before the speech is certain to have begun


class Audio(NamedTuple):
    samples: Floats
    sample_rate: int

    @property
    def length_s(self) -> float:
        return self.samples.size / self.sample_rate


class TrimmedAudio(Audio):
    """Audio that knows its position in the original recording, for times in messages."""

    start_s = 0.0


class EnrollmentRecorder:
    """Keeps one recording, from shortly before its first speech up to the limits."""

    def __init__(self, detector: VadWeights, sample_rate: int) -> None:
        self._front_end, self._warmup = FrontEnd(detector, sample_rate), Warmup()
        self.sample_rate = self._front_end.sample_rate
        self._chunks: deque[Floats] = deque()
        self._dropped_count = 0
        self._start_s, self._end_s = 0.0, np.inf
        self.speech_s = 0.0

    @property
    def is_full(self) -> bool:
        return bool(self._front_end.time_s >= self._end_s)

    def feed(self, samples: ArrayLike) -> None:
        mono = convert_to_mono(samples, self.sample_rate)
        for start in range(0, mono.size, self.sample_rate):
            if not self.is_full:
                self._append(mono[start : start + self.sample_rate].copy())

    def get_audio(self) -> TrimmedAudio:
        samples = np.concatenate([np.empty(0, np.float32), *self._chunks])
        span_s = self._start_s, min(self._end_s, self._front_end.time_s)
        start, end = (round(s * self.sample_rate) - self._dropped_count for s in span_s)
        audio = TrimmedAudio(samples[start:end], self.sample_rate)
        audio.start_s = self._start_s
        return audio

    def _append(self, chunk: Floats) -> None:
        self._chunks.append(chunk)
        for steps in self._front_end.feed(chunk):
            released = self._warmup.feed(steps)
            if not self.speech_s:
                step = steps.first_index + len(list(takewhile(not_, released.block_counts)))
                self._start_s = max(step * STEP_S - _LEAD_IN_S, 0)
            for step, count in enumerate(released.block_counts, released.first_index + 1):
                if self.speech_s < MAX_SPEECH_S:
                    self.speech_s += count * BLOCK_S
                    has_enough = self.speech_s >= MAX_SPEECH_S
                    self._end_s = step * STEP_S if has_enough else self._start_s + MAX_AUDIO_S
        while self._dropped_count + self._chunks[0].size < self._start_s * self.sample_rate:
            self._dropped_count += self._chunks.popleft().size
