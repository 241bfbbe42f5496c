"""Models that users calibrated in format 1."""

import json

import safetensors.numpy

import streamverify as sv
from streamverify.common import archive
from tests.golden import FIXTURES
from tests.support import RATE, get_enrollment_audio, get_voice, verify

CALIBRATED = FIXTURES / "calibrated.svm"


def test_a_calibrated_copy_of_default_is_at_least_as_strict_as_default(model, profiles, tmp_path):
    migrated = sv.load_model(CALIBRATED)
    sv.save_model(migrated, tmp_path / "copy.svm")
    copy = sv.load_model(tmp_path / "copy.svm")
    for who in ("ada", "cy", "stranger"):
        default, first, second = (
            verify(each, profiles["ada"], get_voice(who)) for each in (model, migrated, copy)
        )
        assert first == second
        assert first.log_bf <= default.log_bf
        assert bool(first) == (who == "ada")


def test_stricter_thresholds_in_the_file_still_hold(profiles, tmp_path):
    original = verify(sv.load_model(CALIBRATED), profiles["ada"], get_voice("ada"))
    arrays = safetensors.numpy.load_file(CALIBRATED)
    header = json.loads(arrays.pop("header").tobytes())
    del arrays["checksum"]
    arrays["wide.calibration.accept_lines"] += 100
    (tmp_path / "strict.svm").write_bytes(archive.pack("model", 1, header, arrays))
    assert original
    assert not verify(sv.load_model(tmp_path / "strict.svm"), profiles["ada"], get_voice("ada"))


def test_a_model_with_other_weights_scores_but_does_not_decide(caplog):
    model = sv.load_model(FIXTURES.parent / "format-1.svm")
    assert "calibrated again" in caplog.text
    profile = model.enroll(get_enrollment_audio("ada"), RATE)
    target, impostor = (verify(model, profile, get_voice(who)) for who in ("ada", "ben"))
    assert target.reason == "uncalibrated"
    assert target.log_bf > 0 > impostor.log_bf
