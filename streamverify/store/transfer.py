"""Moving speakers between a store and an export file."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamverify.errors import EnrollmentError, StoreError
from streamverify.store import enrollment, tables
from streamverify.store.database import Database
from streamverify.store.errors import SpeakerExistsError, UnusableSpeakerError
from streamverify.store.exports import open_export, write_export
from streamverify.store.tables import SPEAKERS_LOCK, Speaker, SpeakerData

_log = logging.getLogger(__name__)


def export_speakers(database: Database, path: Path, speakers: Sequence[Speaker]) -> list[Speaker]:
    """Use one transaction per speaker, so that a backup never blocks the service for long."""
    exported: dict[str, Speaker] = {}

    def read_speakers() -> Iterator[SpeakerData]:
        damaged_names = []
        for listed in speakers:
            try:
                result = _read_speaker(database, listed)
            except UnusableSpeakerError:
                damaged_names.append(listed.name)
                continue
            if result:
                speaker, data = result
                if exported.setdefault(speaker.name, speaker) is speaker:
                    yield data
        if damaged_names:
            raise StoreError(
                f"nothing was exported, because the data of {', '.join(damaged_names)} is damaged; "
                "enrol them again, delete them, or export the other speakers by name"
            )

    write_export(path, read_speakers())
    return list(exported.values())


def import_speakers(database: Database, path: Path, *, replace: bool) -> list[str]:
    with open_export(path) as export, database.begin(SPEAKERS_LOCK) as transaction:
        existing = [tables.find_speaker(transaction, name) for name in export.names]
        if not replace and (conflict := next(filter(None, existing), None)):
            raise SpeakerExistsError(f"{conflict.name} is already enrolled")
        enrollment.check_capacity(transaction, existing.count(None))
        for speaker, data in zip(existing, export, strict=True):
            try:
                enrollment.check_total_duration(data.name, data.recordings)
            except (EnrollmentError, UnusableSpeakerError) as error:
                raise StoreError(f"cannot import {path}: {error}") from error
            enrollment.replace_speaker(transaction, speaker, data)
        return export.names


def _read_speaker(database: Database, listed: Speaker) -> tuple[Speaker, SpeakerData] | None:
    """Read and verify a speaker, who may have been renamed, enrolled again or deleted."""
    with database.begin() as transaction:
        speaker = tables.find_speaker_by_id(transaction, listed.id)
        if not (speaker := speaker or tables.find_speaker(transaction, listed.name)):
            return None
        recordings = tables.select_recordings(transaction, speaker)
        profiles, damaged_count = tables.select_profiles(transaction, speaker)
    enrollment.check_total_duration(speaker.name, recordings)  # also verifies the checksums
    if not (recordings or profiles):
        raise UnusableSpeakerError(f"the profile of {speaker.name} is damaged")
    if damaged_count:
        _log.warning("A profile of %s is damaged, and is not exported", speaker.name)
    return speaker, SpeakerData(
        name=speaker.name,
        enrolled_at=speaker.enrolled_at,
        speech_s=speaker.speech_s,
        sites=speaker.sites,
        recordings=recordings,
        profiles=profiles,
    )
