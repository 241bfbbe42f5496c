"""Reading the text files that users supply."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamverify.errors import DataError

MAX_LINE_CHARACTERS = 10_000


class Line(NamedTuple):
    location: str  # `file:line`, for error messages
    text: str


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the lines of a UTF-8 file that are neither blank nor `#` comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if "\0" in text:
                    raise UnicodeError
                if len(text) == MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{path}:{number}: the line is too long; "
                        f"the limit is {MAX_LINE_CHARACTERS} characters"
                    )
                if text.strip() and not text.lstrip().startswith("#"):
                    yield Line(f"{path}:{number}", text.rstrip("\n"))
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
