"""Gain and mean normalization: the streaming encoder's two input spectra.

The first is each log-mel band relative to the running speech level. The second is that less the
band's own running mean, which also removes the microphone's frequency response.
"""

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.common.kernels import kernel
from streamverify.features.band import BANDS, Band
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT
from streamverify.features.vad import compute_frame_levels

INPUT_SHAPE = (2, BLOCK_FRAMES, BAND_COUNT)
TIME_CONSTANT_BLOCKS = 50
LEVEL_FLOOR = -13.0  # log power; lower levels depend on the file format, not on the speaker
_LEVEL, _COUNT = BAND_COUNT, BAND_COUNT + 1  # in the state, after each band's mean


class Normalizer:
    """Normalizes one stream, and zeroes the bands outside `band`."""

    def __init__(self, band: Band) -> None:
        self._first, self._end = BANDS[band].start, BANDS[band].stop
        self._state = np.zeros(BAND_COUNT + 2, np.float32)

    def feed(self, log_mel: Floats) -> Floats:
        """(blocks, *INPUT_SHAPE)."""
        spectra = np.empty((len(log_mel), *INPUT_SHAPE), np.float32)
        _normalize(log_mel, self._first, self._end, self._state, spectra)
        return spectra


@kernel
def _normalize(log_mel: Floats, first: int, end: int, state: Floats, spectra: Floats) -> None:
    levels = compute_frame_levels(log_mel)
    for b in range(len(log_mel)):
        state[_COUNT] = min(state[_COUNT] + 1, TIME_CONSTANT_BLOCKS)
        rate = np.float32(1) / state[_COUNT]
        state[_LEVEL] += (levels[b].mean() - state[_LEVEL]) * rate
        level = state[_LEVEL]
        for t in range(BLOCK_FRAMES):
            for band in range(BAND_COUNT):
                relative = max(log_mel[b, t, band] - level, np.float32(LEVEL_FLOOR))
                scaled = relative * np.float32(1 / 3) + np.float32(2)
                spectra[b, 0, t, band] = scaled if (band >= first) & (band < end) else 0
        for band in range(BAND_COUNT):
            total = np.float32(0)
            for t in range(BLOCK_FRAMES):
                total += spectra[b, 0, t, band]
            state[band] += (total / np.float32(BLOCK_FRAMES) - state[band]) * rate
        for t in range(BLOCK_FRAMES):
            for band in range(BAND_COUNT):
                spectra[b, 1, t, band] = spectra[b, 0, t, band] - state[band]
