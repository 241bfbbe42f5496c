"""Kaldi's log-mel filterbank, which pretrained speaker encoders take as input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamverify.common.arrays import Floats
from streamverify.errors import ModelError
from streamverify.features.grid import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES

_FFT_SIZE = 512
_PREEMPHASIS = 0.97
_MIN_HZ = 20.0
_ENERGY_FLOOR = np.finfo(np.float32).eps
_WINDOWS = {"povey": np.hanning(WINDOW_SAMPLES) ** 0.85, "hamming": np.hamming(WINDOW_SAMPLES)}


@dataclass(frozen=True)
class Filterbank:
    """The front end that an encoder was trained with. The defaults are 3D-Speaker's."""

    band_count: int = 80
    window: Literal["povey", "hamming"] = "povey"
    sample_scale: float = 1.0  # the value of a full-scale sample
    subtract_mean: bool = True

    def __post_init__(self) -> None:
        if not (
            isinstance(self.band_count, int)
            and 16 <= self.band_count <= 128
            and self.window in _WINDOWS
            and 1 <= self.sample_scale <= 32_768
        ):
            raise ModelError(f"the encoder's front end is not supported: {self}")

    @cached_property
    def _filters(self) -> Floats:
        mel = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
        edges = np.linspace(np.log1p(_MIN_HZ / 700), mel[-1], self.band_count + 2)
        filters = [np.interp(mel, edges[i : i + 3], [0, 1, 0]) for i in range(self.band_count)]
        return np.ascontiguousarray(np.transpose(filters), np.float32)

    def compute(self, waveforms: Floats) -> Floats:
        """(frames, band_count) from (pieces, samples). No frame spans two pieces."""
        windows = sliding_window_view(waveforms, WINDOW_SAMPLES, axis=1)[:, ::HOP_SAMPLES]
        frames = windows.reshape(-1, WINDOW_SAMPLES)
        frames = frames - frames.mean(axis=1, keepdims=True)
        frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]
        frames[:, 0] *= 1 - _PREEMPHASIS
        # The scaled transform stays in float32; the factor _FFT_SIZE undoes its scaling.
        frames *= (_WINDOWS[self.window] * self.sample_scale * _FFT_SIZE).astype(np.float32)
        spectra = np.fft.rfft(frames, _FFT_SIZE, norm="forward")
        energies = (spectra.real**2 + spectra.imag**2) @ self._filters
        log_energies: Floats = np.log(np.maximum(energies, _ENERGY_FLOOR))
        return log_energies - log_energies.mean(axis=0) if self.subtract_mean else log_energies


WESPEAKER_FILTERBANK = Filterbank(window="hamming", sample_scale=32_768.0)
