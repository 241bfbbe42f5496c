"""The kernels against the paper's equations, written out plainly in float64."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import streamverify as sv
from streamverify.features.frontend import find_speech
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.gmm.bayes import Hyperparameters, Predictor
from streamverify.scoring.gmm.mixture import Mixture
from tests.support import RATE, get_enrollment_audio, get_voice


def plain_log_densities(ubm, posterior, frames, components, frame_weight):
    means, counts, densities = posterior.means.astype(float), posterior.counts.copy(), []
    for x, select_top_components in zip(frames.astype(float), components, strict=True):
        tau = counts[select_top_components, None]
        deviations = np.sqrt(ubm.variances[select_top_components] * (tau + 1) / tau)
        joint = np.log(ubm.weights[select_top_components]) + norm.logpdf(
            x, means[select_top_components], deviations
        ).sum(axis=1)  # 15
        densities.append(logsumexp(joint))  # 14
        share = frame_weight * np.exp(joint - densities[-1])[:, None]
        means[select_top_components] = (tau * means[select_top_components] + share * x) / (
            tau + share
        )  # 17
        counts[select_top_components] += share[:, 0]  # 16
    return np.array(densities), means, counts


@pytest.fixture(scope="module")
def scene():
    model = sv.load_model("paper")
    band_model = model.band_models["narrow"]
    heard = extract_features(
        band_model, find_speech(model.detector, get_voice("ada", 5), RATE).blocks.log_mel
    )
    return (
        band_model,
        model.enroll(get_enrollment_audio("ada"), RATE).speaker_models["narrow"].posterior,
        heard,
    )


@pytest.mark.parametrize("frame_weight", [1.0, 0.2])
def test_kernel_agrees_with_the_equations(scene, frame_weight):
    band_model, claimant, heard = scene
    for posterior in (claimant, band_model.prior):
        predictor = Predictor(band_model.ubm, posterior, frame_weight)
        densities = predictor.feed(heard.frames, heard.components)
        expected, means, counts = plain_log_densities(
            band_model.ubm, posterior, *heard[:2], frame_weight
        )
        np.testing.assert_allclose(densities, expected, atol=2e-4)
        np.testing.assert_allclose(predictor.posterior.means, means, atol=1e-4)
        np.testing.assert_allclose(predictor.posterior.counts, counts, rtol=1e-4)


def test_one_component_gives_the_closed_form_marginal_likelihood_ratio():
    frames = np.random.default_rng(0).normal(0.4, 1, (60, 3)).astype(np.float32)
    ubm = Mixture(np.ones(1, "f"), np.zeros((1, 3), "f"), np.array([[0.5, 1, 2]], "f"))
    beliefs = (
        Hyperparameters(np.full((1, 3), 0.5, "f"), np.array([50.0])),
        Hyperparameters.from_ubm(ubm, 8),
    )

    def marginal(posterior):
        covariance = (
            np.eye(len(frames)) + 1 / posterior.counts[0]
        )  # the mean is common to all frames
        return sum(
            multivariate_normal.logpdf(column - mean, cov=variance * covariance)
            for column, mean, variance in zip(
                frames.T, posterior.means[0], ubm.variances[0], strict=True
            )
        )

    claimant, background = (
        Predictor(ubm, b, 1).feed(frames, ubm.select_top_components(frames, 1)[0]).sum()
        for b in beliefs
    )
    assert claimant - background == pytest.approx(
        marginal(beliefs[0]) - marginal(beliefs[1]), abs=1e-3
    )


@pytest.mark.parametrize(
    "make_sure", [lambda b: Hyperparameters(b.means, b.counts * 1e6), Hyperparameters.fix_means]
)
def test_huge_counts_give_the_ellr(scene, make_sure):
    band_model, claimant, (frames, select_top_components, *_) = scene
    ubm = band_model.ubm

    def log_likelihood(means):
        each = norm.logpdf(
            frames[:, None],
            means[select_top_components],
            np.sqrt(ubm.variances[select_top_components]),
        ).sum(axis=2)
        return logsumexp(each + np.log(ubm.weights[select_top_components]), axis=1).sum()

    ellr = log_likelihood(claimant.means) - log_likelihood(ubm.means)
    ours, theirs = (
        Predictor(ubm, make_sure(b), 1).feed(frames, select_top_components)
        for b in (claimant, band_model.prior)
    )
    assert abs(ellr) > 10
    assert (ours - theirs).sum() == pytest.approx(ellr, abs=0.02)


def test_enrolment_records_the_counts(scene):
    band_model, claimant, _ = scene
    model = sv.load_model("paper")
    for kind in ("iterative", "single-pass"):
        profile = model.configured(enrollment=kind).enroll(get_enrollment_audio("ada"), RATE)
        posterior = profile.speaker_models["narrow"].posterior
        assert (posterior.counts - 8).sum() == pytest.approx(profile.speech_s * 100, rel=1e-3)
        shifts = [(b.means - band_model.ubm.means).ravel() for b in (posterior, claimant)]
        assert np.corrcoef(shifts)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("component_count", "top_n"), [(512, 10), (512, 40), (32, 32), (7, 10), (1, 1)]
)
@pytest.mark.parametrize("are_tied", [False, True])
def test_top_components_are_those_of_a_full_sort(component_count, top_n, are_tied):
    rng = np.random.default_rng(1)
    means = rng.normal(size=(component_count, 6)).astype("f") * (not are_tied)
    ubm = Mixture(np.full(component_count, 1 / component_count, "f"), means, np.ones_like(means))
    frames = rng.normal(size=(300, 6)).astype("f")
    densities = norm.logpdf(frames[:, None], means).sum(axis=2) - np.log(component_count)
    components, scores = ubm.select_top_components(frames, top_n)
    best = -np.sort(-densities, axis=1)[:, :top_n]
    np.testing.assert_allclose(scores, best, rtol=2e-4)
    np.testing.assert_allclose(np.take_along_axis(densities, components, 1), best, rtol=2e-4)
    assert all(len(set(row)) == len(row) for row in components.tolist())
