"""A client of Home Assistant's REST and WebSocket APIs."""

import itertools
import json
from dataclasses import dataclass
from urllib.request import Request, urlopen

from websockets.sync.client import connect

from tests.support import RATE, convert_to_pcm, wait_until

_AUTHORITY = "127.0.0.1:8123"
_MESSAGE_BYTES = 2_048


@dataclass
class PipelineResult:
    transcript: str | None = None
    response: str | None = None
    conversation_id: str | None = None
    error_code: str | None = None


class HomeAssistantApi:
    def __init__(self, token):
        self._token, self._message_ids = token, itertools.count(1)
        self._socket = connect(f"ws://{_AUTHORITY}/api/websocket", max_queue=None, proxy=None)
        self._socket.recv()
        self._socket.send(json.dumps({"type": "auth", "access_token": token}))
        assert json.loads(self._socket.recv())["type"] == "auth_ok"
        self._state_changes = []
        self._subscription_id = None
        self._subscription_id = self._send_command("subscribe_events", event_type="state_changed")

    def close(self):
        self._socket.close()

    def request_path(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        with urlopen(
            Request(f"http://{_AUTHORITY}/api/{path}", data, headers), timeout=60
        ) as reply:
            return json.load(reply)

    def call_command(self, command_type, **fields):
        reply = self._receive_message(self._send_command(command_type, **fields))
        assert reply["success"], reply
        return reply["result"]

    def get_states(self):
        return {entity["entity_id"]: entity for entity in self.call_command("get_states")}

    def get_state(self, entity_id):
        return self.get_states().get(entity_id, {}).get("state")

    def wait_for_state(self, entity_id, state, timeout_s=40):
        wait_until(lambda: self.get_state(entity_id) == state, timeout_s)

    def take_state_changes(self, entity_id):
        """Return the entity's new states since the last call, and discard all others."""
        self.get_states()
        changes, self._state_changes = self._state_changes, []
        return [c["new_state"] for c in changes if c["entity_id"] == entity_id and c["new_state"]]

    def find_device(self, name):
        devices = self.call_command("config/device_registry/list")
        return next((device for device in devices if device["name"] == name), None)

    def add_integration(self, domain, **user_input):
        return self.run_flow("flow", domain, user_input)["result"]["entry_id"]

    def run_flow(self, kind, handler, user_input):
        path = f"config/config_entries/{kind}"
        step = self.request_path(path, {"handler": handler})
        if step["type"] == "menu":
            step = self.request_path(f"{path}/{step['flow_id']}", {"next_step_id": "broker"})
        step = self.request_path(f"{path}/{step['flow_id']}", user_input)
        assert step["type"] == "create_entry", step
        return step

    def find_entity(self, entry_id, domain):
        def find():
            for entity in self.call_command("config/entity_registry/list"):
                if entity["config_entry_id"] == entry_id and entity["entity_id"].startswith(domain):
                    return self.get_state(entity["entity_id"]) and entity["entity_id"]
            return None

        return wait_until(find)

    def add_pipeline(self, port, agent="conversation.home_assistant"):
        stt = self.find_entity(self.add_integration("wyoming", host="127.0.0.1", port=port), "stt")
        unused = ("tts_engine", "tts_language", "tts_voice", "wake_word_entity", "wake_word_id")
        return self.call_command(
            "assist_pipeline/pipeline/create",
            name=stt,
            stt_engine=stt,
            conversation_engine=agent,
            **dict.fromkeys(("language", "stt_language", "conversation_language"), "en"),
            **dict.fromkeys(unused),
        )["id"]

    def run_pipeline(self, pipeline, samples, **fields):
        """Send the audio at once, which leaves the least time for the speaker to arrive first."""
        message_id = self._send_command(
            "assist_pipeline/run",
            pipeline=pipeline,
            start_stage="stt",
            end_stage="intent",
            input={"sample_rate": RATE},
            **fields,
        )
        assert (reply := self._receive_message(message_id))["success"], reply
        result, pcm = PipelineResult(), convert_to_pcm(samples).tobytes()
        while True:
            match self._receive_message(message_id)["event"]:
                case {"type": "run-start", "data": data}:
                    prefix = bytes([data["runner_data"]["stt_binary_handler_id"]])
                    for start in range(0, len(pcm), _MESSAGE_BYTES):
                        self._socket.send(prefix + pcm[start : start + _MESSAGE_BYTES])
                    self._socket.send(prefix)
                case {"type": "stt-end", "data": data}:
                    result.transcript = data["stt_output"]["text"]
                case {"type": "intent-end", "data": {"intent_output": output}}:
                    result.response = output["response"]["speech"]["plain"]["speech"]
                    result.conversation_id = output["conversation_id"]
                case {"type": "error", "data": data}:
                    result.error_code = data["code"]
                case {"type": "run-end"}:
                    return result

    def _send_command(self, command_type, **fields):
        message_id = next(self._message_ids)
        self._socket.send(json.dumps({"id": message_id, "type": command_type, **fields}))
        return message_id

    def _receive_message(self, message_id):
        while (message := json.loads(self._socket.recv(120)))["id"] != message_id:
            if message["id"] == self._subscription_id and message["type"] == "event":
                self._state_changes.append(message["event"]["data"])
        return message
