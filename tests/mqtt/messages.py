"""What gateways and satellites send, built from the documented bytes."""

import json
import struct
from typing import NamedTuple

from tests.support import RATE, convert_to_pcm


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


def create_stream(
    samples,
    topic="home/door/audio/ada",
    stream_id=7,
    is_continuous=False,
    is_ended=True,
    rate=RATE,
    size=1024,
):
    pcm = samples if samples.dtype.kind == "i" else convert_to_pcm(samples)
    parts = [pcm[start : start + size].tobytes() for start in range(0, len(pcm), size)] or [b""]
    messages = []
    for index, part in enumerate(parts):
        flags = (1 if is_continuous else 0) | (2 if is_ended and index == len(parts) - 1 else 0)
        header = struct.pack("<BBBBIII", 1, 16, 0, flags, stream_id, index, rate)
        messages.append(Message(f"streamverify/{topic}", header + part))
    return messages


def create_wav_frame(data, riff_excess=8, declared_size=None, extra_chunk=b""):
    body = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, RATE, 2 * RATE, 2, 16) + extra_chunk
    body += b"data" + struct.pack("<I", declared_size or len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body) + riff_excess) + body


def create_utterance(samples, session_id="s1", site_id="den", **faults):
    boundary = json.dumps({"siteId": site_id, "sessionId": session_id}).encode()
    frames = [
        create_wav_frame(convert_to_pcm(samples[start : start + 256]).tobytes(), **faults)
        for start in range(0, len(samples), 256)
    ]
    return [
        Message("hermes/asr/startListening", boundary),
        *(Message(f"hermes/audioServer/{site_id}/audioFrame", frame) for frame in frames),
        Message("rhasspy/asr/recordingFinished", boundary),
        Message("hermes/asr/stopListening", boundary),
    ]
