"""What every transport must provide, under the default policy.

Subclass TransportConformance, with a `transport` fixture that serves the `store` fixture and has:

- `send_attempt(samples)`: sends one attempt without a name and ends it. Returns the events that
  the gateway received for it, as dicts.
- `abandon_attempt(samples)`: the same, but the client disappears without ending the attempt.
"""

import pytest

import streamverify as sv
from streamverify.engine.identifier import Identifier
from tests.support import (
    RATE,
    convert_to_pcm,
    create_silence,
    filter_events,
    get_voice,
    wait_until,
)


def get_only_decision(events):
    (decision,) = [event for event in events if event["event"] == "decision"]
    return decision


class TransportConformance:
    def test_each_attempt_gets_the_one_decision_that_the_library_gives(
        self, transport, store, model
    ):
        for name in ("ada", "ben"):
            samples = get_voice(name)
            identifier = Identifier(model, store.profiles(model), sample_rate=RATE)
            (expected,) = filter_events(sv.Decision, identifier.feed(convert_to_pcm(samples)))
            decision = get_only_decision(transport.send_attempt(samples))
            assert (decision["verdict"], decision["speaker"]) == ("accept", name)
            assert decision["time_s"] == expected.time_s
            assert decision["log_bf"] == pytest.approx(expected.log_bf, abs=0.01)

    def test_a_failed_attempt_discloses_nothing_but_is_recorded(self, transport, store):
        (decision,) = transport.send_attempt(get_voice("stranger", 4))
        assert decision["verdict"] != "accept"
        assert (decision["speaker"], decision["log_bf"], decision["candidates"]) == (None, 0, [])
        (record,) = wait_until(lambda: list(store.read_history()))
        assert record.verdict == decision["verdict"]
        assert record.log_bf != 0

    def test_an_attempt_without_speech_is_undecided(self, transport):
        for seconds in (0, 1):
            decision = get_only_decision(transport.send_attempt(create_silence(seconds)))
            assert (decision["verdict"], decision["reason"]) == ("undecided", "no_speech")

    def test_an_abandoned_attempt_expires(self, transport):
        decision = get_only_decision(transport.abandon_attempt(get_voice("ada", 0.4)))
        assert (decision["verdict"], decision["reason"]) == ("undecided", "expired")

    def test_a_speaker_is_not_accepted_once_deleted(self, transport, store):
        store.delete("ada")
        assert get_only_decision(transport.send_attempt(get_voice("ada", 4)))["speaker"] is None
