from dataclasses import replace

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import streamverify as sv
from streamverify.augmentation import sounds
from streamverify.augmentation.signals import set_level
from tests.support import (
    RATE,
    convert_to_pcm,
    create_silence,
    filter_events,
    flatten_event,
    get_enrollment_audio,
    get_speech_directory,
    get_voice,
    verify,
)


def collect_events(processor, chunks):
    return [event for chunk in chunks for event in processor.feed(chunk)] + processor.drain()


def test_accepts_the_claimant_and_rejects_another(model, profiles):
    decisions = [verify(model, profiles["ada"], get_voice(who)) for who in ("ada", "ben", "di")]
    assert [decision.verdict for decision in decisions] == ["accept", "reject", "reject"]
    similar = verify(model, profiles["ada"], get_voice("cy"))
    assert similar.verdict != "accept" and similar.log_bf < -2


def test_only_an_accept_is_true():
    verdicts = ("accept", "reject", "undecided")
    decisions = [sv.Decision(1.0, "ada", verdict, 9.0, 1.0, "match") for verdict in verdicts]
    assert list(map(bool, decisions)) == [True, False, False]


@pytest.mark.parametrize("split_index", [1, 4_001])
def test_bytes_give_the_result_of_samples(model, profiles, split_index):
    pcm = convert_to_pcm(get_voice("ada", 3))
    verifier, data = sv.Verifier(model, profiles["ada"], sample_rate=RATE), pcm.tobytes()
    collect_events(verifier, [data[:split_index], data[split_index:]])
    expected = flatten_event(verify(model, profiles["ada"], pcm))
    assert flatten_event(verifier.finish()) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    ("kind", "rate"), [("default", RATE), ("default", 44_100), ("paper", 8_000), ("listener", RATE)]
)
@settings(max_examples=15)
@given(cuts=st.lists(st.floats(0, 1), max_size=40), single_sample_count=st.integers(0, 3))
def test_chunking_changes_nothing(model, profiles, kind, rate, cuts, single_sample_count):
    samples = soxr.resample(np.concatenate([get_voice("ada", 4), get_voice("ben", 4)]), RATE, rate)
    if kind == "listener":
        processor = sv.Listener(model, profiles, sample_rate=rate)
    elif kind == "paper":
        paper = sv.load_model("paper").configured(feature_mapping=True)
        processor = sv.Verifier(
            paper, paper.enroll(get_voice("ada", 8, session=0), RATE), sample_rate=rate
        )
    else:
        processor = sv.Verifier(model, profiles["ada"], sample_rate=rate)
    whole = collect_events(processor, [samples])
    processor.reset()
    points = sorted(
        int(cut * samples.size) + i for cut in cuts for i in (0, *range(single_sample_count))
    )
    pieces = collect_events(processor, np.split(samples, points))
    assert len(whole) > 50
    for a, b in zip(whole, pieces, strict=True):
        assert flatten_event(a) == pytest.approx(flatten_event(b), abs=5e-3)


def test_a_score_uses_no_later_audio(model, profiles):
    samples = get_voice("ada")
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    scores = filter_events(sv.Score, verifier.feed(samples))
    assert scores[0].speech_s <= 0.5
    for score in scores[0], scores[20]:
        verifier.reset()
        last = filter_events(sv.Score, verifier.feed(samples[: round(score.time_s * RATE)]))[-1]
        assert (last.time_s, last.log_bf) == pytest.approx((score.time_s, score.log_bf), abs=1e-3)


def test_the_decision_is_final_while_scores_continue(model, profiles):
    before = profiles["ada"].to_bytes()
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    events = collect_events(verifier, [get_voice("ada"), get_voice("ben", 40)])
    (decision,), outcome = filter_events(sv.Decision, events), verifier.finish()
    assert decision.verdict == outcome.verdict == "accept"
    assert outcome.log_bf == events[-1].log_bf < decision.log_bf
    assert outcome.speech_s > 30
    assert profiles["ada"].to_bytes() == before
    with pytest.raises(sv.StreamVerifyError, match="finished"):
        verifier.feed(create_silence(1))


def test_only_speech_moves_the_score(model, profiles):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    assert verifier.feed(np.concatenate([get_voice("ada"), create_silence(0.2)]))
    assert verifier.feed(create_silence(20)) == verifier.feed([]) == []


def test_lost_audio_keeps_the_grid(model, profiles):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    events = (
        verifier.feed(get_voice("ada", 2))
        + verifier.skip(12_345)
        + verifier.feed(get_voice("ada", 4, 3))
    )
    assert filter_events(sv.Gap, events) == [sv.Gap(2 + 12_345 / RATE, None, 12_345 / RATE)]
    steps = np.array([score.time_s for score in filter_events(sv.Score, events)]) / 0.08
    np.testing.assert_allclose(steps, steps.round())
    assert 6 < steps[-1] * 0.08 <= verifier.time_s


@pytest.mark.parametrize("rate", [8_000, 11_025, 22_050, 48_000, 192_000])
def test_any_rate_and_layout(model, profiles, rate):
    for who in ("ada", "stranger"):
        mono = convert_to_pcm(soxr.resample(get_voice(who, 12), RATE, rate))
        decision = verify(model, profiles["ada"], np.stack([mono, 0 * mono, mono], 1), rate)
        assert (decision.verdict == "accept", decision.log_bf > 0) == (who == "ada",) * 2


def test_upsampled_telephone_audio_scores_as_telephone_audio(model, profiles):
    narrow = soxr.resample(get_voice("ada"), RATE, 8_000)
    direct = verify(model, profiles["ada"], narrow, 8_000)
    upsampled = verify(
        model, profiles["ada"], convert_to_pcm(soxr.resample(narrow, 8_000, 48_000)), 48_000
    )
    assert upsampled.log_bf == pytest.approx(direct.log_bf, abs=0.3)


def test_a_telephone_enrolment_takes_wide_band_speech(model):
    profile = model.enroll(soxr.resample(get_enrollment_audio("ada"), RATE, 8_000), 8_000)
    assert profile.bands == ["narrow"]
    assert verify(model, profile, get_voice("ada", 15)).verdict == "accept"


def test_fragments_between_long_pauses_never_add_up_but_a_sentence_after_them_counts(
    model, profiles
):
    first = filter_events(
        sv.Score, sv.Verifier(model, profiles["ada"], sample_rate=RATE).feed(get_voice("ada"))
    )[0]
    fragments = np.tile(
        np.concatenate([get_voice("ada", first.time_s + 0.1), create_silence(2)]), 10
    )
    assert 0.4 < verify(model, profiles["ada"], fragments).speech_s < 0.8
    assert (
        verify(model, profiles["ada"], np.concatenate([fragments, get_voice("ada")])).verdict
        == "accept"
    )


def test_undecided_has_a_reason(model, profiles):
    for samples, reason in (
        (create_silence(3), "no_speech"),
        (get_voice("ada", 0.5, 1), "too_little_speech"),
    ):
        decision = verify(model, profiles["ada"], samples)
        assert (decision.verdict, decision.reason) == ("undecided", reason)
    decision = verify(replace(model, calibrations={}), profiles["ada"], get_voice("ada"))
    assert (decision.verdict, decision.reason) == ("undecided", "uncalibrated")
    assert decision.log_bf > 0


def test_no_recorded_noise_is_accepted_or_enrolled(model, profiles):
    paths = sorted((get_speech_directory() / "noise").iterdir())
    assert paths
    for path in paths:
        audio = sv.read_audio(path)
        listener = sv.Listener(model, profiles, sample_rate=audio[1], false_accept=0.2)
        # Never enough speech for any accept threshold to apply, whoever is enrolled.
        scores = filter_events(sv.Score, collect_events(listener, [audio[0]]))
        assert all(score.speech_s < 0.8 for score in scores), path
        assert verify(model, profiles["ada"], *audio).speech_s < 0.8, path
        with pytest.raises(sv.EnrollmentError):
            model.enroll(*audio)


@pytest.mark.parametrize(
    "synthesize", [sounds.synthesize_notes, sounds.synthesize_music, sounds.synthesize_clicks]
)
def test_tones_music_and_clicks_are_never_accepted(model, profiles, synthesize):
    rng = np.random.default_rng(5)
    for _ in range(10):
        samples = set_level(synthesize(rng, 8 * RATE))
        for profile in profiles.values():
            assert verify(model, profile, samples).verdict != "accept"


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.array([0, np.nan]), "NaN"),
        (np.array([0, -np.inf]), "NaN"),
        (np.array([1000.0, -20000.0]), "scale"),
        (np.zeros((2, 16_000)), "channels"),
        (np.zeros(5, np.uint8), "int16"),
        (b"RIFF\0\0\0\0WAVEfmt ", "WAV header"),
        (np.broadcast_to(np.int16(0), 3_601 * RATE), "parts"),
    ],
)
def test_bad_samples_are_refused_and_change_nothing(model, profiles, samples, message):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    with pytest.raises(sv.AudioError, match=message):
        verifier.feed(samples)
    verifier.feed(get_voice("ada"))
    assert verifier.finish() == verify(model, profiles["ada"], get_voice("ada"))


def test_bad_settings_are_refused(model, profiles):
    for rate in (0, 7_999, 1e6, float("nan"), "16000"):
        with pytest.raises(sv.AudioError, match="rate"):
            sv.Verifier(model, profiles["ada"], sample_rate=rate)
    for false_accept in (0, 1e-4, 1, float("nan")):
        with pytest.raises(sv.ModelError, match="supports"):
            sv.Verifier(model, profiles["ada"], sample_rate=RATE, false_accept=false_accept)
    with pytest.raises(sv.ModelError, match="another model"):
        sv.Verifier(sv.load_model("paper"), profiles["ada"], sample_rate=RATE)
