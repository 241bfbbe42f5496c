"""The dashboard of one stream, shared by `demo`, `verify` and `listen`."""

import math
import time
from collections import deque

import numpy as np
from rich.console import RenderableType
from rich.layout import Layout
from rich.panel import Panel
from rich.text import Text

from streamverify.audio.quality import ADVICE, SILENCE_DBFS, compute_level_dbfs
from streamverify.common.names import sanitize_text
from streamverify.dashboard import lines
from streamverify.dashboard.drawing import draw_bar, draw_level_meter, draw_sparkline
from streamverify.dashboard.plot import AXIS_WIDTH, TimeAxis, TracePoint, draw_plot, draw_turns
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.engine.listener import Listener
from streamverify.engine.processor import Snapshot, StreamProcessor
from streamverify.events import REASONS, Candidate, Decision, Event, Gap, Lapse, Score, Turn
from streamverify.features.grid import convert_blocks_to_seconds
from streamverify.pipeline import Chunk

_MIN_SPAN_S, _MAX_SPAN_S = 8.0, 24.0
_SPEECH_INDICATOR_S = 0.3
_REDRAW_LEVEL_CHANGE_DB = 6.0
_ZERO_CHECK_S = 0.5
_PANEL_ROWS = 4
_MIN_DECISION_SPEECH_S = convert_blocks_to_seconds(MIN_ACCEPT_BLOCKS)
# The minimum Bayes factor of each phrase.
_CONFIDENCE_PHRASES = {
    100: "very likely",
    10: "probably",
    1: "possibly",
    0.1: "perhaps not",
    0: "probably not",
}


class Monitor:
    """Call `update_input` after each chunk is scored, and then `add_event` for its events."""

    def __init__(self, title: str, processor: StreamProcessor) -> None:
        self._title, self._processor = title, processor
        self._is_listener = isinstance(processor, Listener)
        self.is_dirty = True
        self._trace: deque[TracePoint] = deque(maxlen=400)
        self._turns: deque[Turn] = deque(maxlen=50)
        self._recent_events: deque[Event] = deque(maxlen=_PANEL_ROWS)
        self._score: Score | None = None
        self._is_turn_open = False
        self._decision: Decision | None = None  # until it lapses, or the next turn starts
        self._snapshot: Snapshot | None = None
        self._time_s = self._lag_s = self._lost_s = 0.0
        self._level_dbfs = self._drawn_level_dbfs = SILENCE_DBFS
        self._has_signal = False

    def update_input(self, chunk: Chunk) -> None:
        self._time_s = self._processor.time_s
        self._level_dbfs = compute_level_dbfs(chunk.samples)
        self._has_signal = self._has_signal or bool(chunk.samples.any())
        self._lag_s = time.monotonic() - chunk.captured_at if chunk.captured_at else 0.0
        self.is_dirty |= abs(self._level_dbfs - self._drawn_level_dbfs) > _REDRAW_LEVEL_CHANGE_DB

    def add_event(self, event: Event) -> None:
        self.is_dirty = True
        if isinstance(event, Score):
            self._add_score(event)
            return
        if isinstance(event, Turn):
            self._turns.append(event)
            return
        self._recent_events.appendleft(event)
        if isinstance(event, Gap):
            self._lost_s += event.lost_s
        elif isinstance(event, Lapse):
            self._decision, self._is_turn_open = None, False
        elif isinstance(event, Decision):
            self._decision, self._is_turn_open = event, event.verdict == "accept"
            if self._trace and self._is_turn_open:  # a pretrained encoder may have rescored it
                self._trace.append(self._trace[-1]._replace(log_bf=event.log_bf, starts_turn=False))

    def render(self, width: int, height: int) -> RenderableType:
        self._drawn_level_dbfs = self._level_dbfs
        panel_rows = _PANEL_ROWS + 2 if height >= 20 and width >= 60 else 0
        end_s = max(self._time_s, _MIN_SPAN_S)
        axis = TimeAxis(max(end_s - _MAX_SPAN_S, 0), end_s, max(width - 4 - AXIS_WIDTH, 2))
        turn_rows = [draw_turns(self._turns, axis)] if self._is_listener else []
        plot = draw_plot(self._trace, axis, height - panel_rows - len(turn_rows) - 5)
        panels = Layout(size=panel_rows, visible=bool(panel_rows))
        inner_width = max(width // 3 - 4, 8)
        panels.split_row(
            _draw_panel("Speakers", self._draw_candidates(inner_width)),
            _draw_panel("Recent", [_format_recent_event(event) for event in self._recent_events]),
            _draw_panel("Model means moved", self._draw_movement(inner_width)),
        )
        layout = Layout()
        layout.split_column(
            Layout(self._draw_headline(), size=1),
            Layout(_assemble_line(" ", self._describe_state()), size=1),
            _draw_panel(f"{self._title} · evidence, as a log Bayes factor", [plot, *turn_rows]),
            Layout(self._draw_input(), size=1),
            panels,
        )
        return layout

    def _add_score(self, score: Score) -> None:
        starts_turn = not self._is_turn_open
        if starts_turn:
            self._decision = None
        self._score, self._is_turn_open = score, True
        self._snapshot = self._processor.get_snapshot() or self._snapshot
        self._trace.append(
            TracePoint(score.time_s, score.log_bf, self._get_thresholds(score), starts_turn)
        )

    def _get_thresholds(self, score: Score) -> dict[str, float]:
        """None apply before the minimum speech, or to the windowed scores after an accept."""
        snapshot = self._snapshot
        if not snapshot or self._decision is not None or score.speech_s < _MIN_DECISION_SPEECH_S:
            return {}
        thresholds = snapshot.thresholds._asdict()
        if snapshot.final_accept < snapshot.thresholds.accept:
            thresholds["at end"] = snapshot.final_accept
        return {name: value for name, value in thresholds.items() if math.isfinite(value)}

    def _draw_headline(self) -> Text:
        word, color, subject = "listening", "cyan", ""
        if self._decision is not None:
            word, color = self._decision.verdict, lines.VERDICT_STYLES[self._decision.verdict]
            name = lines.format_speaker(self._decision.speaker)
            is_rejected_claim = word == "reject" and self._decision.speaker
            subject = f"not {name}" if is_rejected_claim else name
        elif self._score and self._is_turn_open and not self._is_uncalibrated:
            subject = _describe_confidence(self._score)
        return _assemble_line(
            (f" {word.upper()} ", f"bold reverse {color}"), (f" {subject}", "bold")
        )

    @property
    def _is_uncalibrated(self) -> bool:
        return self._snapshot is not None and self._snapshot.thresholds.accept == math.inf

    def _describe_state(self) -> str:
        """Why the decision was made, or else what is missing for one."""
        if self._decision is not None:
            if self._decision.verdict != "accept":
                return _capitalize(REASONS[self._decision.reason])
            impostor_count = round(1 / self._processor.false_accept)
            return f"Verified, at a threshold that admits at most 1 impostor in {impostor_count}."
        if not self._has_signal and self._time_s >= _ZERO_CHECK_S:
            return _capitalize(ADVICE["all_zero"].removeprefix("silent: "))
        if not (self._score and self._is_turn_open):
            return "Waiting for speech."
        if self._is_uncalibrated:
            return _capitalize(REASONS["uncalibrated"])
        if self._score.log_bf >= self._trace[-1].thresholds.get("at end", math.inf):
            return "Waiting for more speech, or for its end: the evidence would then suffice."
        return f"Waiting for more speech: {self._score.speech_s:.1f} s so far."

    def _draw_input(self) -> Text:
        is_speech = self._score and self._time_s - self._score.time_s < _SPEECH_INDICATOR_S
        return _assemble_line(
            " input ",
            draw_level_meter(self._level_dbfs, 22),
            ("  ● speech", "bold green") if is_speech else ("  ○ quiet ", "dim"),
            f"   lag {self._lag_s * 1000:3.0f} ms",
            (f"   lost {self._lost_s:.1f} s", "red" if self._lost_s else ""),
        )

    def _draw_candidates(self, width: int) -> list[Text]:
        if not (score := self._score):
            return []
        rows = []
        for candidate in score.candidates or [Candidate(score.speaker or "", score.log_bf)]:
            label = Text(sanitize_text(candidate.speaker))
            label.truncate(width // 2 - 2, overflow="ellipsis", pad=True)
            bar = draw_bar(0.5 + candidate.log_bf / 16, width - width // 2 - 5, "cyan")
            rows.append(Text.assemble(label, f"{candidate.log_bf:+6.1f} ", bar))
        return rows

    def _draw_movement(self, width: int) -> list[Text]:
        """One column for each group of mixture components. Both rows have the same scale."""
        if not (snapshot := self._snapshot):
            return []
        movements = {
            "claimant": snapshot.claimant_movement,
            "background": snapshot.background_movement,
        }
        columns = {
            name: np.array([group.mean() for group in np.array_split(m, min(width, m.size))])
            for name, m in movements.items()
        }
        scale, rows = max(*(heights.max() for heights in columns.values()), 0.05), []
        for name, color in {"claimant": "cyan", "background": "magenta"}.items():
            rows.append(Text(f"{name:<11}{movements[name].mean():.3f} sd"))
            rows.append(Text(draw_sparkline(columns[name] / scale), color))
        return rows


def _describe_confidence(score: Score) -> str:
    bayes_factor = math.exp(min(max(score.log_bf, -9.0), 9.0))
    phrase = next(text for minimum, text in _CONFIDENCE_PHRASES.items() if bayes_factor >= minimum)
    ratio = float(f"{max(bayes_factor, 1 / bayes_factor):.1g}")
    odds = f"{ratio:,.0f} to 1 {'for' if bayes_factor >= 1 else 'against'}"
    return f"{phrase} {lines.format_speaker(score.speaker)}: the evidence is {odds}"


def _capitalize(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _assemble_line(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _format_recent_event(event: Event) -> Text:
    return Text.assemble((f"{event.time_s:.1f} s ", "dim"), lines.format_summary(event))


def _draw_panel(title: str, rows: list[Text]) -> Layout:
    body = Text("\n", no_wrap=True, overflow="ellipsis").join(rows)
    heading = Text(sanitize_text(title), "not dim")
    return Layout(Panel(body, title=heading, title_align="left", border_style="dim"))
