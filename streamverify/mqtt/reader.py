"""Reading many MQTT packets per system call.

paho reads one packet per iteration of the event loop, with at least three system calls, and
builds several objects for it. That costs more than scoring the audio in the packet.
"""

from collections.abc import Callable
from contextlib import suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTProtocolVersion

from streamverify.mqtt.topics import Message

_READ_BYTES = 1 << 18
_PUBLISH_QOS_0, _RETAIN_FLAG = 0x30, 0x01


class PacketReader:
    """Reads the client's socket in its stead.

    It decodes a PUBLISH at QoS 0 without properties (MQTT 5, section 3.3), which is how audio
    arrives, and passes every other packet to paho.
    """

    def __init__(self, client: Client, on_message: Callable[[Message], None]) -> None:
        self._on_message = on_message
        self._has_properties = client.protocol == MQTTProtocolVersion.MQTTv5
        self._read_socket, self._run_paho = client._sock_recv, client.loop_read
        self._incomplete = bytearray()
        self._required_bytes = 0  # before `_incomplete` can hold a whole packet
        self._for_paho = memoryview(b"")
        self._is_at_eof = False
        client._sock_recv = self._read_for_paho  # type: ignore[method-assign]

    def read_packets(self) -> None:
        data, is_at_eof = self._read_available()
        if self._incomplete:
            self._incomplete += data
            is_complete = len(self._incomplete) >= self._required_bytes
            data = bytes(self._incomplete) if is_complete else b""
        if data:
            self._incomplete = bytearray(data[self._dispatch_packets(data) :])
        self._is_at_eof = is_at_eof  # paho must see the packets before the end
        if is_at_eof:
            self._run_paho()

    def _read_available(self) -> tuple[bytes, bool]:
        parts, byte_count, is_at_eof = [], 0, False
        try:
            while byte_count < _READ_BYTES and not is_at_eof:  # TLS returns one record
                parts.append(self._read_socket(_READ_BYTES))
                byte_count += len(parts[-1])
                is_at_eof = not parts[-1]
        except BlockingIOError:
            pass
        except OSError:
            is_at_eof = True
        return b"".join(parts), is_at_eof

    def _dispatch_packets(self, data: bytes) -> int:
        """Return the offset of the first incomplete packet."""
        start = self._required_bytes = 0
        with suppress(IndexError):  # the data ends inside a fixed header
            while True:
                body, length, shift = start + 1, 0, 0
                while True:
                    byte, body = data[body], body + 1
                    length, shift = length | (byte & 0x7F) << shift, shift + 7
                    if byte < 0x80:
                        break
                if (end := body + length) > len(data):
                    self._required_bytes = end - start
                    break
                if not self._decode_publish(data, start, body, end):
                    self._pass_to_paho(memoryview(data)[start:end])
                start = end
        return start

    def _decode_publish(self, data: bytes, start: int, body: int, end: int) -> bool:
        if data[start] & ~_RETAIN_FLAG != _PUBLISH_QOS_0 or end < body + 2:
            return False
        topic_end = body + 2 + (data[body] << 8 | data[body + 1])
        payload_start = topic_end + 1 if self._has_properties else topic_end
        if payload_start > end or (self._has_properties and data[topic_end]):
            return False
        topic = data[body + 2 : topic_end].decode(errors="replace")
        self._on_message(Message(topic, data[payload_start:end], 0, data[start] != _PUBLISH_QOS_0))
        return True

    def _pass_to_paho(self, packet: memoryview) -> None:
        self._for_paho = packet
        self._run_paho()

    def _read_for_paho(self, bufsize: int) -> bytes:
        if not (self._for_paho or self._is_at_eof):
            raise BlockingIOError
        data, self._for_paho = self._for_paho[:bufsize], self._for_paho[bufsize:]
        return bytes(data)
