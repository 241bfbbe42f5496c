"""Printing. Text from users and files is never interpreted as markup or escape codes."""

import json
import logging
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from streamverify.common.names import sanitize_text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError("the output pipe is closed")  # rich would exit with 1, as for reject


def _create_console(stream: TextIO | None, is_stderr: bool) -> Console:
    # Redirected output gets no escape codes, whatever FORCE_COLOR says.
    force_terminal = None if stream and stream.isatty() else False
    return _Console(
        markup=False, emoji=False, highlight=False, stderr=is_stderr, force_terminal=force_terminal
    )


stdout = _create_console(sys.stdout, is_stderr=False)
stderr = _create_console(sys.stderr, is_stderr=True)


def print_text(text: str | Text) -> None:
    stdout.print(sanitize_text(text) if isinstance(text, str) else text, soft_wrap=True)


def print_status(text: str, label: str = "", style: str = "yellow") -> None:
    prefix = Text(f"{label}: ", f"bold {style}") if label else ""
    stderr.print(Text.assemble(prefix, sanitize_text(text)), soft_wrap=True)


def print_warning(text: str) -> None:
    print_status(text, "warning")


def print_json(values: Mapping[str, Any]) -> None:
    print(json.dumps(values), flush=True)


def print_result(as_json: bool, values: Mapping[str, Any], text: str | Text) -> None:
    if as_json:
        print_json(values)
    else:
        print_text(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    from rich.table import Table

    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in header:
        table.add_column(Text(sanitize_text(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(sanitize_text(c)) if isinstance(c, str) else c for c in row))
    (stdout if stdout.is_terminal else _Console(width=10_000, force_terminal=False)).print(table)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info:
            message += f": {record.exc_info[1]!r}"
        print_status(message, "warning" if record.levelno >= logging.WARNING else "")


@contextmanager
def defer_log_records() -> Iterator[None]:
    """Print log records after the block, because a dashboard would overwrite them."""
    log, records = logging.getLogger("streamverify"), deque[logging.LogRecord](maxlen=100)
    handlers = list(log.handlers)
    for handler in handlers:
        handler.addFilter(records.append)  # type: ignore[arg-type]  # None rejects the record
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(records.append)  # type: ignore[arg-type]
        for record in records:
            log.handle(record)


def should_draw_dashboard(as_json: bool) -> bool:
    return stdout.is_terminal and not stdout.is_dumb_terminal and not as_json
