"""The rules and limits that apply when a speaker is added, by enrolment or by import."""

from collections.abc import Iterable, Sequence

from streamverify.common.names import validate_name
from streamverify.errors import EnrollmentError, StoreError
from streamverify.store import changes, tables
from streamverify.store.backend import Transaction
from streamverify.store.errors import SpeakerExistsError
from streamverify.store.tables import EnrollMode, Speaker, SpeakerData

MAX_SPEAKERS = 10_000
MAX_STORED_AUDIO_S = 600.0  # per speaker
ALL_SITES = "all"


def check_enrollment(transaction: Transaction, name: str, mode: EnrollMode) -> Speaker | None:
    if mode == "add":
        speaker = tables.require_speaker(transaction, name)
        if not speaker.has_audio:
            raise StoreError(
                f"{speaker.name} was enrolled without audio to add to; replace the enrolment"
            )
        return speaker
    existing = tables.find_speaker(transaction, name)
    if not existing:
        check_capacity(transaction, 1)
    elif mode != "replace":
        raise SpeakerExistsError(f"{existing.name} is already enrolled")
    return existing


def check_capacity(transaction: Transaction, new_speaker_count: int) -> None:
    if tables.count_speakers(transaction) + new_speaker_count > MAX_SPEAKERS:
        raise StoreError(f"a store holds at most {MAX_SPEAKERS} speakers")


def check_total_duration(name: str, recordings: Sequence[bytes]) -> None:
    from streamverify.store.recordings import read_duration_s

    if (total_s := sum(read_duration_s(blob, name) for blob in recordings)) > MAX_STORED_AUDIO_S:
        raise EnrollmentError(
            f"the recordings of {name} would total {total_s:.0f} s, and the limit is "
            f"{MAX_STORED_AUDIO_S:g} s; give fewer, or replace the enrolment"
        )


def replace_speaker(transaction: Transaction, speaker: Speaker | None, data: SpeakerData) -> None:
    if speaker:
        tables.delete_speaker(transaction, speaker)
        changes.record_change(transaction, speaker.id)
    changes.record_change(transaction, tables.insert_speaker(transaction, data))


def validate_sites(sites: str | Iterable[str]) -> tuple[str, ...]:
    """Return the distinct sites, or an empty tuple for all sites.

    >>> validate_sites("hq"), validate_sites(["hq", "annex", "hq"]), validate_sites("all")
    (('hq',), ('hq', 'annex'), ())
    """
    names = tuple(dict.fromkeys(map(validate_name, [sites] if isinstance(sites, str) else sites)))
    for name in names:
        if set(name) & set("/+#"):
            raise StoreError(f"the site {name!r} must not contain / + or #")
        if name.casefold() == ALL_SITES:
            if len(names) > 1:
                raise StoreError(f"{name!r} means every site, and cannot be combined with others")
            return ()
    return names


def merge_sites(
    current: tuple[str, ...], requested: tuple[str, ...] | None, mode: EnrollMode
) -> tuple[str, ...]:
    """Return a speaker's sites after an enrolment. Mode "add" never removes one."""
    if requested is None:
        return current
    if mode != "add":
        return requested
    return tuple(dict.fromkeys(current + requested)) if current and requested else ()
