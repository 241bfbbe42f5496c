"""A worker's connection: its status topic, its outbox, and the age of what it receives."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.client import Connection, run_until_first_done, stay_connected
from streamverify.mqtt.probe import Probe
from streamverify.mqtt.topics import Message, format_status_topic

_log = logging.getLogger(__name__)
_MAX_OUTBOX_MESSAGES = 10_000
_PING_INTERVAL_S, _MAX_PING_AGE_S = 0.5, 1.5
_CLOSE_TIMEOUT_S = 2.0
_DENIAL_LOG_INTERVAL_S = 60.0

type MessageHandler = Callable[[Message, float], None]  # receives the time of arrival, too


@dataclass(frozen=True, slots=True)
class _OutboxEntry:
    message: Message
    expires_at: float


class WorkerConnection:
    """Reconnects by itself, and keeps the retained status `online` exactly while it can serve."""

    def __init__(self, broker: Broker, worker: str, probe: Probe | None = None) -> None:
        self.broker, self.worker, self._probe = broker, worker, probe
        self.on_online: list[Callable[[], None]] = []  # called on each connection
        self._status_topic = format_status_topic(worker)
        self._filters: list[str] = []
        self._handlers: dict[str, MessageHandler] = {}  # by topic, for filters without wildcards
        self._wildcard_handlers: dict[str, MessageHandler] = {}  # by first topic level
        self._connection: Connection | None = None
        self._outbox: dict[int, _OutboxEntry] = {}  # QoS 1 messages, until acknowledged
        self._outbox_keys = itertools.count()
        self._acknowledged = asyncio.Event()
        self._confirmed_at = 0.0  # all that the broker sent before this time has arrived
        self._denial_logged_at: dict[str, float] = {}
        self._has_sent_decision = self._are_decisions_denied = self._is_closing = False

    @property
    def is_online(self) -> bool:
        return self._connection is not None and not self._are_decisions_denied

    @property
    def is_standby(self) -> bool:
        return self._probe is not None and not self._probe.is_active

    def subscribe(self, filters: Sequence[str], on_message: MessageHandler) -> None:
        """Call this before `run`. Wildcard filters with the same first level share a handler."""
        self._filters += filters
        for topic in filters:
            if "+" in topic or "#" in topic:
                levels = topic.split("/")
                self._wildcard_handlers[levels[2 if levels[0] == "$share" else 0]] = on_message
            else:
                self._handlers[topic] = on_message

    def publish(self, message: Message, expires_at: float = math.inf) -> None:
        """Queue `message`. At QoS 1 it outlasts a disconnection, until `expires_at`."""
        if message.qos:
            if len(self._outbox) >= _MAX_OUTBOX_MESSAGES:
                del self._outbox[next(iter(self._outbox))]
            self._outbox[key := next(self._outbox_keys)] = _OutboxEntry(message, expires_at)
            self._send_entry(key)
        elif self._connection:
            self._connection.send(message)

    async def flush(self) -> None:
        """Wait until the broker has acknowledged all that is queued now."""
        end_key = next(self._outbox_keys)
        while next(iter(self._outbox), end_key) < end_key:
            if self._connection:
                self._connection.send_tcp_acknowledgement()
            self._acknowledged.clear()
            await self._acknowledged.wait()

    async def run(self) -> NoReturn:
        await stay_connected(self.broker, self._use_connection, self._create_status(False))

    async def close(self) -> None:
        """Publish what is queued, then `offline`: a clean disconnection does not send the will."""
        self._is_closing = True
        if self._connection:
            self.publish_status()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.flush(), _CLOSE_TIMEOUT_S)

    def publish_status(self) -> None:
        if self._connection and (not self._probe or self._probe.is_active):
            self.publish(self._create_status(self._should_be_online), time.monotonic() + 1)

    @property
    def _should_be_online(self) -> bool:
        return self.is_online and not self._is_closing

    def _create_status(self, is_online: bool) -> Message:
        return Message(self._status_topic, b"online" if is_online else b"offline", 1, retain=True)

    async def _use_connection(self, connection: Connection) -> None:
        self._confirmed_at = time.monotonic()
        connection.on_message = self._handle_message
        try:
            await run_until_first_done(connection.wait_until_lost(), self._serve(connection))
        except BrokerError:
            if self._connection:  # if the connection still works, it ends without the will
                connection.send(self._create_status(False))
            raise
        finally:
            self._connection = None

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.subscribe([self._status_topic])
        except BrokerError as error:
            _log.warning("A late will can leave this worker marked offline: %s", error)
        if self._filters:
            await connection.subscribe(self._filters)
        if self._probe:
            await self._probe.check_connection(connection)
        is_active = not self._probe or self._probe.is_active
        if is_active and not await connection.publish(self._create_status(True)):
            raise BrokerError(f"the broker's ACL denies writing to {self._status_topic}")
        self._connection, connection.is_established = connection, True
        self._has_sent_decision = self._are_decisions_denied = False
        for key in list(self._outbox):
            self._send_entry(key)
        for callback in self.on_online:
            callback()
        loops = [self._probe.run(connection)] if self._probe else []
        await run_until_first_done(self._run_pings(connection), *loops)

    async def _run_pings(self, connection: Connection) -> NoReturn:
        while True:
            sent_at = time.monotonic()
            await connection.ping()
            self._confirmed_at = sent_at
            # After a slow answer the next ping follows at once, and confirms the present.
            await asyncio.sleep(sent_at + _PING_INTERVAL_S - time.monotonic())

    def _handle_message(self, message: Message) -> None:
        # Without a recent ping, this process or the link has stalled, and the message may have
        # been buffered since the last one.
        now = time.monotonic()
        received_at = now if now - self._confirmed_at < _MAX_PING_AGE_S else self._confirmed_at
        if message.topic != self._status_topic:
            root = message.topic.partition("/")[0]
            if handler := self._handlers.get(message.topic) or self._wildcard_handlers.get(root):
                handler(message, received_at)
            return
        if self._probe:
            self._probe.handle_status(message.payload == b"online")
        if message.payload == b"offline" and self._should_be_online:
            self.publish_status()  # it was the will of an earlier connection or process

    def _send_entry(self, key: int) -> None:
        entry = self._outbox[key]
        if time.monotonic() >= entry.expires_at:
            del self._outbox[key]
            self._acknowledged.set()
        elif self._connection:
            handler = partial(self._handle_acknowledgement, key, entry.message.topic)
            self._connection.send(entry.message, handler)

    def _handle_acknowledgement(self, key: int, topic: str, is_allowed: bool) -> None:
        self._outbox.pop(key, None)
        self._acknowledged.set()
        if topic.endswith("/decision"):
            self._has_sent_decision |= is_allowed
            if self._are_decisions_denied == self._has_sent_decision:
                self._are_decisions_denied = not self._has_sent_decision
                self.publish_status()
        if is_allowed:
            return
        now, root = time.monotonic(), topic.partition("/")[0]
        if now - self._denial_logged_at.get(root, -math.inf) > _DENIAL_LOG_INTERVAL_S:
            self._denial_logged_at[root] = now
            _log.warning("The broker's ACL denies writing to %s", topic)
