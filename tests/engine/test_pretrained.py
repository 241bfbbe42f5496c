"""The rules for a third scorer, on a stand-in encoder with fixed weights and thresholds."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import streamverify as sv
from streamverify.features.grid import BLOCK_S
from streamverify.scoring.pretrained_encoder.backend import Backend
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder
from tests.support import (
    RATE,
    filter_events,
    flatten_event,
    get_enrollment_audio,
    get_voice,
    verify,
)
from tests.tiny_encoder import CHECKPOINTS, add_tiny_encoder


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("encoder")


@pytest.fixture(scope="module")
def pretrained(model, directory):
    return add_tiny_encoder(model, directory)


@pytest.fixture(scope="module")
def ada(pretrained):
    return pretrained.enroll(get_enrollment_audio("ada"), RATE, name="ada")


@pytest.fixture
def embedded_counts(ada, monkeypatch):
    """The number of blocks in each run of the encoder."""
    counts, embed = [], PretrainedEncoder.embed

    def record(encoder, waveforms):
        counts.append(len(waveforms))
        return embed(encoder, waveforms)

    monkeypatch.setattr(PretrainedEncoder, "embed", record)
    return counts


def test_it_runs_at_checkpoints_until_the_decision_and_on_the_whole_clip(
    model, directory, pretrained, ada, embedded_counts
):
    verifier = sv.Verifier(pretrained, ada, sample_rate=RATE)
    (decision,) = filter_events(sv.Decision, verifier.feed(get_voice("ada")) + verifier.drain())
    assert decision.verdict == "accept"
    assert embedded_counts == [CHECKPOINTS[0]]
    block_count = round(verifier.finish().speech_s / BLOCK_S)
    assert embedded_counts == [CHECKPOINTS[0], block_count]
    embedded_counts.clear()
    assert (
        verify(add_tiny_encoder(model, directory, 99), ada, get_voice("ada")).verdict == "undecided"
    )
    assert embedded_counts == [*CHECKPOINTS, block_count]


def test_an_early_reject_does_not_run_it(model, directory, ada, embedded_counts):
    verifier = sv.Verifier(add_tiny_encoder(model, directory, reject=-1.0), ada, sample_rate=RATE)
    verifier.feed(get_voice("ben"))
    assert (verifier.decision.verdict, embedded_counts) == ("reject", [])


@pytest.mark.parametrize("accept", [6.0, 99.0])
@pytest.mark.parametrize("length_s", [2, 6])
def test_chunks_and_batch_scoring_give_the_same_result(model, directory, ada, accept, length_s):
    pretrained, samples = add_tiny_encoder(model, directory, accept), get_voice("ada", length_s)
    verifier = sv.Verifier(pretrained, ada, sample_rate=RATE)
    expected = verifier.feed(samples) + verifier.drain()
    verifier.reset()
    events = [event for chunk in np.array_split(samples, 77) for event in verifier.feed(chunk)]
    for event, expected_event in zip(events + verifier.drain(), expected, strict=True):
        assert flatten_event(event) == pytest.approx(flatten_event(expected_event), abs=1e-3)
    result = pretrained.score_recording(pretrained.analyze([samples], RATE), ada)
    decision = verifier.finish()
    assert (result.verdict, result.time_s) == (decision.verdict, decision.time_s)
    assert result.log_bf == pytest.approx(decision.log_bf, abs=1e-3)


def test_a_profile_without_an_embedding_is_scored_as_before(model, pretrained, profiles):
    profile = pretrained.resolve_profile("ada", [profiles["ada"]], list)
    assert pretrained.get_missing_scorers(profile) == ["pretrained_encoder"]
    assert verify(pretrained, profile, get_voice("ada")) == verify(model, profile, get_voice("ada"))


def test_a_profile_with_an_embedding_works_without_the_encoder(model, profiles, ada):
    restored, samples = sv.Profile.from_bytes(ada.to_bytes()), get_voice("ada")
    assert verify(model, restored, samples) == verify(model, profiles["ada"], samples)


def test_a_channel_outside_its_calibrated_range_is_never_accepted(pretrained, ada):
    backend = Backend(np.zeros(80), np.eye(80), np.r_[0.9, np.zeros(80)])
    calibrations = {
        band: replace(each, backend=backend)
        for band, each in pretrained.pretrained.calibrations.items()
    }
    shifted = replace(
        pretrained, pretrained=replace(pretrained.pretrained, calibrations=calibrations)
    )
    decision = verify(shifted, ada, get_voice("ada"))
    assert (decision.verdict, decision.reason) == ("undecided", "out_of_range")


def test_a_decoy_runs_the_encoder_and_is_not_accepted(model, directory, embedded_counts):
    pretrained = add_tiny_encoder(model, directory, reject=-99.0)
    verifier = sv.Verifier(pretrained, pretrained.create_decoy("eve", 0), sample_rate=RATE)
    verifier.feed(get_voice("ada", 3))
    assert embedded_counts == [CHECKPOINTS[0]]
    assert not verifier.finish()


def test_adaptation_adds_an_embedding_of_the_speech_before_a_takeover(model, directory, ada):
    pretrained = add_tiny_encoder(model, directory, 3.0, bias=-30.0, score=40.0)
    verifier = sv.Verifier(pretrained, ada, sample_rate=RATE, adapt=True)
    own_speech_s = verifier.feed(get_voice("ada"))[-1].speech_s
    verifier.feed(get_voice("ben"))
    verifier.drain()
    (adaptation,) = verifier.take_adaptations()
    assert 2 <= adaptation.speech_s <= own_speech_s
    added = ada.with_adaptation(adaptation.increments).speaker_models["wide"].embedding
    added = added - ada.speaker_models["wide"].embedding
    assert np.linalg.norm(added) * BLOCK_S == pytest.approx(adaptation.speech_s)


def test_a_listener_names_the_speaker_among_many(pretrained, ada):
    decoys = [pretrained.create_decoy(str(index), 0) for index in range(20)]
    listener = sv.Listener(pretrained, [*decoys, ada], sample_rate=RATE)
    events = listener.feed(np.concatenate([get_voice("ada"), get_voice("ben")]))
    assert [decision.speaker for decision in filter_events(sv.Decision, events) if decision] == [
        "ada"
    ]
    assert [lapse.reason for lapse in filter_events(sv.Lapse, events)] == ["speaker_change"]


def test_the_model_survives_a_file_and_a_pickle(pretrained, ada, tmp_path):
    sv.save_model(pretrained, tmp_path / "model.svm")
    expected = verify(pretrained, ada, get_voice("ada"))
    for copy in sv.load_model(tmp_path / "model.svm"), pickle.loads(pickle.dumps(pretrained)):
        assert verify(copy, ada, get_voice("ada")) == expected
    (encoder_path,) = tmp_path.glob("*.onnx")
    encoder_path.write_bytes(encoder_path.read_bytes()[:-1])
    with pytest.raises(sv.ModelError, match="SHA-256"):
        sv.load_model(tmp_path / "model.svm")
    encoder_path.unlink()
    with pytest.raises(sv.ModelError, match="missing"):
        sv.load_model(tmp_path / "model.svm")
