"""Policies, and what a gateway can learn."""

import pytest

import streamverify as sv
from streamverify.service.policy import Policies, Policy, PolicyRule, load_policies
from streamverify.service.requests import Address
from tests.service.harness import ACCEPT, REJECT, summarize_events
from tests.support import ROOT, filter_events, get_voice


def test_by_default_only_an_accept_has_a_name_or_a_score(harness):
    for options in ({}, {"is_continuous": True}, {"name": "ADA"}):
        events = harness.send_stream(get_voice("stranger"), **options)
        assert {type(event) for event in events} == {sv.Decision}
        assert {(e.speaker, e.log_bf, e.candidates) for e in events} == {
            (options.get("name"), 0, ())
        }
    (accept,) = harness.send_clip(get_voice("ada"))
    assert (accept.speaker, accept.candidates) == ("ada", ())
    operator_events = [reply.event for reply in harness.operator_replies]
    assert {c.speaker for c in filter_events(sv.Score, operator_events)[0].candidates} == {
        "ada",
        "ben",
    }


def test_a_policy_can_allow_scores_or_turns(start_service):
    rules = [PolicyRule("*/scores", {"scores": True}), PolicyRule("*/turns", {"turns": True})]
    harness = start_service(policies=Policies(rules=rules))
    events = harness.send_clip(get_voice("stranger"), gateway="home/scores")
    assert {type(event) for event in events} == {sv.Score, sv.Decision}
    assert events[-1].log_bf < 0
    assert len(events[-1].candidates) == 2
    decision, turn = harness.send_clip(get_voice("ada"), gateway="home/turns")
    assert (decision.verdict, turn.speaker, turn.verified) == ("accept", "ada", True)
    events = harness.send_stream(get_voice("ada", 3), "ada", "home/turns", is_continuous=True)
    assert not filter_events(sv.Turn, events)


def test_identification_can_be_off(start_service):
    harness = start_service(Policy(identify=False))
    expected = ["error:identification_off", "undecided:refused"]
    assert summarize_events(harness.send_clip(get_voice("ada"))) == expected
    assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == [ACCEPT]


def test_an_unknown_name_fails_as_an_impostor_does(start_service, monkeypatch):
    # Some decoys leave an impostor undecided, as some enrolled speakers do.
    monkeypatch.setattr("streamverify.service.scoring._DECOY_SEED", 0)
    harness = start_service(Policy(scores=True))
    for name in ("ADA", "NOBODY"):
        events = harness.send_clip(get_voice("ben", 20), name)
        assert summarize_events(events) == [REJECT]
        assert {type(event) for event in events} == {sv.Score, sv.Decision}
        assert {(event.speaker, event.candidates) for event in events} == {(name, ())}


def test_a_decoy_is_never_accepted(harness, model, store, monkeypatch):
    profile = store.profile("ada", model)
    monkeypatch.setattr(type(model), "create_decoy", lambda *arguments: profile)
    assert summarize_events(harness.send_clip(get_voice("ada"), "nobody")) == [REJECT]
    events = harness.send_stream(get_voice("ada"), "nobody", is_continuous=True)
    assert summarize_events(events) == [REJECT]


def test_the_example_policy_file():
    policies = load_policies(ROOT / "deploy" / "policy.toml", Policy(false_accept=0.02))
    assert policies.get_policy(Address("annex", "door")) == Policy(0.002, identify=False)
    assert policies.get_policy(Address("home", "kitchen")) == Policy(0.1, turns=True)
    assert policies.get_policy(Address("home", "hall")) == Policy(0.02)


def test_a_policy_file_saved_on_windows_and_literal_brackets(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_bytes('\ufeff[gateway."höme/[a]*"]\r\nturns = true\r\n'.encode())
    policies = load_policies(path, Policy())
    assert policies.get_policy(Address("höme", "[a]1")).turns
    assert not policies.get_policy(Address("höme", "a1")).turns


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'[gateway."home/door"]\nidentfy = false', "unknown key 'identfy'"),
        (b'[gateway."home/door"]\nidentify = "false"', "true or false"),
        (b'[gateway."home/door"]\nfalse_accept = "1%"', "a fraction"),
        (b'[gateway."home/+"]', r"wildcard is \*"),
        (b"[gateway.door]", "SITE/ID"),
        (b'["home/door"]\nidentify = false', "got 'home/door'"),
        (b"[gateway]\nidentify = false", "must be in a table"),
        (b"[gateway.home/door]", "line 1"),
        ("[gateway]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_in_a_policy_file_is_an_error(tmp_path, content, expected):
    (tmp_path / "policy.toml").write_bytes(content)
    with pytest.raises(sv.StreamVerifyError, match=expected):
        load_policies(tmp_path / "policy.toml", Policy())


def test_an_unsupported_rate_is_refused_at_the_start(start_service):
    with pytest.raises(sv.StreamVerifyError, match=r"0\.9"):
        start_service(policies=Policies(rules=[PolicyRule("a/b", {"false_accept": 0.9})]))
