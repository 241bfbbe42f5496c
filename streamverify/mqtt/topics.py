"""Messages and the topic tree: `streamverify/<site>/<gateway>/<kind>/...`."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote

from streamverify.common.names import validate_name
from streamverify.errors import StreamVerifyError
from streamverify.service.requests import Address, RequestError, is_valid_id

ROOT = "streamverify"
# A separate root, so that no wildcard that an ACL grants to a gateway matches it.
OPERATOR_ROOT = "streamverify-operator"
REPLY_KINDS = ("score", "decision", "turn", "gap", "adapted", "error")
_MAX_TOPIC_CHARACTERS = 2_048  # of a cached topic


@dataclass(slots=True)
class Message:
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


@dataclass(frozen=True, slots=True)
class GatewayTopic:
    address: Address
    kind: str
    levels: tuple[str, ...]  # after the kind


def format_topic(address: Address, kind: str, name: str | None = None) -> str:
    suffix = f"/{quote(name, safe='')}" if name else ""
    return f"{ROOT}/{address.site}/{address.gateway}/{kind}{suffix}"


def format_status_topic(worker: str) -> str:
    return f"{ROOT}/status/{worker}"


def format_operator_topic(site: str) -> str:
    return f"{OPERATOR_ROOT}/{site}"


def parse_topic(topic: str) -> GatewayTopic | None:
    """Return None for a topic outside a gateway's tree."""
    return _parse_cached_topic(topic[:_MAX_TOPIC_CHARACTERS])


@lru_cache(maxsize=4_096)
def _parse_cached_topic(topic: str) -> GatewayTopic | None:
    match topic.split("/"):
        case [root, site, gateway, kind, *levels] if (
            root == ROOT and is_valid_id(site) and is_valid_id(gateway)
        ):
            return GatewayTopic(Address(site, gateway), kind, tuple(levels))
    return None


def parse_claimed_name(topic: GatewayTopic) -> str | None:
    if not (topic.levels and topic.levels[0]):
        return None
    try:
        return validate_name(unquote(topic.levels[0], errors="strict"))
    except (StreamVerifyError, UnicodeError) as error:
        raise RequestError("malformed", "the topic's name is not percent-encoded text") from error
