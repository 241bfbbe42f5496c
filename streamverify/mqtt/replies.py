"""Replies as JSON: what the service publishes, and what its clients read."""

import json
import math
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

from streamverify.events import Adapted, Candidate, Decision, Error, Event, Gap, Lapse, Score, Turn
from streamverify.mqtt.topics import Message, format_topic
from streamverify.mqtt.wire import VERSION
from streamverify.service.requests import VALID_FOR_S, Address, Reply, is_accept

_EVENT_TYPES = {kind.event: kind for kind in (Score, Decision, Lapse, Turn, Adapted, Gap, Error)}


def convert_reply_to_dict(reply: Reply, worker: str, now: float) -> dict[str, Any]:
    values = reply.event.to_dict() | {
        "v": VERSION,
        "site": reply.request.address.site,
        "gateway": reply.request.address.gateway,
        "request": reply.request.id,
        "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "worker": worker,
        "lag_s": round(now - reply.received_at, 4),
    }
    if reply.valid_for_s:
        values |= {"valid_for_s": reply.valid_for_s, "renewal": reply.is_renewal}
    return values


def encode_reply(reply: Reply, worker: str, now: float) -> Message:
    """A lapse shares the topic of decisions, because order holds only within one topic."""
    kind = "decision" if isinstance(reply.event, Lapse) else reply.event.event
    payload = json.dumps(convert_reply_to_dict(reply, worker, now)).encode()
    qos = 1 if kind in ("decision", "turn") else 0
    return Message(format_topic(reply.request.address, kind), payload, qos)


@dataclass(frozen=True, slots=True)
class ReceivedReply:
    address: Address
    event: Event
    values: dict[str, Any]  # the JSON object
    request_id: str | None = None
    claimed_name: str | None = None  # on the operator's topics only
    worker: str = ""
    lag_s: float = 0.0
    is_renewal: bool = False

    @property
    def valid_for_s(self) -> float:
        return VALID_FOR_S if is_accept(self.event) else 0.0


def decode_replies(message: Message) -> list[ReceivedReply]:
    """Decode one reply per line, skipping what is retained, malformed or of an unknown kind."""
    lines = [] if message.retain else message.payload.splitlines()
    return [reply for line in lines if (reply := _decode_reply(line))]


def _decode_reply(line: bytes) -> ReceivedReply | None:
    try:
        values = json.loads(line)
        event_type = _EVENT_TYPES[values["event"]]
        names = [field.name for field in fields(event_type) if field.name in values]
        return ReceivedReply(
            address=Address(str(values["site"]), str(values["gateway"])),
            event=event_type(**{name: _decode_field(name, values[name]) for name in names}),
            values=values,
            request_id=_decode_field("request", values.get("request")),
            claimed_name=_decode_field("claimed_name", values.get("claimed_name")),
            worker=str(values.get("worker", "")),
            lag_s=_decode_field("lag_s", values.get("lag_s", 0)),
            is_renewal=bool(values.get("renewal")),
        )
    except ValueError, LookupError, TypeError, OverflowError, RecursionError:
        return None


def _decode_field(name: str, value: Any) -> Any:
    if name == "candidates":
        return tuple(
            Candidate(str(item["speaker"]), _decode_field("log_bf", item["log_bf"]))
            for item in value
        )
    if name.endswith(("_s", "log_bf", "probability")):
        if not math.isfinite(value):
            raise ValueError(f"{name} must be finite")
        return float(value)
    if name == "verified":
        return value is True
    if name == "verdict" and value not in ("accept", "reject", "undecided"):
        raise ValueError(f"unknown verdict {value!r}")
    return None if value is None and name in ("speaker", "request", "claimed_name") else str(value)
