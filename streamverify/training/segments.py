"""Short segments of a corpus's speech, each with its own augmentation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import soxr
from numpy.random import Generator

from streamverify.augmentation.augmenter import Augmenter
from streamverify.augmentation.signals import add_noise, choose, draw_excerpt
from streamverify.common.arrays import Floats
from streamverify.features.grid import SAMPLE_RATE
from streamverify.features.spectrum import BAND_COUNT, compute_log_mel
from streamverify.features.vad import VadWeights, VoiceActivityDetector

_SEGMENT_SAMPLES = 5 * SAMPLE_RATE
_MAX_WEIGHED_SAMPLES = 150 * SAMPLE_RATE
# Cosine basis functions across the bands, from a broad tilt to a reflection's comb filter.
_RIPPLES = np.arange(1, 41)[:, None]
_DEPTHS = np.linspace(1, 2.5, len(_RIPPLES))[:, None] / np.sqrt(_RIPPLES)
_RESPONSE_BASIS = np.cos(_RIPPLES * np.linspace(0, np.pi, BAND_COUNT)) * _DEPTHS


def apply_random_response(blocks: Floats, rng: Generator) -> Floats:
    """Most speakers have one microphone: a random frequency response makes it uninformative."""
    response = rng.normal(0, rng.uniform(0.06, 0.45), len(_RESPONSE_BASIS)) @ _RESPONSE_BASIS
    return blocks + np.asarray(response, np.float32)


class Segment(NamedTuple):
    speaker: int
    blocks: Floats  # of speech
    is_call: bool


class SegmentSampler:
    def __init__(
        self,
        speakers: Sequence[Sequence[Floats]],
        detector: VadWeights,
        augmenter: Augmenter,
    ) -> None:
        self._speakers, self._detector, self._augmenter = speakers, detector, augmenter
        lengths = np.array([sum(map(len, recordings)) for recordings in speakers])
        # A speaker with a few words is soon overfitted.
        probabilities = np.minimum(lengths, _MAX_WEIGHED_SAMPLES) ** 1.3
        self._cumulative_probabilities = np.cumsum(probabilities / probabilities.sum())[:-1]
        self.speaker_count, self.source_s = len(speakers), float(lengths.sum() / SAMPLE_RATE)

    def draw(self, rng: Generator, speed: float = 1.0) -> Segment:
        samples, speaker = self._draw_speech(int(_SEGMENT_SAMPLES * speed), rng)
        played_rate = SAMPLE_RATE * speed * rng.uniform(0.985, 1.015)  # day-to-day variation
        samples = soxr.resample(samples, round(played_rate, -1), SAMPLE_RATE, "MQ")
        if rng.random() < 0.08:
            babble, _ = self._draw_speech(samples.size, rng)
            samples = add_noise(samples, babble, rng.uniform(15, 25), rng)
        augmentation = self._augmenter.draw_ordinary(rng)
        blocks = compute_log_mel(augmentation.apply(samples, rng))
        is_speech = VoiceActivityDetector(self._detector).feed(blocks)
        kept = blocks[is_speech] if is_speech.sum() >= 10 else blocks
        return Segment(speaker, kept, bool(augmentation.codec))

    def _draw_speech(self, sample_count: int, rng: Generator) -> tuple[Floats, int]:
        speaker = int(np.searchsorted(self._cumulative_probabilities, rng.random()))
        recording = choose(self._speakers[speaker], rng)
        return draw_excerpt(recording, sample_count, rng).astype(np.float32), speaker
