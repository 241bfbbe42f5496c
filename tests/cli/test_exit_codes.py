"""No failure of `verify` exits with 0, 1 or 3, which scripts read as verdicts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audio.builders import build_wav
from tests.support import (
    COMMAND,
    convert_to_pcm,
    create_silence,
    get_voice,
    parse_json_lines,
    run_cli,
    wait_until,
)


def run_patched(patch, *arguments):
    """Run the command after `patch`, in which `fail(error)` is a function that raises `error`."""
    script = f"""
import streamverify as sv, typer
from streamverify.cli import main
def fail(error):
    def raise_error(*arguments, **options):
        raise error
    return raise_error
{patch}
main.main()"""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("target", "error", "expected_code"),
    [
        ("Store.profile", "EOFError", 2),
        ("Store.profile", "typer.Abort", 2),
        ("Store.profile", "SystemExit(0)", 2),
        ("Store.profile", "SystemExit(3)", 2),
        ("Store.profile", "typer.Exit(0)", 2),
        ("Store.profile", "MemoryError", 2),
        ("Store.profile", "KeyboardInterrupt", 130),
        ("Verifier.feed", "ZeroDivisionError", 2),
        ("Store.is_enrolled", "sv.StoreError('locked')", 2),
    ],
)
def test_exception_is_no_verdict(store, ada_wav, target, error, expected_code):
    result = run_patched(f"sv.{target} = fail({error})", "verify", "ada", ada_wav)
    assert result.returncode == expected_code, result.stderr
    assert "accept ada" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify -h {wav}", "put -- before"),
        ("verify --help {wav}", "put -- before"),
        ("compare --help {wav}", "put -- before"),
        ("verify -- --help {wav}", "--help"),
        ("verify adda {wav}", "did you mean ada?"),
        ("verify ada {text}", "not audio"),
        ("verify ada {wav} --channel 2", "no channel 2"),
        ("verify ada {wav} --model {text}", "damaged"),
        ("verify ada {wav} --store {text}", "not a database"),
        ("verify ada {wav} --store {text}.db", "text.db"),
        ("verify ada {wav} --false-accept 0.00001", "supports"),
        ("verify ada {wav} --feature-mapping", "no contexts"),
        ("listen --input {wav} --out {wav}", ".rttm"),
        ("enroll a\x1b[2J {wav}", "control characters"),
    ],
)
def test_invalid_argument_gives_one_error_line(store, ada_wav, tmp_path, arguments, message):
    (tmp_path / "text").write_text("text\n" * 500)
    words = (word.format(wav=ada_wav, text=tmp_path / "text") for word in arguments.split())
    (line,) = run_cli(*words, code=2).stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert "\x1b" not in line
    assert not (tmp_path / "text.db").exists()


def test_lone_help_option_succeeds():
    assert "Usage" in run_cli("verify", "--help").stdout


def test_json_error_follows_the_option_and_not_a_name(store, ada_wav):
    (event,) = parse_json_lines(run_cli("verify", "nobody", ada_wav, "--json", code=2).stdout)
    assert (event["event"], event["reason"]) == ("error", "failed")
    assert run_cli("verify", "--", "--json", ada_wav, code=2).stdout == ""


def test_error_during_scoring_is_one_line(store):
    data = bytearray(build_wav(create_silence(4), rate=48_000, bits=32))
    data[20], data[-4:] = 3, b"\0\0\xc0\x7f"  # float samples that end in a NaN
    assert len(run_cli("verify", "ada", "-", input=data, code=2).stderr.splitlines()) == 1


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_closed_or_full_output_is_an_error(store, ada_wav, options):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "verify", "ada", ada_wav, *options]
    with Path("/dev/full").open("wb") as full:
        assert subprocess.run(command, stdout=writer, stderr=subprocess.DEVNULL).returncode == 2
        assert subprocess.run(command, stdout=full, stderr=full).returncode == 2
    os.close(writer)


def test_failed_adaptation_save_keeps_the_accept(store, wav):
    patch = "sv.Store.adapt = fail(sv.StoreError('disk full'))"
    result = run_patched(patch, "verify", "ada", wav(get_voice("ada", 20)), "--adapt")
    assert result.returncode == 0
    assert "warning: the adaptation of ada was not saved: disk full" in result.stderr


def test_speaker_deleted_during_the_attempt_is_not_accepted(store, spawn, tmp_path):
    os.mkfifo(tmp_path / "audio")
    command = [*COMMAND, "verify", "ada", tmp_path / "audio", "--rate", 16_000]
    process = spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with (tmp_path / "audio").open("wb") as pipe:  # opens once the profile is loaded
        store.delete("ada")
        pipe.write(convert_to_pcm(get_voice("ada")).tobytes())
    stdout, stderr = process.communicate()
    assert (process.returncode, "accept" in stdout) == (2, False)
    assert "deleted" in stderr


@pytest.mark.parametrize("prefix", [b"", b"OggS" + bytes(20)], ids=["no bytes", "partial header"])
def test_timeout_interrupts_the_wait_for_a_header(store, spawn, prefix):
    command = [*COMMAND, "verify", "ada", "-", "--timeout", 0.2, "--json"]
    process = spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdin.write(prefix)
    assert process.wait(60) == 3
    assert parse_json_lines(process.stdout.read())[-1]["reason"] == "timeout"


@pytest.mark.parametrize(("number", "expected_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signal_interrupts_the_wait_for_a_header(store, spawn, tmp_path, number, expected_code):
    os.mkfifo(tmp_path / "audio")
    process = spawn(*COMMAND, "verify", "ada", tmp_path / "audio")
    with (tmp_path / "audio").open("wb", buffering=0) as pipe:
        pipe.write(b"OggS" + bytes(20))
        process.send_signal(number)
        wait_until(lambda: process.poll() is not None)
    assert process.returncode == expected_code
