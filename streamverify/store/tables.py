"""Rows of speakers, recordings and profiles, within a transaction that the caller holds."""

import difflib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from streamverify.common.names import (
    MAX_NAME_CHARACTERS,
    compute_name_key,
    normalize_name,
    validate_name,
)
from streamverify.errors import StoreError, UnknownSpeakerError
from streamverify.store.backend import Row, Transaction

if TYPE_CHECKING:
    from streamverify.model.profile import Profile

_log = logging.getLogger(__name__)

SPEAKERS_LOCK = "speakers"  # held by every transaction that writes these tables
# Per speaker, counting only profiles that audio can rebuild and that have no adaptation.
MAX_CACHED_PROFILES = 3
_SELECT_NAMES = "SELECT key, name FROM speakers"

EnrollMode = Literal["new", "add", "replace"]


class Speaker(NamedTuple):
    id: int  # changes whenever the recordings do
    name: str
    enrolled_at: str  # ISO 8601, UTC
    speech_s: float
    sites: tuple[str, ...]  # the sites where the speaker is known; empty for all
    has_audio: bool
    adapted_s: float  # in the most recently saved profile
    version: int  # increases whenever a profile is saved
    max_adapted_s: float  # in the profile of any model

    def is_known_at(self, site: str) -> bool:
        return not self.sites or site in self.sites


@dataclass(frozen=True, slots=True)
class SpeakerData:
    """Everything that a store holds on one speaker."""

    name: str
    enrolled_at: str
    speech_s: float
    sites: Sequence[str]
    recordings: Sequence[bytes]
    profiles: Sequence[Profile]  # the most recently saved first


def select_speakers(
    transaction: Transaction, condition: str = "TRUE", *parameters: object
) -> list[Speaker]:
    rows = transaction.execute(
        f"""SELECT id, name, enrolled_at, speech_s, sites,
            EXISTS (SELECT 1 FROM recordings WHERE speaker = id),
            (SELECT adapted_s FROM profiles WHERE speaker = id
                ORDER BY version DESC, model LIMIT 1),
            (SELECT max(version) FROM profiles WHERE speaker = id),
            (SELECT max(adapted_s) FROM profiles WHERE speaker = id)
        FROM speakers WHERE {condition}""",
        parameters,
    )
    # Sorted here, because the backends collate differently.
    return sorted(map(_parse_speaker, rows), key=lambda speaker: compute_name_key(speaker.name))


def _parse_speaker(row: Row) -> Speaker:
    speaker_id, name, enrolled_at, speech_s, sites, has_audio, adapted_s, version, max_s = row
    try:
        return Speaker(
            id=speaker_id,
            name=str(name),
            enrolled_at=str(enrolled_at),
            speech_s=float(speech_s),
            sites=tuple(json.loads(sites)),
            has_audio=bool(has_audio),
            adapted_s=float(adapted_s or 0),
            version=int(version or 0),
            max_adapted_s=float(max_s or 0),
        )
    except (TypeError, ValueError) as error:
        raise StoreError(f"the store's entry for {name} is damaged") from error


def count_speakers(transaction: Transaction) -> int:
    return int(transaction.execute("SELECT count(*) FROM speakers")[0][0])


def find_speaker(transaction: Transaction, name: str) -> Speaker | None:
    key = compute_name_key(validate_name(name))
    return next(iter(select_speakers(transaction, "key = ?", key)), None)


def find_speaker_by_id(transaction: Transaction, speaker_id: int) -> Speaker | None:
    return next(iter(select_speakers(transaction, "id = ?", speaker_id)), None)


def require_speaker(transaction: Transaction, name: str) -> Speaker:
    if speaker := find_speaker(transaction, name):
        return speaker
    names = {str(key): str(name) for key, name in transaction.execute(_SELECT_NAMES)}
    near_names = [names[key] for key in difflib.get_close_matches(compute_name_key(name), names)]
    raise UnknownSpeakerError(f"nobody called {name} is enrolled", near_names)


def reload_speaker(transaction: Transaction, speaker: Speaker) -> Speaker:
    if current := find_speaker_by_id(transaction, speaker.id):
        return current
    raise UnknownSpeakerError(f"{speaker.name} was deleted or enrolled again")


def insert_speaker(transaction: Transaction, data: SpeakerData) -> int:
    [(speaker_id,)] = transaction.execute(
        "INSERT INTO speakers (key, name, enrolled_at, speech_s, sites)"
        " VALUES (?, ?, ?, ?, ?) RETURNING id",
        [
            compute_name_key(data.name),
            data.name,
            data.enrolled_at,
            data.speech_s,
            json.dumps(list(data.sites)),
        ],
    )
    transaction.execute_many(
        "INSERT INTO recordings VALUES (?, ?, ?)",
        [[speaker_id, position, blob] for position, blob in enumerate(data.recordings)],
    )
    for profile in reversed(data.profiles):
        save_profile(transaction, speaker_id, profile)
    return int(speaker_id)


def delete_speaker(transaction: Transaction, speaker: Speaker) -> None:
    transaction.execute("DELETE FROM speakers WHERE id = ?", [speaker.id])


def update_sites(transaction: Transaction, speaker: Speaker, sites: Sequence[str]) -> None:
    transaction.execute(
        "UPDATE speakers SET sites = ? WHERE id = ?", [json.dumps(list(sites)), speaker.id]
    )


def rename_speaker(transaction: Transaction, speaker: Speaker, name: str) -> None:
    transaction.execute(
        "UPDATE speakers SET key = ?, name = ? WHERE id = ?",
        [compute_name_key(name), name, speaker.id],
    )
    if name != speaker.name:
        rewrite_profiles(transaction, speaker, lambda profile: replace(profile, name=name))


def select_recordings(transaction: Transaction, speaker: Speaker) -> list[bytes]:
    query = "SELECT data FROM recordings WHERE speaker = ? ORDER BY position"
    return [blob for (blob,) in transaction.execute(query, [speaker.id])]


def select_profiles(transaction: Transaction, speaker: Speaker) -> tuple[list[Profile], int]:
    """Return the intact profiles, the most recently saved first, and how many are damaged."""
    from streamverify.model.profile import Profile

    query = "SELECT data FROM profiles WHERE speaker = ? ORDER BY version DESC, model"
    rows, profiles = transaction.execute(query, [speaker.id]), []
    for (blob,) in rows:
        try:
            profile = Profile.from_bytes(blob)
        except StoreError:
            continue
        if profile.name == speaker.name:
            profiles.append(profile)
    return profiles, len(rows) - len(profiles)


def select_ids_with_profile(transaction: Transaction, model_digest: str) -> set[int]:
    query = "SELECT speaker FROM profiles WHERE model = ?"
    return {speaker_id for (speaker_id,) in transaction.execute(query, [model_digest])}


def save_profile(transaction: Transaction, speaker_id: int, profile: Profile) -> None:
    [(version,)] = transaction.execute(
        "SELECT coalesce(max(version), 0) + 1 FROM profiles WHERE speaker = ?", [speaker_id]
    )
    transaction.execute(
        "INSERT INTO profiles VALUES (?, ?, ?, ?, ?) ON CONFLICT (speaker, model) DO UPDATE"
        " SET adapted_s = excluded.adapted_s, version = excluded.version, data = excluded.data",
        [speaker_id, profile.model_digest, profile.adapted_s, version, profile.to_bytes()],
    )


def rewrite_profiles(
    transaction: Transaction, speaker: Speaker, transform: Callable[[Profile], Profile]
) -> None:
    """Transform each intact profile, keeping their order, and delete the damaged ones."""
    profiles, _ = select_profiles(transaction, speaker)
    [(last_version,)] = transaction.execute(
        "SELECT coalesce(max(version), 0) FROM profiles WHERE speaker = ?", [speaker.id]
    )
    for profile in reversed(profiles):
        save_profile(transaction, speaker.id, transform(profile))
    transaction.execute(
        "DELETE FROM profiles WHERE speaker = ? AND version <= ?", [speaker.id, last_version]
    )


def prune_profiles(transaction: Transaction, speaker: Speaker) -> None:
    """Delete old cached profiles. Adaptation and a speaker without audio are user data."""
    if speaker.has_audio:
        cached = transaction.execute(
            "SELECT speaker, model FROM profiles WHERE speaker = ? AND adapted_s = 0"
            " ORDER BY version DESC, model",
            [speaker.id],
        )
        transaction.execute_many(
            "DELETE FROM profiles WHERE speaker = ? AND model = ?", cached[MAX_CACHED_PROFILES:]
        )


def normalize_names(transaction: Transaction) -> None:
    """Apply today's name rules to the speakers of format 1."""
    speakers = select_speakers(transaction)
    old_keys = {name: key for key, name in transaction.execute(_SELECT_NAMES)}
    new_names = assign_unique_names(speaker.name for speaker in speakers)
    changed = [
        speaker
        for speaker in speakers
        if new_names[speaker.name] != speaker.name
        or old_keys[speaker.name] != compute_name_key(speaker.name)
    ]
    # No name has a control character, so these keys are free, and they release the old ones.
    transaction.execute_many(
        "UPDATE speakers SET key = ? WHERE id = ?",
        [[f"\n{speaker.id}", speaker.id] for speaker in changed],
    )
    for speaker in changed:
        rename_speaker(transaction, speaker, new_names[speaker.name])


def assign_unique_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name of format 1, which allowed invisible characters, to a valid and unique one.

    >>> list(assign_unique_names(["Ada\\u200b", "ada", "\\u200b"]).values())
    ['ada', 'unnamed', 'Ada (2)']
    """
    new_names: dict[str, str] = {}
    used_keys: set[str] = set()
    # Names that are already normal go first, so that they are never the ones to change.
    for name in sorted(names, key=lambda name: (normalize_name(name) != name, len(name), name)):
        stem = normalize_name(name) if compute_name_key(name) else "unnamed"
        new_name, number = stem, 1
        while compute_name_key(new_name) in used_keys:
            number += 1
            new_name = f"{stem[: MAX_NAME_CHARACTERS - 8]} ({number})"
        if new_name != name:
            _log.warning("The speaker %a is now called %s", name, new_name)
        new_names[name] = new_name
        used_keys.add(compute_name_key(new_name))
    return new_names
