"""Messages that a worker sends to its own input topics.

Mosquitto grants any subscription and applies its ACL only on delivery, so receiving a probe is the
only evidence that a worker may read. Other workers on the same sites receive it too and answer,
which reveals duplicates: of the workers with one name, the longest active serves, and the others
stand by until it stops answering.
"""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from streamverify.mqtt.broker import BrokerError
from streamverify.mqtt.client import Connection
from streamverify.mqtt.topics import Message, format_topic
from streamverify.service.requests import Address

_log = logging.getLogger(__name__)
GATEWAY_ID = "_probe"
_ACTIVE_INTERVAL_S, _STANDBY_INTERVAL_S = 30.0, 1.0
_ECHO_TIMEOUT_S, _ANSWER_TIMEOUT_S = 2.0, 1.0
_STANDBY_TIMEOUT_S = 5.0
_MAX_REPORTED_WORKERS = 100


class Probe:
    def __init__(self, worker: str, sites: Sequence[str], shares_clips: bool) -> None:
        self._worker, self._instance = worker, secrets.token_hex(8)
        kinds = ["audio"] if shares_clips else ["audio", "clip"]
        addresses = [Address(site, GATEWAY_ID) for site in sites or [GATEWAY_ID]]
        self._topics = [format_topic(address, kind) for address in addresses for kind in kinds]
        self.on_role_change: Callable[[], None] = lambda: None
        self._connection: Connection | None = None
        self._active_since: float | None = None
        self._peer_seen_at = -math.inf  # an active worker with this name
        self._is_status_online = self._has_role = self._was_unverifiable = False
        self._unechoed_topics: set[str] = set()
        self._all_echoed = asyncio.Event()
        self._reported_workers: set[str] = set()

    @property
    def is_active(self) -> bool:
        return self._active_since is not None

    async def check_connection(self, connection: Connection) -> None:
        """Raise BrokerError if the ACL denies reading. On the first connection, choose a role."""
        self._connection = connection
        await self._verify_reads(connection)
        if self._has_role:
            return
        if not connection.is_mqtt5:
            _log.warning(
                "The broker lacks MQTT 5, so audio retained behind a bridge can be replayed"
            )
        if self._is_status_online:
            await asyncio.sleep(_ANSWER_TIMEOUT_S)
        self._has_role = True
        self._set_role(self._peer_seen_at == -math.inf)

    async def run(self, connection: Connection) -> NoReturn:
        verified_at = time.monotonic()
        while True:
            if not self.is_active:
                self._send_probe(self._topics[0], is_answer=False)
            started_at, was_online = time.monotonic(), self._is_status_online
            await asyncio.sleep(_STANDBY_INTERVAL_S)
            deadline = started_at - _STANDBY_TIMEOUT_S if was_online else started_at
            if not self.is_active and self._peer_seen_at < deadline:
                _log.info("Taking over: the other worker named %s has stopped", self._worker)
                self._set_role(True)
            if started_at - verified_at > _ACTIVE_INTERVAL_S:
                verified_at = started_at
                await self._verify_reads(connection)

    def handle_status(self, is_online: bool) -> None:
        self._is_status_online = is_online

    def handle_message(self, message: Message) -> None:
        try:
            values = json.loads(message.payload)
            worker, instance = str(values["worker"]), str(values["instance"])
            active_since = float(values["active_since"] or math.inf)
        except ValueError, LookupError, TypeError, OverflowError, RecursionError:
            return
        if instance == self._instance:
            self._unechoed_topics.discard(message.topic)
            if not self._unechoed_topics:
                self._all_echoed.set()
        elif not message.retain and message.topic.endswith("/audio"):
            self._handle_peer(worker, instance, active_since)
            if self.is_active and not values.get("is_answer"):
                self._send_probe(message.topic, is_answer=True)

    def _handle_peer(self, worker: str, instance: str, active_since: float) -> None:
        if instance not in self._reported_workers:
            if len(self._reported_workers) >= _MAX_REPORTED_WORKERS:
                self._reported_workers.clear()
            self._reported_workers.add(instance)
            if worker == self._worker:
                _log.warning("Another worker is also named %s; only the older one answers", worker)
            else:
                _log.warning("Worker %s serves the same site, so streams get two answers", worker)
        if worker == self._worker and active_since < math.inf:
            self._peer_seen_at = time.monotonic()
            if self._active_since and (active_since, instance) < (
                self._active_since,
                self._instance,
            ):
                self._set_role(False)

    def _set_role(self, is_active: bool) -> None:
        self._active_since = time.time() if is_active else None
        if is_active:
            self._send_probe(self._topics[0], is_answer=False)  # another may have taken over too
        self.on_role_change()

    async def _verify_reads(self, connection: Connection) -> None:
        self._unechoed_topics = set(self._topics)
        self._all_echoed.clear()
        for topic in self._topics:
            if not await connection.publish(self._create_probe(topic, is_answer=False)):
                self._warn_unverifiable(topic)
                return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_echoed.wait(), _ECHO_TIMEOUT_S)
        if self._unechoed_topics:
            await connection.ping()  # the timeout may have been a stall of this process
        if self._unechoed_topics and connection.is_mqtt5:
            raise BrokerError(f"the broker's ACL denies reading {min(self._unechoed_topics)}")
        if self._unechoed_topics:  # MQTT 3.1.1 does not report a denied write
            self._warn_unverifiable(min(self._unechoed_topics))

    def _warn_unverifiable(self, topic: str) -> None:
        if not self._was_unverifiable:
            _log.warning(
                "The broker's ACL denies the probe on %s, so this worker cannot check that it may "
                "read audio, or detect a duplicate worker",
                topic,
            )
        self._was_unverifiable = True

    def _create_probe(self, topic: str, is_answer: bool) -> Message:
        values = {
            "worker": self._worker,
            "instance": self._instance,
            "active_since": self._active_since,
            "is_answer": is_answer,
        }
        return Message(topic, json.dumps(values).encode(), qos=1)

    def _send_probe(self, topic: str, is_answer: bool) -> None:
        if self._connection:
            self._connection.send(self._create_probe(topic, is_answer))
