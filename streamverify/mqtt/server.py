"""Running the service against a broker."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from streamverify.mqtt import probe
from streamverify.mqtt.adapter import MessageAdapter, create_filters
from streamverify.mqtt.broker import Broker
from streamverify.mqtt.client import run_until_first_done
from streamverify.mqtt.publisher import ReplyPublisher
from streamverify.mqtt.topics import Message, parse_topic
from streamverify.mqtt.worker import WorkerConnection
from streamverify.service.metrics import Metrics
from streamverify.service.service import Service

_log = logging.getLogger(__name__)
_PRUNE_INTERVAL_S = 10.0
_PROBE_LEVEL = f"/{probe.GATEWAY_ID}/"


@dataclass(frozen=True, slots=True, kw_only=True)
class MqttSettings:
    sites: Sequence[str] = ()  # empty for all
    share_group: str | None = None  # the clips of all sites go through this shared subscription
    hermes: bool = False
    home_assistant: bool = False


class MqttServer:
    def __init__(
        self,
        broker: Broker,
        service: Service,
        settings: MqttSettings,
        metrics: Metrics | None = None,
    ) -> None:
        self._service, self._metrics = service, metrics
        worker = service.settings.worker
        self._probe = probe.Probe(worker, settings.sites, bool(settings.share_group))
        self._probe.on_role_change = self._handle_role_change
        self._connection = WorkerConnection(broker, worker, self._probe)
        self._connection.on_online.append(self._handle_connection)
        self._publisher = ReplyPublisher(self._connection, service, settings.home_assistant)
        self._adapter = MessageAdapter(service, self._publisher.publish_reply)
        filters = create_filters(list(settings.sites), settings.share_group, settings.hermes)
        self._connection.subscribe(filters, self._handle_message)

    async def run(self, stop_signal: Awaitable[object]) -> None:
        """Serve until `stop_signal`; then abort every stream and publish the last replies."""
        await run_until_first_done(
            self._connection.run(),
            self._publisher.run(),
            self._run_pruning(),
            self._run_service(stop_signal),
        )

    async def _run_service(self, stop_signal: Awaitable[object]) -> None:
        async with self._service:
            await run_until_first_done(stop_signal, self._service.wait_for_failure())
        self._publisher.flush_operator_replies()
        await self._connection.close()

    async def _run_pruning(self) -> NoReturn:
        while True:
            await asyncio.sleep(_PRUNE_INTERVAL_S)
            self._adapter.prune_streams()

    def _handle_message(self, message: Message, received_at: float) -> None:
        topic = parse_topic(message.topic) if _PROBE_LEVEL in message.topic else None
        if topic and topic.address.gateway == probe.GATEWAY_ID:
            self._probe.handle_message(message)
        elif self._probe.is_active:
            if self._metrics:
                self._metrics.messages.inc()
            self._adapter.handle_message(message, received_at)

    def _handle_connection(self) -> None:
        if self._metrics:
            self._metrics.connections.inc()
        self._log_role()

    def _handle_role_change(self) -> None:
        if not self._probe.is_active:
            self._service.abort_streams("shutdown")
        if self._connection.is_online:
            self._connection.publish_status()
            self._log_role()

    def _log_role(self) -> None:
        role = "Serving" if self._probe.is_active else "Standing by"
        _log.info("%s on %s", role, self._connection.broker.url)
