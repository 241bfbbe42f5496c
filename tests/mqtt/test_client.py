"""The connection, against Mosquitto and paho."""

import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as mqtt

from streamverify.mqtt.broker import Broker, PlaintextError
from streamverify.mqtt.client import connect, run_event_loop, run_until_first_done
from streamverify.mqtt.reader import PacketReader
from streamverify.mqtt.topics import Message
from streamverify.mqtt.worker import WorkerConnection
from tests.support import wait_until


@given(
    messages=st.lists(
        st.builds(
            Message,
            topic=st.text("ab/é", min_size=1, max_size=200),
            payload=st.sampled_from([0, 1, 120, 127, 128, 16_384]).map(lambda size: b"\x30" * size),
            qos=st.integers(0, 1),
            retain=st.booleans(),
        ),
        max_size=6,
    ),
    read_size=st.sampled_from([1, 2, 3, 50, 100_000]),
    protocol=st.sampled_from([mqtt.MQTTv311, mqtt.MQTTv5]),
)
def test_the_reader_decodes_what_paho_encodes_however_it_is_split(messages, read_size, protocol):
    sender, receiver = (
        mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=protocol) for _ in range(2)
    )
    sender._sock, receiver._sock = socket.socketpair()
    for message in messages:
        sender.publish(message.topic, message.payload, message.qos, message.retain)
    data = bytearray(receiver._sock.recv(1 << 20)) if messages else bytearray()
    received, is_readable = [], []

    def read_socket(size):
        if not is_readable:
            raise BlockingIOError
        is_readable.clear()
        part, data[:read_size] = bytes(data[:read_size]), b""
        return part

    receiver._sock_recv = read_socket
    receiver.on_message = lambda _client, _data, m: received.append(
        Message(m.topic, m.payload, m.qos, m.retain)
    )
    reader = PacketReader(receiver, received.append)
    while data:
        is_readable.append(True)
        reader.read_packets()
    assert received == messages
    is_readable.append(True)
    reader.read_packets()
    assert receiver.socket() is None  # paho has seen the end of the stream
    sender._sock.close()


def test_a_large_message_and_an_exception_in_the_handler(broker):
    message = Message("large", bytes(range(256)) * 30_000)

    def raise_payload(received):
        raise LookupError(received == message)

    async def exchange():
        async with connect(Broker(broker.url)) as connection:
            connection.on_message = raise_payload
            await connection.subscribe(["large"])
            connection.send(message)
            await connection.wait_until_lost()

    with pytest.raises(LookupError, match="True"):
        run_event_loop(exchange())


def test_the_outbox_outlasts_a_disconnection_but_drops_what_has_expired(broker, connect_client):
    client = connect_client(broker, ["queued"])

    async def publish_before_connecting():
        connection, now = (
            WorkerConnection(Broker(broker.url), "main"),
            asyncio.get_running_loop().time(),
        )
        connection.publish(Message("queued", b"accept", qos=1), expires_at=now + 0.01)
        connection.publish(Message("queued", b"lapse", qos=1))
        await asyncio.sleep(0.02)
        await run_until_first_done(connection.run(), connection.flush())

    run_event_loop(publish_before_connecting())
    assert wait_until(lambda: client.get_payloads("queued")) == ["lapse"]


def test_plaintext_needs_loopback_or_permission():
    for url in ("mqtt://localhost", "mqtt://127.0.0.2:1", "mqtt://[::1]", "mqtts://broker.invalid"):
        Broker(url)
    for url in ("mqtt://broker.invalid", "mqtt://192.0.2.1", "mqtt://localhost.invalid"):
        with pytest.raises(PlaintextError):
            Broker(url)
        Broker(url, allow_plaintext=True)
