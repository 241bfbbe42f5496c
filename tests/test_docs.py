"""The manual's `sh` and `python` examples run, and its links resolve.

`console` blocks need a broker or a corpus; the MQTT and training tests run those commands.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main

import streamverify as sv
from streamverify.cli.main import app
from streamverify.events import REASONS
from tests.audio.builders import convert_file
from tests.support import ROOT, get_enrollment_audio, get_voice

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return {page.name: blocks for page in PAGES if (blocks := pattern.findall(page.read_text()))}


def read_page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.fixture
def example_directory(wav, tmp_path):
    """Holds the recordings that the examples name."""
    wav(get_enrollment_audio("ada"), "ada.wav")
    wav(get_voice("ada", 10, 30), "talk-by-ada.flac")
    wav(get_enrollment_audio("ben"), "talk-by-ben.wav")
    wav(np.concatenate([get_voice("ada"), get_voice("ben")]), "talk.mp3")
    wav(np.stack([get_voice("ben"), get_voice("ada")], axis=1), "call.wav")
    convert_file(wav(get_voice("ada")), "visitor.m4a")
    return tmp_path


@pytest.mark.parametrize(
    "script",
    [b for blocks in find_code_blocks("sh").values() for b in blocks if not b.startswith("make")],
    ids=lambda script: script.split()[-1],
)
def test_shell_examples(example_directory, script):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path}
    subprocess.run(["bash", "-ec", script], cwd=example_directory, env=environment, check=True)


@pytest.mark.parametrize("page", find_code_blocks("python"))
def test_python_examples(example_directory, page):
    command = [sys.executable, "-c", "\n".join(find_code_blocks("python")[page])]
    assert "accept" in subprocess.check_output(command, cwd=example_directory, text=True)


@pytest.mark.parametrize("demo", ["api.py", "websocket.py"])
def test_demos(example_directory, demo):
    command = [sys.executable, ROOT / "demos" / demo, "ada.wav", "visitor.m4a"]
    assert "accept (match)" in subprocess.check_output(command, cwd=example_directory, text=True)


def test_reasons_are_documented_as_defined():
    rows = [f"| `{key}` | {text[0].upper()}{text[1:]}. |" for key, text in REASONS.items()]
    assert [row for row in rows if row not in read_page("api.md")] == []


def test_every_public_name_is_documented():
    page = read_page("api.md")
    assert [name for name in sv.__all__ if not re.search(rf"[`.]{name}\b", page)] == []


def test_every_command_is_documented():
    page, commands = read_page("cli.md"), typer.main.get_command(app).commands
    assert [name for name in commands if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def read_table_cell(page, row_name, column):
    """The cell of the page's first table that has such a row and column."""
    for table in re.findall(r"(?:^\|.*\n)+", read_page(page), re.MULTILINE):
        header, _, *rows = (
            [cell.strip() for cell in line.split("|")] for line in table.splitlines()
        )
        for row in rows:
            if row[1] == row_name and column in header:
                return row[header.index(column)].split()[0]
    raise LookupError(f"{page} has no {column!r} for {row_name!r}")


def test_the_readmes_figures_agree_with_their_pages():
    readme = (ROOT / "README.md").read_text()
    rows = re.findall(r"^\|.*\(`([\w-]+)`\) \| (.*) \| (.*) \| (.*) \|$", readme, re.MULTILINE)
    assert len(rows) >= 6
    columns = "Impostors accepted %", "Claimants accepted %", "EER %"
    for name, default, pretrained, cosine in rows:
        for page, cell in (("accuracy.md", default), ("pretrained.md", pretrained)):
            assert cell.split(" / ") == [read_table_cell(page, name, column) for column in columns]
        if cosine.strip():
            assert cosine == read_table_cell("pretrained.md", name, "EER % of CAM++ alone")
    ratio = read_table_cell("speed.md", "`default`, 30 s clip, against Resemblyzer", "Measured")
    assert f"{ratio} times as fast as Resemblyzer" in readme
    stream_count = re.search(r"serves (\d+) live", readme)[1]
    assert (
        read_table_cell("speed.md", f"{stream_count}, in 64 ms messages", "Lost audio or shed")
        == "0"
    )
