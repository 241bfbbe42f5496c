"""The binary format of a stream's messages, and their sequence numbers."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamverify.audio.g711 import decode_g711, encode_mu_law
from streamverify.audio.samples import MAX_RATE, MIN_RATE
from streamverify.service.requests import RequestError

VERSION = 1
MAX_MESSAGE_BYTES = 65_536
PCM16, MU_LAW = 0, 1
_HEADER = struct.Struct("<BBBBIII")
_CONTINUOUS_FLAG, _LAST_FLAG = 1, 2
_SEQUENCE_MODULUS = 2**32
_MAX_GAP_S = 3_600
_PCM16_DTYPE = np.dtype("<i2")

type Pcm = NDArray[np.int16]


def validate_message_size(payload: bytes) -> None:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise RequestError("too_large", f"a message may have at most {MAX_MESSAGE_BYTES} bytes")


@dataclass(slots=True)
class Packet:
    stream_id: int
    sequence: int
    sample_rate: int
    samples: Pcm
    is_continuous: bool = False
    is_last: bool = False

    def encode(self, encoding: int = PCM16) -> bytes:
        flags = _CONTINUOUS_FLAG if self.is_continuous else 0
        flags |= _LAST_FLAG if self.is_last else 0
        sequence = self.sequence % _SEQUENCE_MODULUS
        header = _HEADER.pack(
            VERSION, _HEADER.size, encoding, flags, self.stream_id, sequence, self.sample_rate
        )
        if encoding == MU_LAW:
            return header + encode_mu_law(self.samples)
        return header + self.samples.astype(_PCM16_DTYPE).tobytes()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        validate_message_size(payload)
        if len(payload) < _HEADER.size:
            raise RequestError("malformed", f"a message starts with a {_HEADER.size}-byte header")
        version, size, encoding, flags, stream_id, sequence, rate = _HEADER.unpack_from(payload)
        if version != VERSION:
            raise RequestError("malformed", f"version {version} is unknown; a file goes to `clip`")
        if not _HEADER.size <= size <= len(payload):
            raise RequestError("malformed", f"a header length of {size} does not fit the message")
        if not MIN_RATE <= rate <= MAX_RATE:
            raise RequestError("malformed", f"a rate of {rate} Hz is not in {MIN_RATE}-{MAX_RATE}")
        if encoding == MU_LAW:
            samples = decode_g711(payload[size:], "mulaw")
        elif encoding == PCM16 and (len(payload) - size) % 2 == 0:
            samples = np.frombuffer(payload, _PCM16_DTYPE, -1, size)
        else:
            raise RequestError("malformed", "the audio is neither whole PCM16 samples nor mu-law")
        is_continuous, is_last = bool(flags & _CONTINUOUS_FLAG), bool(flags & _LAST_FLAG)
        return cls(stream_id, sequence, rate, samples, is_continuous, is_last)


class Sequencer:
    """Tracks one stream's sequence numbers, from the first that it sees."""

    def __init__(self, first: Packet) -> None:
        self._first_sequence = self._expected = first.sequence
        self._packet_size = first.samples.size

    def compute_offset(self, packet: Packet) -> int:
        """Return the number of packets missing before `packet`; negative for an old one."""
        half = _SEQUENCE_MODULUS // 2
        return (packet.sequence - self._expected + half) % _SEQUENCE_MODULUS - half

    def is_restart(self, packet: Packet, max_reordering: int) -> bool:
        """Return whether `packet` starts the numbering again, rather than arrives late."""
        is_first = packet.sequence in (0, self._first_sequence)
        return is_first and self.compute_offset(packet) < -max_reordering

    def advance(self, packet: Packet) -> int | None:
        """Return the number of samples lost before `packet`; None for a duplicate or a late one."""
        if (missing_count := self.compute_offset(packet)) < 0:
            return None
        lost_count = missing_count * (self._packet_size or packet.samples.size)
        self._expected, self._packet_size = packet.sequence + 1, packet.samples.size
        return min(lost_count, _MAX_GAP_S * packet.sample_rate)
