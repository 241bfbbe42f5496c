"""Signal operations that the simulations share. All audio is mono at SAMPLE_RATE."""

from collections.abc import Sequence

import numpy as np
import soxr
from numpy.random import Generator

from streamverify.common.arrays import Doubles, Floats
from streamverify.features.grid import SAMPLE_RATE

NOMINAL_LEVEL_DBFS = -26.0


def choose[Item](items: Sequence[Item], rng: Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def draw_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_excerpt(samples: Floats, sample_count: int, rng: Generator) -> Floats:
    """A random segment, looped if `samples` is shorter than `sample_count`."""
    if samples.size <= sample_count:
        return np.resize(np.roll(samples, rng.integers(samples.size)), sample_count)
    start = rng.integers(samples.size - sample_count)
    return samples[start : start + sample_count]


def compute_rms(samples: Floats) -> float:
    return float(np.sqrt(np.dot(samples, samples) / samples.size)) + 1e-9


def compute_times_s(sample_count: int) -> Doubles:
    return np.arange(sample_count) / SAMPLE_RATE


def set_level(samples: Floats, level_dbfs: float = NOMINAL_LEVEL_DBFS) -> Floats:
    return samples * np.float32(10 ** (level_dbfs / 20) / compute_rms(samples))


def add_noise(samples: Floats, noise: Floats, snr_db: float, rng: Generator) -> Floats:
    excerpt = draw_excerpt(noise, samples.size, rng)
    gain = compute_rms(samples) / compute_rms(excerpt) * 10 ** (-snr_db / 20)
    return samples + excerpt * np.float32(gain)


def resample(samples: Floats, source_rate: float, target_rate: float) -> Floats:
    return np.asarray(soxr.resample(samples, source_rate, target_rate), np.float32)


def interpolate_samples(samples: Floats, positions: Doubles) -> Floats:
    """Linear interpolation at fractional sample indices."""
    return np.interp(positions, np.arange(samples.size), samples).astype(np.float32)


def split_frames(samples: Floats, frame_size: int) -> Floats:
    """A copy shaped (frames, frame_size), with the last frame zero-padded."""
    return np.pad(samples, (0, -samples.size % frame_size)).reshape(-1, frame_size)


def convolve(samples: Floats, response: Floats) -> Floats:
    """Overlap-add convolution that keeps the length, and the timing of the largest tap."""
    fft_size = 1 << (4 * response.size - 1).bit_length()
    hop = fft_size - response.size
    # numpy transforms float32 in single precision only if it also scales the result.
    spectra = np.fft.rfft(split_frames(samples, hop), fft_size, norm="ortho")
    spectra *= np.fft.rfft(response, fft_size).astype(np.complex64)
    frames = np.fft.irfft(spectra, norm="ortho")
    output = np.zeros((len(frames) + 1, hop), np.float32)
    output[:-1] = frames[:, :hop]
    output[1:, : response.size] += frames[:, hop:]
    delay = int(np.abs(response).argmax())
    return output.ravel()[delay : delay + samples.size]


def compute_filter_frequencies_hz(tap_count: int) -> Doubles:
    """The frequencies at which `design_filter` takes gains, with 1 Hz in place of 0."""
    return np.maximum(np.fft.rfftfreq(tap_count, 1 / SAMPLE_RATE), 1)


def design_filter(gains: Doubles) -> Floats:
    """A linear-phase FIR filter, by frequency sampling with a Hann window."""
    response = np.fft.fftshift(np.fft.irfft(gains))
    return (response * np.hanning(response.size)).astype(np.float32)


def _create_window(frame_size: int) -> Floats:
    return np.sin(np.pi * (np.arange(frame_size) + 0.5) / frame_size).astype(np.float32)


def compute_stft(samples: Floats, frame_size: int) -> np.ndarray:
    """Complex spectra of sine-windowed frames that overlap by half."""
    halves = split_frames(np.pad(samples, frame_size // 2), frame_size // 2)
    frames = np.hstack([halves[:-1], halves[1:]])
    return np.fft.rfft(frames * _create_window(frame_size), norm="ortho")


def invert_stft(spectra: np.ndarray, sample_count: int) -> Floats:
    frames = np.fft.irfft(spectra, norm="ortho")
    frames *= _create_window(frames.shape[1])
    first_halves, second_halves = np.hsplit(frames, 2)
    return np.asarray((second_halves[:-1] + first_halves[1:]).ravel()[:sample_count], np.float32)
