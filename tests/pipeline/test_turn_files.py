import html
import re
import subprocess

import pytest
from pyannote.database.util import load_rttm

from streamverify.events import Turn
from streamverify.pipeline.turn_files import TurnFile
from tests.support import find_program

NAMES = ["Ada L", "Ada_L", "unknown", None, "NA", "007", '"Zoë', "<b>x</b> &amp; {\\an8} -->", "李"]
TURNS = [
    Turn(3_600 + index, name, 3_599 + index, 3_599.75 + index, 0.9, verified=False)
    for index, name in enumerate(NAMES)
]


def test_pyannote_reads_one_label_per_speaker(tmp_path):
    TurnFile(tmp_path / "out.RTTM", "my call").write(TURNS)
    tracks = list(load_rttm(tmp_path / "out.RTTM")["my_call"].itertracks(yield_label=True))
    assert [(s.start, s.end) for s, _, _ in tracks] == [(t.start_s, t.end_s) for t in TURNS]
    assert [label for _, _, label in tracks] == [
        "Ada_L_",
        "Ada_L",
        "unknown_",
        "unknown",
        "NA_",
        "007",
        "_Zoë",
        "<b>x</b>_&amp;_{\\an8}_-->",
        "李",
    ]


def test_webvtt_escapes_names(tmp_path):
    TurnFile(tmp_path / "out.vtt").write(TURNS)
    header, *cues = (tmp_path / "out.vtt").read_text().strip().split("\n\n")
    assert (header, cues[1]) == ("WEBVTT", "01:00:00.000 --> 01:00:00.750\n<v Ada_L>Ada_L")
    captions = [re.fullmatch(r"\S+ --> \S+\n<v [^<>]+>([^<>]+)", cue)[1] for cue in cues]
    assert list(map(html.unescape, captions)) == [name or "(unknown)" for name in NAMES]


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_ffmpeg_shows_each_name_as_text(tmp_path, suffix):
    TurnFile(tmp_path / f"out.{suffix}").write(TURNS)
    command = [find_program("ffmpeg"), "-v", "error", "-i", tmp_path / f"out.{suffix}"]
    subtitles = subprocess.check_output([*command, "-f", "ass", "-"], text=True)
    cues = [line for line in subtitles.splitlines() if line.startswith("Dialogue")]
    assert len(cues) == len(TURNS)
    assert cues[1].startswith("Dialogue: 0,1:00:00.00,1:00:00.75,")
    assert "<b>x</b> &amp;" in cues[7].replace("\u2060", "")
    assert "{\\an8}" not in cues[7]
