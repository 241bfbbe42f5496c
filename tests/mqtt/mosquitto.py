"""A private Mosquitto on loopback, and a client that records what it receives."""

import getpass
import json
import socket
import subprocess
import threading

import paho.mqtt.client as mqtt

from tests.support import find_program, wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Mosquitto:
    def __init__(self, directory, *settings):
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config_path = directory / f"mosquitto-{self.port}.conf"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        self._config_path.write_text(
            "\n".join([*lines, *(settings or ["allow_anonymous true"]), ""])
        )

    def start(self):
        command = [find_program("mosquitto"), "-c", self._config_path]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening, 10)
        return self

    def kill(self, *exception):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def _is_listening(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


class RecordingClient:
    """Reconnects and resubscribes by itself."""

    def __init__(self, broker, filters, username=None, password=None):
        self.messages, is_subscribed = [], threading.Event()
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.username_pw_set(username, password)
        client.reconnect_delay_set(0.1, 0.1)
        client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in filters])
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        assert is_subscribed.wait(20)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic, payload, qos=1, retain=False):
        return self._client.publish(topic, payload, qos, retain)

    def publish_all(self, messages):
        for message in messages:
            self._client.publish(message.topic, message.payload)

    def get_payloads(self, topic_filter):
        messages = list(self.messages)
        return [
            m.payload.decode() for m in messages if mqtt.topic_matches_sub(topic_filter, m.topic)
        ]

    def get_events(self, gateway, kind="+"):
        return [json.loads(text) for text in self.get_payloads(f"streamverify/{gateway}/{kind}")]

    def wait_for_decisions(self, gateway, count=1):
        """Return the events on the decision topic, once there are at least `count`."""
        wait_until(lambda: len(self.get_events(gateway, "decision")) >= count, 25)
        return self.get_events(gateway, "decision")

    def get_status(self, worker="main"):
        return ["", *self.get_payloads(f"streamverify/status/{worker}")][-1]
