import pickle

import numpy as np
import pytest
import soxr

import streamverify as sv
from streamverify.engine.search import find_matching_speakers
from streamverify.model import enrollment
from streamverify.model.enrollment_checks import SpeakerMismatchError
from streamverify.model.enrollment_stream import EnrollmentStream
from tests.conversation import replace_conversation
from tests.support import (
    RATE,
    convert_to_pcm,
    create_silence,
    get_enrollment_audio,
    get_voice,
    verify,
)


def enroll_all(model, recordings, enrolled=(), **options):
    new, old = (
        [model.trim(samples, RATE) for samples in group] for group in (recordings, enrolled)
    )
    return model.enroll_recordings(new, name="ada", accepted_before=old, **options)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (create_silence(10), "silent"),
        ([], "silent"),
        (np.random.default_rng(0).normal(0, 0.05, 10 * RATE), "no speech"),
        (get_voice("ada", 2.5), "only"),
    ],
)
def test_too_little_speech_is_refused_with_its_cause(model, samples, message):
    with pytest.raises(sv.EnrollmentError, match=message):
        model.enroll(samples, RATE)


def test_long_leading_silence_is_not_kept(model):
    samples = np.concatenate([create_silence(400), get_enrollment_audio("ada")])
    assert 25 <= model.trim(samples, RATE).length_s < 30
    assert verify(model, model.enroll(samples, RATE), get_voice("ada")).verdict == "accept"


def test_speech_past_the_limit_is_not_used(model, monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_SPEECH_S", 10)
    assert model.enroll(get_enrollment_audio("ada"), RATE).speech_s == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize(("period_s", "sample_rate"), [(1, RATE), (1.0137, 44_100), (0.4, 8_000)])
def test_a_loop_counts_once_even_with_noise(model, period_s, sample_rate):
    loop = np.tile(get_voice("ada", period_s, start_s=0.5), 20)
    loop += np.random.default_rng(0).normal(0, loop.std() / 20, loop.size).astype(np.float32)
    with pytest.raises(sv.EnrollmentError, match=r"only [01]\.\d s of speech and .* of copies"):
        model.enroll(soxr.resample(loop, RATE, sample_rate), sample_rate)


def test_a_copy_adds_no_speech(model, caplog):
    voice = get_voice("ada", 6)
    expected = pytest.approx(model.enroll(voice, RATE).speech_s, abs=0.5)
    assert not caplog.text
    assert model.enroll(np.tile(voice, 4), RATE).speech_s == expected
    assert enroll_all(model, [voice[123:] / 2], [voice]).speech_s == expected
    assert caplog.text.count("copies earlier audio") == 2


@pytest.mark.parametrize(("lead_in_s", "other_s"), [(0, 2.5), (0, 10), (20, 4)])
def test_a_second_voice_is_refused_with_its_times(model, lead_in_s, other_s):
    parts = get_voice("ada", 6), get_voice("cy", other_s), get_voice("ada", 10, start_s=6)
    samples = np.concatenate([create_silence(lead_in_s), *parts])
    with pytest.raises(SpeakerMismatchError, match="second voice speaks in the recording") as info:
        model.enroll(samples, RATE)
    (span,) = pickle.loads(pickle.dumps(info.value)).spans
    expected = lead_in_s + 6, lead_in_s + 6 + other_s
    assert (span.start_s, span.end_s) == pytest.approx(expected, abs=0.8)
    assert enroll_all(model, [samples], force=True).speech_s > 12


def test_doubtful_speech_is_left_out_also_by_a_rebuild(model):
    lenient = replace_conversation(model, second_voice_threshold=99)
    prompt = get_voice("cy", 4)
    samples = np.concatenate([prompt, get_voice("ada", 15)])
    forced, profile = enroll_all(model, [samples], force=True), enroll_all(lenient, [samples])
    assert forced.speech_s - profile.speech_s == pytest.approx(4, abs=0.6)
    assert verify(model, profile, prompt).log_bf < verify(model, forced, prompt).log_bf - 2
    assert not verify(model, profile, prompt)
    assert profile.to_bytes() == enroll_all(lenient, [], [samples]).to_bytes()


def test_a_recording_of_another_speaker_is_refused(model):
    model = replace_conversation(model, mismatch_threshold=5)
    own = [get_voice("ada", 3, start_s=3 * index) for index in range(6)]
    assert enroll_all(model, own).speech_s > 13
    with pytest.raises(SpeakerMismatchError, match=r"different speakers.* recording 3 at") as info:
        enroll_all(model, [*own[:2], get_voice("cy", 3), *own[2:]])
    assert {span.recording_index for span in info.value.spans} == {2}


def test_an_addition_must_match_the_enrolled_speaker(model):
    enrolled = [get_enrollment_audio("ada")]
    assert enroll_all(model, [get_voice("ada")], enrolled).speech_s > 25
    with pytest.raises(SpeakerMismatchError, match="does not match"):
        enroll_all(model, [get_voice("cy")], enrolled)
    assert enroll_all(model, [get_voice("cy")], enrolled, force=True).speech_s > 25
    assert enroll_all(model, [], [*enrolled, get_voice("cy")]).speech_s > 25  # a rebuild


@pytest.mark.parametrize(("speaker", "expected"), [("ben", ["ben"]), ("stranger", [])])
def test_matching_speakers_are_found(model, profiles, speaker, expected):
    recordings = [model.trim(get_voice(speaker, 15), RATE)]
    assert find_matching_speakers(model, recordings, list(profiles.values())) == expected


def test_a_stream_gives_the_profile_of_the_whole_recording(model):
    samples = convert_to_pcm(get_enrollment_audio("ada"))
    stream, data = (
        EnrollmentStream(model, sample_rate=RATE, name="ada", target_s=10),
        samples.tobytes(),
    )
    updates = [stream.feed(data[start : start + 3_333]) for start in range(0, len(data), 3_333)]
    assert [update.speech_s for update in updates] == sorted(u.speech_s for u in updates)
    assert all(update.is_complete == (update.speech_s >= 10) for update in updates)
    assert updates[0].fraction == 0 and updates[-1].fraction == 1
    assert {update.advice for update in updates} == {""}
    assert stream.finish().to_bytes() == model.enroll(samples, RATE, name="ada").to_bytes()


def test_a_stream_takes_more_speech_after_a_refusal(model):
    stream = EnrollmentStream(model, sample_rate=RATE)
    stream.feed(get_voice("ada", 2))
    with pytest.raises(sv.EnrollmentError, match="only"):
        stream.finish()
    speech_s = stream.feed(get_voice("ada", 4, start_s=2)).speech_s
    assert stream.finish().speech_s == pytest.approx(speech_s, abs=0.2)


def test_a_loop_does_not_complete_a_stream(model):
    stream = EnrollmentStream(model, sample_rate=RATE, target_s=10)
    progress = stream.feed(np.tile(get_voice("ada", 1, start_s=0.5), 20))
    assert not progress.is_complete and progress.speech_s < 1.5


def test_a_stream_advises_on_the_latest_audio(model):
    stream = EnrollmentStream(model, sample_rate=RATE)
    assert "every sample is zero" in stream.feed(create_silence(0.5)).advice
    assert stream.feed((30 * get_voice("ada", 3)).clip(-1, 1)).advice.startswith("clipping")
    assert stream.feed(get_voice("ada", 4) / 50).advice.startswith("too quiet")
    assert stream.feed(get_voice("ada", 4)).advice == ""


@pytest.mark.parametrize("target_s", [0, 121, float("nan")])
def test_a_stream_refuses_an_impossible_target(model, target_s):
    with pytest.raises(sv.EnrollmentError, match="target_s"):
        EnrollmentStream(model, sample_rate=RATE, target_s=target_s)
