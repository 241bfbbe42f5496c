"""The store's public interface."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from streamverify.common.names import validate_name
from streamverify.errors import StoreError
from streamverify.store import changes, enrollment, history, tables
from streamverify.store.budgets import Budget, BudgetTable
from streamverify.store.changes import Changes, Revision
from streamverify.store.database import Database, Location, get_default_location
from streamverify.store.history import HISTORY_LOCK, HistoryRecord
from streamverify.store.profiles import ProfileLoader
from streamverify.store.tables import SPEAKERS_LOCK, EnrollMode, Speaker, SpeakerData

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from streamverify.engine.adaptation import Adaptation
    from streamverify.model.enrollment import Audio
    from streamverify.model.model import Model
    from streamverify.model.profile import Profile

_MAX_COMPARED_SPEAKERS = 200  # the latest; a new name is compared with these

_log = logging.getLogger(__name__)


class Store:
    """Enrolled speakers: their recordings, and the profiles that each model derives from them.

    `path` is a SQLite file or a `postgresql://` URL; the default is STREAMVERIFY_STORE, or else a
    file in the user's data directory. With `create=False`, a missing store is an error.
    `timeout_s` bounds each wait for a lock or for the server.

    Each change is one transaction, which survives a crash once its method has returned. Threads
    may share a Store, and processes may share its database.

    >>> import tempfile
    >>> import streamverify as sv
    >>> model = sv.load_model("default")
    >>> recording = sv.read_audio(VOICES / "ada-enrol.opus")
    >>> with tempfile.TemporaryDirectory() as directory, sv.Store(f"{directory}/s.db") as store:
    ...     profile = store.enroll("Ada", model, [recording], sites="home")
    ...     [(speaker.name, speaker.sites) for speaker in store.speakers()]
    ...     store.profile("ada", model).name
    [('Ada', ('home',))]
    'Ada'
    """

    def __init__(
        self, path: Location | None = None, *, create: bool = True, timeout_s: float = 30.0
    ) -> None:
        location = get_default_location() if path is None else path
        self._database = Database(location, timeout_s, create=create)
        self._budgets = BudgetTable(self._database)
        self._profile_loader = ProfileLoader(self._database)
        self.path = self._database.backend.path  # None for PostgreSQL
        self.location = self._database.backend.location  # contains no password

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.backend.close()

    def interrupt(self) -> None:
        """Make current and later waits fail at once, for a shutdown. Safe in a signal handler."""
        self._database.backend.is_interrupted = True

    # Speakers

    def speakers(self) -> list[Speaker]:
        with self._database.begin() as transaction:
            return tables.select_speakers(transaction)

    def get_speaker(self, name: str) -> Speaker:
        with self._database.begin() as transaction:
            return tables.require_speaker(transaction, name)

    def get_changes(self, since: Revision | None = None) -> Changes:
        """Return the speakers that changed after `since`, or everyone if that is not known."""
        with self._database.begin() as transaction:
            return changes.read_changes(transaction, since)

    def check_enrollment(self, name: str, mode: EnrollMode) -> Speaker | None:
        """Raise now if `enroll` would refuse the name. Return the speaker who has it, if any."""
        with self._database.begin() as transaction:
            return enrollment.check_enrollment(transaction, name, mode)

    def enroll(
        self,
        name: str,
        model: Model,
        recordings: Iterable[tuple[ArrayLike, int]],
        *,
        mode: EnrollMode = "new",
        keep_audio: bool = True,
        sites: str | Iterable[str] | None = None,
        force: bool = False,
    ) -> Profile:
        """Enrol from (samples, sample_rate) pairs, and return the profile.

        A known speaker keeps their sites unless `sites` is given; mode "add" adds to them.
        `force` skips the check that all recordings are of one speaker.
        """
        from streamverify.model.enrollment_checks import SpeakerMismatchError
        from streamverify.store.recordings import decode_recording, encode_recording

        name = validate_name(name)
        requested_sites = None if sites is None else enrollment.validate_sites(sites)
        old_blobs = []
        with self._database.begin() as transaction:
            speaker = enrollment.check_enrollment(transaction, name, mode)
            if speaker and mode == "add":
                name, old_blobs = speaker.name, tables.select_recordings(transaction, speaker)
        trimmed = [audio for pair in recordings if (audio := model.trim(*pair)).samples.size]
        new_blobs = list(map(encode_recording, trimmed))
        enrollment.check_total_duration(name, old_blobs + new_blobs)
        # Built from the audio as stored, the profile equals the one that a rebuild gives.
        old, new = ([decode_recording(b, name) for b in blobs] for blobs in (old_blobs, new_blobs))
        try:
            profile = model.enroll_recordings(new, name=name, accepted_before=old, force=force)
        except SpeakerMismatchError as error:
            raise error.relocate(trimmed) from None
        with self._database.begin(SPEAKERS_LOCK) as transaction:
            current = enrollment.check_enrollment(transaction, name, mode)
            if mode == "add" and current and speaker and current.id != speaker.id:
                raise StoreError(f"another process changed {name} during the enrolment; try again")
            data = SpeakerData(
                name=name,
                enrolled_at=datetime.now(UTC).isoformat(timespec="seconds"),
                speech_s=profile.speech_s,
                sites=enrollment.merge_sites(
                    current.sites if current else (), requested_sites, mode
                ),
                recordings=old_blobs + new_blobs if keep_audio else [],
                profiles=[profile],
            )
            enrollment.replace_speaker(transaction, current, data)
        if current and current.max_adapted_s:
            _log.info("Discarded %.1f s of adaptation of %s", current.max_adapted_s, name)
        if not current:
            self._warn_of_matching_speakers(name, model, new)
        return profile

    def _warn_of_matching_speakers(self, name: str, model: Model, recordings: list[Audio]) -> None:
        from streamverify.engine.search import find_matching_speakers

        with suppress(StoreError):  # the enrolment has been saved
            others = sorted((s for s in self.speakers() if s.name != name), key=lambda s: -s.id)
            profiles = self.load_profiles(others[:_MAX_COMPARED_SPEAKERS], model)
            if profiles and (names := find_matching_speakers(model, recordings, profiles)):
                _log.warning("%s sounds like %s, who is already enrolled", name, " or ".join(names))

    def rename(self, name: str, new_name: str) -> Speaker:
        """Rename a speaker, with their adaptation and history. Return the speaker as changed."""
        new_name = validate_name(new_name)
        with self._database.begin(SPEAKERS_LOCK, HISTORY_LOCK) as transaction:
            speaker = tables.require_speaker(transaction, name)
            if (other := tables.find_speaker(transaction, new_name)) and other.id != speaker.id:
                raise StoreError(f"{other.name} is already enrolled; choose another name")
            tables.rename_speaker(transaction, speaker, new_name)
            history.rename_records(transaction, speaker.name, new_name)
            changes.record_change(transaction, speaker.id)
            return tables.require_speaker(transaction, new_name)

    def set_sites(self, name: str, sites: str | Iterable[str]) -> Speaker:
        """Replace a speaker's sites; "all" means every site. Return the speaker as changed."""
        sites = enrollment.validate_sites(sites)
        with self._database.begin(SPEAKERS_LOCK) as transaction:
            speaker = tables.require_speaker(transaction, name)
            tables.update_sites(transaction, speaker, sites)
            changes.record_change(transaction, speaker.id)
            return speaker._replace(sites=sites)

    def delete(self, name: str) -> Speaker:
        """Delete a speaker with their recordings, profiles and history."""
        with self._database.begin(SPEAKERS_LOCK, HISTORY_LOCK) as transaction:
            speaker = tables.require_speaker(transaction, name)
            tables.delete_speaker(transaction, speaker)
            history.delete_records(transaction, speaker.name)
            changes.record_change(transaction, speaker.id)
            return speaker

    def load_recordings(self, name: str) -> list[Audio]:
        return self._profile_loader.load_recordings(self.get_speaker(name))

    # Profiles

    def profile(self, name: str, model: Model) -> Profile:
        """The speaker's profile for this model, rebuilt from their audio if it is not stored."""
        return self.load_profile(self.get_speaker(name), model)

    def profiles(self, model: Model) -> list[Profile]:
        """Everyone's profile. A speaker who is unusable with this model is logged and left out."""
        return self.load_profiles(self.speakers(), model)

    def load_profiles(self, speakers: Iterable[Speaker], model: Model) -> list[Profile]:
        """`profiles`, for these speakers only."""
        return [profile for profile in self._profile_loader.load_all(model, speakers) if profile]

    def load_profile(self, speaker: Speaker, model: Model) -> Profile:
        """`profile`, by the speaker's id."""
        return self._profile_loader.load(speaker, model)

    def rebuild_profiles(
        self, model: Model, on_progress: Callable[[int, int], None] | None = None
    ) -> list[str]:
        """Build all missing profiles for a model in parallel. Return the names without audio.

        `on_progress` receives the number of profiles done and their total.
        """
        with self._database.begin() as transaction:
            speakers = tables.select_speakers(transaction)
            cached_ids = tables.select_ids_with_profile(transaction, model.digest)
        pending = [speaker for speaker in speakers if speaker.id not in cached_ids]
        results = self._profile_loader.load_all(model, pending)
        for done_count, _ in enumerate(results, 1):
            if on_progress:
                on_progress(done_count, len(pending))
        return [speaker.name for speaker in speakers if not speaker.has_audio]

    def is_enrolled(self, profile: Profile) -> bool:
        """False once the profile's speaker has been deleted, renamed or enrolled again."""
        with self._database.begin() as transaction:
            speaker = tables.find_speaker(transaction, profile.name)
            return bool(
                speaker and self._profile_loader.find_current(transaction, speaker, profile)
            )

    def adapt(self, adaptation: Adaptation) -> Profile | None:
        """Add accepted speech to its profile. Return None if that is no longer enrolled."""
        with self._database.begin(SPEAKERS_LOCK) as transaction:
            speaker = tables.find_speaker(transaction, adaptation.profile.name)
            if not speaker or not (
                profile := self._profile_loader.find_current(
                    transaction, speaker, adaptation.profile
                )
            ):
                return None
            profile = profile.with_adaptation(adaptation.increments)
            tables.save_profile(transaction, speaker.id, profile)
            changes.record_change(transaction, speaker.id)
            return profile

    def rollback(self, name: str) -> Speaker:
        """Undo all adaptation, for every model. Return the speaker as they were before."""
        with self._database.begin(SPEAKERS_LOCK) as transaction:
            speaker = tables.require_speaker(transaction, name)
            tables.rewrite_profiles(transaction, speaker, lambda p: p.without_adaptation())
            changes.record_change(transaction, speaker.id)
            return speaker

    # Exports

    def export_to(self, path: str | os.PathLike[str], names: Iterable[str] = ()) -> list[Speaker]:
        """Write these speakers (default: all), recordings included, to a new file.

        Everything is verified first, so an export that succeeds can be imported.
        """
        from streamverify.store.transfer import export_speakers

        names = [names] if isinstance(names, str) else names
        speakers = list(dict.fromkeys(map(self.get_speaker, names))) or self.speakers()
        return export_speakers(self._database, Path(path), speakers)

    def import_from(self, path: str | os.PathLike[str], *, replace: bool = False) -> list[str]:
        """Add all of an export's speakers, or none. Return their names."""
        from streamverify.store.transfer import import_speakers

        return import_speakers(self._database, Path(path), replace=replace)

    # The service's state

    def lock_budgets(self, keys: Iterable[str]) -> AbstractContextManager[dict[str, Budget]]:
        """Lock these keys across all workers, and yield the unexpired budgets among them.

        Changes to the dictionary are committed at the end of the block, unless it raises.
        """
        return self._budgets.lock(keys)

    def record_history(self, records: Sequence[HistoryRecord]) -> None:
        with self._database.begin(HISTORY_LOCK) as transaction:
            history.insert_records(transaction, records)

    def prune_history(self, before: float) -> None:
        """Delete the records older than this Unix time."""
        history.prune_records(self._database, before)

    def read_history(
        self,
        *,
        speaker: str | None = None,
        gateway: str | None = None,
        verdict: str | None = None,
        since: float | None = None,
        until: float | None = None,
        limit: int | None = None,
    ) -> Iterator[HistoryRecord]:
        """Yield the matching records, oldest first. `limit` selects the newest ones.

        `speaker` also matches a claimed name that is not enrolled. `gateway` is "site/id", or a
        site. `since` (inclusive) and `until` (exclusive) are Unix times.
        """
        return history.read_records(
            self._database,
            speaker=speaker,
            gateway=gateway,
            verdict=verdict,
            since=since,
            until=until,
            limit=limit,
        )
