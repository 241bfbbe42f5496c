"""Linear, time-invariant effects."""

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    choose,
    compute_filter_frequencies_hz,
    compute_times_s,
    convolve,
    design_filter,
    draw_log_uniform,
)
from streamverify.common.arrays import Floats

_HZ = compute_filter_frequencies_hz(1_024)


def _create_effect(response: Floats) -> Effect:
    return lambda samples, _: convolve(samples, response)


def draw_band_edges(rng: Generator) -> Effect:
    """A low-pass, high-pass or band-pass filter, from first order to a brick wall."""
    order, kind = choose([1, 2, 4, 8, 30, 30], rng), choose(["low", "low", "high", "both"], rng)
    power = np.ones(_HZ.size)
    if kind != "high":
        power /= 1 + (_HZ / draw_log_uniform(1_200, 7_000, rng)) ** (2 * order)
    if kind != "low":
        power /= 1 + (draw_log_uniform(150, 1_200 if kind == "high" else 600, rng) / _HZ) ** (
            2 * order
        )
    return _create_effect(design_filter(np.sqrt(power)))


def draw_equalizer(rng: Generator) -> Effect:
    """Large gains at random frequencies, and a tilt such as pre-emphasis."""
    mel = np.log1p(_HZ / 700)
    knots_db = rng.normal(0, rng.uniform(3, 12), rng.integers(3, 32))
    gains_db = np.interp(mel, np.linspace(0, mel[-1], knots_db.size), knots_db)
    gains_db += rng.normal(0, 3.5) * np.log2(np.maximum(_HZ, 80) / 1_000)
    return _create_effect(design_filter(10 ** (gains_db / 20)))


def draw_peaks(rng: Generator) -> Effect:
    """Boosts of 8 to 30 dB, from a narrow peak to a whole octave."""
    gains_db = np.zeros(_HZ.size)
    for _ in range(rng.integers(1, 7)):
        center_hz, width = draw_log_uniform(150, 7_000, rng), draw_log_uniform(0.015, 0.4, rng)
        gains_db += rng.uniform(8, 30) / (1 + (np.log(_HZ / center_hz) / width) ** 2)
    return _create_effect(design_filter(10 ** (gains_db / 20)))


def draw_notches(rng: Generator) -> Effect:
    gains = np.ones(_HZ.size)
    for _ in range(rng.integers(1, 6)):
        center_hz, half_width = draw_log_uniform(300, 6_500, rng), draw_log_uniform(0.03, 0.4, rng)
        gains[np.abs(np.log(_HZ / center_hz)) < half_width] = 10 ** -rng.uniform(0.8, 4)
    return _create_effect(design_filter(gains))


def draw_comb(rng: Generator) -> Effect:
    """A delayed copy, with or without feedback: two mixed microphones, or an echo."""
    delay = round(draw_log_uniform(3, 400 if rng.random() < 0.7 else 4_000, rng))
    gain = rng.uniform(0.5, 1 if delay < 400 else 0.8) * choose([-1, 1], rng)
    copy_count = choose([2, 2, min(12, 2 + 4_000 // delay)], rng)
    response = np.zeros(delay * (copy_count - 1) + 1, np.float32)
    response[::delay] = gain ** np.arange(copy_count)
    return _create_effect(response)


def draw_resonator(rng: Generator) -> Effect:
    """Ringing modes of a tube or an enclosure."""
    times_s = compute_times_s(2_000)
    response = np.zeros(times_s.size)
    for _ in range(rng.integers(2, 8)):
        mode_hz, decay_s = draw_log_uniform(250, 5_000, rng), draw_log_uniform(0.003, 0.04, rng)
        mode = np.sin(2 * np.pi * mode_hz * times_s) * np.exp(-times_s / decay_s)
        response += mode / np.linalg.norm(mode)
    response[0] = rng.uniform(0.5, 2)
    return _create_effect(response.astype(np.float32))
