"""One log-mel spectrum per frame, shared by everything downstream.

Each SIMD lane transforms one frame. A library FFT takes one frame at a time, and its call alone
costs more than this does for a live step.
"""

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.common.kernels import fast_log, kernel
from streamverify.common.simd import LANE_COUNT, Vector, broadcast, gather, load, store
from streamverify.features.grid import BLOCK_FRAMES, HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES

BAND_COUNT = 64
OVERLAP_SAMPLES = WINDOW_SAMPLES - HOP_SAMPLES
_FFT_SIZE = 512
_HALF_SIZE = _FFT_SIZE // 2  # a real transform is a complex one of this size, 4 ** 4
_POWER_FLOOR = 1e-12  # far below 16-bit rounding noise, so that level does not shape the spectrum

_EDGES_HZ = 700 * np.expm1(np.linspace(np.log1p(40 / 700), np.log1p(7600 / 700), BAND_COUNT + 2))
CENTRES_HZ = _EDGES_HZ[1:-1]
_BINS_HZ = np.arange(_HALF_SIZE) * SAMPLE_RATE / _FFT_SIZE
_FILTERS = np.array(
    [np.interp(_BINS_HZ, _EDGES_HZ[i : i + 3], [0, 1, 0]) for i in range(BAND_COUNT)], np.float32
)
# The range of non-zero bins of each filter.
_FILTER_SPANS = np.asarray(np.searchsorted(_BINS_HZ, np.c_[_EDGES_HZ[:-2], _EDGES_HZ[2:]]))
_WINDOW = np.hanning(WINDOW_SAMPLES + 2)[1:-1].astype(np.float32) / 2  # _compute_power doubles
_ANGLES = -2 * np.pi * np.arange(_FFT_SIZE) / _FFT_SIZE
_COSINES, _SINES = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_DIGIT_REVERSED = np.arange(_HALF_SIZE).reshape(4, 4, 4, 4).T.flatten()


def select_bands(low_hz: float, high_hz: float) -> slice:
    """The bands whose centres lie in a range."""
    first, last = np.searchsorted(CENTRES_HZ, [low_hz, high_hz])
    return slice(int(first), int(last))


def compute_log_mel(samples: Floats) -> Floats:
    """Log band powers, shaped (blocks, BLOCK_FRAMES, BAND_COUNT).

    The first OVERLAP_SAMPLES are context; each whole block of samples after them gives one row.
    """
    block_count = max(samples.size - OVERLAP_SAMPLES, 0) // (BLOCK_FRAMES * HOP_SAMPLES)
    log_mel = np.empty((block_count, BLOCK_FRAMES, BAND_COUNT), np.float32)
    _compute_log_mel(samples, log_mel)
    return log_mel


@kernel
def _compute_log_mel(samples: Floats, log_mel: Floats) -> None:
    frames = log_mel.reshape(-1, BAND_COUNT)
    padded = np.zeros(LANE_COUNT * HOP_SAMPLES + OVERLAP_SAMPLES, np.float32)
    # Rows are samples, then bins: real and imaginary parts alternate. Columns are frames.
    signal = np.empty((_FFT_SIZE, LANE_COUNT), np.float32)
    power = np.empty((_HALF_SIZE, LANE_COUNT), np.float32)
    bands = np.empty(BAND_COUNT * LANE_COUNT, np.float32)
    for first in range(0, len(frames), LANE_COUNT):
        source = samples[first * HOP_SAMPLES : first * HOP_SAMPLES + padded.size]
        for i in range(source.size):
            padded[i] = source[i]
        _window_frames(padded, signal)
        _transform(signal)
        _compute_power(signal, power)
        for band in range(BAND_COUNT):
            total = broadcast(_POWER_FLOOR)
            for k in range(np.uint32(_FILTER_SPANS[band, 0]), np.uint32(_FILTER_SPANS[band, 1])):
                total = total + broadcast(_FILTERS[band, k]) * load(power, k * LANE_COUNT)
            store(bands, band * LANE_COUNT, total)
        for i in range(bands.size):
            bands[i] = fast_log(bands[i])
        for lane in range(min(len(frames) - first, LANE_COUNT)):
            for band in range(0, BAND_COUNT, LANE_COUNT):
                column = gather(bands, band * LANE_COUNT + lane, LANE_COUNT)
                store(frames, (first + lane) * BAND_COUNT + band, column)


@kernel
def _window_frames(samples: Floats, signal: Floats) -> None:
    total = broadcast(0)
    for i in range(WINDOW_SAMPLES):
        row = gather(samples, i, HOP_SAMPLES)
        store(signal, i * LANE_COUNT, row)
        total = total + row
    mean = total * broadcast(1 / WINDOW_SAMPLES)
    for i in range(WINDOW_SAMPLES):
        store(signal, i * LANE_COUNT, (load(signal, i * LANE_COUNT) - mean) * broadcast(_WINDOW[i]))
    for i in range(WINDOW_SAMPLES, _FFT_SIZE):
        store(signal, i * LANE_COUNT, broadcast(0))


@kernel
def _transform(signal: Floats) -> None:
    """A radix-4 complex FFT in place, by decimation in frequency. The output is digit-reversed."""
    for span in (64, 16, 4, 1):
        for j in range(span):
            angle = j * _FFT_SIZE // (4 * span)
            for i in range(j, _HALF_SIZE, 4 * span):
                (ar, ai), (br, bi) = _load_complex(signal, i), _load_complex(signal, i + span)
                cr, ci = _load_complex(signal, i + 2 * span)
                dr, di = _load_complex(signal, i + 3 * span)
                pr, pi, qr, qi = ar + cr, ai + ci, ar - cr, ai - ci
                rr, ri, sr, si = br + dr, bi + di, br - dr, bi - di
                _store_complex(signal, i, (pr + rr, pi + ri))
                _store_complex(signal, i + span, _rotate(qr + si, qi - sr, angle))
                _store_complex(signal, i + 2 * span, _rotate(pr - rr, pi - ri, 2 * angle))
                _store_complex(signal, i + 3 * span, _rotate(qr - si, qi + sr, 3 * angle))


@kernel
def _compute_power(signal: Floats, power: Floats) -> None:
    """Combine the transforms of the even and the odd samples. No filter uses bin 0."""
    for k in range(1, _HALF_SIZE):
        ar, ai = _load_complex(signal, _DIGIT_REVERSED[k])
        br, bi = _load_complex(signal, _DIGIT_REVERSED[_HALF_SIZE - k])
        odd_real, odd_imaginary = _rotate(ai + bi, br - ar, k)
        real, imaginary = ar + br + odd_real, ai - bi + odd_imaginary
        store(power, k * LANE_COUNT, real * real + imaginary * imaginary)


@kernel
def _load_complex(signal: Floats, index: int) -> tuple[Vector, Vector]:
    return load(signal, 2 * index * LANE_COUNT), load(signal, (2 * index + 1) * LANE_COUNT)


@kernel
def _store_complex(signal: Floats, index: int, value: tuple[Vector, Vector]) -> None:
    store(signal, 2 * index * LANE_COUNT, value[0])
    store(signal, (2 * index + 1) * LANE_COUNT, value[1])


@kernel
def _rotate(real: Vector, imaginary: Vector, angle: int) -> tuple[Vector, Vector]:
    cosine, sine = broadcast(_COSINES[np.uintp(angle)]), broadcast(_SINES[np.uintp(angle)])
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine
