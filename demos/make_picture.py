"""Draw the README's picture: the dashboard, part of the way through the demo's conversation."""

import io
import re
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

import streamverify as sv
from streamverify.cli.demo import VOICES
from streamverify.dashboard.monitor import Monitor

WIDTH, HEIGHT, DURATION_S = 92, 24, 12.5

model = sv.load_model("default")
profiles = {
    name: model.enroll(*sv.read_audio(VOICES / f"{name.lower()}-enrol.opus"))
    for name in ("Ada", "Ben")
}
samples, rate = sv.read_audio(VOICES / "conversation.opus")
listener = sv.Listener(model, profiles, sample_rate=rate)
monitor = Monitor("listen", listener)
for start in range(0, int(DURATION_S * rate), rate // 25):
    chunk = sv.Chunk(samples[start : start + rate // 25])
    events = listener.feed(chunk.samples)
    monitor.update_input(chunk)
    for event in events:
        monitor.add_event(event)

console = Console(file=io.StringIO(), width=WIDTH, height=HEIGHT, record=True, force_terminal=True)
console.print(monitor.render(WIDTH, HEIGHT))
output_path = Path(__file__).parents[1] / "docs" / "images" / "dashboard.svg"
svg = console.export_svg(title="streamverify listen", theme=MONOKAI)
# Rich's web fonts would make each reader's browser call another site.
output_path.write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S))
