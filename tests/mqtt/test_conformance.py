import asyncio
import itertools
import threading

import pytest

from streamverify.mqtt.broker import Broker
from streamverify.mqtt.client import run_event_loop
from streamverify.mqtt.server import MqttServer, MqttSettings
from streamverify.service import service as service_module
from streamverify.service.settings import ServiceSettings
from tests.mqtt.messages import create_stream, create_utterance
from tests.service.conformance import TransportConformance
from tests.support import wait_until


@pytest.fixture
def server(broker, client, store, model, monkeypatch):
    monkeypatch.setattr(service_module, "IDLE_TIMEOUT_S", 1.0)
    service, stop_event = service_module.Service(store, model, ServiceSettings()), threading.Event()
    main = MqttServer(Broker(broker.url), service, MqttSettings(hermes=True)).run(
        asyncio.to_thread(stop_event.wait)
    )
    thread = threading.Thread(target=run_event_loop, args=[main])
    thread.start()
    try:
        wait_until(lambda: client.get_status() == "online")
        yield
    finally:
        stop_event.set()
        thread.join()


class StreamTransport:
    gateway = "home/door"

    def __init__(self, client):
        self._client, self._indices = client, itertools.count(1)

    def create_messages(self, samples, index, is_ended):
        return create_stream(samples, "home/door/audio", index, is_ended=is_ended)

    def send_attempt(self, samples, is_ended=True):
        index, start = next(self._indices), len(self._client.get_events(self.gateway))
        self._client.publish_all(self.create_messages(samples, index, is_ended))
        self._client.wait_for_decisions(self.gateway, index)
        return self._client.get_events(self.gateway)[start:]

    def abandon_attempt(self, samples):
        return self.send_attempt(samples, is_ended=False)


class HermesTransport(StreamTransport):
    gateway = "hermes/den"

    def create_messages(self, samples, index, is_ended):
        messages = create_utterance(samples, str(index))
        return messages if is_ended else messages[:-2]


class TestMqtt(TransportConformance):
    @pytest.fixture(params=[StreamTransport, HermesTransport])
    def transport(self, request, server, client):
        return request.param(client)
