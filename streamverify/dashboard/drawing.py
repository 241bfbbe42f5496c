"""Bars and sparklines made of characters. Each is readable without colour."""

from collections.abc import Iterable

from rich.text import Text

from streamverify.audio.quality import QUIET_DBFS

_SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
_LOUD_DBFS = -8.0
_METER_RANGE_DB = 70.0


def draw_bar(fraction: float, width: int, style: str) -> Text:
    filled_width = round(min(max(fraction, 0), 1) * width)
    return Text.assemble(("█" * filled_width, style), ("·" * (width - filled_width), "dim"))


def draw_level_meter(level_dbfs: float, width: int) -> Text:
    style = "red" if level_dbfs > _LOUD_DBFS else "green" if level_dbfs > QUIET_DBFS else "yellow"
    return draw_bar(1 + level_dbfs / _METER_RANGE_DB, width, style).append(f" {level_dbfs:4.0f} dB")


def draw_sparkline(fractions: Iterable[float]) -> str:
    """
    >>> draw_sparkline([0, 0.5, 2])
    '▁▅█'
    """
    return "".join(_SPARKLINE_CHARACTERS[int(min(max(f * 8, 0), 7))] for f in fractions)
