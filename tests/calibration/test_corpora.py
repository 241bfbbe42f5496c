"""Calibration on real speech."""

from dataclasses import replace

import numpy as np
import pytest

import streamverify as sv
from streamverify.calibration.sessions import read_sessions
from streamverify.evaluation.corpus import group_by, read_corpus
from tests.support import ROOT, get_speech_directory, run_cli


@pytest.fixture(scope="module")
def callers():
    """The 24 callers with the most recordings."""
    calls = read_corpus(get_speech_directory() / "manifest.tsv", ["phone"])
    return sorted(group_by(calls, lambda recording: recording.speaker).values(), key=len)[-24:]


def test_without_sexes_the_impostors_are_the_most_similar_speakers(model):
    corpus = read_corpus(get_speech_directory() / "manifest.tsv", ["studio"])
    corpus = [r for r in corpus if r.path.stem in ("calm-dfa", "enrolment", "sad")]
    sexes = {recording.speaker: recording.sex for recording in corpus}
    sessions = read_sessions([replace(recording, sex="") for recording in corpus], model)
    is_same_sex = [sexes[s.speaker] == sexes[name] for s in sessions for name in s.impostors]
    assert np.mean(is_same_sex) > 0.75  # 0.5 for all pairs
    assert all(len(session.impostors) >= len(sexes) // 2 - 1 for session in sessions)


def test_calibrate_refuses_too_few_speakers(tmp_path):
    result = run_cli("calibrate", ROOT / "tests" / "voices", "--out", tmp_path / "m", code=2)
    assert "20 speakers" in result.stderr


def test_calibrate_refits_only_the_band_of_its_corpus(model, callers, tmp_path):
    for recording in (recording for recordings in callers for recording in recordings):
        link = tmp_path / "calls" / recording.speaker / recording.session / recording.path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(recording.path)
    result = run_cli("calibrate", tmp_path / "calls", "--rounds", 2, "--out", tmp_path / "m")
    assert "narrow" in result.stdout
    refitted = sv.load_model(tmp_path / "m")
    assert refitted.digest == model.digest
    assert (
        refitted.get_calibration("wide").lapse_threshold
        == model.get_calibration("wide").lapse_threshold
    )
    table = refitted.get_calibration("narrow").table
    assert table.reject_threshold != model.get_calibration("narrow").table.reject_threshold
    assert (np.diff(table.accept_thresholds) <= 0).all()
    with pytest.raises(sv.ModelError, match="supports"):
        refitted.check_rate(0.001)
