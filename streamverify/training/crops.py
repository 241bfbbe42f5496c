"""Random augmented crops of speech, labelled by speaker, to train the encoder."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.signals import choose
from streamverify.common.arrays import Floats
from streamverify.features.band import Band
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.normalization import Normalizer
from streamverify.features.spectrum import BAND_COUNT, CENTRES_HZ
from streamverify.training.segments import SegmentSampler, apply_random_response

SPEEDS = (1.0, 0.92, 1.08, 0.84, 1.17)  # each speed of a speaker is a class
_POOL_SIZE = 24_000
_CROPS_PER_SEGMENT = 16  # simulating a segment costs more than training on a crop


def _compute_pitch_shift(factor: float) -> Floats:
    """A matrix that moves a log-mel frame's harmonics, and leaves its envelope in place."""
    envelope = np.exp(-0.5 * ((CENTRES_HZ[:, None] - CENTRES_HZ) / 110) ** 2)
    envelope /= envelope.sum(axis=0)
    shift = [np.interp(CENTRES_HZ / factor, CENTRES_HZ, band) for band in np.eye(BAND_COUNT)]
    return np.asarray(envelope + (np.eye(BAND_COUNT) - envelope) @ shift, np.float32)


# Pitch varies from day to day, which speakers with one session do not show.
_PITCH_SHIFTS = [_compute_pitch_shift(factor) for factor in np.exp(np.linspace(-0.1, 0.1, 11))]


class _LabeledSegment(NamedTuple):
    blocks: Floats
    band: Band
    label: int


class CropSampler:
    def __init__(self, sampler: SegmentSampler, rng: Generator) -> None:
        self._sampler, self._rng = sampler, rng
        self._pool: list[_LabeledSegment] = []
        self._segment_count = 0
        self.class_count = sampler.speaker_count * len(SPEEDS)

    def draw_batch(self, size: int, block_count: int) -> tuple[Floats, list[int]]:
        """Encoder inputs, (size, block_count, *INPUT_SHAPE), and their classes."""
        for _ in range(size // _CROPS_PER_SEGMENT if len(self._pool) > 20 * size else size):
            slot = self._segment_count % _POOL_SIZE
            self._pool[slot : slot + 1] = [self._draw_segment()]
            self._segment_count += 1
        segments = [self._pool[i] for i in self._rng.integers(len(self._pool), size=size)]
        crops = [self._draw_crop(each.blocks, each.band, block_count) for each in segments]
        return np.stack(crops), [each.label for each in segments]

    def _draw_segment(self) -> _LabeledSegment:
        speed = int(self._rng.choice(len(SPEEDS), p=[0.28, 0.2, 0.2, 0.16, 0.16]))
        speaker, blocks, is_call = self._sampler.draw(self._rng, SPEEDS[speed])
        band: Band = "narrow" if is_call or self._rng.random() < 0.08 else "wide"
        return _LabeledSegment(blocks, band, speaker * len(SPEEDS) + speed)

    def _draw_crop(self, blocks: Floats, band: Band, block_count: int) -> Floats:
        rng = self._rng
        tempo, source = np.exp(rng.uniform(-0.2, 0.2)), blocks.reshape(-1, BAND_COUNT)
        indices = (np.arange(block_count * BLOCK_FRAMES) * tempo).astype(int)
        indices += rng.integers(
            len(source) - indices[-1] if len(source) > indices[-1] else len(source)
        )
        crop = source.take(indices, axis=0, mode="wrap").reshape(
            block_count, BLOCK_FRAMES, BAND_COUNT
        )
        if rng.random() < 0.6:
            crop = crop @ choose(_PITCH_SHIFTS, rng)
        spectra = Normalizer(band).feed(apply_random_response(crop, rng))
        if rng.random() < 0.5:
            first_band, first_block = rng.integers(BAND_COUNT), rng.integers(block_count)
            spectra[..., first_band : first_band + rng.integers(1, 9)] = 0
            spectra[first_block : first_block + rng.integers(3)] = 0
        return spectra
