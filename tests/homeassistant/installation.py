"""The installation that docs/home-assistant.md describes, with its ports and its recipes."""

import asyncio
import getpass
import json
import os
import re
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import soundfile

import streamverify as sv
from tests.homeassistant.api import HomeAssistantApi
from tests.support import COMMAND, RATE, ROOT, find_program, get_speech_directory, wait_until
from tests.wyoming.deployment import read_unit_command
from tests.wyoming.peers import HOST, ScriptedRecognizer

VENV = Path(os.environ["STREAMVERIFY_HOME_ASSISTANT"])
PASSWORD = "correct-horse"
BROKER_OPTIONS = ["--broker", "mqtt://localhost", "--username", "streamverify"]
# Two chapters per LibriSpeech reader: one to enrol with, and one for commands.
_RECORDINGS = {
    "ada": ("ls2412/153947", "ls2412/153948"),
    "ben": ("ls1272/135031", "ls1272/141231"),
    "stranger": (None, "ls174/50561"),
}
_CONFIGURATION = """
homeassistant: {time_zone: UTC}
api:
config:
websocket_api:
assist_pipeline:
input_boolean: {guest_mode: }
"""


def read_code_blocks(language):
    page = (ROOT / "docs" / "home-assistant.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


@cache
def _read_recording(name):
    path = get_speech_directory() / "dev" / f"librispeech-{name}.opus"
    samples, sample_rate = soundfile.read(path, dtype="float32")
    assert sample_rate == RATE
    return samples


def get_speech(speaker, index=0, seconds=4, is_enrollment=False):
    samples = _read_recording(_RECORDINGS[speaker][0 if is_enrollment else 1])
    return samples[index * seconds * RATE : (index + 1) * seconds * RATE]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Process:
    def __init__(self, log_path, port, command, environment):
        self.log_path, self._port = log_path, port
        self._command, self._environment = list(map(str, command)), environment

    def start(self):
        with self.log_path.open("a") as log:
            self.popen = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=subprocess.STDOUT
            )
        if self._port:
            wait_until(lambda: self.popen.poll() is not None or is_listening(self._port), 200)
            assert self.popen.poll() is None, self.log_path.read_text()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def terminate(self):
        self.popen.terminate()
        return self.popen.wait(60)


class OllamaHandler(BaseHTTPRequestHandler):
    """Records the requests of Home Assistant's Ollama integration, and runs no model."""

    def do_GET(self):
        self._send_json({"models": [{"model": "test"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/chat":
            self.server.conversations.append(body["messages"])
        message = {"role": "assistant", "content": "Hello."}
        self._send_json({"message": message, "done": True, "model_info": {}})

    def log_message(self, *arguments):
        """Do not log."""

    def _send_json(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


class Installation(ExitStack):
    def __init__(self, directory):
        super().__init__()
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "start these tests with tests/homeassistant/run"
        self.directory, self.store_path = directory, directory / "streamverify" / "speakers.db"
        self.environment = os.environ | {
            "STREAMVERIFY_STORE": str(self.store_path),
            "STREAMVERIFY_MQTT_PASSWORD": PASSWORD,
            "XDG_STATE_HOME": str(directory),
            "HF_HUB_OFFLINE": "1",
        }

    def start(self):
        self._start_broker()
        self._create_home_assistant()
        self.store = self.enter_context(sv.Store(self.store_path))
        for name in ("ada", "ben"):
            samples = get_speech(name, seconds=30, is_enrollment=True)
            self.store.enroll(name, sv.load_model(), [(samples, RATE)])
        self._start_recognizer()
        self._start_proxy()
        self.connect_api()
        self.callback(lambda: self.api.close())
        self.api.add_integration(
            "mqtt",
            broker=HOST,
            port=1883,
            username="homeassistant",
            password=PASSWORD,
            other_settings={"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"},
        )
        for name in ("Ada", "Ben"):
            self.api.add_integration("local_todo", todo_list_name=name)
        self.pipeline = self.api.add_pipeline(10301)
        # No satellite is connected, so the gateway's own device represents one in the area.
        self.device_id = wait_until(lambda: self.api.find_device("home kitchen"))["id"]
        self.api.wait_for_state("sensor.home_kitchen_speaker", "nobody")
        area_id = self.api.call_command("config/area_registry/create", name="Kitchen")["area_id"]
        self.api.call_command(
            "config/device_registry/update", device_id=self.device_id, area_id=area_id
        )

    def start_process(self, name, port, *command):
        process = Process(self.directory / f"{name}.log", port, command, self.environment)
        self.callback(process.kill)
        process.start()
        return process

    def start_ollama(self):
        server = self.enter_context(HTTPServer((HOST, 11434), OllamaHandler))
        server.conversations = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return server

    def connect_api(self):
        def connect():
            assert self.home_assistant.popen.poll() is None
            with suppress(OSError):
                if token := (self.directory / "config" / "token").read_text():
                    return HomeAssistantApi(token)
            return None

        self.api = wait_until(connect, 200)
        wait_until(lambda: self.api.call_command("get_config")["state"] == "RUNNING", 200)

    def restart_home_assistant(self):
        self.api.close()
        self.home_assistant.terminate()
        (self.directory / "config" / "token").unlink()
        self.home_assistant.start()
        self.connect_api()

    def give_command(self, speaker, text, index=0, **fields):
        self.recognizer.text = text
        fields = {"pipeline": self.pipeline, "device_id": self.device_id} | fields
        return self.api.run_pipeline(samples=get_speech(speaker, index, 6), **fields)

    def _start_broker(self):
        password_path = self.directory / "passwords"
        password_path.touch(0o600)
        for user in ("streamverify", "homeassistant", "door"):
            command = [find_program("mosquitto_passwd"), "-b", password_path, user, PASSWORD]
            subprocess.run(command, check=True)
        # Without persistence, and with Nagle's algorithm: Mosquitto's least favourable defaults.
        settings = [
            f"user {getpass.getuser()}",
            f"listener 1883 {HOST}",
            f"password_file {password_path}",
            f"acl_file {ROOT / 'deploy' / 'mosquitto.acl'}",
        ]
        (config_path := self.directory / "mosquitto.conf").write_text("\n".join(settings) + "\n")
        self.broker = self.start_process(
            "broker", 1883, find_program("mosquitto"), "-c", config_path
        )

    def _create_home_assistant(self):
        (config_directory := self.directory / "config").mkdir()
        recipes = "".join(read_code_blocks("yaml"))
        (config_directory / "configuration.yaml").write_text(_CONFIGURATION + recipes)
        command = [VENV / "bin" / "python", "-I", Path(__file__).with_name("launcher.py")]
        options = ["--config", config_directory, "--skip-pip"]
        self.home_assistant = self.start_process("home-assistant", None, *command, *options)

    def _start_recognizer(self):
        loop, self.recognizer = asyncio.new_event_loop(), ScriptedRecognizer(10300)
        loop.run_until_complete(self.recognizer.__aenter__())
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def _start_proxy(self):
        (self.directory / "password").write_text(PASSWORD)
        (policy_path := self.directory / "policy.toml").write_text(*read_code_blocks("toml"))
        arguments = read_unit_command("streamverify-wyoming.service", self.directory)
        self.proxy = self.start_process(
            "proxy", 10301, *COMMAND, *arguments, "--policy", policy_path
        )
