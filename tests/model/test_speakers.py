"""Profiles across models, decoys, and the one-call comparison and embedding."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import streamverify as sv
from tests.support import RATE, create_silence, get_enrollment_audio, get_voice, verify


@pytest.fixture(scope="module")
def adapted(model, profiles):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE, adapt=True)
    verifier.feed(get_voice("ada", 12))
    verifier.drain()
    (adaptation,) = verifier.take_adaptations()
    return profiles["ada"].with_adaptation(adaptation.increments)


def test_digests_depend_only_on_what_enrolment_uses(model):
    relevance = model.settings.relevance
    assert model.configured(relevance=int(relevance)).digest == model.digest
    assert model.configured(scoring="ellr").digest == model.digest
    assert replace(model, calibrations={}).digest == model.digest
    changed = model.configured(relevance=relevance + 1).scorer_digests
    assert [name for name in changed if changed[name] != model.scorer_digests[name]] == ["gmm"]


def test_a_new_streaming_encoder_keeps_the_adaptation_of_the_gmm(model, adapted):
    band_models = {
        band: replace(each, plda=replace(each.plda, centre=each.plda.centre + 0.01))
        for band, each in model.band_models.items()
    }
    retrained = replace(model, band_models=band_models)
    assert retrained.get_missing_scorers(adapted) == ["streaming_encoder"]
    recordings = [model.trim(get_enrollment_audio("ada"), RATE)]
    rebuilt = retrained.resolve_profile("ada", [adapted], lambda: recordings)
    assert retrained.get_missing_scorers(rebuilt) == []
    np.testing.assert_allclose(rebuilt.adapted["wide"].sums, adapted.adapted["wide"].sums)
    with pytest.raises(sv.ModelError, match="without audio"):
        retrained.resolve_profile("ada", [adapted], list)


def test_a_matching_profile_is_reused_without_reading_audio(model, adapted):
    other = sv.load_model("paper").enroll(get_voice("ada"), RATE)
    assert model.resolve_profile("ada", [other, adapted], pytest.fail) is adapted


def test_models_and_profiles_can_be_pickled(model, adapted):
    copies = pickle.loads(pickle.dumps((model, adapted)))
    assert verify(*copies, get_voice("ada")) == verify(model, adapted, get_voice("ada"))


def test_a_decoy_is_stable_for_its_name_and_accepts_nobody(model):
    first, same, other = (model.create_decoy(name, 1) for name in ("Eve", "eve", "Fay"))
    assert first.enrollment_id == same.enrollment_id != other.enrollment_id
    assert not any(verify(model, first, get_voice(who)) for who in ("ada", "ben", "cy"))


def test_comparison_is_symmetric(model):
    enrollment, same, other = (
        (samples, RATE)
        for samples in (get_voice("ada", 10, session=0), get_voice("ada"), get_voice("ben"))
    )
    decision = model.compare_recordings(enrollment, same)
    assert decision.verdict == "accept"
    assert decision == model.compare_recordings(same, enrollment)
    mismatch = model.compare_recordings(enrollment, other)
    assert not mismatch and mismatch.log_bf < 0


@pytest.mark.parametrize(
    ("samples", "reason"),
    [(create_silence(3), "no_speech"), (get_voice("ada", 0.6, 1), "too_little_speech")],
)
def test_comparison_requires_speech_on_both_sides(model, samples, reason):
    decision = model.compare_recordings((get_voice("ada"), RATE), (samples, RATE))
    assert (decision.verdict, decision.reason) == ("undecided", reason)


def test_embeddings_have_unit_length_and_separate_speakers(model):
    voices = get_enrollment_audio("ada"), get_voice("ada"), get_voice("stranger")
    first, same, other = (model.compute_embedding(samples, RATE) for samples in voices)
    assert np.linalg.norm(first) == pytest.approx(1, abs=1e-5)
    assert first @ same > first @ other + 0.2
    with pytest.raises(sv.AudioError, match="speech"):
        model.compute_embedding(create_silence(3), RATE)
    with pytest.raises(sv.ModelError, match="no encoder"):
        sv.load_model("paper").compute_embedding(get_voice("ada"), RATE)
