"""Feature-warped MFCCs with deltas, computed causally over speech alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from streamverify.common.arrays import Floats, Ints
from streamverify.common.kernels import fast_exp, fast_log, kernel
from streamverify.common.linear import Linear, allocate_outputs, apply_linear
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT, select_bands

WARP_FRAMES = 320
_DELTA_FRAMES = 5
_QUANTILE_COUNT = 1024
_QUANTILES = np.array(
    [NormalDist().inv_cdf((i + 0.5) / _QUANTILE_COUNT) for i in range(_QUANTILE_COUNT)], np.float32
)
_UNFILLED = 1e30  # ranks above every real value


@dataclass(frozen=True)
class CepstralBasis:
    """What turns log-mel bands into cepstra.

    A stream's first frames have too little history to be ranked against, so the warping window
    starts with `prior`: typical values, which real frames then replace.
    """

    filters: Floats  # (N_BANDS, filters): pools band powers; zero outside the range in use
    dct: Floats  # (filters, cepstra)
    prior: Floats  # (cepstra, at most WARP_FRAMES)

    @property
    def feature_count(self) -> int:
        return 2 * int(self.dct.shape[1])

    @cached_property
    def layers(self) -> tuple[Linear, Linear]:
        return (
            Linear.from_weights(self.filters, 0, quantize=False),
            Linear.from_weights(self.dct, 0, quantize=False),
        )

    @classmethod
    def fit(
        cls,
        speech: Iterable[Floats],
        range_hz: tuple[float, float],
        cepstrum_count: int,
        filter_bands: float,
        prior_frames: int,
    ) -> CepstralBasis:
        bands = select_bands(*range_hz)
        band_count = bands.stop - bands.start
        filter_count = 8 * round(band_count / 16)  # about every other band
        centres = (np.arange(filter_count) + 0.5) / filter_count
        filters = np.zeros((BAND_COUNT, filter_count), np.float32)
        distances = np.abs(np.arange(band_count)[:, None] + 0.5 - centres * band_count)
        filters[bands] = np.maximum(1 - distances / filter_bands, 0)
        dct = np.cos(np.pi * np.outer(centres, np.arange(1, cepstrum_count + 1))).astype(np.float32)
        sample = np.concatenate([np.log(np.exp(blocks[:, 0]) @ filters) @ dct for blocks in speech])
        # Golden-ratio order keeps what is left of the prior evenly spread as it is replaced.
        order = np.argsort(np.argsort(np.arange(prior_frames) * 0.6180339887 % 1))
        prior = np.quantile(sample, (order + 0.5) / prior_frames, axis=0).T
        return cls(filters, dct, np.ascontiguousarray(prior, np.float32))


class Cepstra:
    """The cepstral features of one stream. They lag two frames, which the deltas need."""

    def __init__(self, basis: CepstralBasis) -> None:
        cepstrum_count, prior_frames = basis.prior.shape
        self._basis = basis
        self._window = np.full((cepstrum_count, WARP_FRAMES), _UNFILLED, np.float32)
        self._window[:, :prior_frames] = basis.prior
        self._recent = np.zeros((_DELTA_FRAMES, cepstrum_count), np.float32)
        self._slot_and_filled = np.array([prior_frames % WARP_FRAMES, prior_frames], np.int32)

    def feed(self, blocks: Floats) -> Floats:
        """(frames, 2 * cepstra): the warped cepstra, then their deltas."""
        features = np.empty((len(blocks) * BLOCK_FRAMES, self._basis.feature_count), np.float32)
        _compute_features(
            blocks, *self._basis.layers, self._window, self._slot_and_filled, self._recent, features
        )
        return features


@kernel
def _compute_features(
    log_mel: Floats,
    filters: Linear,
    dct: Linear,
    window: Floats,
    state: Ints,
    recent: Floats,
    features: Floats,
) -> None:
    powers, flat = np.empty(log_mel.size, np.float32), log_mel.reshape(-1)
    for i in range(flat.size):
        powers[i] = fast_exp(flat[i])
    pooled, cepstra = allocate_outputs(filters, len(features)), allocate_outputs(dct, len(features))
    apply_linear(filters, powers, BAND_COUNT, pooled)
    flat = pooled.reshape(-1)
    for i in range(flat.size):
        flat[i] = fast_log(flat[i])
    apply_linear(dct, flat, pooled.shape[1], cepstra)
    _warp(cepstra, window, state, recent, features)


@kernel
def _warp(cepstra: Floats, window: Floats, state: Ints, recent: Floats, features: Floats) -> None:
    n = window.shape[0]
    slot, filled = state[0], state[1]
    for t in range(features.shape[0]):
        row = features[t]
        filled = min(filled + 1, WARP_FRAMES)
        to_quantile = np.float32(_QUANTILE_COUNT) / np.float32(filled)
        for d in range(n):
            value = cepstra[t, d]
            rank = np.float32(-0.5 if window[d, slot] < value else 0.5)  # that value is replaced
            for i in range(WARP_FRAMES):
                rank += np.float32(1) if window[d, i] < value else np.float32(0)
            row[n + d] = _QUANTILES[
                min(np.uint32(rank * to_quantile), np.uint32(_QUANTILE_COUNT - 1))
            ]
        for d in range(n):
            window[d, slot] = cepstra[t, d]
            for age in range(_DELTA_FRAMES - 1, 0, -1):
                recent[age, d] = recent[age - 1, d]
            recent[0, d] = row[n + d]
            row[d] = recent[2, d]
            slope = np.float32(2) * (recent[0, d] - recent[4, d]) + recent[1, d] - recent[3, d]
            row[n + d] = slope * np.float32(0.1)
        slot = (slot + 1) % WARP_FRAMES
    state[0], state[1] = slot, filled
