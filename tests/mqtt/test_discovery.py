"""Discovery on a manual clock. tests/homeassistant tests it against Home Assistant."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamverify.events import Decision, Lapse, Turn
from streamverify.mqtt import discovery as discovery_module
from streamverify.mqtt.discovery import Discovery
from streamverify.mqtt.homeassistant import create_config_message, format_config_topic, format_state
from streamverify.mqtt.topics import Message
from streamverify.service.requests import Address, Reply, Request

DOOR = Address("home", "door")
ACCEPT = Decision(1.0, "ada", "accept", 9.0, 1.0, "match")
REJECT = Decision(1.0, None, "reject", 0.0, 1.0, "mismatch")
TURN = Turn(1.0, "ben", 0.0, 1.0, 0.8, False)


class Worker:
    def __init__(self, name="main"):
        self.now, self._messages = 1_000.0, []
        self.discovery = Discovery(name, lambda m, _: self._messages.append(m), lambda: self.now)

    def handle_event(self, event, address=DOOR, is_renewal=False):
        self.discovery.handle_reply(Reply(Request(address), event, self.now, is_renewal))
        return self.take_messages()

    def advance_clock(self, seconds, active_addresses=()):
        for _ in range(round(2 * seconds)):
            self.now += 0.5
            self.discovery.process_timeouts(active_addresses)
        return self.take_messages()

    def take_messages(self):
        messages, self._messages = self._messages, []
        return messages


def get_payloads(messages, kind):
    return [json.loads(m.payload) for m in messages if m.topic.endswith(f"/{kind}")]


def get_states(messages):
    return [(p["state"], p["probable_state"]) for p in get_payloads(messages, "speaker")]


@pytest.fixture
def worker():
    """One that announced DOOR long ago."""
    worker = Worker()
    worker.discovery.announce_gateway(DOOR)
    worker.advance_clock(20)
    return worker


def test_a_first_decision_reaches_a_late_subscriber():
    worker = Worker()
    early = worker.handle_event(ACCEPT) + worker.advance_clock(2)
    assert early[0].topic == format_config_topic(DOOR)
    assert not get_payloads(early, "event")
    late = worker.advance_clock(5)
    assert set(get_states(late)) == {("ada", None)}
    assert get_payloads(late, "event") == [
        {"event_type": "accept", "speaker": "ada", "reason": "match"}
    ]


def test_a_name_is_never_retained_and_expires_unless_renewed(worker):
    state, event = worker.handle_event(ACCEPT)
    assert (get_states([state]), state.retain, event.retain) == ([("ada", None)], False, False)
    assert not worker.advance_clock(8)
    assert len(worker.handle_event(ACCEPT, is_renewal=True)) == 1
    assert not worker.advance_clock(9.5)
    (state,) = worker.advance_clock(0.5)
    assert (get_states([state]), state.retain) == ([("nobody", None)], True)
    assert get_states(worker.advance_clock(44)) == [("nobody", None)] * 2


def test_a_turn_never_sets_the_verified_speaker_or_outlasts_the_next_decision(worker):
    events = [REJECT, TURN, ACCEPT, Lapse(2.0, "ada", "silence"), Turn(2.0, None, 1, 2, 0.9, False)]
    messages = [message for event in events for message in worker.handle_event(event)]
    assert get_states(messages + worker.advance_clock(10)) == [
        ("nobody", None),
        ("nobody", "ben"),
        ("ada", None),
        ("nobody", None),
        ("nobody", "nobody"),
        ("nobody", None),
    ]


def test_setting_the_speaker_restarts_its_validity_without_an_event(worker):
    worker.handle_event(ACCEPT)
    worker.advance_clock(14)
    worker.discovery.set_speaker(DOOR, "ada", TURN)
    (state,) = worker.advance_clock(9.5)
    assert get_states([state]) == [("ada", "ben")]


def test_a_restarted_worker_resumes_only_its_own_gateways():
    worker, hall = Worker(), Address("home", "hall")
    released_config = {
        "availability_topic": "streamverify/status/main",
        "components": {"speaker": {"state_topic": "streamverify/home/door/speaker"}},
    }
    for message in [
        Message(format_config_topic(DOOR), json.dumps(released_config).encode()),
        create_config_message(hall, "other"),
        Message("homeassistant/device/lamp/config", b'{"device": {}}'),
        *(Message(format_config_topic(hall), text) for text in (b"[]", b"\xff", b"{}", b"1")),
    ]:
        worker.discovery.handle_config(message, 0.0)
    config, state = worker.advance_clock(5)
    assert config == create_config_message(DOOR, "main")
    assert get_states([state]) == [("nobody", None)]
    assert create_config_message(hall, "main") in worker.handle_event(ACCEPT, hall)


def test_workers_that_share_a_gateway_do_not_repeat_each_others_states(worker):
    worker.discovery.handle_config(create_config_message(DOOR, "other"), 0.0)
    assert not worker.advance_clock(25)
    assert not get_payloads(worker.handle_event(REJECT), "config")


def test_home_assistants_birth_repeats_the_announcements(worker):
    for payload, expected_count in {b"offline": 0, b"online": 2}.items():
        worker.discovery.handle_birth(Message("homeassistant/status", payload), 0.0)
        assert len(worker.take_messages()) == expected_count


def test_a_removed_gateway_is_forgotten_until_it_is_active_again(worker):
    worker.advance_clock(1, [DOOR])
    worker.discovery.handle_config(Message(format_config_topic(DOOR), b""), 0.0)
    worker.discovery.announce_all()
    expected = [Message("streamverify/home/door/speaker", b"", 1, retain=True)]
    assert worker.advance_clock(30, [DOOR]) + worker.advance_clock(30) == expected
    assert get_payloads(worker.advance_clock(1, [DOOR]), "config")


def test_the_limit_is_logged_once_and_a_removal_frees_a_slot(worker, monkeypatch, caplog):
    monkeypatch.setattr(discovery_module, "MAX_GATEWAYS", 1_200)
    addresses = [Address("home", str(index)) for index in range(1_300)]
    assert len(get_payloads(worker.advance_clock(1, addresses), "config")) == 1_199
    assert caplog.text.count("1200 gateways, the limit") == 1
    worker.discovery.handle_config(Message(format_config_topic(DOOR), b""), 0.0)
    assert get_payloads(worker.handle_event(REJECT, Address("home", "new")), "config")


NAMES = st.builds(
    lambda stem, count: stem + " (person)" * count,
    st.sampled_from(["ada", "nobody", "None", "unknown", "unavailable", "Unknown"]),
    st.integers(0, 2),
)


@given(st.sets(NAMES))
def test_states_are_distinct_and_not_reserved(names):
    states = set(map(format_state, names))
    assert len(states) == len(names)
    assert not states & {format_state(None), "None", "unknown", "unavailable"}
