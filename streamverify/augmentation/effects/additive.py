"""Interference that a device or its location adds to every recording."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    add_noise,
    choose,
    compute_filter_frequencies_hz,
    compute_times_s,
    convolve,
    design_filter,
    draw_log_uniform,
)
from streamverify.augmentation.sounds import synthesize_clicks, synthesize_music
from streamverify.common.arrays import Floats
from streamverify.features.grid import SAMPLE_RATE


def _create_effect(noise: Floats, snr_db: float) -> Effect:
    return lambda samples, rng: add_noise(samples, noise, snr_db, rng)


def draw_tones(rng: Generator) -> Effect:
    """Up to four steady sinusoids, as from a switching power supply."""
    times_s = compute_times_s(SAMPLE_RATE)  # whole frequencies in Hz loop without a click
    tones = np.zeros(times_s.size)
    for _ in range(choose([1, 1, 2, 3, 4], rng)):
        hz = round(choose([draw_log_uniform(150, 7_800, rng), rng.uniform(500, 7_800)], rng))
        tones += rng.uniform(0.2, 1) * np.sin(2 * np.pi * hz * times_s)
    return _create_effect(tones.astype(np.float32), rng.uniform(0, 28))


def draw_hum(rng: Generator) -> Effect:
    """A harmonic series: mains hum, GSM interference, or USB frame noise."""
    fundamental_hz = choose([50, 60, 100, 120, 217, 1_000, int(rng.integers(70, 600))], rng)
    harmonics = np.arange(1, min(choose([4, 12, 200], rng), 7_900 // fundamental_hz) + 1)
    amplitudes = rng.lognormal(0, 0.6, harmonics.size) / harmonics ** rng.uniform(0, 1.3)
    spectrum = np.zeros(SAMPLE_RATE // 2 + 1, complex)
    phases = np.exp(2j * np.pi * rng.random(harmonics.size))
    spectrum[harmonics * fundamental_hz] = amplitudes * phases
    return _create_effect(np.fft.irfft(spectrum).astype(np.float32), rng.uniform(2, 25))


def draw_band_noise(rng: Generator) -> Effect:
    """Hiss or rumble, from a narrow band to white noise."""
    hz = compute_filter_frequencies_hz(512)
    distances = np.log(hz / draw_log_uniform(150, 7_500, rng)) / draw_log_uniform(0.08, 5, rng)
    white = rng.standard_normal(4 * SAMPLE_RATE, np.float32)
    noise = convolve(white, design_filter(np.exp(-(distances**4))))
    return _create_effect(noise, rng.uniform(3, 22))


def draw_music(rng: Generator, recordings: Sequence[Floats] = ()) -> Effect:
    """One of `recordings`, or synthetic music."""
    is_recorded = recordings and rng.random() < 0.8
    music = choose(recordings, rng) if is_recorded else synthesize_music(rng, 6 * SAMPLE_RATE)
    return _create_effect(music, rng.uniform(4, 20))


def draw_ticks(rng: Generator) -> Effect:
    """Periodic noise bursts, as from a motor or a clock."""
    return _create_effect(synthesize_clicks(rng, 4 * SAMPLE_RATE), rng.uniform(5, 22))


def draw_crackle(rng: Generator) -> Effect:
    """Random impulses, as from a loose contact or bit errors."""
    sample_count = 4 * SAMPLE_RATE
    is_impulse = rng.random(sample_count) < draw_log_uniform(10, 500, rng) / SAMPLE_RATE
    impulses = is_impulse * rng.laplace(size=sample_count)
    return _create_effect(impulses.astype(np.float32), rng.uniform(5, 20))
