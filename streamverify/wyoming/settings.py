"""The proxy's options and stated limits."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from streamverify.errors import StreamVerifyError
from streamverify.service.requests import MAX_AUDIO_AGE_S, Address

MAX_CONNECTIONS_PER_ROOM = 64
MAX_EVENT_PART_BYTES = 1 << 20  # of an event's data, and of its payload
MAX_CONTROL_EVENTS = 100  # per connection, before the audio
MAX_UTTERANCE_S = 120.0
MAX_UTTERANCE_BYTES = 32 << 20
MAX_UTTERANCE_EVENTS = 24_000  # twice the longest utterance in Home Assistant's 10 ms chunks


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str
    port: int

    @classmethod
    def parse(cls, uri: str) -> Self:
        """Parse `tcp://HOST:PORT`.

        >>> print(Endpoint.parse("tcp://[::1]:10300"))
        tcp://[::1]:10300
        """
        error = StreamVerifyError(f"expected tcp://HOST:PORT with a port in 1-65535, got {uri!r}")
        try:
            parts = urlsplit(uri.strip())
            host, port = parts.hostname, parts.port
        except ValueError:
            raise error from None
        if parts.scheme != "tcp" or not (host and port) or parts.path.strip("/"):
            raise error
        return cls(host, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"tcp://{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Room:
    """Home Assistant sends no satellite id, so the port determines the gateway."""

    address: Address
    endpoint: Endpoint

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `[SITE/ID=]tcp://HOST:PORT`.

        >>> print(Room.parse("tcp://127.0.0.1:10301").address)
        home/wyoming-10301
        """
        gateway, separator, uri = text.rpartition("=")
        endpoint = Endpoint.parse(uri)
        address = Address.parse(gateway.strip() if separator else f"home/wyoming-{endpoint.port}")
        return cls(address, endpoint)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProxySettings:
    upstream: Endpoint
    tag_speaker: bool = False
    require_speaker: bool = False
    unprocessed_audio: bool = False  # request audio without gain control or noise reduction
    upstream_timeout_s: float = 30.0  # from the end of the audio to the upstream's transcript
    client_timeout_s: float = 10.0  # for each event from or to a client
    # From the upstream's transcript to the decision. The service accepts no older audio.
    decision_timeout_s: float = MAX_AUDIO_AGE_S
