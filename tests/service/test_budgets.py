"""The limits on retries."""

import itertools

import numpy as np
import pytest

import streamverify as sv
from streamverify.service.budgets import AttemptBudget
from streamverify.service.requests import Address, Request
from tests.service.harness import ACCEPT, BACKOFF, REJECT, summarize_events
from tests.support import RATE, create_silence, get_voice

START_TIME = 1e9


def create_budget(gateway="door", name="ada"):
    return AttemptBudget(Request(Address("home", gateway), name=name), max_tries=5, backoff_s=30)


def simulate_retries(create_next_budget, duration_s=3_600, with_accepts=False):
    """Return the times of the failures that one try per second achieves."""
    budgets, times = {}, []
    for time_s in range(duration_s + 1):
        budget, now = create_next_budget(time_s), START_TIME + time_s
        if not budget.compute_wait_s(budgets, now):
            budget.record_failure(budgets, now)
            times.append(time_s)
            if with_accepts:
                budget.record_accept(budgets, now)
    return times


def test_the_backoff_doubles_up_to_fifteen_minutes():
    times = simulate_retries(lambda _: create_budget())
    assert np.diff(times).tolist() == [1, 1, 1, 1, 30, 60, 120, 240, 480, 900, 900]


@pytest.mark.parametrize(
    ("create_next_budget", "documented_limit"),
    [
        (lambda _: create_budget(), 40),
        (lambda index: create_budget(name=f"name {index}"), 40),
        (lambda index: create_budget(gateway=f"gateway {index}"), 50),
        (lambda _: create_budget(name=None), 210),
    ],
)
def test_failures_per_hour_are_bounded_even_between_accepts(create_next_budget, documented_limit):
    times = np.array(simulate_retries(create_next_budget, 3 * 3_600, with_accepts=True))
    hourly_counts = np.searchsorted(times, times + 3_600, "right") - np.arange(times.size)
    assert documented_limit - 1 <= hourly_counts.max() <= documented_limit


def test_a_day_of_uninterrupted_speech_does_not_exhaust_identification():
    budget, budgets = create_budget(name=None), {}
    for now in np.arange(0, 86_400, 25) + START_TIME:
        assert budget.compute_wait_s(budgets, now) == 0
        budget.record_failure(budgets, now)


def test_one_gateway_cannot_lock_a_name_out_of_the_others():
    hostile, other, budgets = create_budget("hostile"), create_budget("other"), {}
    for now in np.arange(0, 86_400, 10) + START_TIME:
        if not hostile.compute_wait_s(budgets, now):
            hostile.record_failure(budgets, now)
            hostile.record_accept(budgets, now)
        assert other.compute_wait_s(budgets, now) == 0


def test_failed_claims_back_off_and_an_accept_resets_them(start_service):
    harness, ada, ben = start_service(max_tries=2), get_voice("ada"), get_voice("ben")
    for _ in range(2):
        assert summarize_events(harness.send_clip(ben, "ada")) == [REJECT]
    assert summarize_events(harness.send_clip(ada, "ADA")) == BACKOFF
    assert summarize_events(harness.send_stream(ada, "ada")) == BACKOFF
    assert summarize_events(harness.send_clip(ada)) == BACKOFF
    assert summarize_events(harness.send_clip(ben, "ben")) == [ACCEPT]
    assert summarize_events(harness.send_clip(ada, "ada", "home/hall")) == [ACCEPT]
    harness.wall_offset_s += 31
    for samples, expected in [(ada, ACCEPT), (ben, REJECT), (ada, ACCEPT)]:
        assert summarize_events(harness.send_clip(samples, "ada")) == [expected]


def test_more_workers_and_concurrent_attempts_give_no_more_tries(start_service):
    first = start_service(max_tries=2)
    for _ in range(4):
        first.submit_clip(get_voice("ben"), "ada")
    assert summarize_events(first.collect_events()) == [REJECT, REJECT, *BACKOFF, *BACKOFF]
    for speaker in ("ada", "ben"):  # a refusal is the same for both, so it is no free attempt
        error, decision = start_service(max_tries=2).send_clip(get_voice(speaker), "ada")
        assert error.reason == "backoff"
        assert decision == sv.Decision(0, "ada", "undecided", 0, 0, "refused")


def test_attempts_that_could_not_be_accepted_do_not_count(start_service):
    harness = start_service(max_tries=1)
    for audio in (create_silence(2), b"not audio", get_voice("ben", 0.3, start_s=1)):
        harness.send_clip(audio, "ada")
    assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == [ACCEPT]


def test_an_abandoned_attempt_counts(start_service):
    harness = start_service(max_tries=1)
    for start_s, duration_s in itertools.product(range(10), (0.9, 1.2)):
        stream = harness.open_stream("ada", gateway := f"home/{start_s}-{duration_s}")
        harness.feed_stream(stream, get_voice("stranger", duration_s, start_s))
        harness.collect_events()
        stream.abort("expired")
        if any(decision.speech_s >= 0.7 for decision in harness.collect_events()):
            break
        harness.wall_offset_s += 3_600
    assert summarize_events(harness.send_clip(get_voice("ada"), "ada", gateway)) == BACKOFF


def test_a_continuous_stream_counts_once_per_thirty_seconds_of_speech(start_service):
    harness = start_service(max_tries=2)
    stream = harness.open_stream("ada", is_continuous=True)
    remarks = [np.concatenate([get_voice("ben", 2, 2 * i), create_silence(2)]) for i in range(6)]
    harness.feed_stream(stream, np.concatenate([*remarks, get_voice("ada"), create_silence(6)]))
    results = summarize_events(harness.collect_events())
    assert results.index(ACCEPT) >= 6
    for _ in range(5):
        harness.feed_stream(stream, get_voice("ben", 25))
    assert "error:backoff" in summarize_events(harness.collect_events())


def test_gaps_give_a_continuous_stream_no_free_restarts(start_service):
    harness = start_service(max_tries=2)
    stream = harness.open_stream("ada", is_continuous=True)
    for index in range(36):
        harness.feed_stream(stream, get_voice("ben", 1.1, index % 24)).skip(RATE)
    assert "error:backoff" in summarize_events(harness.collect_events())


def test_attempts_without_a_name_have_a_budget(start_service):
    harness = start_service(max_tries=1)
    results = [summarize_events(harness.send_clip(get_voice("stranger", 2))) for _ in range(13)]
    assert results.index(BACKOFF) == 12


def test_a_resumed_attempt_that_another_worker_decided_gets_no_second_decision(start_service):
    first, second, fields = start_service(), start_service(), {"id": "7", "is_resumable": True}
    assert summarize_events(first.send_stream(get_voice("ben"), "ada", **fields)) == [REJECT]
    assert second.send_stream(get_voice("ada"), "ada", is_resumed=True, **fields) == []
    events = second.send_stream(get_voice("ada"), "ada", id="8", is_resumed=True)
    assert summarize_events(events) == [ACCEPT]
