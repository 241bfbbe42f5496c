"""Drawing a dashboard on the terminal's alternate screen."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from rich.console import Console, RenderableType
from rich.live import Live

_FRAME_S, _IDLE_FRAME_S = 0.1, 2.0


class Dashboard(Protocol):
    is_dirty: bool

    def render(self, width: int, height: int) -> RenderableType: ...


@asynccontextmanager
async def show_dashboard(console: Console, dashboard: Dashboard) -> AsyncIterator[None]:
    """Drawing costs more than scoring, so it waits for a change, a resize or the idle refresh."""

    async def refresh_forever(live: Live) -> None:
        drawn_at, drawn_size = 0.0, None
        while True:
            now, size = time.monotonic(), console.size
            if dashboard.is_dirty or size != drawn_size or now - drawn_at >= _IDLE_FRAME_S:
                dashboard.is_dirty, drawn_at, drawn_size = False, now, size
                live.update(dashboard.render(*size), refresh=True)
            await asyncio.sleep(_FRAME_S)

    with Live(console=console, screen=True, auto_refresh=False) as live:
        refresh_task = asyncio.create_task(refresh_forever(live))
        try:
            yield
        finally:
            if not refresh_task.cancel():
                refresh_task.result()
