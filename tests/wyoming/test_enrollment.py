import asyncio
import stat

import numpy as np
import pytest

from streamverify.errors import StreamVerifyError
from streamverify.wyoming.enrollment import capture_satellite, get_socket_path
from tests.support import RATE, convert_to_pcm, get_voice
from tests.wyoming.harness import KITCHEN, ProxyHarness
from tests.wyoming.peers import TEXT, transcribe_audio, wait_for_condition


async def record_samples(sample_count):
    chunks = []
    async with capture_satellite(KITCHEN) as source:
        assert source.sample_rate == RATE
        async for chunk in source:
            chunks.append(chunk.samples)
            if sum(map(len, chunks)) >= sample_count:
                break
    return np.concatenate(chunks)


async def test_an_enrollment_gets_one_rooms_utterances_instead_of_the_upstream(
    store, model, caplog
):
    caplog.set_level("INFO")
    samples = get_voice("cy", 2)
    async with ProxyHarness(store, model) as proxy:
        assert stat.S_IMODE(get_socket_path(KITCHEN).parent.stat().st_mode) == 0o700
        recording = asyncio.create_task(record_samples(len(samples)))
        await wait_for_condition(lambda: "enrolling" in caplog.text)
        with pytest.raises(StreamVerifyError, match="in use by another enrolment"):
            await record_samples(1)
        assert await transcribe_audio(proxy.hall_port, get_voice("ben", 1)) == TEXT
        for utterance in np.split(samples, [RATE + 7]):
            assert await transcribe_audio(proxy.port, utterance) == ""
        assert len(proxy.recognizer.connections) == 1
        np.testing.assert_array_equal(await recording, convert_to_pcm(samples) / 32_768)
        await wait_for_condition(lambda: "enrolment ended" in caplog.text)
        assert await transcribe_audio(proxy.port, samples) == TEXT


async def test_a_proxy_that_stops_or_is_absent_is_an_error(store, model, caplog):
    caplog.set_level("INFO")
    async with ProxyHarness(store, model):
        recording = asyncio.create_task(record_samples(1))
        await wait_for_condition(lambda: "enrolling" in caplog.text)
    with pytest.raises(StreamVerifyError, match="the Wyoming proxy ended the enrolment"):
        await recording
    with pytest.raises(
        StreamVerifyError, match="no Wyoming proxy of this user serves home/kitchen"
    ):
        await record_samples(1)
