"""Signal quality measures, and the faults that they indicate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamverify.audio.samples import convert_to_mono
from streamverify.common.arrays import Floats

SILENCE_DBFS = -100.0
QUIET_DBFS = -48.0
# Each cause with its remedy, in order of severity.
ADVICE = {
    "all_zero": "silent: every sample is zero; unmute the microphone, and check that this program "
    "has permission to use it",
    "silent": "silent: check that the microphone is on and is the right one",
    "byte_swapped": "byte-swapped: send 16-bit samples in little-endian order, without an offset",
    "clipping": "clipping: move back from the microphone or lower its gain",
    "quiet": "too quiet: move closer to the microphone or raise its gain",
    "noisy": "too noisy: move closer to the microphone or reduce the background noise",
}
_MAX_SILENT_DBFS = -80.0
_MIN_SNR_DB = 12.0
_MAX_CLIPPED_FRACTION = 0.002
_MIN_CLIPPING_PEAK = 0.03  # below this, quantization alone repeats the peak value
_FRAMES_PER_S = 20
_BINS_PER_DB = 2
_BIN_COUNT = round(-SILENCE_DBFS * _BINS_PER_DB) + 1


@dataclass(frozen=True, slots=True)
class Quality:
    duration_s: float = 0.0
    level_dbfs: float = SILENCE_DBFS  # the 95th percentile of the 50 ms frames' levels
    snr_db: float = 0.0  # the 95th percentile minus the 5th
    clipped_fraction: float = 0.0
    is_all_zero: bool = False
    is_byte_swapped: bool = False

    @property
    def is_silent(self) -> bool:
        return self.level_dbfs < _MAX_SILENT_DBFS

    @property
    def causes(self) -> tuple[str, ...]:
        """The keys of ADVICE that apply, most severe first."""
        if self.is_silent:
            return ("all_zero",) if self.is_all_zero else ("silent",)
        if self.is_byte_swapped:  # the other measures then describe noise
            return ("byte_swapped",)
        faults = {
            "clipping": self.clipped_fraction > _MAX_CLIPPED_FRACTION,
            "quiet": self.level_dbfs < QUIET_DBFS,
            "noisy": self.level_dbfs >= QUIET_DBFS and self.snr_db < _MIN_SNR_DB,
        }
        return tuple(cause for cause, is_present in faults.items() if is_present)

    @property
    def advice(self) -> str:
        """The most severe fault and its remedy, or an empty string."""
        return ADVICE[self.causes[0]] if self.causes else ""

    def to_dict(self) -> dict[str, float]:
        return {
            "duration_s": round(self.duration_s, 2),
            "level_dbfs": self.level_dbfs,
            "snr_db": self.snr_db,
            "clipped_fraction": round(self.clipped_fraction, 4),
        }


class QualityMeter:
    """Measures a stream in constant memory, one second at a time, so small chunks cost little."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._frame_samples = sample_rate, sample_rate // _FRAMES_PER_S
        self._pending: list[NDArray[Any]] = []
        self._pending_count = self._measured_count = self._clipped_count = 0
        self._level_histogram = np.zeros(_BIN_COUNT, np.int64)
        self._peak = self._difference_energy = self._swapped_difference_energy = 0.0

    def feed(self, samples: NDArray[Any]) -> None:
        """Take samples as `convert_to_mono` does."""
        self._pending.append(np.array(convert_to_mono(samples, self._sample_rate)))
        self._pending_count += len(samples)
        if self._pending_count >= self._sample_rate:
            self._measure_pending()

    def get_quality(self) -> Quality:
        self._measure_pending()
        duration_s = (self._measured_count + self._pending_count) / self._sample_rate
        if not self._measured_count:
            return Quality(duration_s)
        cumulative = np.cumsum(self._level_histogram)
        low_bin, high_bin = np.searchsorted(cumulative, cumulative[-1] * np.array([0.05, 0.95]))
        clipped_fraction = self._clipped_count / self._measured_count
        # Speech is smooth in the right byte order, and white noise in the wrong one. A square wave
        # is smoother when swapped too, because full-scale samples then become small.
        is_smoother_swapped = self._swapped_difference_energy < 0.1 * self._difference_energy
        return Quality(
            duration_s,
            level_dbfs=SILENCE_DBFS + int(high_bin) / _BINS_PER_DB,
            snr_db=int(high_bin - low_bin) / _BINS_PER_DB,
            clipped_fraction=clipped_fraction,
            is_all_zero=self._peak == 0,
            is_byte_swapped=is_smoother_swapped and clipped_fraction < 0.2,
        )

    def _measure_pending(self) -> None:
        if self._pending_count < self._frame_samples:
            return
        samples = np.concatenate(self._pending)
        self._pending_count %= self._frame_samples
        end = samples.size - self._pending_count
        self._pending = [samples[end:].copy()]
        block_samples = 2 * _FRAMES_PER_S * self._frame_samples
        for start in range(0, end, block_samples):
            self._measure_block(samples[start : min(start + block_samples, end)])

    def _measure_block(self, samples: Floats) -> None:
        levels_dbfs = 20 * np.log10(samples.reshape(-1, self._frame_samples).std(axis=1) + 1e-9)
        bins = np.rint((levels_dbfs - SILENCE_DBFS) * _BINS_PER_DB).clip(0, _BIN_COUNT - 1)
        self._level_histogram += np.bincount(bins.astype(np.intp), minlength=_BIN_COUNT)
        self._measured_count += samples.size

        magnitudes, differences = np.abs(samples), np.diff(samples)
        self._peak = max(self._peak, float(magnitudes.max()))
        if self._peak > _MIN_CLIPPING_PEAK:
            # Overshoot past full scale, as lossy codecs leave, is not a flattened peak.
            is_at_full_scale = np.abs(magnitudes[1:] - 1) < 0.01
            is_flat_peak = (magnitudes[1:] > 0.999 * self._peak) & (differences == 0)
            self._clipped_count += int(np.count_nonzero(is_at_full_scale | is_flat_peak))

        excerpt = samples[: self._frame_samples]  # one frame per block suffices
        swapped = (excerpt * 32768).clip(-32768, 32767).astype(np.int16).byteswap() / 32768
        self._difference_energy += float(np.square(np.diff(excerpt)).sum())
        self._swapped_difference_energy += float(np.square(np.diff(swapped)).sum())


def measure_quality(samples: NDArray[Any], sample_rate: int) -> Quality:
    """
    >>> measure_quality(np.zeros(16_000, np.float32), 16_000).causes
    ('all_zero',)
    """
    meter = QualityMeter(sample_rate)
    meter.feed(samples)
    return meter.get_quality()


def compute_level_dbfs(samples: Floats) -> float:
    """The RMS level without the DC offset, no lower than SILENCE_DBFS."""
    if not samples.size:
        return SILENCE_DBFS
    return max(20 * float(np.log10(samples.std() + 1e-9)), SILENCE_DBFS)
