"""Changes of speed and pitch, and modulation."""

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    choose,
    compute_stft,
    compute_times_s,
    draw_log_uniform,
    interpolate_samples,
    invert_stft,
    resample,
)
from streamverify.common.arrays import Doubles, Floats
from streamverify.features.grid import SAMPLE_RATE

_VOCODER_FRAME_SIZE = 512


def _compute_phases(sample_count: int, hz: float, rng: Generator) -> Doubles:
    return 2 * np.pi * (hz * compute_times_s(sample_count) + rng.random())


def draw_speed(rng: Generator) -> Effect:
    """Samples declared at the wrong rate."""
    factor = draw_log_uniform(1.07, choose([1.4, 1.4, 2], rng), rng) ** choose([-1, 1], rng)
    return lambda samples, _: resample(samples, round(SAMPLE_RATE * factor, -1), SAMPLE_RATE)


def draw_pitch_shift(rng: Generator) -> Effect:
    """Overlap-add time stretching, with or without resampling to the original duration."""
    factor = draw_log_uniform(1.08, 1.5, rng) ** choose([-1, 1], rng)
    hop, keeps_duration = choose([240, 400, 640], rng), rng.random() < 0.75

    def shift_pitch(samples: Floats, _: Generator) -> Floats:
        stretched = _stretch_time(samples, factor, hop)
        if not keeps_duration:
            return stretched
        return resample(stretched, round(SAMPLE_RATE * factor, -1), SAMPLE_RATE)

    return shift_pitch


def _stretch_time(samples: Floats, factor: float, hop: int) -> Floats:
    """WSOLA: each frame starts at the offset that best continues the previous frame."""
    max_offset, frame_count = 160, int(samples.size * factor / hop) + 1
    padded = np.pad(samples, (0, 4 * hop + max_offset))
    fade = np.linspace(0, 1, hop, dtype=np.float32)
    output, continuation = np.empty((frame_count, hop), np.float32), padded[:hop]
    for index in range(frame_count):
        start = int(index * hop / factor)
        start += int(np.correlate(padded[start : start + hop + max_offset], continuation).argmax())
        output[index] = continuation + fade * (padded[start : start + hop] - continuation)
        continuation = padded[start + hop : start + 2 * hop]
    return output.ravel()


def draw_amplitude_modulation(rng: Generator) -> Effect:
    """From tremolo to ring modulation and spectral images."""
    hz, depth = draw_log_uniform(2, 7_000, rng), rng.uniform(0.5, 1)
    carrier_gain = 0 if 15 < hz < 600 and rng.random() < 0.4 else 1

    def modulate(samples: Floats, rng: Generator) -> Floats:
        gains = carrier_gain + depth * np.sin(_compute_phases(samples.size, hz, rng))
        return samples * gains.astype(np.float32)

    return modulate


def draw_frequency_shift(rng: Generator) -> Effect:
    """A mistuned single-sideband link, or a feedback suppressor."""
    # A whole number of cycles in each hop keeps the phase continuous between frames.
    bin_shift = 2 * int(rng.integers(1, 5)) * choose([-1, 1], rng)

    def shift_frequency(samples: Floats, _: Generator) -> Floats:
        spectra = compute_stft(samples, _VOCODER_FRAME_SIZE)
        spectra[:, slice(-bin_shift, None) if bin_shift > 0 else slice(-bin_shift)] = 0
        return invert_stft(np.roll(spectra, bin_shift, axis=1), samples.size)

    return shift_frequency


def draw_jitter(rng: Generator) -> Effect:
    """Random errors in the sampling instants."""
    deviation, interval = draw_log_uniform(0.2, 2, rng), choose([1, 4, 16], rng)

    def jitter(samples: Floats, rng: Generator) -> Floats:
        indices = np.arange(samples.size)
        offsets = np.interp(indices, indices[::interval], rng.normal(size=indices[::interval].size))
        return interpolate_samples(samples, indices + deviation * offsets)

    return jitter


def draw_flutter(rng: Generator) -> Effect:
    """A periodic clock error of 1% to 6%."""
    hz = draw_log_uniform(1, 30, rng)
    depth = rng.uniform(0.01, 0.06) * SAMPLE_RATE / (2 * np.pi * hz)

    def flutter(samples: Floats, rng: Generator) -> Floats:
        offsets = depth * np.sin(_compute_phases(samples.size, hz, rng))
        return interpolate_samples(samples, np.arange(samples.size) + offsets)

    return flutter


def draw_flanger(rng: Generator) -> Effect:
    """A copy whose delay varies slowly."""
    hz, gain = draw_log_uniform(0.2, 3, rng), np.float32(rng.uniform(0.6, 1))
    mean_delay = draw_log_uniform(10, 300, rng)

    def flange(samples: Floats, rng: Generator) -> Floats:
        delays = mean_delay + min(mean_delay, 40) * np.sin(_compute_phases(samples.size, hz, rng))
        return samples + gain * interpolate_samples(samples, np.arange(samples.size) - delays)

    return flange
