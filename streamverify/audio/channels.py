"""Detecting recordings with a different speaker on each channel, such as two-sided calls."""

from collections import Counter

import numpy as np

from streamverify.audio.quality import QUIET_DBFS
from streamverify.common.arrays import Floats

_FRAME_S = 0.02
_MIN_POWER = 10 ** (QUIET_DBFS / 10)
_MIN_POWER_RATIO = 10 ** (15 / 10)  # more than microphones in one room differ by
_MIN_DOMINANT_S = 0.4


class ChannelSeparationDetector:
    """One source keeps the same channel loudest. Separate speakers each dominate their own."""

    def __init__(self, sample_rate: int) -> None:
        self._frame_samples = round(_FRAME_S * sample_rate)
        self._dominant_frame_counts = Counter[int]()

    @property
    def is_separated(self) -> bool:
        counts = self._dominant_frame_counts.values()
        return sum(count * _FRAME_S >= _MIN_DOMINANT_S for count in counts) > 1

    def feed(self, samples: Floats) -> None:
        """`samples` is (samples, channels), with at least two channels."""
        frame_count = len(samples) // self._frame_samples
        channels = np.ascontiguousarray(samples[: frame_count * self._frame_samples].T)
        powers = channels.reshape(len(channels), frame_count, self._frame_samples).var(axis=2)
        second, highest = np.sort(powers, axis=0)[-2:]
        is_dominated = (highest > _MIN_POWER) & (highest > _MIN_POWER_RATIO * second)
        self._dominant_frame_counts.update(powers.argmax(axis=0)[is_dominated].tolist())
