"""The dashboard of a fleet: its workers' status, and each gateway's last result."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamverify.common.names import sanitize_text
from streamverify.dashboard import drawing, lines
from streamverify.events import Decision, Error, Gap, Lapse, Score
from streamverify.mqtt.replies import ReceivedReply

_MAX_GATEWAYS, _MAX_WORKERS = 2_000, 1_000
_TRACE_RANGE = 8.0  # log BF on either side of 0
_MIN_TRACE_SCREEN_WIDTH, _MAX_TRACE_WIDTH = 100, 40
_HEADER_LINE_COUNT = 2


@dataclass
class _Row:
    trace: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_TRACE_WIDTH))
    result: Decision | Lapse | Error | None = None
    result_reply: ReceivedReply | None = None
    result_at: float = 0.0
    valid_until: float = 0.0
    lost_s: float = 0.0
    lag_s: float = 0.0


class FleetDashboard:
    def __init__(self, title: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._title, self._clock = title, clock
        self._rows: OrderedDict[str, _Row] = OrderedDict()  # the most recently active last
        self._workers: dict[str, bool] = {}  # whether each is online
        self._is_connected = False
        self.is_dirty = True

    def set_connected(self, is_connected: bool) -> None:
        self._is_connected, self.is_dirty = is_connected, True
        if not is_connected:
            for worker in list(self._workers):
                self.set_worker_status(worker, b"")

    def set_worker_status(self, worker: str, status: bytes) -> None:
        """An empty status removes the worker. Only an online worker's accepts hold."""
        self._workers.pop(worker, None)
        if status and len(self._workers) < _MAX_WORKERS:
            self._workers[worker] = status == b"online"
        for row in self._rows.values():
            if status != b"online" and row.result_reply and row.result_reply.worker == worker:
                row.valid_until = 0.0
        self.is_dirty = True

    def add_reply(self, reply: ReceivedReply) -> None:
        name, event, now = str(reply.address), reply.event, self._clock()
        row = self._rows.setdefault(name, _Row())
        self._rows.move_to_end(name)
        if len(self._rows) > _MAX_GATEWAYS:
            self._rows.popitem(last=False)
        row.lag_s, self.is_dirty = reply.lag_s, True
        if isinstance(event, Score):
            row.trace.append(event.log_bf)
        elif isinstance(event, Gap):
            row.lost_s += event.lost_s
        elif isinstance(event, Decision | Lapse | Error):
            if not isinstance(event, Error):
                row.valid_until = now + reply.valid_for_s
            # The error before a refusal is the more specific of the two.
            if not (isinstance(row.result, Error) and event.reason == "refused"):
                row.result, row.result_reply, row.result_at = event, reply, now

    def render(self, width: int, height: int) -> RenderableType:
        console, max_line_count = Console(width=width), max(height - _HEADER_LINE_COUNT, 2)
        rows = list(self._rows.items())[1 - max_line_count :]
        while True:  # long names wrap onto further lines
            table = self._create_table(sorted(rows), width)
            line_count = len(console.render_lines(table))
            if line_count <= max_line_count or len(rows) == 1:
                break
            rows = rows[-max(len(rows) * max_line_count // line_count, 1) :]
        state = f"{len(self._rows)} gateways" if self._is_connected else "connecting"
        if len(rows) < len(self._rows):
            state += f", the {len(rows)} latest shown"
        title = Text(f"{sanitize_text(self._title)} · {state}", "bold", no_wrap=True)
        return Group(title, self._format_workers(), table)

    def _format_workers(self) -> Text:
        online = sorted(name for name, is_online in self._workers.items() if is_online)
        offline = sorted(self._workers.keys() - set(online))
        parts = []
        if not self._is_connected:
            parts.append(Text("the broker is unreachable", "bold red"))
        elif not online:
            parts.append(Text("no worker is online", "bold red"))
        if offline:
            parts.append(Text(sanitize_text(f"offline: {', '.join(offline)}"), "bold red"))
        if online:
            parts.append(Text(sanitize_text(f"online: {', '.join(online)}"), "green"))
        return Text(" · ", no_wrap=True, overflow="ellipsis").join(parts)

    def _create_table(self, rows: list[tuple[str, _Row]], width: int) -> Table:
        table = Table(box=None, header_style="bold", padding=(0, 1, 0, 0), pad_edge=False)
        for heading in ("gateway", "claimed", "result"):
            table.add_column(heading, overflow="fold")
        for heading in ("reason", "age", "score", "lost", "lag"):
            table.add_column(heading, no_wrap=True)
        trace_width = min(width - _MIN_TRACE_SCREEN_WIDTH, _MAX_TRACE_WIDTH)
        now = self._clock()
        for name, row in rows:
            claimed_name = row.result_reply.claimed_name if row.result_reply else None
            table.add_row(
                Text(sanitize_text(name)),
                Text(sanitize_text(claimed_name)) if claimed_name else Text("-", "dim"),
                _format_result(row, now),
                Text(sanitize_text(row.result.reason) if row.result is not None else ""),
                _format_age(now - row.result_at) if row.result is not None else "",
                Text(_format_trace(row, trace_width), "cyan"),
                Text(f"{row.lost_s:.1f}s", "red") if row.lost_s else Text("-", "dim"),
                f"{row.lag_s * 1000:.0f}ms",
            )
        return table


def _format_result(row: _Row, now: float) -> Text:
    """The speaker's name is highlighted only while the accept holds."""
    result = row.result
    if result is None:
        return Text()
    word = result.verdict if isinstance(result, Decision) else result.event
    if word not in ("accept", "lapse"):
        return Text(word, lines.VERDICT_STYLES.get(word, "red"))
    name = lines.format_speaker(result.speaker)
    if word == "accept" and now < row.valid_until:
        return Text(f"accept {name}", "bold green")
    return Text(f"{'expired' if word == 'accept' else word} {name}", "dim")


def _format_trace(row: _Row, trace_width: int) -> str:
    if not row.trace:
        return ""
    trace = list(row.trace)[-trace_width:] if trace_width > 0 else []
    sparkline = drawing.draw_sparkline(0.5 + value / (2 * _TRACE_RANGE) for value in trace)
    return f"{row.trace[-1]:+.1f} {sparkline}".rstrip()


def _format_age(age_s: float) -> str:
    for unit, unit_s in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if age_s >= unit_s:
            return f"{age_s // unit_s:.0f}{unit}"
    return f"{age_s:.0f}s"
