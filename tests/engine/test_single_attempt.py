"""How an attempt ends, on fixed thresholds: the final decision, pauses and timeouts."""

from dataclasses import replace

import numpy as np
import pytest

import streamverify as sv
from streamverify.engine.identifier import Identifier
from tests.support import (
    RATE,
    create_silence,
    filter_events,
    flatten_event,
    get_voice,
    replace_thresholds,
)

FINAL_OFFSET = 1.0


@pytest.fixture(params=["verifier", "identifier"])
def create_processor(request, model, profiles):
    def create(accept, **options):
        offsets = {"final_offset_base": FINAL_OFFSET, "final_offset_max": FINAL_OFFSET}
        fixed = replace(model, parameters=replace(model.parameters, **offsets))
        fixed = replace_thresholds(fixed, accept)
        if request.param == "verifier":
            return sv.Verifier(fixed, profiles["ada"], sample_rate=RATE, **options)
        return Identifier(fixed, [profiles["ada"]], sample_rate=RATE, **options)

    return create


@pytest.fixture(scope="module")
def peak(model, profiles):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE)
    scores = filter_events(sv.Score, verifier.feed(get_voice("ada", 4)))
    return max((score for score in scores if score.speech_s > 1), key=lambda score: score.log_bf)


def collect_decisions(processor, chunks, reason="end_of_stream"):
    events = [event for chunk in chunks for event in processor.feed(chunk)]
    return filter_events(sv.Decision, events + processor.drain(reason))


@pytest.mark.parametrize(("excess", "verdict"), [(-0.02, "accept"), (0.02, "undecided")])
def test_the_threshold_drops_by_the_final_offset_at_the_end(
    create_processor, peak, excess, verdict
):
    processor = create_processor(peak.log_bf + FINAL_OFFSET + excess)
    assert not filter_events(sv.Decision, processor.feed(get_voice("ada", peak.time_s)))
    assert processor.get_snapshot().final_accept == pytest.approx(peak.log_bf + excess)
    (decision,) = filter_events(sv.Decision, processor.drain())
    assert (decision.verdict, decision.time_s) == (verdict, peak.time_s)
    assert decision == processor.finish()


@pytest.mark.parametrize("reason", ["timeout", "shed", "shutdown"])
def test_a_stream_that_is_cut_short_gets_no_final_offset(create_processor, peak, reason):
    processor = create_processor(peak.log_bf + FINAL_OFFSET / 2)
    (decision,) = collect_decisions(processor, [get_voice("ada", peak.time_s)], reason)
    assert (decision.verdict, decision.reason) == ("undecided", reason)


@pytest.mark.parametrize("chunk_count", [1, 37])
def test_a_timeout_ignores_later_samples(create_processor, peak, chunk_count):
    processor = create_processor(peak.log_bf + FINAL_OFFSET / 2, timeout_s=peak.time_s)
    (decision,) = collect_decisions(processor, np.array_split(get_voice("ada"), chunk_count))
    assert (decision.verdict, decision.reason) == ("undecided", "timeout")
    assert (decision.time_s, decision.log_bf) == pytest.approx((peak.time_s, peak.log_bf), abs=5e-3)
    assert processor.is_done and processor.time_s == peak.time_s


def test_lost_audio_counts_toward_the_timeout(create_processor):
    processor = create_processor(99, timeout_s=2)
    assert [d.reason for d in filter_events(sv.Decision, processor.skip(3 * RATE))] == ["timeout"]
    assert processor.feed(get_voice("ada")) == processor.drain() == []


def test_a_pause_ends_the_attempt_with_a_final_decision(create_processor):
    samples = np.concatenate([get_voice("ada", 2), create_silence(3), get_voice("ben", 3)])
    scores = filter_events(sv.Score, create_processor(99).feed(samples[: 5 * RATE]))
    accept = max(score.log_bf for score in scores if score.speech_s >= 0.8) + 0.01
    verdict = "accept" if scores[-1].log_bf >= accept - FINAL_OFFSET else "undecided"
    (whole,), (chunked,) = (
        collect_decisions(create_processor(accept, pause_s=0.8), np.array_split(samples, count))
        for count in (1, 91)
    )
    assert (whole.verdict, whole.time_s) == (verdict, pytest.approx(scores[-1].time_s + 0.8))
    assert whole.time_s <= 3
    assert flatten_event(chunked) == pytest.approx(flatten_event(whole), abs=5e-3)


def test_silence_before_the_speech_is_no_pause(create_processor):
    processor = create_processor(-50, pause_s=0.8)
    assert processor.feed(create_silence(5)) == []
    assert [d.verdict for d in collect_decisions(processor, [get_voice("ada")])] == ["accept"]


@pytest.mark.parametrize("adapt", [False, True])
def test_only_an_adapting_accept_takes_more_audio(create_processor, adapt):
    processor = create_processor(-50, adapt=adapt, timeout_s=3)
    processor.feed(get_voice("ada", 6))
    assert (processor.decision.verdict, processor.time_s) == ("accept", 6)
    assert processor.is_done != adapt
    processor.feed(get_voice("ada", 4, 6))
    assert processor.is_done


@pytest.mark.parametrize("option", ["timeout_s", "pause_s"])
@pytest.mark.parametrize("value", [0, -1, float("nan")])
def test_limits_must_be_positive(create_processor, option, value):
    with pytest.raises(sv.StreamVerifyError, match=option):
        create_processor(0, **{option: value})
