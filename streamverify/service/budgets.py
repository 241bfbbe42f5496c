"""The rules that bound retries, which would otherwise defeat any false-accept rate.

A failed claim counts in three budgets: an exponential back-off for its gateway and name, which an
accept resets, and an hourly leaky bucket each for its gateway and for its name, which nothing
resets. A failed attempt without a name counts in a larger bucket of its gateway.
"""

import math
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass

from streamverify.common.names import compute_name_key
from streamverify.service.requests import Request
from streamverify.store import Budget

_HOUR_S = 3_600.0
_MAX_BACKOFF_S = 900.0
_EMPTY = Budget(count=0.0, updated_at=0.0, expires_at=0.0)


@dataclass(frozen=True, slots=True)
class _LeakyBucket:
    key: str
    capacity: float
    leak_per_hour: float

    def compute_level(self, budgets: Mapping[str, Budget], now: float) -> float:
        budget = budgets.get(self.key, _EMPTY)
        elapsed_s = max(now - budget.updated_at, 0.0)
        return max(budget.count - elapsed_s * self.leak_per_hour / _HOUR_S, 0.0)

    def compute_wait_s(self, budgets: Mapping[str, Budget], now: float) -> float:
        return (self.compute_level(budgets, now) + 1 - self.capacity) * _HOUR_S / self.leak_per_hour

    def record_failure(self, budgets: MutableMapping[str, Budget], now: float) -> None:
        level = self.compute_level(budgets, now) + 1
        expires_at = now + level * _HOUR_S / self.leak_per_hour
        budgets[self.key] = Budget(count=level, updated_at=now, expires_at=expires_at)


class AttemptBudget:
    """The budgets that apply to one request. Their state is in the mapping passed to each call."""

    def __init__(self, request: Request, max_tries: int, backoff_s: float) -> None:
        self._max_tries, self._backoff_s = max_tries, backoff_s
        address = request.address
        # Its count is the duration of the gateway's longest back-off, for any name.
        self._gateway_backoff_key = f"gateway-backoff/{address}"
        self._backoff_key: str | None = None
        if request.name:
            name_key = compute_name_key(request.name)
            self._backoff_key = f"backoff/{address}/{name_key}"
            # A name's bucket is the larger, so that one gateway cannot exhaust it for the others.
            self._buckets = [
                _LeakyBucket(f"gateway/{address}", 4 * max_tries, 4 * max_tries),
                _LeakyBucket(f"name/{name_key}", 5 * max_tries, 5 * max_tries),
            ]
        else:
            # Uninterrupted talk counts at most 144 attempts per hour: less than the leak rate.
            self._buckets = [_LeakyBucket(f"unnamed/{address}", 12 * max_tries, 30 * max_tries)]

    @property
    def keys(self) -> list[str]:
        keys = [self._gateway_backoff_key, self._backoff_key, *(b.key for b in self._buckets)]
        return [key for key in keys if key]

    def compute_wait_s(self, budgets: Mapping[str, Budget], now: float) -> int:
        """Return the seconds until the next attempt is allowed, or 0."""
        if not self._backoff_s:
            return 0
        if self._backoff_key:
            failures = budgets.get(self._backoff_key, _EMPTY)
            backoff_s = self._compute_backoff_s(failures.count)
            backoff_ends_at = failures.updated_at + backoff_s if backoff_s else now
        else:  # otherwise, omitting the name would bypass the back-off
            backoff_ends_at = budgets.get(self._gateway_backoff_key, _EMPTY).expires_at
        waits_s = [bucket.compute_wait_s(budgets, now) for bucket in self._buckets]
        return math.ceil(max(0.0, backoff_ends_at - now, *waits_s))

    def record_failure(self, budgets: MutableMapping[str, Budget], now: float) -> None:
        if not self._backoff_s:
            return
        for bucket in self._buckets:
            bucket.record_failure(budgets, now)
        if not self._backoff_key:
            return
        failures = budgets.get(self._backoff_key, _EMPTY)
        count = failures.count + 1 if now < failures.expires_at else 1.0
        backoff_s = self._compute_backoff_s(count)
        expires_at = now + max(_HOUR_S, backoff_s)
        budgets[self._backoff_key] = Budget(count=count, updated_at=now, expires_at=expires_at)
        gateway_backoff = budgets.get(self._gateway_backoff_key, _EMPTY)
        if backoff_s and now + backoff_s > gateway_backoff.expires_at:
            budgets[self._gateway_backoff_key] = Budget(
                count=backoff_s, updated_at=now, expires_at=now + backoff_s
            )

    def record_accept(self, budgets: MutableMapping[str, Budget], now: float) -> None:
        if self._backoff_key and budgets.get(self._backoff_key, _EMPTY).count:
            # A zero count, unlike a deleted row, overrides other workers' older copies.
            budgets[self._backoff_key] = Budget(count=0.0, updated_at=now, expires_at=now + _HOUR_S)

    def _compute_backoff_s(self, failure_count: float) -> float:
        if failure_count < self._max_tries:
            return 0.0
        doubled_s = self._backoff_s * math.exp2(min(failure_count - self._max_tries, 20))
        return min(doubled_s, max(_MAX_BACKOFF_S, self._backoff_s))
