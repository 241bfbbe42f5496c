"""A fusion, and the thresholds that were fitted on its output."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.format_1_bound import Format1Bound
from streamverify.decision.fusion import Fusion
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace

MAX_FALSE_ACCEPT = 0.2


class Thresholds(NamedTuple):
    """The values of `log_bf` that decide. An uncalibrated model's are infinite."""

    accept: float = math.inf
    reject: float = -math.inf


@dataclass(frozen=True)
class ThresholdTable:
    rates: Doubles  # the false-accept rates that the data supports, increasing
    accept_thresholds: Doubles
    reject_threshold: float

    def compute_thresholds(self, false_accept: float) -> Thresholds:
        """Below `rates`, the accept threshold rises at least as fast as ln(1 / false_accept)."""
        log_rates, thresholds = np.log(self.rates), self.accept_thresholds
        slope = max((thresholds[0] - thresholds[-1]) / (log_rates[-1] - log_rates[0]), 1.0)
        log_rate = math.log(false_accept)
        extrapolation = slope * max(log_rates[0] - log_rate, 0.0)
        accept = float(np.interp(log_rate, log_rates, thresholds) + extrapolation)
        return Thresholds(accept, min(self.reject_threshold, accept))


@dataclass(frozen=True)
class Calibration:
    subspace: ChannelSubspace
    fusion: Fusion
    table: ThresholdTable
    lapse_threshold: float  # on the continuity score
    format_1_bound: Format1Bound | None = None
