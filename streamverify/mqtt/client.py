"""The connection to a broker. No other module imports aiomqtt."""

import asyncio
import logging
import random
import secrets
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import aiomqtt
from paho.mqtt.client import MQTTMessage
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.reader import PacketReader
from streamverify.mqtt.topics import ROOT, Message

_log = logging.getLogger(__name__)
_KEEPALIVE_S = 10
_ACKNOWLEDGEMENT_TIMEOUT_S = 10.0
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.25, 15.0
_MIN_STABLE_S = 1.0  # a shorter connection does not reset the retry delay
_BUSY_INTERVAL_S, _READ_PAUSE_S = 0.001, 0.005  # the first is between messages
_WRITE_POLL_S = 0.001
_UNSUPPORTED_PROTOCOL_VERSION = 0x84

type AcknowledgementHandler = Callable[[bool], None]  # receives whether the broker took the message


class Connection:
    """Calls `on_message` as each message is read, which avoids aiomqtt's task per message."""

    def __init__(self, client: aiomqtt.Client, is_mqtt5: bool) -> None:
        self._client, self.is_mqtt5 = client, is_mqtt5
        self.on_message: Callable[[Message], None] = lambda message: None
        self.is_established = False  # the user sets it once the broker has allowed its set-up
        self._loop = asyncio.get_running_loop()
        self._handler_error: asyncio.Future[NoReturn] = self._loop.create_future()
        self._handlers: dict[int, AcknowledgementHandler] = {}
        self._paho = client._client
        self._paho.on_message = self._handle_paho_message
        # aiomqtt discards the reason code of a PUBACK, which is how a broker reports a denial.
        # With `on_publish`, paho would also build a costly dummy one for each message at QoS 0.
        self._paho.on_publish, self._complete_publish = None, self._paho._do_on_publish
        self._paho._do_on_publish = self._handle_acknowledgement  # type: ignore[method-assign]
        self._reader = PacketReader(self._paho, self._handle_message)
        self._message_count, self._read_at = 0, 0.0
        self._start_reading()

    async def subscribe(self, filters: Sequence[str]) -> None:
        # Without retain-as-published, a retained message that a bridge forwards looks live.
        options: Any = SubscribeOptions(qos=1, retainAsPublished=True) if self.is_mqtt5 else 1
        codes = await self._client.subscribe([(topic, options) for topic in filters])
        for topic, code in zip(filters, codes, strict=True):
            if getattr(code, "is_failure", False):
                raise BrokerError(f"the broker refused the subscription to {topic}: {code}")

    def send(self, message: Message, on_acknowledged: AcknowledgementHandler | None = None) -> None:
        """Queue `message`. It is dropped on a disconnection, which `wait_until_lost` reports."""
        info = self._paho.publish(message.topic, message.payload, message.qos, message.retain)
        if on_acknowledged:
            self._handlers[info.mid] = on_acknowledged

    async def publish(self, message: Message) -> bool:
        """Return whether the broker allowed `message`, at QoS 1. Only MQTT 5 reports a denial."""
        results = asyncio.Queue[bool]()
        self.send(message, results.put_nowait)
        try:
            return await asyncio.wait_for(results.get(), _ACKNOWLEDGEMENT_TIMEOUT_S)
        except TimeoutError:
            raise BrokerError(f"the broker did not acknowledge {message.topic}") from None

    async def wait_until_written(self) -> None:
        await asyncio.sleep(0)
        while self._paho.want_write() and self._paho.is_connected():  # noqa: ASYNC110
            await asyncio.sleep(_WRITE_POLL_S)

    async def ping(self) -> None:
        """Return after every message that the broker sent before this call has been handled."""
        await self._client.unsubscribe(f"{ROOT}/ping")  # paho does not expose PINGREQ

    def send_tcp_acknowledgement(self) -> None:
        """A broker that uses Nagle's algorithm holds its next packet for it, up to 40 ms."""
        if sys.platform == "linux" and isinstance(tcp_socket := self._paho.socket(), socket.socket):
            with suppress(OSError):  # the connection was just lost
                tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    async def wait_until_lost(self) -> None:
        """Raise the reason for the disconnection, or an exception of `on_message`."""
        await run_until_first_done(
            anext(self._client.messages), asyncio.shield(self._handler_error)
        )

    def _start_reading(self) -> None:
        if sock := self._paho.socket():
            self._loop.add_reader(sock.fileno(), self._read_packets)

    def _read_packets(self) -> None:
        """Under load, pause after each read, so that one wake-up handles many messages."""
        self._message_count, idle_s = 0, time.monotonic() - self._read_at
        try:
            self._reader.read_packets()
        except Exception as error:
            self._set_error(BrokerError(f"the broker sent an invalid packet: {error}"))
        self._read_at = time.monotonic()
        if self._message_count * _BUSY_INTERVAL_S > idle_s and (sock := self._paho.socket()):
            self._loop.remove_reader(sock.fileno())
            self._loop.call_later(_READ_PAUSE_S, self._start_reading)

    def _set_error(self, error: Exception) -> None:
        if not self._handler_error.done():
            self._handler_error.set_exception(error)

    def _handle_message(self, message: Message) -> None:
        self._message_count += 1
        try:
            self.on_message(message)
        except Exception as error:
            self._set_error(error)

    def _handle_paho_message(self, _client: object, _data: object, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        self._handle_message(Message(message.topic, payload, message.qos, message.retain))

    def _handle_acknowledgement(
        self, mid: int, reason_code: ReasonCode, properties: Properties
    ) -> MQTTErrorCode:
        result = self._complete_publish(mid, reason_code, properties)
        if handler := self._handlers.pop(mid, None):
            handler(not reason_code.is_failure)
        return result


@asynccontextmanager
async def connect(
    broker: Broker, will: Message | None = None, *, require_mqtt5: bool = False
) -> AsyncIterator[Connection]:
    """Connect with MQTT 5, or with 3.1.1 if the broker lacks that version."""
    try:
        is_mqtt5 = require_mqtt5 or await _detect_mqtt5(broker)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = 65_535  # so that no backlog at the broker follows a ping
        async with _create_client(broker, is_mqtt5, will, properties) as client:
            yield Connection(client, is_mqtt5)
    except aiomqtt.MqttError as error:
        raise BrokerError(f"the broker {broker.url}: {error}") from error


async def _detect_mqtt5(broker: Broker) -> bool:
    """Sends no will or properties: a 3.1.1 broker may parse them before it checks the version."""
    try:
        async with _create_client(broker, is_mqtt5=True):
            return True
    except aiomqtt.MqttCodeError as error:
        if error.rc != _UNSUPPORTED_PROTOCOL_VERSION:
            raise
    except aiomqtt.MqttError:
        pass  # it may have hung up without an answer; any other cause recurs with 3.1.1
    return False


def _create_client(
    broker: Broker,
    is_mqtt5: bool,
    will: Message | None = None,
    properties: Properties | None = None,
) -> aiomqtt.Client:
    return aiomqtt.Client(
        broker.host,
        broker.port,
        username=broker.username,
        password=broker.password,
        identifier=f"sv{secrets.token_hex(8)}",
        protocol=aiomqtt.ProtocolVersion.V5 if is_mqtt5 else aiomqtt.ProtocolVersion.V311,
        properties=properties if is_mqtt5 else None,
        tls_context=broker.create_tls_context(),
        will=aiomqtt.Will(will.topic, will.payload, will.qos, will.retain) if will else None,
        keepalive=_KEEPALIVE_S,
        timeout=_ACKNOWLEDGEMENT_TIMEOUT_S,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        logger=logging.getLogger(f"{__name__}.paho"),
    )


async def stay_connected(
    broker: Broker,
    use_connection: Callable[[Connection], Awaitable[None]],
    will: Message | None = None,
) -> NoReturn:
    """Call `use_connection` on each connection.

    A failure before any connection `is_established` is raised, as it is likely a misconfiguration.
    """
    delay_s, was_established = _MIN_RETRY_DELAY_S, False
    had_mqtt5 = False  # a failure while the broker restarts must not cause a downgrade
    while True:
        connection, started_at = None, time.monotonic()
        try:
            async with connect(broker, will, require_mqtt5=had_mqtt5) as connection:
                had_mqtt5 = connection.is_mqtt5
                if was_established:
                    _log.info("Connected again to %s", broker.url)
                await use_connection(connection)
        except BrokerError as error:
            if connection and connection.is_established:
                was_established = True
                if time.monotonic() - started_at > _MIN_STABLE_S:
                    delay_s = _MIN_RETRY_DELAY_S
            if not was_established:
                raise
            _log.warning("Disconnected: %s; retrying", error)
        await asyncio.sleep(delay_s * random.uniform(0.5, 1))
        delay_s = min(2 * delay_s, _MAX_RETRY_DELAY_S)


async def run_until_first_done(*awaitables: Awaitable[Any]) -> None:
    """Run concurrently until one ends, cancel the others, and raise what it raised."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def run_event_loop[Result](main: Awaitable[Result]) -> Result:
    """`asyncio.run` on the selector loop, which aiomqtt needs and Windows does not default to."""
    return asyncio.run(main, loop_factory=asyncio.SelectorEventLoop)
