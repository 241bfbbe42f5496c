"""Wide-band or telephone-band: which part of the spectrum a recording has."""

from typing import Literal

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.features.spectrum import BAND_COUNT, CENTRES_HZ, select_bands

Band = Literal["wide", "narrow"]

BANDS: dict[Band, slice] = {"wide": slice(0, BAND_COUNT), "narrow": select_bands(100, 3_800)}

_SPEECH_BANDS, _TREBLE_BANDS = select_bands(150, 3_600), select_bands(4_500, 6_500)
_MAX_TREBLE_ATTENUATION = 11.5  # log power: 50 dB
# Three ranges of speech, then their mirror images around 4 kHz.
_IMAGE_FILTERS = np.transpose(
    [
        np.interp(frequencies_hz, [centre_hz - 500, centre_hz, centre_hz + 500], [0, 1, 0])
        for frequencies_hz in (CENTRES_HZ, 8_000 - CENTRES_HZ)
        for centre_hz in (1_100, 1_900, 2_700)
    ]
).astype(np.float32)
_MAX_IMAGE_RESIDUAL = 0.23  # linear interpolation leaves up to 0.21, and wide-band speech from 0.36
# Log power, at 1.1 kHz. Stronger images come from faults that also alias into the lower bands.
_MIN_IMAGE_ATTENUATION = 4.0


def detect_band(log_mel: Floats) -> Band:
    """Narrow if the treble is almost empty or only mirrors the rest, whatever the sample rate.

    Mirror images come from telephone audio that was upsampled by linear interpolation.
    """
    frames = np.exp(log_mel).reshape(-1, BAND_COUNT)
    levels, image_levels = np.hsplit(np.log(frames @ _IMAGE_FILTERS), 2)
    attenuations = levels - image_levels
    residuals = (attenuations.std(axis=0) + 1e-6) / (levels.std(axis=0) + 1e-6)
    if (
        residuals.mean() < _MAX_IMAGE_RESIDUAL
        and attenuations[:, 0].mean() > _MIN_IMAGE_ATTENUATION
    ):
        return "narrow"
    power = frames.sum(axis=0)
    attenuation = np.log(power[_SPEECH_BANDS].sum() / power[_TREBLE_BANDS].sum())
    return "wide" if attenuation < _MAX_TREBLE_ATTENUATION else "narrow"
