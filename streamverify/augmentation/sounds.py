"""Synthetic sounds that are not speech: tones, music and clicks."""

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.signals import compute_times_s, draw_log_uniform
from streamverify.common.arrays import Floats
from streamverify.features.grid import SAMPLE_RATE

_WAVETABLE_SIZE = 1_024


def synthesize_notes(rng: Generator, sample_count: int) -> Floats:
    """A random melody of one instrument, beeper or siren."""
    harmonics = np.arange(1, rng.choice([1, 2, 6, 15, 40]) + 1)
    timbre = rng.lognormal(0, rng.uniform(0, 1), harmonics.size) / harmonics ** rng.uniform(0, 2)
    base_hz = draw_log_uniform(60, 1_500, rng)
    note_s, decay_rate = np.exp(rng.uniform(-2.3, 0.8)), rng.choice([0, 3, 10])
    vibrato, glide = rng.choice([0, 0, 0.01, 0.03]), rng.choice([0, 0, 0, 0.5])
    cycle = np.linspace(0, 2 * np.pi, _WAVETABLE_SIZE, endpoint=False)
    partials = np.sin(np.outer(harmonics, cycle))
    melody = np.zeros(sample_count, np.float32)
    start = 0
    while start < sample_count:
        size = min(int(note_s * rng.choice([1, 1, 2]) * SAMPLE_RATE), sample_count - start)
        times_s = compute_times_s(size)
        pitch_hz = base_hz * 2 ** (rng.integers(13) / 12)
        bend = vibrato * np.sin(35 * times_s) + glide * rng.normal() * np.sin(3 * times_s)
        phases = np.cumsum(pitch_hz * np.exp(bend)) / SAMPLE_RATE
        wavetable = (timbre * (harmonics * pitch_hz < 7_500)) @ partials
        envelope = np.minimum(times_s / rng.uniform(0.002, 0.05), 1) * np.exp(-decay_rate * times_s)
        indices = (phases * _WAVETABLE_SIZE).astype(int) % _WAVETABLE_SIZE
        melody[start : start + size] = wavetable[indices] * envelope
        start += size + int(rng.choice([0, 0, note_s]) * SAMPLE_RATE)
    return melody


def synthesize_clicks(rng: Generator, sample_count: int) -> Floats:
    """Periodic clicks, knocks or drum beats."""
    samples_since_onset = np.arange(sample_count) % int(draw_log_uniform(100, 12_000, rng))
    envelope = np.exp(-samples_since_onset / np.exp(rng.uniform(0, 7)))
    return np.asarray(envelope * rng.normal(size=sample_count), np.float32)


def synthesize_music(rng: Generator, sample_count: int) -> Floats:
    """Up to four simultaneous melodies, with or without a beat."""
    parts = [synthesize_notes(rng, sample_count) for _ in range(rng.integers(1, 5))]
    parts += [synthesize_clicks(rng, sample_count) for _ in range(rng.integers(2))]
    mix = sum(part / (part.std() + 1e-9) * rng.uniform(0.3, 1) for part in parts)
    return np.asarray(mix, np.float32)
