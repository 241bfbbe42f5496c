"""Trial lists (Kaldi's, VoxCeleb's or CN-Celeb's), score files and decision files."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO, cast, get_args

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.common.textfiles import Line, read_lines
from streamverify.errors import DataError
from streamverify.events import Verdict

_WORD_LABELS = {"target": True, "nontarget": False, "non-target": False}
_DIGIT_LABELS = {"1": True, "0": False}
_NEEDS_QUOTES = re.compile(r'^[#\ufeff]|[\s"]')


class Trial(NamedTuple):
    enroll: str
    test: str
    is_target: bool | None  # None where the list has no labels
    location: str  # file:line

    @property
    def key(self) -> tuple[str, str]:
        return self.enroll, self.test


class TrialDecision(NamedTuple):
    verdict: Verdict
    time_s: float


def read_trials(path: Path) -> list[Trial]:
    rows = [(line, _split_trial(line.text)) for line in read_lines(path)]
    # `1 a 0` fits both digit formats. The other lines settle it, or else it is VoxCeleb's.
    is_label_last = any(
        len(fields) == 3 and fields[2] in _DIGIT_LABELS and fields[0] not in _DIGIT_LABELS
        for _, fields in rows
    )
    trials = [_parse_trial(line, fields, is_label_last) for line, fields in rows]
    if not trials:
        raise DataError(f"{path} holds no trials")
    labelled: dict[tuple[str, str], Trial] = {}
    for trial in trials:
        first = trial if trial.is_target is None else labelled.setdefault(trial.key, trial)
        if first.is_target != trial.is_target:
            raise DataError(
                f"{trial.location}: {first.location} gives this pair the opposite label"
            )
    return trials


def has_decisions(path: Path) -> bool:
    """Whether the first line is `enrol test verdict time_s`, rather than a score."""
    for line in read_lines(path):
        fields = _split_fields(line.text, 4)
        return len(fields) == 4 and fields[2].casefold() in get_args(Verdict)
    return False


def read_scores(path: Path, trials: Sequence[Trial]) -> Doubles:
    """Return the score of each trial, in the order of `trials`."""
    scores: dict[tuple[str, str], float] = {}
    for line in read_lines(path):
        enroll, test, score = _require_fields(line, "enrol test score")
        _insert_result(scores, (enroll, test), _parse_number(line, score), line)
    return np.array(_select_results(scores, trials, path))


def read_decisions(path: Path, trials: Sequence[Trial]) -> list[TrialDecision]:
    decisions: dict[tuple[str, str], TrialDecision] = {}
    for line in read_lines(path):
        enroll, test, verdict, time_s = _require_fields(line, "enrol test verdict time_s")
        if verdict.casefold() not in get_args(Verdict):
            raise DataError(f"{line.location}: {verdict!r} is not one of {get_args(Verdict)}")
        decision = TrialDecision(cast("Verdict", verdict.casefold()), _parse_number(line, time_s))
        _insert_result(decisions, (enroll, test), decision, line)
    return _select_results(decisions, trials, path)


def write_rows(file: TextIO, rows: Iterable[Sequence[str]]) -> None:
    """Separate fields by spaces, and quote any that would be split or read as a comment."""
    file.writelines(" ".join(map(_quote_field, row)) + "\n" for row in rows)


def _quote_field(field: str) -> str:
    return '"' + field.replace('"', '""') + '"' if _NEEDS_QUOTES.search(field) else field


def _parse_trial(line: Line, fields: list[str], is_label_last: bool) -> Trial:
    match fields:
        case [enroll, test, label] if label.casefold() in _WORD_LABELS:
            return Trial(enroll, test, _WORD_LABELS[label.casefold()], line.location)
        case [enroll, test, label] if label in _DIGIT_LABELS and is_label_last:
            return Trial(enroll, test, _DIGIT_LABELS[label], line.location)
        case [label, enroll, test] if label in _DIGIT_LABELS:
            return Trial(enroll, test, _DIGIT_LABELS[label], line.location)
        case [enroll, test]:
            return Trial(enroll, test, None, line.location)
    raise DataError(
        f"{line.location}: expected `enrol test target|nontarget`, `1|0 enrol test` or `enrol test "
        f"1|0`, with tabs or quotes if an id holds spaces; found {line.text[:80]!r}"
    )


def _split_trial(text: str) -> list[str]:
    """One tab separates an unlabelled pair, unless it sets off a label."""
    fields = _split_fields(text, 3)
    if len(fields) == 3 and (fields[0] in _DIGIT_LABELS or fields[2].casefold() in _WORD_LABELS):
        return fields
    cells = _split_cells(text)
    return cells if len(cells) == 2 and cells[1] not in _DIGIT_LABELS else fields


def _split_fields(text: str, field_count: int) -> list[str]:
    """Split at tabs if that gives `field_count` fields, so that ids may hold spaces."""
    if len(cells := _split_cells(text)) == field_count:
        return cells
    text = unicodedata.normalize("NFC", text.strip())
    if '"' in text:
        return next(csv.reader([text.replace("\t", " ")], delimiter=" ", skipinitialspace=True))
    return text.split()


def _split_cells(text: str) -> list[str]:
    if "\t" not in text:
        return []
    text = unicodedata.normalize("NFC", text.strip())
    cells = next(csv.reader([text], delimiter="\t", skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _require_fields(line: Line, field_names: str) -> list[str]:
    field_count = len(field_names.split())
    if len(fields := _split_fields(line.text, field_count)) != field_count:
        raise DataError(f"{line.location}: expected `{field_names}`; found {line.text[:80]!r}")
    return fields


def _parse_number(line: Line, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise DataError(
            f"{line.location}: expected a finite number such as -1.5, got {text[:80]!r}"
        )
    return number


def _insert_result[Result](
    results: dict[tuple[str, str], Result], key: tuple[str, str], result: Result, line: Line
) -> None:
    if results.setdefault(key, result) != result:
        raise DataError(f"{line.location}: this trial already has a different result")


def _select_results[Result](
    results: dict[tuple[str, str], Result], trials: Sequence[Trial], path: Path
) -> list[Result]:
    for trial in trials:
        if trial.key not in results:
            raise DataError(f"{trial.location}: {path} has no line for this trial")
    return [results[trial.key] for trial in trials]
