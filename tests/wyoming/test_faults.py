"""Faults of the upstream, of a client and of the proxy itself."""

import asyncio
import json
import tracemalloc
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest
from wyoming.audio import AudioChunk, AudioStart
from wyoming.error import Error
from wyoming.event import Event, async_write_event
from wyoming.info import Describe

from streamverify.service.scoring import StreamScorer
from streamverify.service.stream import Stream
from streamverify.wyoming.settings import MAX_CONNECTIONS_PER_ROOM
from tests.support import RATE, convert_to_pcm, create_silence, get_voice
from tests.wyoming.harness import KITCHEN, ProxyHarness
from tests.wyoming.peers import (
    TEXT,
    connect_client,
    request_event,
    send_command,
    transcribe_audio,
    wait_for_condition,
)

TAGGED_TEXT = f"[verified speaker: ben] {TEXT}"


def encode_event(event_type, payload=b"", **data):
    header = {"type": event_type, "data": data, "payload_length": len(payload)}
    return json.dumps(header).encode() + b"\n" + payload


def assert_error(event, code, text):
    assert (event.type, event.data["code"]) == ("error", code)
    assert text in event.data["text"]


async def assert_released(proxy):
    await wait_for_condition(
        lambda: not (proxy.service.stream_count or proxy.recognizer.open_count)
    )


async def close_connection(writer):
    writer.transport.abort()


async def write_bytes(data, writer):
    writer.write(data)


UPSTREAM_FAULTS = {
    "sent no transcript in 0.5 s": ("audio-stop", lambda writer: asyncio.sleep(0)),
    "closed the connection before": ("audio-stop", close_connection),
    "closed the connection": ("audio-chunk", close_connection),
    "failed: 'no GPU'": ("audio-stop", partial(async_write_event, Error("no GPU").event())),
    "without text": ("audio-stop", partial(async_write_event, Event("transcript"))),
    "malformed": ("audio-start", partial(write_bytes, b"HTTP/1.1 400 Bad Request\r\n")),
    "over the limits": ("audio-stop", partial(write_bytes, b'{"data_length": 9999999999}\n')),
}


@pytest.mark.parametrize("message", UPSTREAM_FAULTS)
async def test_an_upstream_fault_is_named_and_affects_one_command(store, model, message):
    async with ProxyHarness(store, model, tag_speaker=True, upstream_timeout_s=0.5) as proxy:
        proxy.recognizer.handlers = dict([UPSTREAM_FAULTS[message]])
        assert_error(
            await send_command(proxy.port, get_voice("ada", 1)), "upstream-failed", message
        )
        await assert_released(proxy)
        proxy.recognizer.handlers = {}
        assert await transcribe_audio(proxy.port, get_voice("ben", 4)) == TAGGED_TEXT


async def test_an_upstream_that_is_down_and_returns(store, model):
    async with ProxyHarness(store, model) as proxy:
        await proxy.recognizer.__aexit__()
        for event in (Describe().event(), AudioStart(RATE, 2, 1).event()):
            assert_error(await request_event(proxy.port, event), "upstream-failed", "unreachable")
        async with proxy.recognizer:
            assert await transcribe_audio(proxy.port, create_silence(0.1)) == TEXT


async def test_an_upstream_that_stops_reading(store, model):
    async with ProxyHarness(store, model, upstream_timeout_s=0.5) as proxy:
        proxy.recognizer.handlers["audio-start"] = lambda writer: asyncio.Event().wait()
        chunk = encode_event("audio-chunk", bytes(1 << 20), rate=192_000, width=3, channels=2)
        event = await send_until_reply(proxy.port, encode_event("audio-start"), chunk)
        assert_error(event, "upstream-failed", "read nothing for 0.5 s")


async def send_until_reply(port, prefix, repeated=b""):
    async def send(writer):
        writer.write(prefix)
        with suppress(OSError):
            while repeated:
                writer.write(repeated)
                await writer.drain()
                await asyncio.sleep(0)

    async with connect_client(port) as client:
        sender = asyncio.create_task(send(client.writer))
        try:
            return await client.read_event(60)
        finally:
            sender.cancel()


START = encode_event("audio-start", rate=RATE, width=2, channels=1)
FORMAT = {"rate": RATE, "width": 2, "channels": 1}
MALFORMED_REQUESTS = [
    (b"GET / HTTP/1.1\r\n", "malformed"),
    (b"\xff\xfe\x00\n", "malformed"),
    (b"[1]\n", "malformed"),
    (b"{}\n", "malformed"),
    (b'{"type": 7}\n', "malformed"),
    (b'{"type": "describe", "data": [1]}\n', "malformed"),
    (b'{"type": "describe", "data_length": "2"}\n', "malformed"),
    (b'{"type": "describe", "data_length": 1.5}\n{}', "malformed"),
    (b"[" * 60_000 + b"\n", "malformed"),
    (b'{"type": "ping", "data": {"text": "\\ud800"}}\n', "surrogate"),
    (b'{"type": "audio-chunk", "payload_length": 9999999999}\n', "over the limits"),
    (b'{"type": "transcribe", "data_length": 9999999999}\n', "over the limits"),
    (START + encode_event("audio-chunk", b"00", **FORMAT | {"rate": 0}), "positive rate"),
    (START + encode_event("audio-chunk", b"00"), "positive rate"),
    (START + START, "within an utterance"),
    (b"", "no complete event for 0.5 s"),
    (START + b'{"type": "audio-chunk", "payload_length": 9}\n0', "no complete event for 0.5 s"),
]


async def test_malformed_requests_are_named(store, model):
    async with ProxyHarness(store, model, client_timeout_s=0.5) as proxy:
        for request, message in MALFORMED_REQUESTS:
            assert_error(await send_until_reply(proxy.port, request), "bad-request", message)
        await assert_released(proxy)


ENDLESS_REQUESTS = {
    "over the limits": (b"", b"x" * 4_096),
    "100 events and no audio": (b"", encode_event("unknown")),
    "longer than 120 s": (START, encode_event("audio-chunk", bytes(RATE), **FORMAT)),
    "32 MiB": (START, encode_event("unknown", bytes(1 << 20))),
    "24000 events": (START, encode_event("unknown") * 100),
}


@pytest.mark.parametrize("message", ENDLESS_REQUESTS)
async def test_an_endless_request_ends_in_bounded_memory_while_other_rooms_work(
    store, model, message
):
    async with ProxyHarness(store, model, tag_speaker=True, decision_timeout_s=30) as proxy:
        samples = get_voice("ben", 4)
        tracemalloc.start()
        try:
            event, text = await asyncio.gather(
                send_until_reply(proxy.port, *ENDLESS_REQUESTS[message]),
                transcribe_audio(proxy.hall_port, samples),
            )
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert_error(event, "bad-request", message)
        assert text == TAGGED_TEXT
        assert peak_bytes < 24 << 20
        await assert_released(proxy)


async def test_a_client_that_vanishes_frees_its_stream_and_its_upstream(store, model):
    async with ProxyHarness(store, model) as proxy:
        async with connect_client(proxy.port) as client:
            await client.start_utterance()
            await client.send_audio(get_voice("ada", 0.4))
            await wait_for_condition(lambda: proxy.service.stream_count)
        await asyncio.wait_for(assert_released(proxy), 4)  # before the service's own timeout


async def test_too_many_connections_block_only_their_room(store, model):
    async with ProxyHarness(store, model) as proxy:
        async with AsyncExitStack() as clients:
            for _ in range(MAX_CONNECTIONS_PER_ROOM):
                await clients.enter_async_context(connect_client(proxy.port))
            event = await request_event(proxy.port, Describe().event())
            assert_error(event, "unavailable", "64 connections")
            assert await transcribe_audio(proxy.hall_port, create_silence(0.1)) == TEXT
        await asyncio.sleep(0.1)
        assert await transcribe_audio(proxy.port, create_silence(0.1)) == TEXT


def raise_error(*arguments):
    raise RuntimeError("injected")


OWN_FAULTS = {
    "open": lambda proxy: (proxy.service, "open_stream", raise_error),
    "feed": lambda proxy: (Stream, "feed", raise_error),
    "scoring": lambda proxy: (StreamScorer, "prepare_processor", raise_error),
    "no decision": lambda proxy: (proxy.service._scheduler, "schedule_gateway", lambda _: None),
    "overload": lambda proxy: (proxy.service._overload, "_max_streams", 0),
    "publication": lambda proxy: (proxy.reporter, "publish_speaker", raise_error),
    "no acknowledgement": lambda proxy: (proxy.reporter, "flush", asyncio.Event().wait),
}


@pytest.mark.parametrize("require_speaker", [False, True])
@pytest.mark.parametrize("fault", OWN_FAULTS)
async def test_an_own_fault_costs_the_command_only_if_a_speaker_is_required(
    store, model, monkeypatch, fault, require_speaker
):
    options = {"require_speaker": require_speaker, "decision_timeout_s": 1}
    async with ProxyHarness(store, model, **options) as proxy:
        with monkeypatch.context() as patches:
            patches.setattr(*OWN_FAULTS[fault](proxy))
            proxy.service._overload.stream_limit = proxy.service._overload._max_streams
            text = await transcribe_audio(proxy.port, get_voice("ada", 4), chunk_bytes=3_200)
        assert text == ("" if require_speaker else TEXT)
        assert proxy.recognizer.get_audio() == convert_to_pcm(get_voice("ada", 4)).tobytes()


@pytest.mark.parametrize("require_speaker", [False, True])
async def test_back_off_costs_the_command_only_if_a_speaker_is_required(
    store, model, require_speaker
):
    async with ProxyHarness(store, model, max_tries=1, require_speaker=require_speaker) as proxy:
        for _ in range(14):
            await transcribe_audio(proxy.port, get_voice("stranger", 3), chunk_bytes=32_000)
        proxy.reporter.events.clear()
        text = await transcribe_audio(proxy.port, get_voice("ada", 4))
    assert [event["reason"] for event in proxy.reporter.events] == ["backoff", "refused"]
    assert text == ("" if require_speaker else TEXT)
    assert proxy.reporter.speakers[-1] == (KITCHEN, None)


@pytest.mark.parametrize("audio_format", [(RATE, 1, 1), (100, 2, 1), (8_000, 2, 1)])
async def test_audio_that_is_not_scored_is_transcribed_for_nobody(store, model, audio_format):
    async with ProxyHarness(store, model, tag_speaker=True) as proxy:
        for samples in (get_voice("ada", 0), get_voice("ada", 5)):
            async with connect_client(proxy.port) as client:
                await client.send_audio(samples)
                await client.write_event(AudioChunk(*audio_format, bytes(320)).event())
                event = await client.finish_utterance()
            assert event.data == {"text": f"[unknown speaker] {TEXT}"}
