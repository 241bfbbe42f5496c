"""Writing speaker turns as RTTM, WebVTT or SubRip."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from streamverify.common.names import sanitize_text
from streamverify.common.outputs import open_text_output, validate_outputs
from streamverify.errors import StreamVerifyError
from streamverify.events import Turn

UNKNOWN_SPEAKER = "unknown"
_SUFFIXES = (".rttm", ".vtt", ".srt")
# pyannote reads RTTM with pandas, which takes these for missing values.
_MISSING_VALUE = re.compile(r"#?n/?a|#n/a_n/a|<na>|-?nan|none|null|-?1\.#(ind|qnan)", re.IGNORECASE)
# SubRip has no escapes. An invisible word joiner keeps players from parsing tags and timing lines.
_SUBRIP_MARKUP = re.compile(r"[<{\\&]|--(?=>)")


class TurnFile:
    """An output whose suffix selects its format. The constructor validates the path."""

    def __init__(self, path: Path, recording_id: str | None = None) -> None:
        if path.suffix.lower() not in _SUFFIXES:
            raise StreamVerifyError(f"{path}: the suffix must be one of {', '.join(_SUFFIXES)}")
        validate_outputs([path], "text")
        self._path, self._recording_id = path, recording_id or path.stem

    def write(self, turns: Sequence[Turn]) -> None:
        match self._path.suffix.lower():
            case ".rttm":
                lines = _format_rttm(turns, self._recording_id)
            case ".vtt":
                lines = _format_webvtt(turns)
            case _:
                lines = _format_subrip(turns)
        with open_text_output(self._path) as file:
            file.writelines(lines)


def _format_rttm(turns: Sequence[Turn], recording_id: str) -> Iterator[str]:
    labels, uri = _assign_rttm_labels(t.speaker for t in turns), _format_rttm_field(recording_id)
    for turn in turns:
        times = f"{turn.start_s:.3f} {turn.end_s - turn.start_s:.3f}"
        label = labels[turn.speaker]
        yield f"SPEAKER {uri} 1 {times} <NA> <NA> {label} {turn.probability:.3f} <NA>\n"


def _assign_rttm_labels(speakers: Iterable[str | None]) -> dict[str | None, str]:
    """Give each speaker a distinct field. A name that is already a valid field keeps it."""
    labels: dict[str | None, str] = {None: UNKNOWN_SPEAKER}
    names = {speaker for speaker in speakers if speaker is not None}
    for name in sorted(names, key=lambda name: (_format_rttm_field(name) != name, name)):
        label = _format_rttm_field(name)
        while label in labels.values():
            label += "_"
        labels[name] = label
    return labels


def _format_rttm_field(text: str) -> str:
    field = re.sub(r'[\s"]', "_", sanitize_text(text))
    return f"{field}_" if _MISSING_VALUE.fullmatch(field) else field


def _format_webvtt(turns: Sequence[Turn]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for turn in turns:
        name = html.escape(_format_caption(turn), quote=False)
        yield f"{_format_time_range(turn, '.')}\n<v {name}>{name}\n\n"


def _format_subrip(turns: Sequence[Turn]) -> Iterator[str]:
    for number, turn in enumerate(turns, 1):
        name = _SUBRIP_MARKUP.sub("\\g<0>\u2060", _format_caption(turn))
        yield f"{number}\n{_format_time_range(turn, ',')}\n{name}\n\n"


def _format_caption(turn: Turn) -> str:
    return f"({UNKNOWN_SPEAKER})" if turn.speaker is None else sanitize_text(turn.speaker)


def _format_time_range(turn: Turn, decimal_mark: str) -> str:
    def format_timestamp(time_s: float) -> str:
        seconds, milliseconds = divmod(round(time_s * 1_000), 1_000)
        clock = f"{seconds // 3_600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{decimal_mark}{milliseconds:03}"

    return f"{format_timestamp(turn.start_s)} --> {format_timestamp(turn.end_s)}"
