import asyncio
import threading
import time
from contextlib import aclosing

import numpy as np
import pytest

import streamverify as sv
from tests.support import RATE, convert_to_pcm, filter_events, get_voice, wait_until


async def collect_events(*arguments, **options):
    return [event async for event in sv.stream(*arguments, **options)]


@pytest.fixture
def verifier(model, profiles):
    return sv.Verifier(model, profiles["ada"], sample_rate=RATE)


def test_a_file_gives_the_events_of_its_samples(verifier, ada_wav):
    streamed = asyncio.run(collect_events(sv.FileSource(ada_wav), verifier))
    verifier.reset()
    fed = verifier.feed(sv.read_audio(ada_wav)[0])
    assert [e.log_bf for e in streamed] == pytest.approx([e.log_bf for e in fed], abs=1e-3)


def test_realtime_paces_a_file(verifier, wav):
    start = time.monotonic()
    asyncio.run(collect_events(sv.FileSource(wav(get_voice("ada", 1)), realtime=True), verifier))
    assert time.monotonic() - start > 0.99


def test_any_async_iterable_is_a_source_and_loss_is_a_gap(verifier):
    async def generate_chunks():
        yield get_voice("ada", 2)
        yield sv.Chunk(get_voice("ada", 6, 3), dropped_samples=RATE)

    events = asyncio.run(collect_events(generate_chunks(), verifier))
    assert filter_events(sv.Gap, events) == [sv.Gap(3.0, None, 1.0)]
    assert [decision.verdict for decision in filter_events(sv.Decision, events)] == ["accept"]


def test_scoring_is_off_the_loop(verifier, ada_wav, monkeypatch):
    threads, feed = set(), verifier.feed
    monkeypatch.setattr(
        verifier, "feed", lambda x: threads.add(threading.current_thread()) or feed(x)
    )
    asyncio.run(collect_events(sv.FileSource(ada_wav), verifier))
    assert threads and threading.main_thread() not in threads


def test_leaving_early_stops_the_reader(verifier, wav):
    path = wav(get_voice("ada", 100))

    async def read_first_event():
        async with aclosing(sv.stream(sv.FileSource(path), verifier)) as events:
            await anext(events)
            await asyncio.sleep(0.2)
            assert any(
                "_read" in thread.name for thread in threading.enumerate()
            )  # blocked on the full queue

    asyncio.run(read_first_event())
    wait_until(lambda: not any("_read" in thread.name for thread in threading.enumerate()))
    assert verifier.time_s < 10


def test_rates_must_agree(verifier, wav):
    with pytest.raises(sv.AudioError, match="8000 Hz"):
        asyncio.run(collect_events(sv.FileSource(wav(get_voice("ada", 1), rate=8_000)), verifier))


def test_stream_readers_share_the_executor(model, profiles):
    samples, stream_count = convert_to_pcm(get_voice("ada", 4)), 40

    def create_verifier():
        return sv.Verifier(model, profiles["ada"], sample_rate=RATE)

    async def run_streams():
        readers = [asyncio.StreamReader() for _ in range(stream_count)]
        tasks = [asyncio.create_task(collect_events(r, create_verifier())) for r in readers]
        for part in (samples.tobytes()[:1_001], samples.tobytes()[1_001:]):
            for reader in readers:
                reader.feed_data(part)
            await asyncio.sleep(0.1)
        assert threading.active_count() < stream_count
        for reader in readers:
            reader.feed_eof()
        return await asyncio.gather(*tasks)

    verifier = create_verifier()
    expected = [event.log_bf for event in verifier.feed(samples) + verifier.drain()]
    for events in asyncio.run(run_streams()):
        assert [event.log_bf for event in events] == pytest.approx(expected, abs=1e-3)


def test_other_sources_and_chunks_raise_audio_errors(verifier):
    async def generate_text():
        yield "text"

    for source, message in ((np.zeros(5), r"ndarray shaped \(5,\)"), (generate_text(), "got str")):
        with pytest.raises(sv.AudioError, match=message):
            asyncio.run(collect_events(source, verifier))
