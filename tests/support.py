"""Helpers that the tests share."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import streamverify as sv
from streamverify.decision.calibration import ThresholdTable
from streamverify.evaluation.corpus import read_16k

ROOT = Path(__file__).parents[1]
SPEECH = Path(os.environ.get("STREAMVERIFY_SPEECH", ROOT.parent / "shared" / "speech"))
RATE = 16_000
COMMAND = [str(Path(sys.executable).with_name("streamverify"))]
# Synthetic voices, made by demos/make_voices.py: they test behaviour, never accuracy.
SPEAKERS = ("ada", "ben", "cy", "di", "stranger")


def require_resource(is_available, description):
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"requires {description}")


def find_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    require_resource(path, f"the program {name}")
    return path


def get_speech_directory():
    require_resource(SPEECH.is_dir(), "real speech: set STREAMVERIFY_SPEECH (see docs/models.md)")
    return SPEECH


@cache
def _read_session(who, number):
    return read_16k(ROOT / "tests" / "voices" / f"{who}-{number}.opus")


def get_voice(who, seconds=8, start_s=0, session=1):
    """16 kHz speech. Session 0 is the one that enrols."""
    return _read_session(who, session)[
        round(start_s * RATE) : round((start_s + seconds) * RATE)
    ].copy()


def read_real_session(reader, index):
    """One chapter by a reader of LibriSpeech dev-clean, for tests of accuracy."""
    directory = get_speech_directory() / "dev" / f"librispeech-ls{reader}"
    return read_16k(sorted(directory.iterdir())[index])


def get_enrollment_audio(who):
    return get_voice(who, 25, session=0)


def convert_to_pcm(samples):
    return np.round(samples * 32768).clip(-32768, 32767).astype(np.int16)


def create_silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def verify(model, profile, samples, rate=RATE, **options):
    verifier = sv.Verifier(model, profile, sample_rate=rate, **options)
    verifier.feed(samples)
    return verifier.finish()


def replace_thresholds(model, accept, reject=-99.0):
    """A model with fixed thresholds at every rate, to test rules apart from accuracy."""
    table = ThresholdTable(np.array([0.001, 0.2]), np.full(2, float(accept)), reject)
    calibrations = {key: replace(each, table=table) for key, each in model.calibrations.items()}
    return replace(model, calibrations=calibrations)


def filter_events(kind, events):
    return [event for event in events if isinstance(event, kind)]


def flatten_event(event):
    """The event's fields and its candidates' scores in one dict, for `pytest.approx`."""
    values = event.to_dict()
    candidates = values.pop("candidates", [])
    return values | {f"candidate {each['speaker']}": each["log_bf"] for each in candidates}


def run_cli(*arguments, code=0, **options):
    process = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, **options)
    process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == code, process.stdout + process.stderr
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result
