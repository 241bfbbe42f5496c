"""Rhasspy's Hermes protocol: satellites' audio frames, and the boundaries of utterances."""

import json
from dataclasses import dataclass

from streamverify.audio.wav_frames import WavFrame, parse_wav_frame
from streamverify.errors import AudioError
from streamverify.mqtt.topics import Message
from streamverify.mqtt.wire import MAX_MESSAGE_BYTES, validate_message_size
from streamverify.service.requests import MAX_ID_CHARACTERS, Address, RequestError, is_valid_id

SITE = "hermes"
FRAME_PREFIX = "hermes/audioServer/"
_START_TOPIC = "hermes/asr/startListening"
# `stopListening` comes after the transcript, too late for an intent; `recordingFinished` does not.
BOUNDARY_TOPICS = (_START_TOPIC, "hermes/asr/stopListening", "rhasspy/asr/recordingFinished")


@dataclass(frozen=True, slots=True)
class Boundary:
    address: Address
    session_id: str | None
    is_start: bool


def create_frame_filters(site_id: str = "+") -> list[str]:
    return [f"{FRAME_PREFIX}{site_id}/{kind}" for kind in ("audioFrame", "+/audioSessionFrame")]


def get_site_id(frame_topic: str) -> str:
    return frame_topic.split("/", 3)[2]


def parse_boundary(message: Message) -> Boundary | None:
    """Return None for another topic, or if the message names no satellite to send an error to."""
    if message.topic not in BOUNDARY_TOPICS:
        return None
    try:
        fields = json.loads(message.payload[:MAX_MESSAGE_BYTES])
        site_id, session_id = fields.get("siteId", "default"), fields.get("sessionId")
    except ValueError, AttributeError, RecursionError:
        return None
    if not (isinstance(site_id, str) and is_valid_id(site_id)):
        return None
    session_id = str(session_id)[:MAX_ID_CHARACTERS] if session_id else None
    return Boundary(Address(SITE, site_id), session_id, message.topic == _START_TOPIC)


def parse_frame(payload: bytes) -> WavFrame:
    validate_message_size(payload)
    try:
        return parse_wav_frame(payload)
    except AudioError as error:
        raise RequestError("malformed", str(error)) from error


class FrameSelector:
    """A satellite may send the same audio on both kinds of frame topic. This takes the first."""

    def __init__(self) -> None:
        self._kind: str | None = None

    def is_selected(self, frame_topic: str) -> bool:
        self._kind = self._kind or frame_topic[frame_topic.rindex("/") :]
        return frame_topic.endswith(self._kind)
