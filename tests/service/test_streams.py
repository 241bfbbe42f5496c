"""The life cycle of requests."""

import pytest

import streamverify as sv
from streamverify.engine.verifier import Verifier
from streamverify.service.policy import Policies, Policy, PolicyRule
from streamverify.service.requests import RequestError
from tests.service.harness import ACCEPT, summarize_events
from tests.support import RATE, convert_to_pcm, create_silence, filter_events, get_voice, verify


@pytest.mark.parametrize("speaker", ["ada", "stranger"])
def test_a_stream_and_a_clip_decide_as_a_verifier_does(harness, model, store, speaker):
    samples = get_voice(speaker)
    expected = verify(model, store.profile("ada", model), convert_to_pcm(samples))
    for send in (harness.send_stream, harness.send_clip):
        (decision,) = send(samples, "ada")
        assert (decision.verdict, decision.time_s) == (expected.verdict, expected.time_s)


def test_concurrent_streams_score_as_they_do_alone(start_service):
    harness, speakers = start_service(Policy(scores=True)), ("ada", "ben", "stranger", "cy")
    for speaker in speakers:
        stream = harness.open_stream(gateway=f"home/{speaker}", is_continuous=True)
        harness.feed_stream(stream, get_voice(speaker)).end()
    harness.collect_events()
    replies = harness.last_replies
    for speaker in speakers:
        alone = harness.send_stream(get_voice(speaker), is_continuous=True)
        together = [reply.event for reply in replies if reply.request.address.gateway == speaker]
        expected = [score.log_bf for score in filter_events(sv.Score, alone)]
        assert 10 < len(expected) <= 4 * 8 + 1
        actual = [score.log_bf for score in filter_events(sv.Score, together)]
        assert actual == pytest.approx(expected, abs=0.01)
        assert set(summarize_events(together)) == set(summarize_events(alone))


def test_an_attempt_times_out_in_stream_time_and_in_clock_time(harness):
    assert summarize_events(harness.send_stream(create_silence(40), "ada")) == ["undecided:timeout"]
    stream, events = harness.open_stream("ada"), []
    while stream.is_open:
        harness.feed_stream(stream, create_silence(0.1))
        events += harness.collect_events() + harness.advance_clock(4.5)
        harness.service.profiles.load_all()
    assert summarize_events(events) == ["undecided:timeout"]


def find_speech_that_needs_the_final_threshold(model, profile, false_accept):
    for start_s in range(20):
        for duration_s in (0.8, 1.0, 1.3, 1.6):
            samples = get_voice("ada", duration_s, start_s)
            verifier = Verifier(model, profile, sample_rate=RATE, false_accept=false_accept)
            events = verifier.feed(convert_to_pcm(samples))
            if not filter_events(sv.Decision, events) and verifier.finish():
                return samples
    pytest.fail("no excerpt lies between the two thresholds")


def test_only_the_end_of_speech_gives_the_final_threshold(start_service, store, model):
    samples = find_speech_that_needs_the_final_threshold(model, store.profile("ada", model), 0.01)
    harness = start_service()
    assert summarize_events(harness.send_stream(samples, "ada")) == [ACCEPT]
    assert summarize_events(harness.send_clip(samples, "ada")) == [ACCEPT]
    harness.feed_stream(harness.open_stream("ada"), samples)
    assert harness.collect_events() == []
    assert summarize_events(harness.advance_clock(6)) == ["undecided:expired"]
    harness.feed_stream(harness.open_stream("ada"), samples)
    assert harness.collect_events() == []
    assert summarize_events(harness.stop()) == ["undecided:shutdown"]
    verdicts = [record.log_bf >= record.threshold for record in store.read_history()]
    assert verdicts == [True, True, False, False]


def test_a_continuous_accept_is_renewed_and_lapses(harness):
    stream = harness.open_stream(is_continuous=True)
    harness.feed_stream(stream, get_voice("ada", 13))
    harness.collect_events()
    assert [reply.is_renewal for reply in harness.last_replies][:3] == [False, True, True]
    stream.skip(2 * RATE)
    harness.feed_stream(stream, get_voice("ada"))
    events = harness.collect_events()
    assert [gap.lost_s for gap in filter_events(sv.Gap, events)] == [2.0]
    assert summarize_events(events)[:2] == ["lapse:gap", ACCEPT]
    assert summarize_events(harness.advance_clock(6)) == ["lapse:expired"]


@pytest.mark.parametrize("is_clip", [False, True])
def test_audio_that_waited_too_long_is_not_accepted(harness, is_clip):
    if is_clip:
        harness.submit_clip(get_voice("ada"), "ada")
    else:
        harness.feed_stream(harness.open_stream("ada"), get_voice("ada")).end()
    harness.offset_s += 6
    assert summarize_events(harness.collect_events()) == ["undecided:expired"]


@pytest.mark.parametrize("method", ["__init__", "_process", "drain"])
def test_an_exception_ends_only_its_own_request(harness, monkeypatch, method, caplog):
    def raise_error(*arguments, **options):
        raise ZeroDivisionError

    other = harness.open_stream(gateway="home/hall", is_continuous=True)
    harness.feed_stream(other, get_voice("ben", 0.5))
    monkeypatch.setattr(Verifier, method, raise_error)
    events = harness.send_stream(get_voice("ada", 0.5), "ada")
    assert summarize_events(events) == ["error:internal", "undecided:refused"]
    assert "ZeroDivisionError" in caplog.text
    harness.feed_stream(other, get_voice("ben", 5, start_s=0.5))
    assert summarize_events(harness.collect_events())[0] == ACCEPT


def test_only_gateways_with_the_policy_adapt(start_service, store):
    harness = start_service(policies=Policies(rules=[PolicyRule("home/hall", {"adapt": True})]))
    assert not filter_events(sv.Adapted, harness.send_stream(get_voice("ada", 15), "ada"))
    assert store.get_speaker("ada").adapted_s == 0
    events = harness.send_stream(get_voice("ada", 15), "ada", "home/hall")
    (adapted,) = filter_events(sv.Adapted, events)
    assert store.get_speaker("ada").adapted_s == pytest.approx(adapted.speech_s, abs=0.01)


def test_requests_past_a_limit_are_refused(start_service):
    harness = start_service(max_streams=2)
    flood = harness.open_stream(gateway="home/flood", is_continuous=True)
    with pytest.raises(RequestError, match="too fast"):
        harness.feed_stream(flood, create_silence(260))
    harness.open_stream(gateway="home/second")
    harness.collect_events()
    for events, code in [
        (harness.send_stream(create_silence(1)), "overloaded"),
        (harness.send_clip(create_silence(151)), "bad_audio"),
        (harness.send_clip(b"not audio"), "bad_audio"),
        (harness.send_clip(create_silence(300)), "too_large"),
    ]:
        assert summarize_events(events) == [f"error:{code}", "undecided:refused"]
