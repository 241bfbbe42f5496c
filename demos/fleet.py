"""A broker, the service, four simulated gateways and the fleet dashboard, all on loopback.

pip install '.[demos]' && python demos/fleet.py [SECONDS]

The voices are synthetic, and the store is temporary.
"""

import asyncio
import itertools
import logging
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from amqtt.broker import Broker as LocalBroker

import streamverify as sv
from streamverify.cli.demo import VOICES
from streamverify.cli.replies import watch_fleet
from streamverify.mqtt.broker import Broker
from streamverify.mqtt.client import run_event_loop, run_until_first_done
from streamverify.mqtt.gateway import GatewayClient
from streamverify.mqtt.server import MqttServer, MqttSettings
from streamverify.service.requests import Address
from streamverify.service.service import Service
from streamverify.service.settings import ServiceSettings

GATEWAYS = {
    "home/kitchen": ["conversation"],
    "home/hall": ["ada-test", "stranger-test"],
    "home/porch": ["stranger-test"],
    "office/desk": ["ben-enrol", "conversation"],
}


class SnapshotDict(dict):
    """Iterates over a copy, so that it may change during an iteration."""

    def __iter__(self):
        return iter(list(super().__iter__()))

    def items(self):
        return list(super().items())


async def simulate_gateway(broker, gateway, clips):
    for clip in itertools.cycle(clips):
        await asyncio.sleep(1)
        client = GatewayClient(Address.parse(gateway), lambda reply: None, is_continuous=True)
        await client.run(broker, sv.FileSource(VOICES / f"{clip}.opus", realtime=True))


async def main(store, seconds):
    model = sv.load_model()
    for name in ("Ada", "Ben"):
        store.enroll(name, model, [sv.read_audio(VOICES / f"{name.lower()}-enrol.opus")])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    local = LocalBroker(
        {"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anonymous}
    )
    await local.start()
    # amqtt awaits while it iterates over this, and drops a client if another subscribes meanwhile.
    local._subscriptions = SnapshotDict()
    broker = Broker(f"mqtt://{address}")
    server = MqttServer(broker, Service(store, model, ServiceSettings()), MqttSettings())
    try:
        await run_until_first_done(
            server.run(stop_signal=asyncio.sleep(seconds)),
            watch_fleet(broker, sites=[], as_json=False),
            *(simulate_gateway(broker, gateway, clips) for gateway, clips in GATEWAYS.items()),
        )
    finally:
        await local.shutdown()


# amqtt speaks only MQTT 3.1.1, and logs a traceback each time that a client tries MQTT 5.
logging.disable()
with (
    tempfile.TemporaryDirectory() as directory,
    sv.Store(Path(directory, "demo.db")) as store,
    suppress(KeyboardInterrupt),
):
    run_event_loop(main(store, float(sys.argv[1]) if sys.argv[1:] else 3_600))
