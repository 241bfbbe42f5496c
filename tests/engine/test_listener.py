"""Acceptances, lapses and turns in a continuous stream."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soxr

import streamverify as sv
from streamverify.decision.claim import Claim
from streamverify.engine.identifier import Identifier
from streamverify.events import Turn
from tests.conversation import replace_conversation
from tests.support import (
    RATE,
    create_silence,
    filter_events,
    flatten_event,
    get_enrollment_audio,
    get_voice,
    replace_thresholds,
)

SPEAKER_ORDER = ("cy", "ben", "stranger", "ada", "cy", "ben")
TURN_S = 5


def summarize_acceptances(events):
    """The speaker and reason of each accept and lapse."""
    return [
        (event.speaker, event.reason)
        for event in events
        if isinstance(event, sv.Lapse) or (isinstance(event, sv.Decision) and event)
    ]


def run_listener(model, profiles, *parts, **options):
    listener = sv.Listener(model, profiles, sample_rate=RATE, **options)
    return listener.feed(np.concatenate(parts)) + listener.drain()


def find_turn(events, time_s):
    return next(turn for turn in filter_events(Turn, events) if turn.start_s <= time_s < turn.end_s)


@pytest.fixture
def listener(model, profiles):
    return sv.Listener(model, profiles, sample_rate=RATE)


@pytest.fixture(scope="module")
def conversation():
    voices = [get_voice(who, TURN_S, TURN_S * i) for i, who in enumerate(SPEAKER_ORDER)]
    return np.concatenate(voices)


@pytest.mark.parametrize("accept", [3, 99])
def test_turns_without_pauses_are_located_and_named(model, profiles, conversation, accept):
    family = [profiles[who] for who in ("ada", "ben", "cy")]
    events = run_listener(replace_thresholds(model, accept), family, conversation)
    turns = filter_events(Turn, events)
    for index, who in enumerate(SPEAKER_ORDER):
        turn = find_turn(events, TURN_S * (index + 0.5))
        assert turn.speaker == (None if who == "stranger" else who)
        assert turn.verified == (accept == 3 and who != "stranger")
        assert 0.5 < turn.probability <= 1
        assert min(abs(each.start_s - TURN_S * index) for each in turns) < 0.7
    assert all(turn.start_s < turn.end_s <= turn.time_s for turn in turns)
    assert all(a.end_s <= b.start_s for a, b in pairwise(turns))
    assert [event.time_s for event in events] == sorted(event.time_s for event in events)


def test_an_acceptance_ends_soon_after_the_change(model, profiles):
    voices = get_voice("ada", 20), get_voice("ben", 15), get_voice("stranger", 20)
    events = run_listener(model, profiles, *voices)
    assert summarize_acceptances(events) == [
        ("ada", "match"),
        ("ada", "speaker_change"),
        ("ben", "match"),
        ("ben", "speaker_change"),
    ]
    for lapse, change_s in zip(filter_events(sv.Lapse, events), (20, 35), strict=True):
        assert change_s < lapse.time_s < change_s + 2
    first, second = [decision for decision in filter_events(sv.Decision, events) if decision]
    assert first.candidates[0].speaker == "ada"
    assert list(first.candidates) == sorted(first.candidates, key=lambda each: -each.log_bf)
    assert second.speech_s > 0.7 * (second.time_s - 20)  # the evidence starts at the change


def test_changes_are_found_with_nobody_enrolled(model, conversation):
    events = run_listener(model, [], conversation)
    assert {(e.speaker, e.verdict) for e in filter_events(sv.Decision, events)} == {
        (None, "reject")
    }
    turns = filter_events(Turn, events)
    assert {(turn.speaker, turn.probability) for turn in turns} == {(None, 1.0)}
    for index in range(len(SPEAKER_ORDER)):
        assert min(abs(turn.start_s - TURN_S * index) for turn in turns) < 0.7


def test_a_turn_is_scored_without_the_next_speaker(model, profiles):
    strict = replace_thresholds(model, 99)
    samples = np.concatenate([get_voice("cy", 5), get_voice("ben")])
    events = run_listener(strict, profiles, samples)
    first, end_s = filter_events(sv.Decision, events)[0], filter_events(Turn, events)[0].end_s
    alone = run_listener(strict, profiles, samples[: round(end_s * RATE)])
    (expected,) = filter_events(sv.Decision, alone)
    assert first.time_s > 5
    assert (first.speech_s, first.log_bf) == pytest.approx(
        (expected.speech_s, expected.log_bf), abs=0.01
    )


@pytest.mark.parametrize("chunk_count", [7, 1_500])
def test_chunking_changes_nothing(model, profiles, listener, conversation, chunk_count):
    events = [
        e for chunk in np.array_split(conversation, chunk_count) for e in listener.feed(chunk)
    ]
    expected = run_listener(model, profiles, conversation)
    for event, expected_event in zip(events + listener.drain(), expected, strict=True):
        assert flatten_event(event) == pytest.approx(flatten_event(expected_event), abs=1e-3)


def test_a_turn_spans_its_speech_and_not_the_pauses(model, profiles):
    parts = create_silence(2), get_voice("cy", 3), create_silence(7), get_voice("ben", 3)
    turns = filter_events(Turn, run_listener(model, profiles, *parts, create_silence(7)))
    assert [turn.speaker for turn in turns] == ["cy", "ben"]
    spans = [time_s for turn in turns for time_s in (turn.start_s, turn.end_s)]
    assert spans == pytest.approx([2, 5, 12, 15], abs=0.4)


@pytest.mark.parametrize("reason", ["silence", "gap", "removed", "end_of_stream"])
def test_an_acceptance_lapses(listener, profiles, reason):
    events = listener.feed(get_voice("ada")) + listener.skip(100)
    assert summarize_acceptances(events) == [("ada", "match")]
    end_acceptance = {
        "silence": lambda: listener.feed(create_silence(6)),
        "gap": lambda: listener.skip(2 * RATE),
        "removed": lambda: listener.update([profiles["ben"]]),
        "end_of_stream": listener.drain,
    }[reason]
    events = end_acceptance()
    assert summarize_acceptances(events) == [("ada", reason)]
    assert [turn.speaker for turn in filter_events(Turn, events)] == (
        [] if reason == "removed" else ["ada"]
    )
    assert listener.finish().speaker == ("ada" if reason == "end_of_stream" else None)


def test_the_long_window_ends_an_acceptance_that_nothing_else_ends(model, profiles):
    calibrations = {key: replace(c, lapse_threshold=-99) for key, c in model.calibrations.items()}
    lenient = replace_conversation(replace(model, calibrations=calibrations), min_change_score=99)
    events = run_listener(lenient, [profiles["ada"]], get_voice("ada"), get_voice("stranger", 12))
    lapse, *_ = filter_events(sv.Lapse, events)
    assert lapse.reason == "speaker_change"
    assert 9 < lapse.time_s < 16


def test_the_rate_is_divided_among_names_and_recent_failures(model, profiles):
    def find_threshold(listener, speaker, *parts):
        listener.feed(np.concatenate([*parts, get_voice(speaker, 0.7)]))
        return listener.get_snapshot().thresholds.accept

    table = model.get_calibration("wide").table
    expected = [table.compute_thresholds(0.1 / divisor).accept for divisor in (3, 6, 9, 3, 3)]
    pair, pause = [profiles["ada"], profiles["ben"]], create_silence(2)
    listener = sv.Listener(model, pair, sample_rate=RATE, false_accept=0.1)
    thresholds = [find_threshold(listener, who, pause) for who in ("ada", "ada", "ada", "ben")]
    thresholds.append(find_threshold(listener, "ada", create_silence(31)))
    assert thresholds == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ending", "is_accepted"),
    [("pause", True), ("end_of_stream", True), ("timeout", False), ("speaker_change", False)],
)
def test_only_speech_that_ends_by_itself_gets_the_final_threshold(
    model, profiles, ending, is_accepted
):
    offsets = {"final_offset_base": 99.0, "final_offset_max": 99.0}
    model = replace(model, parameters=replace(model.parameters, **offsets))
    listener = sv.Listener(replace_thresholds(model, 99), [profiles["cy"]], sample_rate=RATE)
    events = listener.feed(get_voice("cy", 4))
    assert not filter_events(sv.Decision, events)
    tails = {"pause": create_silence(2), "speaker_change": get_voice("stranger", 4)}
    events = listener.feed(tails[ending]) if ending in tails else listener.drain(ending)
    assert bool(filter_events(sv.Decision, events)[0]) == is_accepted


def test_conditions_out_of_range_give_no_confident_name(model, profiles, monkeypatch):
    monkeypatch.setattr(Claim, "is_in_range", lambda _, totals: np.zeros(len(totals), bool))
    (turn,) = filter_events(Turn, run_listener(model, [profiles["cy"]], get_voice("cy", 4)))
    assert not turn.verified
    assert turn.speaker is None or turn.probability <= 0.5


def test_a_name_must_beat_the_runner_up(model, profiles):
    twins = {"ada": profiles["ada"], "twin": profiles["ada"]}
    events = run_listener(model, twins, get_voice("ada"))
    assert summarize_acceptances(events) == []
    assert filter_events(sv.Decision, events)[-1].reason == "ambiguous"
    assert events[-1].probability == pytest.approx(0.5, abs=0.02)


def test_a_large_gallery_is_shortlisted(model, profiles):
    others = [
        replace(profiles[who], name=f"{who}{i}") for who in ("ben", "cy", "di") for i in range(30)
    ]
    events = run_listener(model, [*others, profiles["ada"]], get_voice("ada", 20))
    assert summarize_acceptances(events) == [("ada", "match"), ("ada", "end_of_stream")]
    assert max(len(score.candidates) for score in filter_events(sv.Score, events)) == 3


def test_narrow_band_and_wide_band_enrollments_mix(model, profiles):
    ada = model.enroll(soxr.resample(get_enrollment_audio("ada"), RATE, 8_000), 8_000, name="ada")
    events = run_listener(model, [ada, profiles["ben"]], get_voice("ben"), get_voice("ada", 20))
    accepted = [name for name, reason in summarize_acceptances(events) if reason == "match"]
    assert accepted == ["ben", "ada"]


def test_a_model_without_an_encoder_still_reports_turns():
    paper = sv.load_model("paper")
    ada = paper.enroll(get_enrollment_audio("ada"), RATE, name="ada")
    events = run_listener(
        paper, [ada], get_voice("stranger", 3), create_silence(2), get_voice("ada")
    )
    first, second = (find_turn(events, time_s) for time_s in (1.5, 8))
    assert (first.verified, second.verified, second.speaker) == (False, True, "ada")
    assert first.end_s < 3.4 < second.start_s


def test_names_must_differ(model, profiles):
    with pytest.raises(sv.ModelError, match="two profiles"):
        sv.Listener(model, [profiles["ada"]] * 2, sample_rate=RATE)


@pytest.mark.parametrize("is_monologue", [True, False])
def test_memory_is_constant(listener, conversation, is_monologue):
    samples, sizes, accept_count = get_voice("ada", 60) if is_monologue else conversation, [], 0
    tracemalloc.start()
    for _ in range(5):
        accept_count += sum(map(bool, filter_events(sv.Decision, listener.feed(samples))))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert accept_count == 1 if is_monologue else accept_count > 10
    assert sizes[-1] - sizes[1] < 100_000


@pytest.mark.parametrize("accept", [3, 99])
def test_an_identifier_reports_one_turn_whatever_its_decision(model, profiles, accept):
    identifier = Identifier(replace_thresholds(model, accept), profiles, sample_rate=RATE)
    *events, turn = identifier.feed(get_voice("ada", 15)) + identifier.drain()
    assert turn == identifier.turn and not filter_events(Turn, events)
    assert len(filter_events(sv.Decision, events)) == 1
    assert (turn.speaker, turn.verified) == ("ada", accept == 3)
    assert (turn.start_s, turn.end_s) == pytest.approx((0, 15), abs=0.4)


def test_an_identifier_ends_its_turn_at_a_takeover(model, profiles):
    identifier = Identifier(model, profiles, sample_rate=RATE)
    identifier.feed(np.concatenate([get_voice("cy", 5), get_voice("ben")]))
    assert identifier.finish().speaker == "cy"
    assert identifier.turn.end_s == pytest.approx(5, abs=0.7)


def test_an_identifier_has_no_turn_without_speech(model, profiles):
    identifier = Identifier(model, profiles, sample_rate=RATE)
    (decision,) = identifier.feed(create_silence(2)) + identifier.drain()
    assert (decision.reason, identifier.turn) == ("no_speech", None)
