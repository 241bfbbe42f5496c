"""The messages of Home Assistant's MQTT discovery: one device per gateway."""

import hashlib
import json
import re
from dataclasses import dataclass
from importlib.metadata import version

from streamverify.common.names import compute_name_key
from streamverify.events import Decision, Lapse, Turn
from streamverify.mqtt.topics import Message, format_status_topic, format_topic, parse_topic
from streamverify.service.requests import Address

BIRTH_TOPIC = "homeassistant/status"
CONFIG_FILTER = "homeassistant/device/+/config"
STATE_EXPIRY_S = 45  # so that a state never outlives its worker
_VERSION = version("streamverify")
_NOBODY = "nobody"
_PERSON_SUFFIX = " (person)"
# Home Assistant reserves two states, and its MQTT sensor turns the payload `None` into `unknown`.
_RESERVED_STATES = (_NOBODY, "unknown", "unavailable", "none")


@dataclass(frozen=True, slots=True)
class Announcement:
    address: Address
    status_topic: str  # of the worker that published it


def format_state(name: str | None) -> str:
    """Return a sensor state that no other name has, and that Home Assistant does not reserve.

    >>> [format_state(name) for name in (None, "ada", "nobody", "nobody (person)")]
    ['nobody', 'ada', 'nobody (person)', 'nobody (person) (person)']
    """
    if name is None:
        return _NOBODY
    is_reserved = compute_name_key(name).replace(_PERSON_SUFFIX, "") in _RESERVED_STATES
    return name + _PERSON_SUFFIX if is_reserved else name


def format_config_topic(address: Address) -> str:
    return CONFIG_FILTER.replace("+", _compute_device_id(address))


def create_config_message(address: Address, worker: str) -> Message:
    device_id, state_topic = _compute_device_id(address), format_topic(address, "speaker")
    sensor = {"platform": "sensor", "state_topic": state_topic, "expire_after": STATE_EXPIRY_S}
    components: dict[str, dict[str, object]] = {
        "speaker": sensor
        | {
            "name": "Speaker",
            "value_template": "{{ value_json.state }}",
            "icon": "mdi:account-check",
        },
        "probable_speaker": sensor
        | {
            "name": "Probable speaker (unverified)",
            "value_template": "{{ value_json.probable_state }}",
            "json_attributes_topic": state_topic,
            "json_attributes_template": "{{ {'probability': value_json.probability} | tojson }}",
            "icon": "mdi:account-question",
        },
        "decision": {
            "platform": "event",
            "name": "Decision",
            "state_topic": format_topic(address, "event"),
            "event_types": ["accept", "reject", "undecided", "lapse"],
        },
    }
    config = {
        "device": {"identifiers": [device_id], "name": f"{address.site} {address.gateway}"},
        "origin": {"name": "streamverify", "sw_version": _VERSION},
        "qos": 1,
        # Only a new state ends an outage. If `online` did, the name from before it would return.
        "availability_mode": "latest",
        "availability": [
            {"topic": format_status_topic(worker), "payload_available": "never"},
            {"topic": state_topic, "value_template": "online"},
        ],
        "components": {
            key: component | {"unique_id": f"{device_id}_{key}"}
            for key, component in components.items()
        },
    }
    return Message(format_config_topic(address), json.dumps(config).encode(), 1, retain=True)


def parse_config_message(message: Message) -> Announcement | None:
    """Return None for another product's device. Older configs have `availability_topic`."""
    if not message.topic.startswith("homeassistant/device/streamverify_"):
        return None
    try:
        config = json.loads(message.payload)
        topic = parse_topic(config["components"]["speaker"]["state_topic"])
        status_topic = config.get("availability_topic") or config["availability"][0]["topic"]
    except LookupError, RecursionError, TypeError, ValueError, AttributeError:
        return None
    if not topic or format_config_topic(topic.address) != message.topic:
        return None
    return Announcement(topic.address, status_topic)


def create_state_message(address: Address, speaker: str | None, turn: Turn | None) -> Message:
    """Both sensors share one message, so that they change together."""
    payload = {
        "speaker": speaker,
        "state": format_state(speaker),
        "probable_speaker": turn.speaker if turn else None,
        "probable_state": format_state(turn.speaker) if turn else None,
        "probability": round(turn.probability, 3) if turn else None,
    }
    # A late subscriber needs a state, but a retained name would outlast its validity.
    is_retained = speaker is None and turn is None
    return Message(format_topic(address, "speaker"), json.dumps(payload).encode(), 1, is_retained)


def create_event_message(address: Address, event: Decision | Lapse) -> Message:
    event_type = event.verdict if isinstance(event, Decision) else "lapse"
    payload = {"event_type": event_type, "speaker": event.speaker, "reason": event.reason}
    return Message(format_topic(address, "event"), json.dumps(payload).encode(), 1)


def create_state_removal(address: Address) -> Message:
    return Message(format_topic(address, "speaker"), b"", 1, retain=True)


def _compute_device_id(address: Address) -> str:
    slug = re.sub(r"[^a-zA-Z0-9_-]", "_", str(address))
    return f"streamverify_{slug}_{hashlib.sha256(str(address).encode()).hexdigest()[:8]}"
