"""`speakers` and `history`."""

import csv
import io
import json
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from typer.testing import CliRunner

import streamverify as sv
from streamverify.cli.history import parse_time
from streamverify.cli.main import app
from streamverify.store import HistoryRecord, StoreNotFoundError
from tests.store.helpers import corrupt_blobs, create_adaptation, get_short_recordings
from tests.support import RATE, ROOT, get_voice, parse_json_lines, run_cli


def invoke(*arguments):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def create_record(**values):
    defaults = {"time": time.time(), "verdict": "undecided", "reason": "inconclusive"}
    return HistoryRecord(**defaults | {"gateway": "home/door"} | values)


@pytest.mark.parametrize(
    "command",
    [
        "history",
        "speakers list",
        "speakers show ada",
        "speakers evaluate",
        "speakers rename ada eve",
        "speakers set-sites ada all",
        "speakers delete ada",
        "speakers rollback ada",
        "speakers export backup",
    ],
)
def test_a_mistyped_store_is_an_error_and_is_not_created(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreNotFoundError):
        invoke(*command.split(), "--store", "mistyped/speakers.db")
    assert not any(tmp_path.iterdir())


def test_a_new_installation_lists_nobody(tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMVERIFY_STORE")
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / name)
    assert "Nobody is enrolled" in invoke("speakers", "list")
    assert not any(tmp_path.iterdir())


def test_editing_and_moving_speakers(any_store, tmp_path):
    assert "ada to Eve" in invoke("speakers", "rename", "ADA", "Eve")
    assert "hq, annex" in invoke("speakers", "set-sites", "eve", "hq", "annex")
    assert "Deleted ben" in invoke("speakers", "delete", "ben")
    invoke("speakers", "export", tmp_path / "backup")
    with pytest.raises(sv.StoreError, match="--replace"):
        invoke("speakers", "import", tmp_path / "backup")
    invoke("speakers", "import", tmp_path / "backup", "--store", tmp_path / "other.db")
    for store_options in ([], ["--store", tmp_path / "other.db"]):
        (row,) = parse_json_lines(invoke("speakers", "list", "--json", *store_options))
        assert (row["name"], row["sites"], row["has_audio"]) == ("Eve", ["hq", "annex"], True)


def test_no_command_prints_the_password(postgres_server, postgres_url, export_path, monkeypatch):
    sv.Store(postgres_url).close()
    monkeypatch.setenv("STREAMVERIFY_STORE", postgres_url)
    results = [
        run_cli("speakers", "list"),
        run_cli("speakers", "list", "--help"),
        run_cli("history", "--json", "--store", f"{postgres_url}_missing", code=2),
    ]
    assert "postgresql://tester@127.0.0.1" in results[0].stdout
    assert not any(postgres_server.password in r.stdout + r.stderr for r in results)


def test_listing_loads_no_numerical_library(store):
    script = (
        "import sys; from streamverify.cli.main import app;"
        "[app(c, standalone_mode=False) for c in (['speakers', 'list'], ['history'])];"
        "assert not {'numpy', 'numba', 'psycopg'} & sys.modules.keys()"
    )
    assert "ada" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_listing_describes_the_selected_model(model, paper_model, store):
    store.enroll("cy", model, get_short_recordings(), keep_audio=False)
    adapted_s = store.adapt(create_adaptation(model, store.profile("ada", model))).adapted_s
    store.profile("ada", paper_model)
    for model_name, expected in {"default": (adapted_s, False), "paper": (0, True)}.items():
        ada, _, cy = parse_json_lines(invoke("speakers", "list", "--json", "--model", model_name))
        assert (ada["adapted_s"], cy["should_reenroll"]) == expected
    assert "Enrolling again would help cy" in invoke("speakers", "list", "--model", "paper")
    assert f"Removed {adapted_s:.1f} s" in invoke("speakers", "rollback", "ada")


def test_a_released_store_is_listed(store_path):
    shutil.copy(ROOT / "tests" / "fixtures" / "released" / "speakers.db", store_path)
    ada, ben = parse_json_lines(invoke("speakers", "list", "--json"))
    assert (ada["sites"], ben["adapted_s"]) == (["home"], pytest.approx(7.8))


def test_show_advises_on_the_enrollment_and_the_history(model, store):
    store.enroll("cy", model, [(np.clip(get_voice("cy", 8) * 30, -1, 1), RATE)], sites="hq")
    store.record_history(
        [
            create_record(speaker="cy", cause="wrong_site"),
            *[create_record(speaker="cy", gateway="hq/lift", speech_s=0.9)] * 3,
            *[create_record(speaker="cy", gateway="hq/yard", speech_s=3)] * 3,
            create_record(speaker="cy", gateway="hq/desk", verdict="accept", reason="match"),
        ]
    )
    report = json.loads(invoke("speakers", "show", "CY", "--json"))
    assert (report["band"], report["sites"]) == ("wide", ["hq"])
    assert report["verdict_counts"] == {"undecided": 7, "accept": 1}
    assert "clipping" in report["recordings"][0]["causes"]
    expected_phrases = [
        "home/door, 1 of 1 attempts failed: the speaker is enrolled, but not at",
        "speak for longer",
        "add a recording made at that gateway",
        "Add more speech",
        "recording 1 is clipping",
        "another day",
    ]
    text = invoke("speakers", "show", "cy")
    for advice, phrase in zip(report["advice"], expected_phrases, strict=True):
        assert phrase in advice and advice in text


def test_show_names_a_damaged_recording(store):
    corrupt_blobs(store, "recordings", "ada")
    assert "a recording of ada is damaged" in invoke("speakers", "show", "ada")


def test_history_as_a_table_and_as_json(any_store):
    now = time.time()
    any_store.record_history(
        [create_record(time=now - 7_200, speaker="ada", verdict="accept", log_bf=4.25)]
        + [create_record(claimed_name="[bold]adda", cause="unknown_name")] * 60
    )
    table = invoke("history")
    assert table.count("[bold]adda") == 50 and "unknown_name: the claimed name" in table
    assert len(parse_json_lines(invoke("history", "--json", "--since", "1h"))) == 60
    (row,) = parse_json_lines(invoke("history", "--json", "--until", "90m", "--speaker", "ADA"))
    assert datetime.fromisoformat(row["time"]).timestamp() == pytest.approx(now - 7_200, abs=0.01)
    assert (row["verdict"], row["log_bf"], row["gateway"]) == ("accept", 4.25, "home/door")
    assert "No recorded" in invoke("history", "--verdict", "accept", "--gateway", "office")


def test_names_stay_text_in_csv(store):
    names = ["=1+1", "+1", "-1", "@x", "＝1", "007", 'a,"b"', "李明"]
    store.record_history([create_record(claimed_name=name, log_bf=-2.5) for name in names])
    text = run_cli("history", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["claimed_name"] for row in rows] == [f"'{name}" for name in names[:6]] + names[6:]
    assert rows[0]["log_bf"] == "-2.5" and datetime.fromisoformat(rows[0]["time"]).tzinfo == UTC


def test_times_are_local_unless_they_have_an_offset():
    assert parse_time("2026-05-17 18:30") == datetime(2026, 5, 17, 18, 30).timestamp()
    assert parse_time("2026-05-17t18:30z") == datetime(2026, 5, 17, 18, 30, tzinfo=UTC).timestamp()
    assert 22 < (parse_time("Today") - parse_time("yesterday")) / 3_600 < 26
    for text in ("17/05/2026", "1..2h", "9" * 30 + "d"):
        with pytest.raises(sv.StreamVerifyError, match="not a time"):
            parse_time(text)
