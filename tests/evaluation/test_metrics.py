from statistics import NormalDist

import numpy as np
import pytest
from llreval.cllr import cllr, min_cllr
from llreval.pav_rocch import PAV, ROCCH

from streamverify.evaluation.bootstrap import assign_speaker_indices
from streamverify.evaluation.metrics import Costs, DecisionSet, Detection
from streamverify.evaluation.plots import draw_det
from streamverify.evaluation.report import compare_systems, is_uncalibrated
from streamverify.evaluation.trials import Trial, TrialDecision


def draw_gaussian_scores(count=4_000, decimals=9):
    rng = np.random.default_rng(0)
    is_target = rng.random(count) < 0.2
    return np.where(is_target, rng.normal(3, 3, count), rng.normal(-2, 2, count)).round(
        decimals
    ), is_target


@pytest.mark.parametrize("decimals", [9, 0])
def test_metrics_agree_with_llreval(decimals):
    scores, is_target = draw_gaussian_scores(decimals=decimals)
    metrics, pav = (
        Detection(scores, is_target).compute_metrics(),
        PAV(scores, is_target.astype(int)),
    )
    log_odds = np.log(0.1 / 0.99)
    assert metrics["eer"] == pytest.approx(ROCCH(pav).EER(), abs=1e-5)
    assert metrics["cllr"] == pytest.approx(cllr(scores[is_target], scores[~is_target]))
    assert metrics["min_cllr"] == pytest.approx(min_cllr(pav))
    assert metrics["min_dcf"] == pytest.approx(1.09 * ROCCH(pav).Bayes_error_rate(log_odds))
    assert metrics["min_dcf_normalised"] == pytest.approx(10 * metrics["min_dcf"])
    accepted = scores >= -log_odds
    assert metrics["actual_dcf"] == pytest.approx(
        0.1 * np.mean(~accepted[is_target]) + 0.99 * np.mean(accepted[~is_target])
    )


def test_shape_statistics():
    scores, is_target = draw_gaussian_scores(200_000)
    scores[is_target] = np.random.default_rng(1).laplace(0, 4 / np.sqrt(2), is_target.sum())
    metrics = Detection(scores, is_target).compute_metrics()
    assert metrics["sigma_ratio"] == pytest.approx(0.5, abs=0.01)
    assert metrics["nontarget_negentropy"] == pytest.approx(0, abs=0.002)
    assert metrics["target_negentropy"] == pytest.approx(0.5 * np.log(np.pi / np.e), abs=0.01)


def test_weights_are_repeats():
    scores, is_target = draw_gaussian_scores(500)
    repeats = np.random.default_rng(2).integers(0, 4, 500)
    repeated = Detection(scores.repeat(repeats), is_target.repeat(repeats)).compute_metrics()
    assert Detection(scores, is_target).compute_metrics(weights=repeats * 1.0) == pytest.approx(
        repeated
    )


def test_intervals_are_over_speakers_and_changes_are_paired():
    rng = np.random.default_rng(0)
    pairs = [(a, b, i) for a in range(12) for b in range(12) for i in range(30)]
    trials = [Trial(f"e{a}", f"t{b}-{i}", a == b, "") for a, b, i in pairs]
    assert assign_speaker_indices(trials).max() == 11
    similarity = rng.normal(size=(12, 12)) + 2 * np.eye(12)
    scores = np.array([similarity[a, b] for a, b, _ in pairs]) + rng.normal(0, 0.1, len(pairs))
    is_target = np.array([trial.is_target for trial in trials])
    systems = {"a": Detection(scores, is_target), "b": Detection(2 * scores, is_target)}
    estimates = compare_systems(systems, trials, Costs(), 200)
    eer = estimates["a"]["eer"]
    assert eer.low < eer.value < eer.high
    assert eer.high - eer.low > 0.1  # resampling trials would give about 0.04
    assert estimates["b"]["eer_change"] == pytest.approx((0, 0, 0), abs=1e-6)


def create_trials(speaker_count, test_count):
    speakers = range(speaker_count)
    return [
        Trial(f"e{a}", f"t{b}-{index}", a == b, "")
        for a in speakers
        for b in speakers
        for index in range(test_count)
    ]


def test_thresholds_give_the_reported_errors_and_are_plotted():
    scores, is_target = draw_gaussian_scores()
    detection = Detection(scores, is_target)
    metrics, points = detection.compute_metrics(), {}
    for key in ("eer", "min_dcf"):
        is_accepted = scores >= metrics[f"{key}_threshold"]
        points[key] = np.array([is_accepted[~is_target].mean(), 1 - is_accepted[is_target].mean()])
    assert points["eer"] == pytest.approx([metrics["eer"]] * 2, abs=0.005)
    assert points["min_dcf"] @ [0.99, 0.1] == pytest.approx(metrics["min_dcf"])
    lines = draw_det({"a": detection}, Costs()).axes[0].lines
    markers = {
        line.get_label(): list(map(NormalDist().cdf, line.get_xydata()[0])) for line in lines
    }
    assert markers["EER"] == pytest.approx([metrics["eer"]] * 2)
    assert markers["minDCF"] == pytest.approx(points["min_dcf"])


@pytest.mark.parametrize(
    ("scale", "offset", "expected"), [(1, 0, False), (0.05, 0, True), (30, 0, True), (1, 6, True)]
)
def test_uncalibrated_scores_are_detected(scale, offset, expected):
    trials = create_trials(12, 20)
    is_target = np.array([trial.is_target for trial in trials])
    log_lrs = np.random.default_rng(0).normal(np.where(is_target, 4.5, -4.5), 3)
    systems = {"a": Detection(scale * log_lrs + offset, is_target)}
    assert is_uncalibrated(compare_systems(systems, trials, Costs(), 0)["a"]) == expected


@pytest.mark.parametrize(("distribution", "expected"), [("normal", 0), ("laplace", 0.072)])
def test_negentropy_intervals_contain_the_estimate_and_the_true_value(distribution, expected):
    trials, covered_count = create_trials(12, 20), 0
    is_target = np.array([trial.is_target for trial in trials])
    for seed in range(10):
        scores = getattr(np.random.default_rng(seed), distribution)(size=len(trials))
        estimates = compare_systems({"a": Detection(scores, is_target)}, trials, Costs(), 60)["a"]
        for estimate in (estimates["target_negentropy"], estimates["nontarget_negentropy"]):
            assert estimate.low <= estimate.value <= estimate.high
            covered_count += estimate.low <= expected <= estimate.high
    assert covered_count >= 17


def test_decision_metrics():
    verdicts = ["accept", "accept", "reject", "undecided", "accept", *["reject"] * 4]
    decisions = [TrialDecision(verdict, index + 1) for index, verdict in enumerate(verdicts)]
    assert DecisionSet(decisions, np.arange(9) < 4).compute_metrics() == pytest.approx(
        {
            "target_accept_rate": 0.5,
            "target_reject_rate": 0.25,
            "target_undecided_rate": 0.25,
            "nontarget_accept_rate": 0.2,
            "nontarget_reject_rate": 0.8,
            "nontarget_undecided_rate": 0,
            "decision_dcf": 0.1 * 0.5 + 0.99 * 0.2,
            "mean_accept_time_s": 1.5,
        }
    )
