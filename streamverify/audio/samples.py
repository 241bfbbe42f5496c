"""Validating samples at the library's boundary, and converting them to mono float."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamverify.common.arrays import Floats
from streamverify.errors import AudioError

MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 64
MAX_CHUNK_S = 3_600
_MAX_FLOAT = 16.0  # lossy codecs and mixers overshoot 1, but not by this much
_MIX_BLOCK_SAMPLES = 65_536  # bounds the size of the temporary arrays


class Chunk(NamedTuple):
    samples: NDArray[Any]
    dropped_samples: int = 0  # lost immediately before `samples`
    captured_at: float | None = None  # time.monotonic() at the last sample, for live audio


def validate_sample_rate(sample_rate: float) -> int:
    if not (isinstance(sample_rate, Real) and MIN_RATE <= sample_rate <= MAX_RATE):
        raise AudioError(f"a sample rate of {sample_rate!r} Hz is not in {MIN_RATE}-{MAX_RATE}")
    return round(sample_rate)


def convert_to_float(samples: ArrayLike, sample_rate: int) -> Floats:
    """Validate int16, int32 or float samples, and return float32 with a full scale of 1."""
    array = _convert_to_array(samples)
    if array.size == 0:
        return np.empty(0, np.float32)
    is_integer = array.dtype.kind == "i" and array.itemsize in (2, 4)
    has_valid_shape = array.ndim == 1 or (array.ndim == 2 and array.shape[1] <= MAX_CHANNELS)
    if not (has_valid_shape and (is_integer or array.dtype.kind == "f")):
        raise AudioError(
            "expected int16, int32 or float samples shaped (samples,) or (samples, channels) with "
            f"at most {MAX_CHANNELS} channels, got {type(samples).__name__} of {array.dtype} "
            f"shaped {array.shape}"
        )
    if len(array) > MAX_CHUNK_S * sample_rate:
        raise AudioError(f"a chunk may last {MAX_CHUNK_S} s at most; feed it in parts")
    if is_integer:
        return np.asarray(np.multiply(array, 2.0 ** (1 - 8 * array.itemsize), dtype=np.float32))
    if not (peak := np.abs(array).max()) <= _MAX_FLOAT:
        if not np.isfinite(peak):
            raise AudioError("some samples are NaN or infinite; drop this chunk or fix the source")
        raise AudioError(f"float samples reach {peak:.0f}; scale them to -1..1, or pass int16")
    return np.ascontiguousarray(array, np.float32)


def convert_to_mono(samples: ArrayLike, sample_rate: int) -> Floats:
    """Return a whole recording as mono float32. A stream needs one `ChannelMixer` throughout.

    >>> convert_to_mono(np.array([[16384, 0], [16384, -16384]], np.int16), 16_000)
    array([0.25, 0.5 ], dtype=float32)
    """
    return ChannelMixer().mix(convert_to_float(samples, sample_rate))


class ChannelMixer:
    """Averages channels, and inverts any channel that would cancel the preceding ones.

    Channel b is subtracted from the partial mix a while sum(4ab + a^2 + b^2), over the stream so
    far, is negative. At equal levels that is a correlation below -0.5. The sum is updated at each
    sample, so the result does not depend on chunk boundaries.
    """

    def __init__(self) -> None:
        self._running_sums: dict[int, float] = {}

    def mix(self, samples: Floats) -> Floats:
        if samples.ndim == 1 or samples.shape[1] == 1:
            return samples.reshape(-1)
        mono = np.empty(len(samples), np.float32)
        for start in range(0, len(samples), _MIX_BLOCK_SAMPLES):
            block = slice(start, start + _MIX_BLOCK_SAMPLES)
            mono[block] = self._sum_channels(samples[block]) / samples.shape[1]
        return mono

    def _sum_channels(self, samples: Floats) -> Floats:
        total = samples[:, 0].copy()
        for index, channel in enumerate(samples.T[1:]):
            terms = ((total + channel) ** 2 + 2 * total * channel).astype(np.float64)
            terms[0] += self._running_sums.get(index, 0.0)
            running_sum = np.cumsum(terms, out=terms)
            self._running_sums[index] = running_sum[-1]
            total += np.where(running_sum < 0, -channel, channel)
        return total


def _convert_to_array(samples: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(samples)
    except (RuntimeError, TypeError, ValueError) as error:  # ragged lists, tensors on a GPU
        raise AudioError(
            f"expected an array of samples, got a {type(samples).__name__}: {error}"
        ) from error
