"""Simulated microphones, rooms and background noise."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.signals import (
    compute_filter_frequencies_hz,
    compute_rms,
    compute_times_s,
    convolve,
    design_filter,
    draw_log_uniform,
    set_level,
)
from streamverify.common.arrays import Doubles, Floats
from streamverify.features.grid import SAMPLE_RATE

RIR_SAMPLES = 8_000
_MICROPHONE_TAPS = 512
_OCTAVE_COUNT = 7


def design_microphone(low_hz: float, high_hz: float, ripple_db: Sequence[float] = (0, 0)) -> Floats:
    """A band-pass impulse response. `ripple_db` holds gains spaced evenly on the mel scale."""
    hz = compute_filter_frequencies_hz(_MICROPHONE_TAPS)
    mel = np.log1p(hz / 700)
    gains_db = np.interp(mel, np.linspace(0, mel[-1], len(ripple_db)), ripple_db)
    attenuation = np.sqrt((1 + (low_hz / hz) ** 8) * (1 + (hz / high_hz) ** 16))
    return design_filter(10 ** (gains_db / 20) / attenuation)


def draw_microphone(rng: Generator) -> Floats:
    ripple_db = rng.normal(0, rng.uniform(1, 5), rng.integers(3, 12))
    low_hz = draw_log_uniform(30, 280, rng)
    return design_microphone(low_hz, rng.uniform(5_000, 11_000), list(ripple_db))


def saturate(samples: Floats, drive: float) -> Floats:
    """Asymmetric soft clipping, as in a carbon microphone or an overdriven input."""
    driven = samples * np.float32(drive / compute_rms(samples))
    return np.tanh(driven + np.float32(0.2)) - np.float32(0.197)


def apply_carbon_handset(samples: Floats) -> Floats:
    """A band-limited, non-linear handset: the second context of feature mapping."""
    response = design_microphone(400, 2_900, (-6, -3, 2, -2, 5, 0, 0))
    return set_level(convolve(saturate(convolve(samples, response), 0.8), response))


@cache
def _compute_octave_gains() -> Doubles:
    octaves = np.log2(compute_filter_frequencies_hz(RIR_SAMPLES) / 125)
    centers = np.arange(_OCTAVE_COUNT)
    return np.array([np.interp(octaves, centers, row) for row in np.eye(_OCTAVE_COUNT)])


def draw_room(rng: Generator, position_count: int = 6) -> list[Floats]:
    """RIRs at several positions in one small room, with a reverberation time for each octave."""
    reverb_s = rng.uniform(0.08, 0.9) * np.exp(rng.normal(0, 0.15, _OCTAVE_COUNT))
    reverb_s *= np.linspace(1.1, 0.75, _OCTAVE_COUNT)
    times_s = compute_times_s(RIR_SAMPLES)
    decay = np.exp(-6.9 * times_s / reverb_s[:, None])
    decay *= 10 ** rng.normal(0, 0.1, (_OCTAVE_COUNT, 1))
    density = np.minimum(0.04 + (times_s / rng.uniform(0.005, 0.05)) ** 2, 1)
    direct_db = rng.uniform(-10, 8)
    responses = []
    for _ in range(position_count):
        reflections = rng.normal(size=times_s.size) * (rng.random(times_s.size) < density)
        reflections *= (times_s > 0.001) / np.sqrt(density)
        octaves = np.fft.irfft(np.fft.rfft(reflections) * _compute_octave_gains())
        response = (octaves * decay).sum(axis=0)
        response[0] = np.linalg.norm(response) * 10 ** (rng.normal(direct_db, 3) / 20)
        # Reflections from a desk or a wall, 0.2 to 7.5 ms late: a comb filter for each position.
        delays = np.exp(rng.uniform(np.log(3), np.log(120), rng.integers(5))).astype(int)
        response[delays] += response[0] * rng.uniform(-0.8, 0.8, delays.size)
        responses.append((response / np.linalg.norm(response)).astype(np.float32))
    return responses


def draw_colored_noise(rng: Generator, sample_count: int = 10 * SAMPLE_RATE) -> Floats:
    hz = np.maximum(np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE), 40)
    spectrum = np.fft.rfft(rng.normal(size=sample_count)) * hz ** -rng.uniform(0, 1.2)
    return convolve(np.fft.irfft(spectrum).astype(np.float32), draw_microphone(rng))
