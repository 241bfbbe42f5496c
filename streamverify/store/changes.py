"""The change log, from which a worker learns which speakers changed without reading them all.

Writers hold SPEAKERS_LOCK, so entries are numbered in commit order. An entry contains no name.
"""

import secrets
from dataclasses import dataclass

from streamverify.store import tables
from streamverify.store.backend import Transaction
from streamverify.store.tables import Speaker

MAX_LOG_ENTRIES = 10_000


@dataclass(frozen=True, slots=True)
class Revision:
    number: int
    nonce: int  # a restored backup reaches the same numbers again, with other nonces


@dataclass(frozen=True, slots=True)
class Changes:
    revision: Revision
    is_complete: bool  # `speakers` lists everyone, and anything cached earlier is invalid
    speakers: list[Speaker]
    deleted_ids: list[int]


def record_change(transaction: Transaction, speaker_id: int | None) -> None:
    [(number,)] = transaction.execute("SELECT coalesce(max(number), 0) + 1 FROM changes")
    transaction.execute(
        "INSERT INTO changes VALUES (?, ?, ?)", [number, secrets.randbits(63), speaker_id]
    )
    transaction.execute("DELETE FROM changes WHERE number <= ?", [number - MAX_LOG_ENTRIES])


def read_changes(transaction: Transaction, since: Revision | None) -> Changes:
    [(number, nonce)] = transaction.execute(
        "SELECT number, nonce FROM changes ORDER BY number DESC LIMIT 1"
    )
    revision = Revision(number, nonce)
    if revision == since:
        return Changes(revision, is_complete=False, speakers=[], deleted_ids=[])
    if not since or not transaction.execute(
        "SELECT 1 FROM changes WHERE number = ? AND nonce = ?", [since.number, since.nonce]
    ):
        speakers = tables.select_speakers(transaction)
        return Changes(revision, is_complete=True, speakers=speakers, deleted_ids=[])
    query = "SELECT speaker FROM changes WHERE number > ? AND speaker IS NOT NULL"
    changed_ids = {speaker_id for (speaker_id,) in transaction.execute(query, [since.number])}
    speakers = tables.select_speakers(transaction, f"id IN ({query})", since.number)
    deleted_ids = sorted(changed_ids - {speaker.id for speaker in speakers})
    return Changes(revision, is_complete=False, speakers=speakers, deleted_ids=deleted_ids)
