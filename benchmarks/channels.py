"""Nine common treatments of audio, each with fixed parameters, as channel effects."""

import numpy as np

from streamverify.augmentation.effects.codecs import transcode
from streamverify.augmentation.signals import (
    compute_rms,
    compute_stft,
    compute_times_s,
    interpolate_samples,
    invert_stft,
    resample,
    split_frames,
)
from streamverify.features.grid import SAMPLE_RATE as RATE


def upsample_linearly(samples, _):
    narrow = resample(samples, RATE, 8_000)
    return interpolate_samples(narrow, np.arange(2 * narrow.size) / 2)


def subtract_noise(samples, _):
    spectra = compute_stft(samples, 512)
    magnitudes = np.abs(spectra) + 1e-9
    gains = np.maximum(1 - 3 * np.quantile(magnitudes, 0.3, axis=0) / magnitudes, 0.02)
    return invert_stft(spectra * gains, samples.size)


def add_whine(samples, _):
    tone = np.sin(2 * np.pi * 3_000 * compute_times_s(samples.size))
    return samples + (0.3 * compute_rms(samples) * tone).astype(np.float32)


def clip_a_fifth(samples, _):
    limit = np.quantile(np.abs(samples), 0.8)
    return samples.clip(-limit, limit)


def gate_quiet_frames(samples, _):
    frames = split_frames(samples, 160)
    frames[frames.std(axis=1) < 0.3 * compute_rms(samples)] = 0
    return frames.ravel()


NAMED_CHANNELS = {
    "11025-hz": lambda samples, _: resample(resample(samples, RATE, 11_025), 11_025, RATE),
    "mp3-24k": lambda samples, _: transcode(samples, "libmp3lame", RATE, 24_000),
    "opus-8k": lambda samples, _: transcode(samples, "libopus", RATE, 8_000),
    "linear-upsampling": upsample_linearly,
    "denoiser": subtract_noise,
    "whine": add_whine,
    "clipping": clip_a_fifth,
    "gate": gate_quiet_frames,
    "wrong-rate": lambda samples, _: resample(samples, 1.25 * RATE, RATE),
}
