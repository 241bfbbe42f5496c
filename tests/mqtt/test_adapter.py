"""Topics, sequence numbers and Hermes messages, without a broker."""

import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamverify as sv
from streamverify.mqtt import topics
from streamverify.mqtt.adapter import MessageAdapter
from streamverify.mqtt.replies import decode_replies, encode_reply
from streamverify.service.requests import Address, Reply, Request
from tests.mqtt.messages import Message, create_stream, create_utterance
from tests.service.harness import ACCEPT, ServiceHarness, encode_wav, summarize_events
from tests.support import create_silence, filter_events, get_voice


@pytest.fixture
def harness(store, model):
    harness = ServiceHarness(store, model, max_audio_rate=1e6, backoff_s=0)
    yield harness
    harness.stop()


@pytest.fixture
def send(harness):
    adapter = MessageAdapter(harness.service, harness.replies.append)

    def send_messages(messages):
        for message in messages:
            adapter.handle_message(message, harness.service.clock())
        return harness.collect_events()

    return send_messages


def test_duplicates_loss_and_reordering(send):
    def send_edited(stream_id, edit):
        return send(edit(create_stream(get_voice("ada"), stream_id=stream_id)))

    (clean,) = send_edited(1, list)
    assert send_edited(2, lambda messages: [m for m in messages for _ in range(2)]) == [clean]
    lossy = send_edited(3, lambda messages: messages[:3] + messages[4:])
    assert [gap.lost_s for gap in filter_events(sv.Gap, lossy)] == [0.064]
    assert summarize_events(lossy) == [ACCEPT]
    assert send_edited(4, lambda m: [*m[:3], m[4], m[3], *m[5:]]) == lossy
    assert send_edited(1, lambda messages: messages[5:]) == []  # late packets reopen nothing


def test_a_reused_stream_id_is_answered(send, harness):
    messages = create_stream(get_voice("ada"))
    assert summarize_events(send(messages) + send(messages)) == [ACCEPT, ACCEPT]
    continued = create_stream(get_voice("ada", 16))[len(messages) :]
    assert summarize_events(send(continued)) == [ACCEPT]
    unended = create_stream(create_silence(2), stream_id=8, is_ended=False)
    assert summarize_events(send(unended + unended)) == ["undecided:no_speech"]
    assert summarize_events(harness.advance_clock(6)) == ["undecided:expired"]
    assert summarize_events(send(unended[3:])) == ["error:malformed"]


def test_a_new_stream_ends_the_previous_one(send):
    assert send(create_stream(create_silence(1), stream_id=9, is_ended=False)) == []
    events = send(create_stream(get_voice("ada"), stream_id=10))
    assert summarize_events(events) == ["undecided:no_speech", ACCEPT]


def test_a_continuous_stream_resumes_after_it_expired(send, harness):
    messages = create_stream(get_voice("ada", 10), "home/door/audio", is_continuous=True)
    assert summarize_events(send(messages[:60]))[0] == ACCEPT
    assert summarize_events(harness.advance_clock(6)) == ["lapse:expired"]
    assert summarize_events(send(messages[60:]))[0] == ACCEPT


def test_clips_take_a_percent_encoded_name_and_an_id(send, harness):
    clip = encode_wav(get_voice("ada"))
    assert send([Message("streamverify/home/door/clip/ada", clip, retain=True)]) == []
    for levels, name in [("%41DA/4%2F2", "ADA"), ("/4%2F2", None)]:
        events = send([Message(f"streamverify/home/door/clip/{levels}", clip)])
        assert summarize_events(events) == [ACCEPT]
        assert harness.last_replies[0].request == Request(Address("home", "door"), "4/2", name)


def test_errors_about_a_flood_of_messages_are_throttled(send):
    events = send([Message("streamverify/home/door/audio", b"junk")] * 100)
    assert summarize_events(events) == ["error:malformed"]


@pytest.mark.parametrize("faults", [{"declared_size": 1024}, {"extra_chunk": b"time\3\0\0\0abc\0"}])
def test_hermes_frames_with_wrong_headers_or_on_both_topics(send, faults):
    (expected,) = send(create_utterance(get_voice("ada", 4)))
    messages = []
    for message in create_utterance(get_voice("ada", 4), **faults):
        copy = message._replace(topic=message.topic.replace("audioFrame", "s1/audioSessionFrame"))
        messages += [message] if copy == message else [message, copy]
    assert send(messages) == [expected]


def test_an_utterance_is_decided_by_the_end_of_its_recording(send):
    *spoken, stop = create_utterance(create_silence(1), session_id=None)
    assert summarize_events(send(spoken)) == ["undecided:no_speech"]
    assert send([stop]) == []
    assert send(create_utterance(get_voice("ada"))[1:]) == []  # frames outside an utterance


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(["audio", "audio/%FF", "audio/a/b", "clip", "frame", "boundary"]),
    edits=st.lists(st.tuples(st.integers(0, 47), st.integers(0, 255)), max_size=4),
    length=st.integers(0, 600),
)
def test_a_corrupted_message_causes_no_internal_error(send, kind, edits, length):
    start, frame, *_ = create_utterance(get_voice("ada", 0.1))
    own = create_stream(get_voice("ada", 0.1))[0] if "audio" in kind else frame
    own = own._replace(topic=f"streamverify/home/door/{kind}")
    message = {"frame": frame, "boundary": start}.get(kind, own)
    payload = bytearray(message.payload.ljust(48))
    for index, value in edits:
        payload[index] = value
    events = send([start, message._replace(payload=bytes(payload[:length]))])
    assert "error:internal" not in summarize_events(events)


EVENTS = [
    sv.Decision(1.0, "ada", "accept", 5.0, 1.0, "match", (sv.events.Candidate("ada", 5.0),)),
    sv.Turn(2.0, None, 0.5, 1.5, 0.9, False),
    sv.Lapse(2.0, "ada", "silence"),
]


def encode_event(event):
    return encode_reply(Reply(Request(Address("home", "door"), "42"), event, 1.0), "main", 1.25)


def test_replies_round_trip():
    for event, kind in zip(EVENTS, ("decision", "turn", "decision"), strict=True):
        message = encode_event(event)
        assert (message.topic, message.qos) == (f"streamverify/home/door/{kind}", 1)
        (reply,) = decode_replies(message)
        assert (reply.event, reply.request_id, reply.lag_s) == (event, "42", 0.25)
        assert reply.values.get("valid_for_s") == (10 if event is EVENTS[0] else None)
        message.retain = True
        assert decode_replies(message) == []


@pytest.mark.parametrize("value", [None, [], {"a": 1}, "accept?", math.inf, 10**400])
def test_a_reply_with_a_corrupted_field_is_dropped_or_well_typed(value):
    values, dropped_keys = json.loads(encode_event(EVENTS[0]).payload), set()
    for key in values:
        replies = decode_replies(
            topics.Message("topic", json.dumps(values | {key: value}).encode())
        )
        if not replies:
            dropped_keys.add(key)
        for reply in replies:
            assert isinstance(reply.event.speaker, str | None)
            assert isinstance(reply.event.reason, str)
    assert dropped_keys >= {"event", "verdict", "time_s", "log_bf", "speech_s", "lag_s"}
