"""What a client gets from a proxy whose peers work."""

import asyncio
from functools import partial

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from wyoming.asr import Transcript, TranscriptChunk
from wyoming.audio import AudioChunk
from wyoming.event import Event, async_write_event
from wyoming.info import Describe, Info, SelectProgram

from streamverify.errors import StreamVerifyError
from streamverify.events import Turn
from streamverify.service.policy import Policy
from streamverify.wyoming.identification import SpeakerResult
from streamverify.wyoming.settings import Endpoint, Room
from streamverify.wyoming.tags import tag_transcript
from streamverify.wyoming.upstream import Upstream
from tests.support import RATE, convert_to_pcm, create_silence, get_voice
from tests.wyoming.harness import HALL, KITCHEN, ProxyHarness
from tests.wyoming.peers import (
    HOST,
    INFO,
    TEXT,
    connect_client,
    request_event,
    transcribe_audio,
    wait_for_condition,
)


async def test_audio_is_forwarded_unchanged_as_it_arrives(store, model):
    samples = get_voice("ada", 1)
    async with ProxyHarness(store, model) as proxy, connect_client(proxy.port) as client:
        await client.write_event(SelectProgram("scripted (home/kitchen)").event())
        await client.start_utterance()
        await client.send_audio(samples, chunk_bytes=333)
        await wait_for_condition(lambda: proxy.recognizer.connections)
        expected = convert_to_pcm(samples).tobytes()
        await wait_for_condition(lambda: proxy.recognizer.get_audio() == expected)
        assert (await client.finish_utterance()).data == {"text": TEXT}
        assert await client.read_event() is None
    selection, request, start, *_ = proxy.recognizer.connections[0]
    assert (selection.data, request.data) == ({"name": "scripted"}, {"language": "en"})
    assert start.type == "audio-start"


async def test_each_room_reports_its_speaker_before_the_transcript(store, model):
    async with ProxyHarness(store, model) as proxy:
        is_acknowledged = asyncio.Event()
        proxy.reporter.flush = is_acknowledged.wait
        command = asyncio.create_task(transcribe_audio(proxy.port, get_voice("ada", 5)))
        await wait_for_condition(lambda: (KITCHEN, "ada") in proxy.reporter.speakers)
        await asyncio.sleep(0.1)
        assert not command.done()
        is_acknowledged.set()
        assert await command == TEXT
        await transcribe_audio(proxy.hall_port, get_voice("ben", 5))
    expected = [(KITCHEN, None), (KITCHEN, "ada"), (HALL, None), (HALL, "ben")]
    assert proxy.reporter.speakers == expected


async def test_twenty_simultaneous_commands_are_all_verified(store, model):
    names = ["ada", "ben"] * 10
    async with ProxyHarness(store, model, tag_speaker=True, decision_timeout_s=30) as proxy:
        commands = [transcribe_audio(proxy.port, get_voice(name, 4)) for name in names]
        assert await asyncio.gather(*commands) == [f"[verified speaker: {n}] {TEXT}" for n in names]


async def test_a_required_speaker(store, model):
    async with ProxyHarness(store, model, Policy(turns=True), require_speaker=True) as proxy:
        partial_transcript = TranscriptChunk("turn on").event()
        proxy.recognizer.handlers["audio-start"] = partial(async_write_event, partial_transcript)
        assert await transcribe_audio(proxy.port, get_voice("ada", 5)) == TEXT
        for samples in (get_voice("stranger", 5), get_voice("ada", 0.3), create_silence(1)):
            assert await transcribe_audio(proxy.port, samples) == ""


async def test_a_speaker_deleted_during_the_command_is_not_verified(store, model):
    async with (
        ProxyHarness(store, model, require_speaker=True) as proxy,
        connect_client(proxy.port) as client,
    ):
        await client.start_utterance()
        await client.send_audio(get_voice("ada"))
        (decision,) = await wait_for_condition(lambda: proxy.reporter.events)
        assert decision["verdict"] == "accept"
        store.delete("ada")
        await wait_for_condition(lambda: proxy.service.profiles.snapshot.speaker_count == 1)
        assert (await client.finish_utterance()).data == {"text": ""}


@pytest.mark.parametrize("turns", [False, True])
async def test_only_the_policy_allows_the_probable_speaker(store, model, turns):
    async with ProxyHarness(store, model, Policy(turns=turns), tag_speaker=True) as proxy:
        # From too little speech for any tag up to an accept.
        texts = [await transcribe_audio(proxy.port, get_voice("ada", n / 10)) for n in range(4, 20)]
    assert (f"[probable speaker: ada] {TEXT}" in texts) == turns
    assert f"[unknown speaker] {TEXT}" in texts or turns


async def test_a_transcript_before_audio_stop_is_tagged_and_released(store, model):
    samples = get_voice("ada", 5)
    async with (
        ProxyHarness(store, model, tag_speaker=True) as proxy,
        connect_client(proxy.port) as client,
    ):

        async def reply_after_all_audio(writer):
            if len(proxy.recognizer.get_audio()) == 2 * len(samples):
                await async_write_event(Transcript("early", language="en").event(), writer)

        proxy.recognizer.handlers["audio-chunk"] = reply_after_all_audio
        await client.start_utterance()
        await client.send_audio(samples, chunk_bytes=3_200)
        event = await client.read_event()
    assert event.data == {"text": "[verified speaker: ada] early", "language": "en"}


async def test_stereo_32_bit_audio_split_within_frames_is_scored(store, model):
    samples = soxr.resample(get_voice("ada", 5), RATE, 48_000)
    pcm = (np.repeat(convert_to_pcm(samples), 2).astype("<i4") << 16).tobytes()
    async with (
        ProxyHarness(store, model, require_speaker=True) as proxy,
        connect_client(proxy.port) as client,
    ):
        for start in range(0, len(pcm), 9_999):
            await client.write_event(AudioChunk(48_000, 4, 2, pcm[start : start + 9_999]).event())
        assert (await client.finish_utterance()).data == {"text": TEXT}


@pytest.mark.parametrize("unprocessed_audio", [False, True])
async def test_describe_gives_only_the_upstreams_speech_to_text(store, model, unprocessed_audio):
    async with ProxyHarness(store, model, unprocessed_audio=unprocessed_audio) as proxy:
        info = Info.from_event(await request_event(proxy.port, Describe().event()))
        pong = await request_event(proxy.port, Event("ping", {"text": "hello"}))
    (program,) = info.asr
    assert (program.name, program.models) == ("scripted (home/kitchen)", INFO.asr[0].models)
    assert not (info.tts or program.supports_transcript_streaming)
    assert program.prefers_auto_gain_enabled != unprocessed_audio
    assert program.prefers_noise_reduction_enabled != unprocessed_audio
    assert (pong.type, pong.data) == ("pong", {"text": "hello"})


async def test_the_info_outlasts_the_upstream_and_the_process(store, model):
    async with ProxyHarness(store, model) as proxy:
        expected = await request_event(proxy.port, Describe().event())
        proxy.recognizer.handlers["describe"] = lambda writer: asyncio.sleep(0)
        assert await request_event(proxy.port, Describe().event()) == expected
        await proxy.recognizer.__aexit__()
        assert await request_event(proxy.hall_port, Describe().event()) != expected
        assert await request_event(proxy.port, Describe().event()) == expected
    assert await Upstream(Endpoint(HOST, proxy.recognizer.port)).get_programs() == INFO.asr


@given(text=st.text("[]［］【】 \n:adverifspk"), name=st.text("[] ad", min_size=1))
def test_a_tagged_transcript_has_one_pair_of_brackets(text, name):
    turn = Turn(1.0, name, 0.0, 1.0, 0.9, False)
    for result, prefix in [
        (SpeakerResult("match", name, turn), "[verified speaker: "),
        (SpeakerResult("inconclusive", None, turn), "[probable speaker: "),
        (SpeakerResult("mismatch"), "[unknown speaker] "),
    ]:
        tagged = tag_transcript(text, result)
        assert tagged.startswith(prefix) if text.strip() else tagged == ""
        assert [c for c in tagged if c in "[]［］【】\n"] == (["[", "]"] if tagged else [])


@pytest.mark.parametrize(
    "text",
    ["10301", "localhost:10301", "tcp://host", "tcp://:1", "tcp://host:99999", "hall=tcp://host:1"],
)
def test_an_invalid_room_is_refused(text):
    with pytest.raises(StreamVerifyError, match=r"tcp://HOST:PORT|SITE/ID"):
        Room.parse(text)
