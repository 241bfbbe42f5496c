"""Publishing the results of another transport's gateways, with their Home Assistant devices."""

import asyncio
import logging
from collections.abc import Iterable
from typing import NoReturn, Self

from streamverify.events import Turn
from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.publisher import ReplyPublisher
from streamverify.mqtt.worker import WorkerConnection
from streamverify.service.requests import Address, Reply
from streamverify.service.service import Service

_log = logging.getLogger(__name__)
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.5, 15.0


class BrokerReporter:
    """Use it as an async context manager. It never raises because of the broker."""

    def __init__(self, broker: Broker, service: Service, addresses: Iterable[Address]) -> None:
        self.connection = WorkerConnection(broker, service.settings.worker)
        self._publisher = ReplyPublisher(self.connection, service, home_assistant=True)
        assert self._publisher.discovery
        self._discovery, self._addresses = self._publisher.discovery, list(addresses)
        self.connection.on_online.append(self._announce_gateways)

    async def __aenter__(self) -> Self:
        loops = [self._run_connection(), self._publisher.run()]
        self._tasks = [asyncio.create_task(loop) for loop in loops]
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._publisher.flush_operator_replies()
        await self.connection.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def publish_reply(self, reply: Reply) -> None:
        self._publisher.publish_reply(reply)

    def publish_speaker(self, address: Address, speaker: str | None, turn: Turn | None) -> None:
        self._discovery.set_speaker(address, speaker, turn)

    async def flush(self) -> None:
        """Wait for the broker. While this worker is offline, its entities are unavailable."""
        if self.connection.is_online:
            await self.connection.flush()

    def _announce_gateways(self) -> None:
        _log.info("Publishing speakers on %s", self.connection.broker.url)
        for address in self._addresses:
            self._discovery.announce_gateway(address)

    async def _run_connection(self) -> NoReturn:
        """Retry also a first connection that fails, which ends `WorkerConnection.run`."""
        delay_s = _MIN_RETRY_DELAY_S
        while True:
            try:
                await self.connection.run()
            except Exception as error:
                details = None if isinstance(error, BrokerError) else error
                _log.warning("Speakers are not published: %s; retrying", error, exc_info=details)
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, _MAX_RETRY_DELAY_S)
