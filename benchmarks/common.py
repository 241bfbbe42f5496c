"""Where the benchmarks find data and cache their results, and how they print."""

import os
import sys
from pathlib import Path

from streamverify.evaluation.corpus import group_by, read_corpus

ROOT = Path(__file__).parents[1]
SPEECH = Path(os.environ.get("STREAMVERIFY_SPEECH", ROOT.parent / "shared" / "speech"))
WORK = Path(os.environ.get("STREAMVERIFY_BENCHMARKS", ROOT / "build" / "benchmarks"))
HELD_OUT = (ROOT / "benchmarks" / "held-out.txt").read_text().split()
SETS = ("session", "room", "household", "talkative", "phone")
COMMAND = [str(Path(sys.executable).with_name("streamverify"))]
RESEMBLYZER = [ROOT / "build/resemblyzer/bin/python", ROOT / "benchmarks/resemblyzer_peer.py"]


def group_sessions(split):
    """A split of the speech directory, as recordings by (speaker, session)."""
    recordings = read_corpus(SPEECH / "manifest.tsv", [split])
    return group_by(recordings, lambda recording: (recording.speaker, recording.session))


def read_session_pairs(count, skip=0):
    """Two long sessions of each of some speakers."""
    speakers = group_by(read_corpus(SPEECH / "manifest.tsv", ["dev"]), lambda r: r.speaker)
    pairs = [sorted(files, key=lambda r: -r.path.stat().st_size)[:2] for files in speakers.values()]
    selected = [pair for pair in pairs if len(pair) == 2][skip : skip + count]
    return [(first.read(), later.read()) for first, later in selected]


def print_table(header, rows):
    """A Markdown table, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
