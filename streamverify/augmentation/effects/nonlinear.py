"""Distortion of the waveform."""

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.acoustics import saturate
from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    choose,
    compute_filter_frequencies_hz,
    compute_rms,
    convolve,
    design_filter,
    draw_log_uniform,
)
from streamverify.common.arrays import Floats
from streamverify.common.kernels import kernel


def draw_clipping(rng: Generator) -> Effect:
    """Hard clipping at 0.1 to 2.5 times the RMS level, or soft clipping."""
    limit, is_soft = draw_log_uniform(0.1, 2.5, rng), rng.random() < 0.3

    def clip(samples: Floats, _: Generator) -> Floats:
        if is_soft:
            return saturate(samples, 1 / limit)
        amplitude = limit * compute_rms(samples)
        return samples.clip(-amplitude, amplitude)

    return clip


def draw_waveshaper(rng: Generator) -> Effect:
    """Rectification, crossover distortion, companding without its inverse, or overflow."""
    amount, exponent = rng.uniform(0.2, 1), choose([0.35, 0.5, 0.7, 1.4, 1.8], rng)
    kind = choose(["rectify", "crossover", "power", "power", "overflow", "fold"], rng)

    def shape(samples: Floats, _: Generator) -> Floats:
        x = samples / np.float32(compute_rms(samples))
        match kind:
            case "rectify":
                y = x + amount * np.abs(x)
            case "crossover":
                y = x - x.clip(-amount / 2, amount / 2)
            case "power":
                y = np.sign(x) * np.abs(x) ** exponent
            case "overflow":
                full_scale = 3 + 3 * amount
                y = (x + full_scale) % (2 * full_scale) - full_scale
            case _:
                y = np.sin(amount * x)
        return np.asarray(y, np.float32)

    return shape


def draw_filtered_distortion(rng: Generator) -> Effect:
    """A non-linearity between two filters, as in an amplifier or a small loudspeaker."""
    hz = compute_filter_frequencies_hz(512)
    corner_hz, order = draw_log_uniform(100, 2_000, rng), rng.uniform(-1.2, 1.5)
    tilt = (1 + (hz / corner_hz) ** 2) ** (order / 2)
    before, after = design_filter(tilt), design_filter(tilt ** -rng.uniform(0.5, 1.5))
    distort = choose([draw_clipping, draw_clipping, draw_waveshaper, draw_quantization], rng)(rng)
    return lambda samples, rng: convolve(distort(convolve(samples, before), rng), after)


def draw_quantization(rng: Generator) -> Effect:
    """Steps of 4% to 130% of the RMS level: about 10 to 5 bits at the nominal level."""
    relative_step = draw_log_uniform(0.04, 1.3, rng)
    round_values = choose([np.rint, np.rint, np.floor, np.trunc], rng)

    def quantize(samples: Floats, _: Generator) -> Floats:
        step = np.float32(relative_step * compute_rms(samples))
        return np.asarray(round_values(samples / step) * step, np.float32)

    return quantize


def draw_slew_limit(rng: Generator) -> Effect:
    """Slope overload, as in delta modulation."""
    relative_slope = draw_log_uniform(0.05, 0.4, rng)
    return lambda samples, _: _limit_slope(samples, relative_slope * compute_rms(samples))


@kernel
def _limit_slope(samples: Floats, max_slope: float) -> Floats:
    output = np.zeros_like(samples)
    for i in range(1, samples.size):
        output[i] = output[i - 1] + min(max(samples[i] - output[i - 1], -max_slope), max_slope)
    return output
