"""Guiding someone through a spoken enrolment."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from streamverify.audio.quality import SILENCE_DBFS
from streamverify.dashboard.drawing import draw_bar, draw_level_meter
from streamverify.model.enrollment_stream import EnrollmentProgress

PASSAGE = (
    "On the first cold morning of the year, I walked down to the harbour to watch the boats come "
    "in. The air smelled of salt and engine oil, and a few gulls were arguing over a crust of "
    "bread. A woman in a yellow jacket showed me her catch: six large crabs, some mackerel, and "
    "one very surprised octopus. We talked about the weather, as usual, and then I bought enough "
    "fish for Thursday and took the long way home, through the park and over the old stone bridge."
)


class Guide:
    def __init__(self, title: str, target_s: float) -> None:
        self._title, self._target_s = title, target_s
        self.update(EnrollmentProgress(0.0, 0.0, False, ""), SILENCE_DBFS)

    def update(self, progress: EnrollmentProgress, level_dbfs: float) -> None:
        self._progress, self._level_dbfs, self.is_dirty = progress, level_dbfs, True

    def render(self, width: int, height: int) -> RenderableType:
        progress, bar_width = self._progress, max(min(width - 32, 50), 5)
        duration = f" {progress.speech_s:4.1f} of {self._target_s:g} s\n"
        body = Group(
            Text("Read this aloud in your everyday voice, or say anything you like:\n", "dim"),
            Text(PASSAGE + "\n", "bold"),
            Text.assemble("level  ", draw_level_meter(self._level_dbfs, bar_width)),
            Text.assemble("speech ", draw_bar(progress.fraction, bar_width, "cyan"), duration),
            Text(progress.advice, "bold yellow"),
        )
        return Panel(
            body, title=Text(self._title), title_align="left", padding=(1, 2), width=min(width, 90)
        )
