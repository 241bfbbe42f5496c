"""Impostors who share the enrolment's unusual channel are not accepted. Uses real speech.

These speakers calibrated the shipped models, so the rates here detect regressions and are no
measure of accuracy.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import streamverify as sv
from benchmarks.channels import NAMED_CHANNELS
from streamverify.augmentation.signals import set_level
from streamverify.evaluation.corpus import group_by, read_corpus
from streamverify.model.enrollment import Audio
from tests.golden import FIXTURES
from tests.support import RATE, get_enrollment_audio, get_speech_directory, get_voice, verify

SPEAKER_COUNT = 8


@cache
def read_speakers():
    """For each of some women, 15 s of one session and 8 s of another."""
    corpus = read_corpus(get_speech_directory() / "manifest.tsv", ["dev"])
    speakers = group_by((r for r in corpus if r.sex == "f"), lambda recording: recording.speaker)
    pairs = [files[:2] for files in speakers.values() if len(files) > 1][:SPEAKER_COUNT]
    return [(set_level(a.read()[: 15 * RATE]), set_level(b.read()[: 8 * RATE])) for a, b in pairs]


@cache
def apply_channel(name):
    return [[set_level(NAMED_CHANNELS[name](x, None)) for x in pair] for pair in read_speakers()]


def enroll(model, samples):
    return model.enroll_speech([model.find_speech(Audio(samples, RATE)).blocks], "claimant")


def compute_acceptances(model, channel):
    """A matrix of enrolments by tests, with the target trials on its diagonal."""
    profiles = [enroll(model, enrollment) for enrollment, _ in apply_channel(channel)]
    recordings = [model.analyze([test], RATE) for _, test in apply_channel(channel)]
    return np.array(
        [[model.score_recording(r, p).verdict == "accept" for r in recordings] for p in profiles]
    )


@pytest.mark.parametrize("name", ["default", "paper", FIXTURES / "calibrated.svm"], ids=str)
def test_a_shared_channel_is_no_evidence(name):
    model = sv.load_model(name)
    is_accepted = np.array([compute_acceptances(model, channel) for channel in NAMED_CHANNELS])
    is_target = np.eye(SPEAKER_COUNT, dtype=bool)
    assert is_accepted[:, ~is_target].mean() <= 0.01
    assert is_accepted[:, ~is_target].sum(axis=1).max() <= 2  # of 56
    if name == "default":
        assert is_accepted[:, is_target].mean() >= 0.4


@pytest.mark.parametrize("channel", ["mp3-24k", "linear-upsampling", "whine", "clipping"])
def test_impostors_on_a_shared_channel_adapt_nothing(model, channel):
    (enrollment, _), *impostors = apply_channel(channel)
    profile = enroll(model, enrollment)
    for samples in (samples for pair in impostors for samples in pair):
        verifier = sv.Verifier(model, profile, sample_rate=RATE, adapt=True)
        verifier.feed(samples)
        verifier.finish()
        assert not verifier.take_adaptations()


@pytest.mark.parametrize("channel", ["mp3-24k", "linear-upsampling", "whine", "clipping"])
def test_two_short_clips_of_different_speakers_do_not_match(model, channel):
    clips = [(test[: 2 * RATE], RATE) for _, test in apply_channel(channel)]
    matches = [model.compare_recordings(a, b) for i, a in enumerate(clips) for b in clips[:i]]
    assert sum(map(bool, matches)) <= 1  # of 28


def test_outside_the_calibrated_range_the_verdict_is_undecided(model, profiles, caplog):
    calibrations = {
        key: replace(each, fusion=replace(each.fusion, limits=each.fusion.limits + 10))
        for key, each in model.calibrations.items()
    }
    shifted = replace(model, calibrations=calibrations)
    for who, verdict in (("ada", "accept"), ("ben", "reject")):
        assert verify(model, profiles["ada"], get_voice(who)).verdict == verdict
        decision = verify(shifted, profiles["ada"], get_voice(who))
        assert (decision.verdict, decision.reason) == ("undecided", "out_of_range")
        assert decision.log_bf <= 0
    model.enroll(get_enrollment_audio("ada"), RATE)
    assert not caplog.text
    shifted.enroll(get_enrollment_audio("ada"), RATE)
    assert "outside the calibrated range" in caplog.text


def test_decoys_are_in_range_as_real_profiles_are(model, profiles):
    decoys = [model.create_decoy("nobody", seed) for seed in range(30)]
    for profile in (*decoys, *profiles.values()):
        assert all(model.create_claim(b, profile).is_enrollment_in_range() for b in profile.bands)
