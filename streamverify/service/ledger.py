"""Committing each decision to the store before it is sent.

One transaction checks and updates the attempt budgets, so more workers or a restart give no more
attempts. While the store does not respond, this worker applies the same rules to its own copy.
"""

import asyncio
import logging
import time
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import NoReturn

from streamverify.errors import StoreError, UnknownSpeakerError
from streamverify.service.budgets import AttemptBudget
from streamverify.service.requests import Request, RequestError
from streamverify.service.settings import ATTEMPT_TIMEOUT_S, ServiceSettings
from streamverify.store import Budget, Speaker, Store

_log = logging.getLogger(__name__)
_COMMIT_TIMEOUT_S = 1.0
_PRUNE_INTERVAL_S = 60.0
_DECIDED_RETENTION_S = 4 * ATTEMPT_TIMEOUT_S


@dataclass(slots=True)
class Commit:
    """Whether a decision may be sent."""

    error: RequestError | None = None  # a budget is exhausted
    is_duplicate: bool = False  # another worker has decided this attempt
    is_removed: bool = False  # the accepted enrolment is no longer in the store


@dataclass(slots=True)
class _Entry:
    request: Request
    budget: AttemptBudget
    accepted_speaker: Speaker | None
    is_failure: bool
    result: asyncio.Future[Commit]

    @property
    def decided_key(self) -> str:
        return f"decided/{self.request.address}/{self.request.id}"

    @property
    def keys(self) -> list[str]:
        return [*self.budget.keys, self.decided_key]

    def apply_to_budgets(self, budgets: MutableMapping[str, Budget], now: float) -> Commit:
        if self.request.is_resumed and self.decided_key in budgets:
            return Commit(is_duplicate=True)
        if self.request.is_resumable:
            expires_at = now + _DECIDED_RETENTION_S
            budgets[self.decided_key] = Budget(count=1.0, updated_at=now, expires_at=expires_at)
        if not (self.accepted_speaker or self.is_failure):
            return Commit()
        if wait_s := self.budget.compute_wait_s(budgets, now):
            return Commit(error=_create_backoff_error(wait_s))
        if self.is_failure:
            self.budget.record_failure(budgets, now)
        else:
            self.budget.record_accept(budgets, now)
        return Commit()


def _create_backoff_error(wait_s: int) -> RequestError:
    return RequestError("backoff", f"too many failed attempts; wait {wait_s} s")


class AttemptLedger:
    def __init__(
        self, store: Store, settings: ServiceSettings, clock: Callable[[], float] = time.time
    ) -> None:
        self._store, self._settings, self._clock = store, settings, clock
        self._budgets: dict[str, Budget] = {}  # the last state that this worker saw or computed
        self._pending: list[_Entry] = []
        self._has_pending = asyncio.Event()
        self._pruned_at = clock()
        self.is_writable = True

    def check_budget(self, request: Request) -> None:
        """Refuse early if the local copy shows an exhausted budget. `commit_decision` is final."""
        if wait_s := self._create_budget(request).compute_wait_s(self._budgets, self._clock()):
            raise _create_backoff_error(wait_s)

    async def commit_decision(
        self, request: Request, *, accepted_speaker: Speaker | None, is_failure: bool
    ) -> Commit:
        if not (accepted_speaker or is_failure or request.is_resumable):
            return Commit()
        result: asyncio.Future[Commit] = asyncio.get_running_loop().create_future()
        entry = _Entry(request, self._create_budget(request), accepted_speaker, is_failure, result)
        self._pending.append(entry)
        self._has_pending.set()
        try:
            return await asyncio.wait_for(result, _COMMIT_TIMEOUT_S)
        except TimeoutError, StoreError:
            return entry.apply_to_budgets(self._budgets, self._clock())

    async def run(self) -> NoReturn:
        """Commit all pending decisions in one transaction at a time."""
        while True:
            await self._has_pending.wait()
            self._has_pending.clear()
            entries = [entry for entry in self._pending if not entry.result.done()]
            self._pending = []
            if entries:
                await self._commit_entries(entries)
            if (now := self._clock()) - self._pruned_at > _PRUNE_INTERVAL_S:
                self._budgets = {k: b for k, b in self._budgets.items() if now < b.expires_at}
                self._pruned_at = now

    async def _commit_entries(self, entries: list[_Entry]) -> None:
        keys = {key for entry in entries for key in entry.keys}
        budgets = {key: self._budgets[key] for key in keys if key in self._budgets}
        try:
            commits = await asyncio.to_thread(self._run_transaction, entries, keys, budgets)
        except StoreError as error:
            if self.is_writable:
                _log.warning("Counting failed attempts in this worker only: %s", error)
            self.is_writable = False
            for entry in entries:
                if not entry.result.done():
                    entry.result.set_exception(error)
            return
        self.is_writable = True
        _merge_budgets(budgets, self._budgets, self._clock())
        for entry, commit in zip(entries, commits, strict=True):
            if not entry.result.done():
                entry.result.set_result(commit)

    def _run_transaction(
        self, entries: list[_Entry], keys: set[str], local_budgets: dict[str, Budget]
    ) -> list[Commit]:
        with self._store.lock_budgets(keys) as budgets:
            now = self._clock()
            _merge_budgets(local_budgets, budgets, now)
            commits = [entry.apply_to_budgets(budgets, now) for entry in entries]
            local_budgets.update(budgets)
        for entry, commit in zip(entries, commits, strict=True):
            if entry.accepted_speaker:  # the profile cache may be one poll behind
                site = entry.request.address.site
                commit.is_removed = not self._is_enrolled(entry.accepted_speaker, site)
        return commits

    def _is_enrolled(self, speaker: Speaker, site: str) -> bool:
        try:
            current = self._store.get_speaker(speaker.name)
        except UnknownSpeakerError:
            return False
        is_same = current.id == speaker.id and current.enrolled_at == speaker.enrolled_at
        return is_same and current.is_known_at(site)

    def _create_budget(self, request: Request) -> AttemptBudget:
        return AttemptBudget(request, self._settings.max_tries, self._settings.backoff_s)


def _merge_budgets(
    source: dict[str, Budget], target: MutableMapping[str, Budget], now: float
) -> None:
    for key, budget in source.items():
        is_newer = key not in target or budget.updated_at > target[key].updated_at
        if is_newer and now < budget.expires_at:
            target[key] = budget
