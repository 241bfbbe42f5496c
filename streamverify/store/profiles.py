"""Loading a speaker's profile for a model, rebuilding and caching it where necessary."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from streamverify.errors import ModelError, StoreError, UnknownSpeakerError
from streamverify.store import tables
from streamverify.store.backend import Transaction
from streamverify.store.database import Database
from streamverify.store.errors import UnusableSpeakerError
from streamverify.store.tables import SPEAKERS_LOCK, Speaker

if TYPE_CHECKING:
    from streamverify.model.enrollment import Audio
    from streamverify.model.model import Model
    from streamverify.model.profile import Profile

_log = logging.getLogger(__name__)


class ProfileLoader:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The speaker from which each profile was rebuilt, by enrollment_id. This identifies a
        # profile that could not be saved, or that has been pruned since.
        self._rebuild_sources: dict[tuple[int, bytes], Speaker] = {}

    def load(self, speaker: Speaker, model: Model) -> Profile:
        with self._database.begin() as transaction:
            speaker = tables.reload_speaker(transaction, speaker)
            stored, damaged_count = tables.select_profiles(transaction, speaker)
        try:
            profile = model.resolve_profile(
                speaker.name, stored, partial(self.load_recordings, speaker)
            )
        except ModelError as error:
            if speaker.has_audio:
                raise UnusableSpeakerError(f"{speaker.name}: {error}") from error
            problem = "is damaged" if damaged_count else "is for another model"
            raise UnusableSpeakerError(
                f"{speaker.name} was enrolled without audio, and their profile {problem}; "
                "enrol them again"
            ) from error
        if not any(profile is other for other in stored):
            if damaged_count:
                _log.warning("A profile of %s was damaged, and is rebuilt", speaker.name)
            self._save(speaker, profile)
        return profile

    def load_all(self, model: Model, speakers: Iterable[Speaker]) -> Iterator[Profile | None]:
        """Load in parallel, yielding None for a speaker who is unusable or has been deleted."""
        from streamverify.common.parallel import map_threads

        def try_load(speaker: Speaker) -> Profile | None:
            try:
                return self.load(speaker, model)
            except UnusableSpeakerError as error:
                _log.warning("Leaving out a speaker: %s", error)
            except UnknownSpeakerError:
                pass
            return None

        return map_threads(try_load, speakers)

    def load_recordings(self, speaker: Speaker) -> list[Audio]:
        from streamverify.store.recordings import decode_recording

        with self._database.begin() as transaction:
            speaker = tables.reload_speaker(transaction, speaker)
            blobs = tables.select_recordings(transaction, speaker)
        return [decode_recording(blob, speaker.name) for blob in blobs]

    def find_current(
        self, transaction: Transaction, speaker: Speaker, profile: Profile
    ) -> Profile | None:
        """Return the latest version of `profile`, or None if it is of an earlier enrolment."""
        for stored in tables.select_profiles(transaction, speaker)[0]:
            if stored.model_digest == profile.model_digest:
                return stored if stored.enrollment_id == profile.enrollment_id else None
        source = self._rebuild_sources.get((speaker.id, profile.enrollment_id))
        if source and source.enrolled_at == speaker.enrolled_at:  # another file reuses the ids
            return replace(profile, name=speaker.name)
        return None

    def _save(self, speaker: Speaker, profile: Profile) -> None:
        """Save a rebuilt profile if possible: a full or read-only store still verifies."""
        self._rebuild_sources[speaker.id, profile.enrollment_id] = speaker
        with suppress(StoreError), self._database.begin(SPEAKERS_LOCK) as transaction:
            # Without this check, it could overwrite a concurrent adaptation or undo a rollback.
            if tables.find_speaker_by_id(transaction, speaker.id) == speaker:
                tables.save_profile(transaction, speaker.id, profile)
                tables.prune_profiles(transaction, speaker)
