"""Signal-dependent processing: gates, gain control, denoisers and vocoders."""

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    add_noise,
    choose,
    compute_rms,
    compute_stft,
    draw_log_uniform,
    invert_stft,
    split_frames,
)
from streamverify.common.arrays import Doubles, Floats


def _compute_frame_levels_db(samples: Floats, frame_size: int) -> Doubles:
    """Relative to the RMS level of all samples."""
    power = np.square(split_frames(samples, frame_size)).mean(axis=1, dtype=float)
    return np.asarray(10 * np.log10(power / compute_rms(samples) ** 2 + 1e-10))


def _apply_frame_gains(samples: Floats, gains: Doubles, frame_size: int, *, smooth: bool) -> Floats:
    if smooth:
        centers = (np.arange(gains.size) + 0.5) * frame_size
        return samples * np.interp(np.arange(samples.size), centers, gains).astype(np.float32)
    return samples * np.repeat(gains.astype(np.float32), frame_size)[: samples.size]


def draw_gate(rng: Generator) -> Effect:
    frame_size, threshold_db = choose([64, 160, 320, 480], rng), rng.uniform(-24, -2)
    closed_gain, smooth = choose([0, 0, 0.01, 0.1], rng), rng.random() < 0.5

    def gate(samples: Floats, _: Generator) -> Floats:
        is_open = _compute_frame_levels_db(samples, frame_size) > threshold_db
        gains = np.where(is_open, 1.0, closed_gain)
        return _apply_frame_gains(samples, gains, frame_size, smooth=smooth)

    return gate


def draw_gain_control(rng: Generator) -> Effect:
    """A fast compressor, or an expander."""
    frame_size, floor_db = round(draw_log_uniform(80, 2_400, rng)), rng.uniform(-45, -15)
    slope = choose([-1, -1, -0.8, -0.6, 0.6], rng)

    def control_gain(samples: Floats, _: Generator) -> Floats:
        levels_db = np.maximum(_compute_frame_levels_db(samples, frame_size), floor_db)
        return _apply_frame_gains(samples, 10 ** (slope * levels_db / 20), frame_size, smooth=True)

    return control_gain


def draw_denoiser(rng: Generator) -> Effect:
    """Spectral subtraction or spectral gating, with the musical noise that they leave."""
    frame_size, quantile = choose([256, 512, 512, 1_024], rng), rng.uniform(0.1, 0.65)
    oversubtraction, min_gain = rng.uniform(1, 3.5), choose([0, 0, 0.01, 0.05, 0.15], rng)
    exponent, snr_db = choose([1, 2, 20], rng), choose([10, 15, 20, 30, 80, 80], rng)
    is_flat = rng.random() < 0.25  # one noise estimate for all frequencies

    def denoise(samples: Floats, rng: Generator) -> Floats:
        noisy = add_noise(samples, rng.standard_normal(samples.size + 1, np.float32), snr_db, rng)
        spectra = compute_stft(noisy, frame_size)
        magnitudes = np.abs(spectra) + np.float32(1e-9)
        noise = oversubtraction * np.quantile(magnitudes, quantile, axis=None if is_flat else 0)
        ratios = (noise / magnitudes).clip(0.02, 1).astype(np.float32)
        gains = np.maximum((1 - ratios**exponent) ** (1 / exponent), min_gain)
        return invert_stft(spectra * gains, samples.size)

    return denoise


def draw_spectral_warp(rng: Generator) -> Effect:
    """A power law on STFT magnitudes, or noise in their phases, as from a speech enhancer."""
    frame_size = choose([128, 256, 512, 1_024], rng)
    exponent = choose([0.5, 0.7, 1, 1, 1.3, 1.6], rng)
    phase_deviation = rng.uniform(0.5, 2.5) if exponent == 1 else 0

    def warp(samples: Floats, rng: Generator) -> Floats:
        spectra = compute_stft(samples, frame_size)
        spectra *= (np.abs(spectra) + np.float32(1e-6)) ** (exponent - 1)
        phases = phase_deviation * rng.standard_normal(spectra.shape, np.float32)
        return invert_stft(spectra * (np.cos(phases) + 1j * np.sin(phases)), samples.size)

    return warp


def draw_spectral_smearing(rng: Generator) -> Effect:
    """STFT magnitudes averaged over neighbouring frames and bins, as by a parametric codec."""
    frame_size = choose([256, 512, 1_024], rng)
    frame_count, bin_count = choose([1, 2, 3], rng), choose([1, 3, 5, 9, 15], rng)

    def smear(samples: Floats, _: Generator) -> Floats:
        spectra = compute_stft(samples, frame_size)
        magnitudes = smeared = np.abs(spectra) + np.float32(1e-9)
        for axis, count in enumerate((frame_count + (bin_count == 1), bin_count)):
            shifted = [np.roll(smeared, shift - count // 2, axis) for shift in range(count)]
            smeared = np.sum(shifted, axis=0)
        return invert_stft(spectra * (smeared / magnitudes), samples.size)

    return smear


def draw_vocoder(rng: Generator) -> Effect:
    """A channel vocoder, whose pulse train or noise replaces part of the speaker's excitation."""
    band_bins, period = choose([4, 8], rng), int(rng.integers(70, 180))
    carrier_fraction, is_pulsed = rng.uniform(0.4, 1), rng.random() < 0.5

    def vocode(samples: Floats, rng: Generator) -> Floats:
        carrier = rng.standard_normal(samples.size, np.float32)
        if is_pulsed:
            carrier *= 0.1
            carrier[::period] = np.sqrt(period)
        spectra = compute_stft(samples, 256)
        power = np.square(np.abs(spectra[:, 1:])).reshape(len(spectra), -1, band_bins).mean(axis=2)
        envelope = np.pad(np.sqrt(power).repeat(band_bins, axis=1), ((0, 0), (1, 0)))
        vocoded = invert_stft(compute_stft(carrier, 256) * envelope, samples.size)
        return np.asarray(samples + carrier_fraction * (vocoded - samples), np.float32)

    return vocode
