"""What a transport passes to the service, and what it gets back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from streamverify.errors import StreamVerifyError
from streamverify.events import Decision, Error, Event

MAX_ID_CHARACTERS = 128
VALID_FOR_S = 10.0  # the lifetime of an accept
MAX_AUDIO_AGE_S = VALID_FOR_S / 2  # older audio is never accepted
_RESERVED_CHARACTERS = re.compile(r"[/+#]")

type ErrorCode = Literal[
    "malformed",
    "too_large",
    "bad_audio",
    "rate_limited",
    "overloaded",
    "backoff",
    "identification_off",
    "unavailable",
    "internal",
]


class RequestError(StreamVerifyError):
    """A request cannot be served."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    def to_event(self) -> Error:
        return Error(0.0, None, self.code, str(self))


def is_valid_id(text: str) -> bool:
    """Return whether `text` can identify a site, a gateway or a worker."""
    return (
        0 < len(text) <= MAX_ID_CHARACTERS
        and text.isprintable()
        and not _RESERVED_CHARACTERS.search(text)
    )


def validate_id(text: str) -> str:
    if not is_valid_id(text):
        raise StreamVerifyError(
            f"an id needs 1 to {MAX_ID_CHARACTERS} printable characters and none of / + #, "
            f"got {text!r}"
        )
    return text


class Address(NamedTuple):
    """The principal that policies and limits apply to. The transport authenticates it."""

    site: str
    gateway: str

    @classmethod
    def parse(cls, text: str) -> Self:
        site, separator, gateway = text.partition("/")
        if not separator:
            raise StreamVerifyError(
                f"write the gateway as SITE/ID, such as home/kitchen, not {text}"
            )
        return cls(validate_id(site), validate_id(gateway))

    def __str__(self) -> str:
        return f"{self.site}/{self.gateway}"


@dataclass(frozen=True, slots=True)
class Request:
    address: Address
    id: str | None = None
    name: str | None = None  # the claimed name; None to identify the speaker
    is_continuous: bool = False  # False for one attempt
    is_resumable: bool = False  # another worker may receive the rest of this attempt's audio
    is_resumed: bool = False  # another worker may have received its start, and decided it


def is_accept(event: Event) -> bool:
    return isinstance(event, Decision) and event.verdict == "accept"


@dataclass(frozen=True, slots=True)
class Reply:
    request: Request
    event: Event
    received_at: float  # when the audio behind the event arrived, on the service's clock
    is_renewal: bool = False

    @property
    def valid_for_s(self) -> float:
        return VALID_FOR_S if is_accept(self.event) else 0.0


type Sink = Callable[[Reply], None]
