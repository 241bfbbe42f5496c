"""Detection metrics of scores and of decisions. Trial weights make resampling cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Bools, Doubles
from streamverify.errors import DataError
from streamverify.evaluation.trials import TrialDecision

_HISTOGRAM_BINS = 40  # over five standard deviations either side of the mean, for negentropy
_MAX_CALIBRATION_LOSS_BITS = 0.25


@dataclass(frozen=True)
class Costs:
    """The detection cost function. The defaults are those of NIST SRE 1999."""

    miss: float = 10.0
    false_alarm: float = 1.0
    target_prior: float = 0.01

    def __post_init__(self) -> None:
        are_positive = 0 < self.miss < np.inf and 0 < self.false_alarm < np.inf
        if not (are_positive and 0 < self.target_prior < 1):
            raise DataError(f"costs must be positive and the target prior in (0, 1), got {self}")

    @property
    def miss_weight(self) -> float:
        return self.miss * self.target_prior

    @property
    def false_alarm_weight(self) -> float:
        return self.false_alarm * (1 - self.target_prior)

    def compute_dcf(self, miss_rate: Doubles, false_alarm_rate: Doubles) -> Doubles:
        return self.miss_weight * miss_rate + self.false_alarm_weight * false_alarm_rate


class Distributions(NamedTuple):
    """Each class's probability mass over bins of increasing score."""

    target: Doubles
    nontarget: Doubles

    @property
    def miss_rates(self) -> Doubles:
        """At a threshold below each bin, and then above the last."""
        return np.append(0, self.target.cumsum())

    @property
    def false_alarm_rates(self) -> Doubles:
        return np.append(1, 1 - self.nontarget.cumsum())


class Detection:
    """One system's scores, sorted once."""

    def __init__(self, scores: Doubles, is_target: Bools) -> None:
        _require_both_classes(is_target)
        self.scores, self.is_target = scores, is_target
        self._levels, self._level_indices = np.unique(scores, return_inverse=True)

    def compute_distributions(self, weights: Doubles | float = 1.0) -> Distributions:
        target = np.bincount(self._level_indices, weights * self.is_target)
        nontarget = np.bincount(self._level_indices, weights * ~self.is_target)
        return Distributions(target / target.sum(), nontarget / nontarget.sum())

    def compute_metrics(
        self, costs: Costs | None = None, weights: Doubles | float = 1.0
    ) -> dict[str, float]:
        """Cllr and the actual DCF read the scores as natural-log likelihood ratios.

        A score at or above a threshold is accepted.
        """
        costs, levels = costs or Costs(), self._levels
        masses = self.compute_distributions(weights)
        hull = _pool_adjacent_violators(masses)
        miss_rates, false_alarm_rates = masses.miss_rates, masses.false_alarm_rates
        dcfs = costs.compute_dcf(miss_rates, false_alarm_rates)
        bayes_threshold = np.log(costs.false_alarm_weight / costs.miss_weight)
        actual_dcf = dcfs[np.searchsorted(levels, bayes_threshold)]
        default_dcf = min(costs.miss_weight, costs.false_alarm_weight)

        cllr = masses.target @ np.logaddexp(0, -levels) + masses.nontarget @ np.logaddexp(0, levels)
        min_cllr = sum(_compute_entropy(mass, hull.target + hull.nontarget) for mass in hull)
        target = _measure_shape(levels, masses.target, np.sum(weights * self.is_target))
        nontarget = _measure_shape(levels, masses.nontarget, np.sum(weights * ~self.is_target))
        values = {
            "eer": np.interp(0, hull.miss_rates - hull.false_alarm_rates, hull.miss_rates),
            "eer_threshold": self._find_threshold(masses, np.abs(miss_rates - false_alarm_rates)),
            "min_dcf": dcfs.min(),
            "min_dcf_threshold": self._find_threshold(masses, dcfs),
            "actual_dcf": actual_dcf,
            "min_dcf_normalised": dcfs.min() / default_dcf,
            "actual_dcf_normalised": actual_dcf / default_dcf,
            "cllr": cllr / np.log(4),
            "min_cllr": min_cllr / np.log(4),
            "sigma_ratio": nontarget.deviation / target.deviation,
            "target_negentropy": target.negentropy,
            "nontarget_negentropy": nontarget.negentropy,
        }
        return {name: float(value) for name, value in values.items()}

    def _find_threshold(self, masses: Distributions, losses: Doubles) -> float:
        """The midpoint between the highest rejected and lowest accepted score, at minimum loss."""
        is_present = masses.target + masses.nontarget > 0
        is_accepted = np.arange(self._levels.size) >= losses.argmin()
        rejected, accepted = (self._levels[is_present & m] for m in (~is_accepted, is_accepted))
        if not (rejected.size and accepted.size):
            return float(accepted[0] if accepted.size else rejected[-1] + 1e-6)
        return float(rejected[-1] + accepted[0]) / 2


class DecisionSet:
    """One system's verdicts, as `score --decisions` writes them."""

    def __init__(self, decisions: Sequence[TrialDecision], is_target: Bools) -> None:
        _require_both_classes(is_target)
        self.is_target = is_target
        self._verdicts = np.array([decision.verdict for decision in decisions])
        self._times_s = np.array([decision.time_s for decision in decisions])

    def compute_metrics(
        self, costs: Costs | None = None, weights: Doubles | float = 1.0
    ) -> dict[str, float]:
        """The decision DCF counts every target that is not accepted as a miss."""
        classes = {"target": weights * self.is_target, "nontarget": weights * ~self.is_target}
        values = {
            f"{name}_{verdict}_rate": np.average(self._verdicts == verdict, weights=class_weights)
            for name, class_weights in classes.items()
            for verdict in ("accept", "reject", "undecided")
        }
        values["decision_dcf"] = (costs or Costs()).compute_dcf(
            1 - values["target_accept_rate"], values["nontarget_accept_rate"]
        )
        accepted_weights = classes["target"] * (self._verdicts == "accept")
        if accepted_weights.any():
            values["mean_accept_time_s"] = np.average(self._times_s, weights=accepted_weights)
        return {name: float(value) for name, value in values.items()}


def detect_calibration(cllr: float, min_cllr: float) -> bool:
    """Whether scores behave as log likelihood ratios. A score file does not state its scale.

    They do if calibration loses at most 0.25 bits, and at most half of what they can convey.
    """
    return cllr - min_cllr <= min(_MAX_CALIBRATION_LOSS_BITS, (1 - min_cllr) / 2)


class _Shape(NamedTuple):
    deviation: float
    negentropy: float  # a Gaussian's entropy minus this distribution's, in nats


def _measure_shape(levels: Doubles, masses: Doubles, trial_count: float) -> _Shape:
    centred = levels - masses @ levels
    deviation = float(np.sqrt(masses @ centred**2)) + 1e-12
    bins, edges = np.histogram(
        np.clip(centred / deviation, -5, 5), _HISTOGRAM_BINS, (-5, 5), weights=masses
    )
    width = edges[1] - edges[0]
    miller_madow_correction = (np.count_nonzero(bins) - 1) / (2 * trial_count)
    entropy = _compute_entropy(bins, width) + miller_madow_correction
    gaussian_entropy = 0.5 * np.log(2 * np.pi * np.e * (1 + width**2 / 12))
    return _Shape(deviation, max(gaussian_entropy - entropy, 0.0))


def _compute_entropy(masses: Doubles, measure: Doubles | float) -> float:
    """-sum(masses * log(masses / measure)), where 0 log 0 is 0."""
    return float(-masses @ np.log(np.maximum(masses / measure, 1e-300))) + 0.0


def _pool_adjacent_violators(masses: Distributions) -> Distributions:
    """Merge adjacent bins until the likelihood ratio increases: the ROC's convex hull."""
    is_occupied = masses.target + masses.nontarget > 0
    target, nontarget = masses.target[is_occupied], masses.nontarget[is_occupied]
    while not (is_increasing := np.diff(target / (target + nontarget)) > 0).all():
        starts = np.flatnonzero(np.append(True, is_increasing))
        target, nontarget = np.add.reduceat(target, starts), np.add.reduceat(nontarget, starts)
    return Distributions(target, nontarget)


def _require_both_classes(is_target: Bools) -> None:
    if is_target.all() or not is_target.any():
        raise DataError("metrics need both target and non-target trials")
