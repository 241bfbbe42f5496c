"""Counters that all workers share, for rate limits and back-off. The service has the rules."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamverify.store.database import Database

_PRUNE_INTERVAL_S = 600.0


@dataclass(frozen=True, slots=True)
class Budget:
    count: float  # a failure count, or a token bucket's level
    updated_at: float  # Unix time
    expires_at: float  # Unix time; from then on the budget is absent


class BudgetTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_prune_time = time.monotonic()

    @contextmanager
    def lock(self, keys: Iterable[str]) -> Iterator[dict[str, Budget]]:
        # A key contains a speaker's name, which must not outlive the speaker in readable form.
        digests = {
            key: hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest() for key in keys
        }
        if not digests:
            yield {}
            return
        self._prune_if_due()
        with self._database.begin(*digests.values()) as transaction:
            rows = transaction.execute(
                "SELECT key, count, updated_at, expires_at FROM budgets"
                f" WHERE expires_at > ? AND key IN ({', '.join('?' * len(digests))})",
                [time.time(), *digests.values()],
            )
            by_digest = {digest: Budget(*values) for digest, *values in rows}
            stored = {key: by_digest[d] for key, d in digests.items() if d in by_digest}
            budgets = dict(stored)
            yield budgets
            transaction.execute_many(
                "DELETE FROM budgets WHERE key = ?",
                [[digests[key]] for key in stored.keys() - budgets.keys()],
            )
            transaction.execute_many(
                "INSERT INTO budgets VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE"
                " SET count = excluded.count,"
                " updated_at = excluded.updated_at, expires_at = excluded.expires_at",
                [
                    [digests[key], budget.count, budget.updated_at, budget.expires_at]
                    for key, budget in budgets.items()
                    if budget != stored.get(key)
                ],
            )

    def _prune_if_due(self) -> None:
        if time.monotonic() >= self._next_prune_time:
            self._next_prune_time = time.monotonic() + _PRUNE_INTERVAL_S
            with self._database.begin("budget pruning") as transaction:
                transaction.execute("DELETE FROM budgets WHERE expires_at <= ?", [time.time()])
