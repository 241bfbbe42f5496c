import asyncio

import pytest

from tests.service.conformance import TransportConformance
from tests.wyoming.harness import ProxyHarness
from tests.wyoming.peers import connect_client, transcribe_audio, wait_for_condition


class WyomingTransport:
    def __init__(self, runner, proxy):
        self._runner, self._proxy = runner, proxy

    def send_attempt(self, samples):
        return self._collect_events(transcribe_audio(self._proxy.port, samples))

    def abandon_attempt(self, samples):
        async def abandon():
            async with connect_client(self._proxy.port) as client:
                await client.start_utterance()
                await client.send_audio(samples)
            await wait_for_condition(lambda: self._proxy.reporter.events)

        return self._collect_events(abandon())

    def _collect_events(self, coroutine):
        self._proxy.reporter.events = []
        self._runner.run(coroutine)
        return self._proxy.reporter.events


class TestWyoming(TransportConformance):
    @pytest.fixture
    def transport(self, store, model):
        with asyncio.Runner() as runner:
            proxy = runner.run(ProxyHarness(store, model).__aenter__())
            yield WyomingTransport(runner, proxy)
            runner.run(proxy.aclose())
