"""The stream dashboard in tmux, and rendered at various sizes."""

import io
import re
import shlex
import subprocess

import pytest
from rich.console import Console

import streamverify as sv
from streamverify.dashboard.monitor import Monitor
from streamverify.dashboard.plot import TimeAxis, TracePoint, draw_plot, draw_turns
from streamverify.events import Turn
from tests.support import COMMAND, RATE, create_silence, find_program, get_voice, wait_until


@pytest.fixture
def tmux(tmp_path):
    def run_tmux(*arguments):
        options = ["-u", "-f", "/dev/null", "-S", tmp_path / "tmux"]
        return subprocess.check_output([find_program("tmux"), *options, *arguments], text=True)

    yield run_tmux
    run_tmux("kill-server")


def render_text(dashboard, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(dashboard.render(width, height))
    return console.file.getvalue()


def feed_monitor(monitor, processor, samples):
    for start in range(0, samples.size, RATE // 25):
        chunk = sv.Chunk(samples[start : start + RATE // 25])
        events = processor.feed(chunk.samples)
        monitor.update_input(chunk)
        for event in events:
            monitor.add_event(event)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_listen_draws_resizes_and_restores_the_terminal(tmux, store, wav, no_color):
    listen = shlex.join([*COMMAND, "listen", "--input", str(wav(get_voice("ada", 60)))])
    script = f"trap : INT; env -u COLUMNS -u LINES NO_COLOR={no_color} {listen}; echo exit $?"
    tmux("new-session", "-d", "-x", "80", "-y", "24", f"{script}; sleep 60")

    def wait_for_screen(text, *flags):
        return wait_until(lambda: text in (screen := tmux("capture-pane", "-p", *flags)) and screen)

    screen = wait_for_screen("ACCEPT  ada")
    for text in ("1 impostor in 100", "log Bayes factor", "turns", "Speakers", "background", "lag"):
        assert text in screen
    assert re.search("[\u2801-\u28ff]", screen)
    has_color = bool(re.search(r"\x1b\[(\d+;)*3[1-7]m", wait_for_screen("ACCEPT", "-e")))
    assert has_color != bool(no_color)
    tmux("resize-window", "-x", "120", "-y", "35")
    wait_for_screen("─" * 118)
    tmux("send-keys", "C-c")
    assert "Traceback" not in wait_for_screen("exit 130")
    assert tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]


def test_verify_leaves_its_plot_warnings_and_verdict_on_the_screen(tmux, store, wav):
    path = wav(get_voice("ada", 1.5))
    path.write_bytes(path.read_bytes()[:20_000])
    verify = shlex.join([*COMMAND, "verify", "ada", str(path)])
    tmux("new-session", "-d", "-x", "200", "-y", "40", f"{verify}; echo exit $?; sleep 60")
    screen = wait_until(lambda: "exit 3" in (text := tmux("capture-pane", "-p")) and text)
    for text in (
        "it is truncated",
        "UNDECIDED  ada",
        "hint: speak for",
        "undecided ada: there was",
    ):
        assert text in screen


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (40, 10), (8, 3)])
def test_every_size_fits_and_names_stay_text(model, profiles, size):
    listener = sv.Listener(model, {"[b]\x1b[2J李": profiles["ada"]}, sample_rate=RATE)
    monitor = Monitor("listen", listener)
    assert len(render_text(monitor, *size).splitlines()) <= size[1]
    feed_monitor(monitor, listener, get_voice("ada"))
    for event in listener.drain():
        monitor.add_event(event)
    screen = render_text(monitor, *size)
    assert len(screen.splitlines()) <= size[1]
    assert "\x1b" not in screen
    assert "✓[b]" in screen or size[0] < 40


def test_headline_and_thresholds_follow_the_attempt(model, profiles):
    verifier = sv.Verifier(model, profiles["ada"], sample_rate=RATE, false_accept=0.001)
    monitor = Monitor("verify", verifier)
    assert "Waiting for speech" in render_text(monitor)
    feed_monitor(monitor, verifier, create_silence(0.6))
    assert "Every sample is zero" in render_text(monitor)
    samples, open_screens = get_voice("ada", 20), []
    while verifier.decision is None:
        if snapshot := verifier.get_snapshot():
            open_screens.append((render_text(monitor, 80, 60), snapshot))
        feed_monitor(monitor, verifier, samples[:1_280])
        samples = samples[1_280:]
    assert "accept" not in open_screens[0][0]  # too little speech for any threshold
    screen, snapshot = open_screens[-1]
    assert re.match(r" LISTENING  .* ada: the evidence is \S+ to 1 for\s+Waiting for more", screen)
    for label, value in (("at end", snapshot.final_accept), ("reject", snapshot.thresholds.reject)):
        assert f"{label}{value:+6.1f}" in screen
    assert render_text(monitor).startswith(" ACCEPT  ada")


def test_each_threshold_is_drawn_only_while_it_applied():
    trace = [
        TracePoint(0, -1, {}),
        TracePoint(2, -1, {"accept": 3}),
        TracePoint(4.5, -1, {"accept": 7}),
        TracePoint(7.5, -1, {}),
    ]
    rows = [row[13:] for row in draw_plot(trace, TimeAxis(0, 10, 10), 11).plain.splitlines()]
    assert [row for row in rows if "╌" in row] == ["    ╌╌╌╌  ", "  ╌╌      "]


def test_turns_are_aligned_with_the_time_axis():
    turns = [Turn(4, "ada", 1, 4, 0.97, True), Turn(9, None, 5, 9, 0.8, False)]
    row = draw_turns(turns, TimeAxis(0, 10, 50)).plain[13:]
    assert (row.index("▏✓ada 97%"), row.index("▏nobody known 80%")) == (5, 25)
