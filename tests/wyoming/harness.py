"""A proxy with two rooms, its service and a scripted recognizer, in the test's event loop."""

from contextlib import AsyncExitStack

from streamverify.service.policy import Policies, Policy
from streamverify.service.requests import Address
from streamverify.service.service import Service
from streamverify.service.settings import ServiceSettings
from streamverify.wyoming.proxy import RoomProxy
from streamverify.wyoming.settings import Endpoint, ProxySettings, Room
from streamverify.wyoming.upstream import Upstream
from tests.wyoming.peers import HOST, ScriptedRecognizer, find_free_ports

KITCHEN, HALL = Address("home", "kitchen"), Address("home", "hall")


class RecordingReporter:
    def __init__(self):
        self.events, self.speakers = [], []

    def publish_reply(self, reply):
        self.events.append(reply.event.to_dict())

    def publish_speaker(self, address, speaker, turn):
        self.speakers.append((address, speaker))

    async def flush(self):
        """Nothing is queued."""


class ProxyHarness(AsyncExitStack):
    def __init__(self, store, model, policy=None, max_tries=5, **options):
        super().__init__()
        settings = ServiceSettings(policies=Policies(policy or Policy()), max_tries=max_tries)
        self.service, self.reporter = Service(store, model, settings), RecordingReporter()
        self._options = options

    async def __aenter__(self):
        self.recognizer = await self.enter_async_context(ScriptedRecognizer())
        await self.enter_async_context(self.service)
        settings = ProxySettings(upstream=Endpoint(HOST, self.recognizer.port), **self._options)
        upstream = Upstream(settings.upstream)
        self.port, self.hall_port = find_free_ports(2)
        for address, port in {KITCHEN: self.port, HALL: self.hall_port}.items():
            room = Room(address, Endpoint(HOST, port))
            proxy = RoomProxy(room, self.service, upstream, settings, self.reporter)
            await self.enter_async_context(proxy)
        return self
