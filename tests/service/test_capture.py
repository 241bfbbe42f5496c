import asyncio

import numpy as np
import pytest

import streamverify as sv
from streamverify.service import capture


def test_the_source_resamples_to_its_first_rate_and_ends_after_a_timeout(monkeypatch):
    monkeypatch.setattr(capture, "NEXT_AUDIO_TIMEOUT_S", 0.01)

    async def read_source():
        source = capture.GatewayAudioSource("home/door")
        source.put(np.ones(16_000, np.int16), 16_000)
        source.put(np.ones((3 * 48_000, 2), np.float32), 48_000, dropped_samples=4_800)
        await source.wait_for_audio()
        return source.sample_rate, [chunk async for chunk in source]

    sample_rate, chunks = asyncio.run(read_source())
    assert sample_rate == 16_000
    assert sum(chunk.samples.size for chunk in chunks) == pytest.approx(4 * 16_000, abs=1_000)
    assert sum(chunk.dropped_samples for chunk in chunks) == 1_600


def test_a_silent_gateway_is_an_error(monkeypatch):
    monkeypatch.setattr(capture, "FIRST_AUDIO_TIMEOUT_S", 0.01)
    with pytest.raises(sv.AudioError, match="home/door sent no audio"):
        asyncio.run(capture.GatewayAudioSource("home/door").wait_for_audio())
