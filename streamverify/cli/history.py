"""`history`: the decisions that the service has recorded."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from typer import Option

from streamverify.cli import options, output
from streamverify.errors import StreamVerifyError
from streamverify.store import CAUSES, HistoryRecord, Store

DEFAULT_TABLE_ROWS = 50
_TIME_HELP = "2026-05-17, 2026-05-17T18:30, today, yesterday, or an age such as 90m, 12h or 7d"
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DAY_OFFSETS = {"today": 0, "yesterday": 1}


def history(
    speaker: Annotated[
        str | None, Option(metavar="NAME", help="Only this claimed or accepted name.")
    ] = None,
    gateway: Annotated[
        str | None, Option(metavar="SITE[/ID]", help="Only this gateway, or this site.")
    ] = None,
    verdict: Literal["accept", "reject", "undecided"] | None = None,
    since: Annotated[str | None, Option(metavar="TIME", help=f"From: {_TIME_HELP}.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Before this time.")] = None,
    limit: Annotated[
        int | None,
        Option(min=1, help=f"Only the newest N (default in a table: {DEFAULT_TABLE_ROWS})."),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Show the service's recorded decisions, oldest first."""
    if as_csv and json:
        raise StreamVerifyError("choose --csv or --json")
    has_default_limit = not (limit or as_csv or json)
    with Store(store, create=False) as opened:
        records = opened.read_history(
            speaker=speaker,
            gateway=gateway,
            verdict=verdict,
            since=parse_time(since) if since else None,
            until=parse_time(until) if until else None,
            limit=DEFAULT_TABLE_ROWS + 1 if has_default_limit else limit,
        )
        if json:
            for record in records:
                output.print_json(convert_record(record))
        elif as_csv:
            _print_csv(records)
        elif not (rows := list(records)):
            output.print_text("No recorded decision matches.")
        else:
            is_truncated = has_default_limit and len(rows) > DEFAULT_TABLE_ROWS
            print_records(rows[-DEFAULT_TABLE_ROWS:] if is_truncated else rows)
            if is_truncated:
                output.print_status(f"These are the newest {DEFAULT_TABLE_ROWS}; see --limit.")


def parse_time(text: str) -> float:
    """Return Unix time. A time without an offset is local.

    >>> parse_time("1970-01-02T01:00+01:00")
    86400.0
    """
    word = text.strip().lower()
    try:
        if word in _DAY_OFFSETS:
            day = date.today() - timedelta(days=_DAY_OFFSETS[word])
            return datetime.combine(day, time.min).timestamp()
        if match := re.fullmatch(r"([0-9.]+) *([smhd])", word):
            age = timedelta(**{_DURATION_UNITS[match[2]]: float(match[1])})
            return (datetime.now(UTC) - age).timestamp()
        return datetime.fromisoformat(word.upper()).timestamp()
    except OverflowError, ValueError:
        raise StreamVerifyError(f"{text!r} is not a time; write {_TIME_HELP}") from None


def convert_record(record: HistoryRecord) -> dict[str, Any]:
    """Plain values, with the time in ISO 8601."""
    timestamp = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds")
    return asdict(record) | {"time": timestamp}


def print_records(records: Sequence[HistoryRecord]) -> None:
    """Print a table, and an explanation of each cause in it."""
    output.print_table(
        ("time", "gateway", "name", "verdict", "cause or reason", "score/threshold"),
        (
            (
                f"{datetime.fromtimestamp(record.time):%Y-%m-%d %H:%M:%S}",
                record.gateway or "-",
                record.speaker or record.claimed_name or "-",
                record.verdict,
                record.cause or record.reason,
                "/".join(
                    "-" if value is None else f"{value:.1f}"
                    for value in (record.log_bf, record.threshold)
                ),
            )
            for record in records
        ),
    )
    causes = {record.cause for record in records}
    for cause, explanation in CAUSES.items():
        if cause in causes:
            output.print_text(f"{cause}: {explanation}")


def _print_csv(records: Iterable[HistoryRecord]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    sys.stdout.write("\ufeff")  # without a byte-order mark, Excel assumes a legacy code page
    writer = csv.DictWriter(sys.stdout, [column.name for column in fields(HistoryRecord)])
    writer.writeheader()
    for record in records:
        row = convert_record(record)
        row["quality"] = " ".join(f"{name}={value:g}" for name, value in record.quality.items())
        writer.writerow({key: _escape_cell(row[key]) for key in row} | {"time": row["time"]})


def _escape_cell(value: object) -> object:
    """Prefix text that a spreadsheet could read as a formula, a number, a date or a boolean.

    >>> [_escape_cell(value) for value in ("=1+1", "007", "May 5", "true", "Zoë", "ada2", -2.5)]
    ["'=1+1", "'007", "'May 5", "'true", 'Zoë', 'ada2', -2.5]
    """
    pattern = r"[\W\d]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d"
    return f"'{value}" if isinstance(value, str) and re.match(pattern, value, re.I) else value
