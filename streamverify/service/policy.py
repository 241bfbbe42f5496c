"""What each gateway may request and learn."""

import glob
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from streamverify.errors import StreamVerifyError
from streamverify.events import Decision, Event, Score, Turn
from streamverify.service.requests import Address, Request, is_accept


@dataclass(frozen=True, slots=True)
class Policy:
    false_accept: float = 0.01
    identify: bool = True  # serve requests that claim no name
    scores: bool = False  # disclose running scores, candidates and a failed attempt's score
    turns: bool = False  # disclose the most probable speaker of each turn
    adapt: bool = False

    def redact_event(self, event: Event, request: Request) -> Event | None:
        """Return the part of `event` that the gateway may learn, if any."""
        if isinstance(event, Turn):
            return event if self.turns and not request.name else None
        if isinstance(event, Score) and not self.scores:
            return None
        if not isinstance(event, Score | Decision) or (self.scores and not request.name):
            return event
        if is_accept(event):
            return replace(event, candidates=())
        # The enrolled spelling of a claimed name would disclose that it is enrolled.
        event = replace(event, speaker=event.speaker and request.name, candidates=())
        if self.scores or isinstance(event, Score):
            return event
        reason = "inconclusive" if event.reason == "ambiguous" else event.reason
        return replace(event, log_bf=0.0, reason=reason)


@dataclass(frozen=True, slots=True)
class PolicyRule:
    pattern: str  # SITE/ID, in which `*` matches any text
    values: Mapping[str, Any]  # by field of Policy

    def matches_address(self, address: Address) -> bool:
        return fnmatchcase(str(address), "*".join(map(glob.escape, self.pattern.split("*"))))


@dataclass(frozen=True, slots=True)
class Policies:
    """Every matching rule applies, and a more specific one overrides a less specific one.

    >>> rules = [PolicyRule("home/door", {"turns": False}), PolicyRule("home/*", {"turns": True})]
    >>> [Policies(rules=rules).get_policy(Address("home", id)).turns for id in ("door", "hall")]
    [False, True]
    """

    default: Policy = Policy()
    rules: Sequence[PolicyRule] = ()

    def get_policy(self, address: Address) -> Policy:
        policy = self.default
        matches = [rule for rule in self.rules if rule.matches_address(address)]
        for rule in sorted(matches, key=_compute_specificity):
            policy = replace(policy, **rule.values)
        return policy

    @property
    def false_accept_rates(self) -> set[float]:
        default = self.default.false_accept
        return {default, *(rule.values.get("false_accept", default) for rule in self.rules)}


def _compute_specificity(rule: PolicyRule) -> tuple[bool, int]:
    return "*" not in rule.pattern, len(rule.pattern.replace("*", ""))


def load_policies(path: Path, default: Policy) -> Policies:
    """Read a TOML file that has one table, `[gateway."SITE/ID"]`, per gateway or pattern."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        tables = document.pop("gateway", {})
        if document or not isinstance(tables, dict):
            key = next(iter(document), "gateway")
            raise StreamVerifyError(f'expected only tables named [gateway."SITE/ID"], got {key!r}')
        return Policies(default, [_parse_rule(*item) for item in tables.items()])
    except UnicodeError as error:
        raise StreamVerifyError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, StreamVerifyError) as error:
        raise StreamVerifyError(f"invalid policy file {path}: {error}") from error


def _parse_rule(pattern: str, values: object) -> PolicyRule:
    if not isinstance(values, dict):
        raise StreamVerifyError(f'{pattern} must be in a table named [gateway."SITE/ID"]')
    if "+" in pattern or "#" in pattern:
        raise StreamVerifyError(f"the wildcard is *, got {pattern!r}")
    if pattern != "*":
        Address.parse(pattern)
    types = {field.name: field.type for field in fields(Policy)}
    for key, value in values.items():
        if key not in types:
            raise StreamVerifyError(f"{pattern}: unknown key {key!r}, expected {', '.join(types)}")
        if type(value) is not types[key]:
            expected = "true or false" if types[key] is bool else "a fraction such as 0.01"
            raise StreamVerifyError(f"{pattern}: {key} must be {expected}, got {value!r}")
    return PolicyRule(pattern, values)
