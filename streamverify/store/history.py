"""The history table: one row for each decision of the service, and never any audio."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from streamverify.common.names import compute_name_key, sanitize_text
from streamverify.store.backend import Row, Transaction
from streamverify.store.database import Database

HISTORY_LOCK = "history"  # so that a record cannot be inserted while its speaker is being deleted
_PAGE_ROWS = 2_000  # per transaction, so that no reader or pruner holds a lock for long


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryRecord:
    time: float  # Unix time
    gateway: str | None = None  # "site/id"
    claimed_name: str | None = None  # as the gateway sent it
    speaker: str | None = None  # the enrolled speaker who was claimed or accepted
    verdict: str
    reason: str
    cause: str | None = None  # a key of CAUSES
    log_bf: float | None = None
    threshold: float | None = None
    false_accept: float | None = None
    speech_s: float | None = None
    model: str | None = None  # the model's digest
    worker: str | None = None
    request: str | None = None
    quality: Mapping[str, float] = field(default_factory=dict)


_SCALAR_COLUMNS = [column.name for column in fields(HistoryRecord) if column.name != "quality"]
_COLUMN_LIST = ", ".join(["quality", *_SCALAR_COLUMNS])


def insert_records(transaction: Transaction, records: Sequence[HistoryRecord]) -> None:
    """A record loses its names if its speaker was deleted while it was queued."""
    deleted_names = {
        name
        for name in {record.speaker for record in records}
        if name
        and not transaction.execute("SELECT 1 FROM speakers WHERE key = ?", [_compute_key(name)])
    }
    rows = [
        _format_row(
            replace(record, claimed_name=None, speaker=None)
            if record.speaker in deleted_names
            else record
        )
        for record in records
    ]
    placeholders = ", ".join("?" * len(_SCALAR_COLUMNS))
    transaction.execute_many(
        f"INSERT INTO history (name_key, {_COLUMN_LIST}) VALUES (?, ?, {placeholders})", rows
    )


def delete_records(transaction: Transaction, name: str) -> None:
    transaction.execute("DELETE FROM history WHERE name_key = ?", [_compute_key(name)])


def rename_records(transaction: Transaction, name: str, new_name: str) -> None:
    transaction.execute(
        "UPDATE history SET name_key = ?, speaker = CASE WHEN speaker IS NOT NULL THEN ? END"
        " WHERE name_key = ?",
        [_compute_key(new_name), new_name, _compute_key(name)],
    )


def prune_records(database: Database, before: float) -> None:
    while True:
        with database.begin(HISTORY_LOCK) as transaction:
            if not transaction.execute(
                "DELETE FROM history WHERE id IN (SELECT id FROM history WHERE time < ? LIMIT ?)"
                " RETURNING id",
                [before, _PAGE_ROWS],
            ):
                return


def read_records(
    database: Database,
    *,
    speaker: str | None,
    gateway: str | None,
    verdict: str | None,
    since: float | None,
    until: float | None,
    limit: int | None,
) -> Iterator[HistoryRecord]:
    filters = {
        "name_key = ?": speaker and _compute_key(speaker),
        "verdict = ?": verdict,
        "time >= ?": since,
        "time < ?": until,
    }
    conditions = [condition for condition, value in filters.items() if value is not None]
    parameters: list[object] = [value for value in filters.values() if value is not None]
    if gateway is not None:
        conditions.append("(gateway = ? OR substr(gateway, 1, ?) = ?)")
        parameters += [gateway, len(gateway) + 1, f"{gateway}/"]
    source = f"FROM history WHERE {' AND '.join(conditions) or 'TRUE'}"

    position: Sequence[object] = (-math.inf, 0)  # the (time, id) after which the next page starts
    if limit is not None:
        with database.begin() as transaction:
            query = f"SELECT time, id {source} ORDER BY time DESC, id DESC LIMIT 1 OFFSET ?"
            position = next(iter(transaction.execute(query, [*parameters, limit])), position)
    while True:
        with database.begin() as transaction:
            rows = transaction.execute(
                f"SELECT time, id, {_COLUMN_LIST} {source} AND (time, id) > (?, ?)"
                " ORDER BY time, id LIMIT ?",
                [*parameters, *position, _PAGE_ROWS],
            )
        yield from (_parse_row(row[2:]) for row in rows)
        if len(rows) < _PAGE_ROWS:
            return
        position = rows[-1][:2]


def _compute_key(name: str) -> str:
    return compute_name_key(sanitize_text(name))


def _format_row(record: HistoryRecord) -> list[object]:
    name = record.speaker or record.claimed_name
    quality = {key: _convert_value(value) for key, value in record.quality.items()}
    return [
        _compute_key(name) if name else None,
        json.dumps({key: value for key, value in quality.items() if value is not None}),
        *(_convert_value(getattr(record, column)) for column in _SCALAR_COLUMNS),
    ]


def _convert_value(value: str | float | None) -> str | float | None:
    """The backends disagree about NUL, NaN and numpy's scalars, and JSON has no infinity."""
    if isinstance(value, str):
        return sanitize_text(value)
    return float(value) if value is not None and math.isfinite(value) else None


def _parse_row(row: Row) -> HistoryRecord:
    quality, *values = row
    return HistoryRecord(
        **dict(zip(_SCALAR_COLUMNS, values, strict=True)), quality=json.loads(quality)
    )
