"""Comparing systems on one trial list."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.errors import DataError
from streamverify.evaluation.bootstrap import assign_speaker_indices, generate_resamples
from streamverify.evaluation.metrics import Costs, DecisionSet, Detection, detect_calibration
from streamverify.evaluation.trials import Trial, has_decisions, read_decisions, read_scores

type System = Detection | DecisionSet


class _Row(NamedTuple):
    label: str
    decimals: int = 3
    scale: float = 1.0


_ROWS = {
    "eer": _Row("EER %", 1, 100),
    "eer_threshold": _Row("threshold at EER"),
    "min_dcf": _Row("minDCF", 4),
    "min_dcf_threshold": _Row("threshold at minDCF"),
    "actual_dcf": _Row("actual DCF", 4),
    "min_dcf_normalised": _Row("minDCF, normalised"),
    "actual_dcf_normalised": _Row("actual DCF, normalised"),
    "cllr": _Row("Cllr"),
    "min_cllr": _Row("minCllr"),
    "sigma_ratio": _Row("sigma ratio"),
    "target_negentropy": _Row("negentropy, targets"),
    "nontarget_negentropy": _Row("negentropy, non-targets"),
    "eer_change": _Row("EER change, %", 1, 100),
    "min_dcf_change": _Row("minDCF change, %", 1, 100),
    "target_accept_rate": _Row("targets accepted, %", 1, 100),
    "target_reject_rate": _Row("targets rejected, %", 1, 100),
    "target_undecided_rate": _Row("targets undecided, %", 1, 100),
    "nontarget_accept_rate": _Row("non-targets accepted, %", 2, 100),
    "nontarget_reject_rate": _Row("non-targets rejected, %", 1, 100),
    "nontarget_undecided_rate": _Row("non-targets undecided, %", 1, 100),
    "decision_dcf": _Row("DCF of the decisions", 4),
    "mean_accept_time_s": _Row("mean time to accept, s", 2),
}
CALIBRATED_METRICS = ("cllr", "actual_dcf", "actual_dcf_normalised")


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None


class TrialCounts(NamedTuple):
    target_trials: int
    nontarget_trials: int
    speakers: int


def count_trials(trials: Sequence[Trial]) -> TrialCounts:
    target_count = sum(bool(trial.is_target) for trial in trials)
    speaker_count = int(assign_speaker_indices(trials).max()) + 1
    return TrialCounts(target_count, len(trials) - target_count, speaker_count)


def read_systems(paths: Sequence[Path], trials: Sequence[Trial]) -> dict[str, System]:
    for trial in trials:
        if trial.is_target is None:
            raise DataError(f"{trial.location}: the trial has no target or nontarget label")
    is_target = np.array([trial.is_target for trial in trials])
    are_stems_unique = len({path.stem for path in paths}) == len(paths)
    return {
        path.stem if are_stems_unique else str(path): (
            DecisionSet(read_decisions(path, trials), is_target)
            if has_decisions(path)
            else Detection(read_scores(path, trials), is_target)
        )
        for path in paths
    }


def compare_systems(
    systems: Mapping[str, System], trials: Sequence[Trial], costs: Costs, resample_count: int
) -> dict[str, dict[str, Estimate]]:
    """Estimate each system's metrics, and their paired change from the first system of scores."""

    def compute_all_metrics(weights: Doubles | float) -> dict[str, dict[str, float]]:
        results = {name: system.compute_metrics(costs, weights) for name, system in systems.items()}
        scored = [metrics for metrics in results.values() if "eer" in metrics]
        for metrics in scored[1:]:
            for key in ("eer", "min_dcf"):
                if scored[0][key] > 1e-12:
                    metrics[f"{key}_change"] = metrics[key] / scored[0][key] - 1
        return results

    is_target = np.array([trial.is_target for trial in trials])
    resamples = generate_resamples(assign_speaker_indices(trials), is_target, resample_count)
    replicates = [compute_all_metrics(weights) for weights in resamples]
    return {
        name: {
            key: _estimate_interval(
                key, value, [r[name][key] for r in replicates if key in r[name]]
            )
            for key, value in metrics.items()
        }
        for name, metrics in compute_all_metrics(1.0).items()
    }


def is_uncalibrated(estimates: Mapping[str, Estimate]) -> bool:
    """Whether CALIBRATED_METRICS are meaningless for this system's scores."""
    return "cllr" in estimates and not detect_calibration(
        estimates["cllr"].value, estimates["min_cllr"].value
    )


def format_estimate(metric: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    row = _ROWS[metric]
    value, *bounds = (f"{row.scale * v:z.{row.decimals}f}" for v in estimate if v is not None)
    return f"{value} ({' to '.join(bounds)})" if bounds else value


def format_rows(estimates: Mapping[str, Mapping[str, Estimate]]) -> list[list[str]]:
    """Return one row per metric: its label, then a cell for each system."""
    return [
        [row.label, *(format_estimate(metric, system.get(metric)) for system in estimates.values())]
        for metric, row in _ROWS.items()
        if any(metric in system for system in estimates.values())
    ]


def _estimate_interval(metric: str, value: float, replicates: list[float]) -> Estimate:
    if not replicates:
        return Estimate(value)
    low, median, high = np.quantile(replicates, [0.025, 0.5, 0.975]).tolist()
    if metric.endswith("negentropy"):
        # Repeated trials lower a histogram's entropy, so every replicate is biased upwards.
        return Estimate(value, max(value - (median - low), 0.0), value + (high - median))
    return Estimate(value, low, high)
