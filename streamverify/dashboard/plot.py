"""The running plot of a stream's score, with the thresholds that applied at each time."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise, zip_longest
from typing import NamedTuple

from rich.text import Text

from streamverify.dashboard.lines import format_speaker
from streamverify.events import Turn

AXIS_WIDTH = 13
_BRAILLE_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
_BRAILLE_BLANK = 0x2800


class _LineStyle(NamedTuple):
    character: str
    color: str


# A later line covers an earlier one in the same row, so the lowest accept threshold shows.
_LINE_STYLES = {
    "": _LineStyle("·", "dim"),
    "reject": _LineStyle("╌", "red"),
    "accept": _LineStyle("╌", "green"),
    "at end": _LineStyle("┄", "yellow"),
}


class TracePoint(NamedTuple):
    time_s: float
    log_bf: float
    thresholds: dict[str, float]  # finite, by label; empty where none can decide
    starts_turn: bool = False


class TimeAxis(NamedTuple):
    start_s: float
    end_s: float
    column_count: int

    def compute_dot_column(self, time_s: float) -> int:
        fraction = (time_s - self.start_s) / (self.end_s - self.start_s)
        return round(min(max(fraction, 0), 1) * (2 * self.column_count - 1))


def draw_plot(trace: Iterable[TracePoint], axis: TimeAxis, height: int) -> Text:
    """The axis is labelled with the latest thresholds that applied."""
    points = [point for point in trace if axis.start_s <= point.time_s <= axis.end_s]
    row_count = max(height - 1, 1)
    values = [0.0, *(value for p in points for value in (p.log_bf, *p.thresholds.values()))]
    low, high = 2 * math.floor(min(values) / 2 - 0.5), 2 * math.ceil(max(values) / 2 + 0.5)

    def compute_dot_row(value: float) -> int:
        return round((high - value) / (high - low) * (4 * row_count - 1))

    dots = [[0] * axis.column_count for _ in range(row_count)]
    for previous, point in pairwise(points):
        if not point.starts_turn:
            x0, x1 = (axis.compute_dot_column(p.time_s) for p in (previous, point))
            y0, y1 = (compute_dot_row(p.log_bf) for p in (previous, point))
            dot_count = max(abs(x1 - x0), abs(y1 - y0), 1)
            for i in range(dot_count + 1):
                x, y = x0 + (x1 - x0) * i // dot_count, y0 + (y1 - y0) * i // dot_count
                dots[y // 4][x // 2] |= _BRAILLE_DOTS[y % 4][x % 2]

    cells = [[_LineStyle(" ", "")] * axis.column_count for _ in range(row_count)]
    labels: dict[int, tuple[str, float]] = {0: ("", high), row_count - 1: ("", low)}
    column_thresholds = _list_column_thresholds(points, axis)
    latest_thresholds = next(filter(None, reversed(column_thresholds)), {})
    for column, thresholds in enumerate(column_thresholds):
        lines = {"": 0.0} | thresholds
        for name in filter(lines.__contains__, _LINE_STYLES):
            row = compute_dot_row(lines[name]) // 4
            cells[row][column] = _LINE_STYLES[name]
            if thresholds == latest_thresholds:
                labels[row] = (name, lines[name])

    text = Text(no_wrap=True, overflow="crop")
    for row in range(row_count):
        if row in labels:
            name, value = labels[row]
            text.append(f"{name:>6}{value:+6.1f}┤", _LINE_STYLES[name].color)
        else:
            text.append(f"{'│':>{AXIS_WIDTH}}", "dim")
        row_cells = (
            _LineStyle(chr(_BRAILLE_BLANK + pattern), "bold cyan") if pattern else cell
            for pattern, cell in zip(dots[row], cells[row], strict=True)
        )
        for color, run in groupby(row_cells, lambda cell: cell.color):
            text.append("".join(cell.character for cell in run), color)
        text.append("\n")
    start, end = f"{axis.start_s:.0f} s", f"{axis.end_s:.0f} s"
    return text.append(" " * AXIS_WIDTH + start + end.rjust(axis.column_count - len(start)), "dim")


def draw_turns(turns: Iterable[Turn], axis: TimeAxis) -> Text:
    """One row of labelled spans, aligned with the plot. A check mark means verified."""
    text, next_column = Text(f"{'turns ':>{AXIS_WIDTH}}", "dim"), 0
    for turn in turns:
        start = max(axis.compute_dot_column(turn.start_s) // 2, next_column)
        width = axis.compute_dot_column(turn.end_s) // 2 - start
        if width > 0:
            mark, name = "✓" if turn.verified else "", format_speaker(turn.speaker)
            label = Text(f"▏{mark}{name} {min(turn.probability, 0.99):.0%}")
            label.truncate(width, overflow="crop", pad=True)
            color = "green" if turn.verified else "cyan" if turn.speaker else "white"
            text.append(" " * (start - next_column)).append(label.plain, f"not dim reverse {color}")
            next_column = start + width
    return text


def _list_column_thresholds(points: Sequence[TracePoint], axis: TimeAxis) -> list[dict[str, float]]:
    """A point's thresholds apply until the next point, and the last one's to the right edge."""
    columns: list[dict[str, float]] = [{}] * axis.column_count
    for point, following in zip_longest(points, points[1:]):
        start = axis.compute_dot_column(point.time_s) // 2
        end = axis.compute_dot_column(following.time_s) // 2 if following else axis.column_count - 1
        if point.thresholds:
            columns[start : end + 1] = [point.thresholds] * (end + 1 - start)
    return columns
