"""The profile cache: the enrolled speakers, as of the store's last known revision."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from streamverify.common.names import compute_name_key
from streamverify.engine.gallery import Gallery
from streamverify.errors import StoreError, StreamVerifyError
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.store import Changes, Revision, Speaker, Store, UnusableSpeakerError

_log = logging.getLogger(__name__)
MAX_CACHE_AGE_S = 10.0  # an older cache may hold deleted speakers, so it accepts nobody
_POLL_INTERVAL_S = 0.25
_LOAD_TIME_LIMIT_S = 0.5  # per poll, so that a large import does not delay a deletion


@dataclass(frozen=True, slots=True)
class CacheEntry:
    speaker: Speaker
    profile: Profile | None  # None if it is unusable or not loaded yet


class ProfileSnapshot:
    """Immutable, so the scoring thread can read it while the next one is built."""

    def __init__(self, model: Model, entries: Mapping[int, CacheEntry]) -> None:
        self.model, self.entries = model, entries
        self._by_name_key = {compute_name_key(e.speaker.name): e for e in entries.values()}
        self._listed_sites = {site for entry in entries.values() for site in entry.speaker.sites}
        self._galleries: dict[str, Gallery] = {}
        self.speaker_count = sum(entry.profile is not None for entry in entries.values())

    def get_entry(self, name: str) -> CacheEntry | None:
        return self._by_name_key.get(compute_name_key(name))

    def get_profile(self, name: str, site: str) -> Profile | None:
        entry = self.get_entry(name)
        return entry.profile if entry and entry.speaker.is_known_at(site) else None

    def has_same_enrollment(self, other: ProfileSnapshot, name: str, site: str) -> bool:
        """Return whether `name` is the same enrolment in both snapshots, or is in neither."""
        first, second = self.get_profile(name, site), other.get_profile(name, site)
        return (first and first.enrollment_id) == (second and second.enrollment_id)

    def get_gallery(self, site: str) -> Gallery:
        site = site if site in self._listed_sites else ""  # all unlisted sites share one gallery
        if site not in self._galleries:
            entries = self._by_name_key.values()
            profiles = [e.profile for e in entries if e.profile and e.speaker.is_known_at(site)]
            self._galleries[site] = Gallery(self.model, profiles)
        return self._galleries[site]


class ProfileCache:
    def __init__(self, store: Store, model: Model, clock: Callable[[], float]) -> None:
        self._store, self._model, self._clock = store, model, clock
        self.snapshot = ProfileSnapshot(model, {})
        self.is_reachable = True
        self._revision: Revision | None = None
        self._unloaded: dict[int, Speaker] = {}
        self._failed_ids: set[int] = set()
        self._refreshed_at = -math.inf

    @property
    def is_stale(self) -> bool:
        return self._clock() - self._refreshed_at > MAX_CACHE_AGE_S

    def load_all(self) -> None:
        self._store.rebuild_profiles(self._model)
        self.snapshot = self._read_changes(math.inf)
        polled_at = self._clock()  # loading may have taken longer than MAX_CACHE_AGE_S
        self.snapshot, self._refreshed_at = self._read_changes(_LOAD_TIME_LIMIT_S), polled_at

    async def run(self, on_change: Callable[[ProfileSnapshot], None]) -> NoReturn:
        """Poll the store. `on_change` receives the previous snapshot."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL_S)
            previous, polled_at = self.snapshot, self._clock()
            try:
                self.snapshot = await asyncio.to_thread(self._read_changes, _LOAD_TIME_LIMIT_S)
            except StoreError as error:
                if self.is_reachable:
                    _log.warning("Cannot read the store; retrying: %s", error)
                self.is_reachable = False
                continue
            if not self.is_reachable:
                _log.info("The store is readable again")
            self.is_reachable, self._refreshed_at = True, polled_at
            if self.snapshot.speaker_count != previous.speaker_count:
                _log.info("%d speakers are enrolled now", self.snapshot.speaker_count)
            if self.snapshot is not previous:
                on_change(previous)

    def _read_changes(self, time_limit_s: float) -> ProfileSnapshot:
        changes = self._store.get_changes(self._revision)
        self._revision = changes.revision
        if not (changes.is_complete or changes.speakers or changes.deleted_ids or self._unloaded):
            return self.snapshot
        entries = self._apply_changes(changes)
        deadline = time.monotonic() + time_limit_s
        for speaker in list(self._unloaded.values()):
            self._load_profile(speaker, entries)
            if time.monotonic() > deadline:
                break
        return ProfileSnapshot(self._model, entries)

    def _apply_changes(self, changes: Changes) -> dict[int, CacheEntry]:
        previous = self.snapshot.entries
        entries = {} if changes.is_complete else dict(previous)
        for speaker_id in changes.deleted_ids:
            entries.pop(speaker_id, None)
        self._unloaded = {key: value for key, value in self._unloaded.items() if key in entries}
        for speaker in changes.speakers:
            # The old profile of the same enrolment serves until the new one is loaded.
            entry, profile = previous.get(speaker.id), None
            if entry and entry.speaker.name == speaker.name:
                is_same = entry.speaker.enrolled_at == speaker.enrolled_at
                profile = entry.profile if is_same else None
            entries[speaker.id] = CacheEntry(speaker, profile)
            self._unloaded[speaker.id] = speaker
        return entries

    def _load_profile(self, speaker: Speaker, entries: dict[int, CacheEntry]) -> None:
        del self._unloaded[speaker.id]
        try:
            entries[speaker.id] = CacheEntry(
                speaker, self._store.load_profile(speaker, self._model)
            )
            self._failed_ids.discard(speaker.id)
        except StreamVerifyError as error:
            if speaker.id not in self._failed_ids:
                _log.warning("Cannot load the profile of %s: %s", speaker.name, error)
            if isinstance(error, StoreError) and not isinstance(error, UnusableSpeakerError):
                self._failed_ids.add(speaker.id)
                self._unloaded[speaker.id] = speaker  # retried last, at the next poll
            else:
                entries[speaker.id] = CacheEntry(speaker, None)
