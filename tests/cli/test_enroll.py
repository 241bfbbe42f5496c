"""`enroll`: its refusals and warnings, and the guided recording on a terminal."""

import os
import pty
import select
import signal
import subprocess
import termios
import time

import numpy as np
import pytest

import streamverify as sv
from tests.support import (
    COMMAND,
    create_silence,
    find_program,
    get_enrollment_audio,
    get_voice,
    run_cli,
)

SUGGESTION = "streamverify models install campplus"


def list_speech_s(store_path):
    with sv.Store(store_path) as store:
        return {speaker.name: speaker.speech_s for speaker in store.speakers()}


def read_until(descriptor, text, timeout_s=60):
    """A terminal's output, up to `text`."""
    output, deadline = b"", time.monotonic() + timeout_s
    while text.encode() not in output:
        assert select.select([descriptor], [], [], deadline - time.monotonic())[0], output[-999:]
        output += os.read(descriptor, 65_536)
    return output.decode(errors="replace")


@pytest.fixture
def play(sound_server, spawn, wav):
    return lambda samples: spawn(find_program("paplay"), "-d", "mic", wav(samples, "played.wav"))


def test_another_voice_is_added_only_by_force(store, store_path, wav):
    other, before = wav(np.r_[create_silence(30), get_voice("cy")]), list_speech_s(store_path)
    message = run_cli("enroll", "ada", other, "--add", code=2).stderr
    assert f"does not match the enrolled speaker speaks in {other} at 30." in message
    assert "--force" in message
    assert list_speech_s(store_path) == before
    run_cli("enroll", "ada", other, "--add", "--force")
    assert list_speech_s(store_path)["ada"] > before["ada"] + 5


def test_one_channel_of_a_call_is_enrolled_and_matched(store, wav):
    silence = create_silence(10)
    sides = np.r_[get_voice("cy", 10), silence], np.r_[silence, get_voice("ben", 10)]
    messages = run_cli("enroll", "caller", wav(np.stack(sides, axis=1)), "--channel", 2).stderr
    assert "caller sounds like ben, who is already enrolled" in messages
    assert SUGGESTION not in messages


def test_a_first_enrollment_warns_of_faults_and_suggests_the_encoder(wav):
    clipped = wav((4 * get_enrollment_audio("ada")).clip(-1, 1))
    messages = run_cli("enroll", "ada", clipped).stderr
    assert f"{clipped} is clipping" in messages
    assert messages.count(SUGGESTION) == 1
    assert "--add or --replace" in run_cli("enroll", "ada", clipped, code=2).stderr


def test_progress_is_printed_without_a_terminal(play, spawn, store_path):
    command = *COMMAND, "enroll", "ada", "--seconds", 4
    process = spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "Read this aloud" in read_until(process.stderr.fileno(), "every sample is zero")
    play(get_voice("ada", 20))
    stdout, stderr = process.communicate(timeout=60)
    assert b"3 of 4 s of speech" in stderr and b"Enrolled ada" in stdout
    assert list_speech_s(store_path)["ada"] == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize(("answer", "exit_code"), [(b"y\n", 0), (b"n\n", 130)])
def test_ctrl_c_offers_to_keep_the_speech(play, spawn, store_path, answer, exit_code):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = spawn(*COMMAND, "enroll", "ada", env=os.environ | {"TERM": "xterm"}, **streams)
    assert "On the first cold morning" in read_until(controller, "every sample is zero")
    play(get_voice("ada", 20))
    read_until(controller, " 4.")
    process.send_signal(signal.SIGINT)
    read_until(controller, "recorded so far?")
    os.write(controller, answer)
    assert process.wait(60) == exit_code
    assert list(list_speech_s(store_path)) == (["ada"] if exit_code == 0 else [])
    os.close(controller)
    os.close(terminal)
