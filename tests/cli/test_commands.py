import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soxr
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.identification import IdentificationErrorRate

import streamverify as sv
from streamverify.audio.g711 import encode_mu_law
from streamverify.audio.quality import Quality
from streamverify.cli.advice import list_advice
from tests.audio.builders import build_wav_frames
from tests.support import (
    COMMAND,
    RATE,
    ROOT,
    convert_to_pcm,
    create_silence,
    find_program,
    get_enrollment_audio,
    get_voice,
    parse_json_lines,
    run_cli,
)


def run_json(*arguments, **options):
    return parse_json_lines(run_cli(*arguments, "--json", **options).stdout)


def test_enroll_from_a_directory_and_verify(wav, ada_wav, tmp_path):
    for index, part in enumerate(np.array_split(get_enrollment_audio("ada"), 2)):
        wav(part, f"mémos/memo {index}.WAV")
    (tmp_path / "mémos" / "._memo 0.WAV").write_text("macOS metadata")
    assert "Enrolled [red]Zoë" in run_cli("enroll", "[red]Zoë", tmp_path / "mémos").stdout
    assert "accept [red]Zoë" in run_cli("verify", "[RED]ZOË", ada_wav).stdout
    assert "reject" in run_cli("verify", "[red]Zoë", wav(get_voice("ben")), code=1).stdout
    undecided = run_cli("verify", "[red]Zoë", wav(create_silence(2)), code=3)
    assert "no speech" in undecided.stdout
    assert "hint: the audio is silent: every sample is zero" in undecided.stderr


@pytest.fixture
def uncalibrated_model(model, tmp_path, monkeypatch):
    """Selects a model that never decides, so that only a pause or the end stops an attempt."""
    sv.save_model(replace(model, calibrations={}), tmp_path / "uncalibrated.svm")
    monkeypatch.setenv("STREAMVERIFY_MODEL", str(tmp_path / "uncalibrated.svm"))


def test_piped_recording_gives_the_decision_of_its_file(store, uncalibrated_model, wav):
    samples = np.concatenate([get_voice("ada", 2), create_silence(3), get_voice("ada", 2, 2)])
    pcm = convert_to_pcm(samples)
    *scores, expected = run_json("verify", "ada", wav(pcm), code=3)
    assert {event["event"] for event in scores} == {"score"}
    assert expected["time_s"] == 7
    sox = [find_program("sox"), *"-t raw -r 16000 -e signed -b 16 - -t wav -".split()]
    for data, options in (
        (subprocess.run(sox, input=pcm.tobytes(), capture_output=True).stdout, []),
        (build_wav_frames(samples), []),
        (pcm.tobytes(), ["--rate", RATE]),
    ):
        decision = run_json("verify", "ada", "-", *options, input=data, code=3)[-1]
        assert decision == expected | {"log_bf": pytest.approx(expected["log_bf"], rel=1e-4)}


def test_encoding_and_channel_options(store, wav):
    call = encode_mu_law(convert_to_pcm(soxr.resample(get_voice("ada", 20), RATE, 8_000)))
    run_cli("verify", "ada", "-", "--encoding", "mulaw", input=call)
    stereo = wav(np.stack([get_voice("ben"), get_voice("ada")], axis=1))
    run_cli("verify", "ada", stereo, "--channel", 2)
    run_cli("verify", "ada", stereo, "--channel", 1, code=1)


def test_pause_ends_an_attempt_on_a_live_pipe(store, uncalibrated_model, spawn):
    samples = np.concatenate([get_voice("ada", 2), create_silence(1.5)])
    command = [*COMMAND, "verify", "ada", "-", "--rate", RATE, "--json"]
    process = spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdin.write(convert_to_pcm(samples).tobytes())
    assert process.wait(60) == 3
    assert parse_json_lines(process.stdout.read())[-1]["time_s"] == pytest.approx(2.8, abs=0.25)


def test_stalled_pipe_times_out_and_zeros_are_named(store, spawn):
    command = [*COMMAND, "verify", "ada", "-", "--rate", RATE, "--timeout", 1]
    process = spawn(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
    process.stdin.write(bytes(24_000))
    assert process.wait(60) == 3
    assert b"warning: the input is silent: every sample is zero" in process.stderr.read()


@pytest.mark.parametrize(
    ("reason", "speech_s", "quality", "expected"),
    [
        ("too_little_speech", 1, Quality(3, -20, 40), ["speak for longer"]),
        ("inconclusive", 9, Quality(9, -20, 15), ["come closer"]),
        ("inconclusive", 9, Quality(9, -20, 8), ["too noisy"]),
        ("inconclusive", 2, Quality(3, -3, 40, 0.1), ["clipping", "speak for longer"]),
        ("inconclusive", 9, Quality(9, -20, 40), ["enrol on this microphone"]),
        ("out_of_range", 9, Quality(9, -20, 40), ["unprocessed"]),
        ("no_speech", 0, Quality(9, -5, 1, is_byte_swapped=True), ["little-endian"]),
    ],
)
def test_advice_follows_the_measurements(reason, speech_s, quality, expected):
    decision = sv.Decision(quality.duration_s, "ada", "undecided", 0, speech_s, reason)
    for phrase, advice in zip(expected, list_advice(decision, quality, True), strict=True):
        assert phrase in advice


def test_listen_adapts_and_writes_turns(store, wav, tmp_path):
    talk = wav(np.concatenate([get_voice("ada", 15), get_voice("ben", 15)]), "my talk.wav")
    lines = run_cli("listen", "--input", talk, "--adapt", "--out", tmp_path / "t.rttm").stdout
    assert lines.index("accept ada") < lines.index("lapse ada") < lines.index("accept ben")
    assert "adapted ada" in lines
    assert store.get_speaker("ada").adapted_s > 0
    reference = Annotation()
    reference[Segment(0, 15)], reference[Segment(15, 30)] = "ada", "ben"
    hypothesis, region = load_rttm(tmp_path / "t.rttm")["my_talk"], Timeline([Segment(0, 30)])
    assert IdentificationErrorRate()(reference, hypothesis, uem=region) < 0.15


def test_interrupted_listen_writes_the_open_turn(store, spawn, tmp_path):
    command = [*COMMAND, "listen", "--input", "-", "--rate", RATE, "--json"]
    process = spawn(
        *command, "--out", tmp_path / "t.srt", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdin.write(convert_to_pcm(get_voice("ada", 6)).tobytes())
    process.stdin.flush()
    assert any(json.loads(line).get("verdict") == "accept" for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert (tmp_path / "t.srt").read_text().splitlines()[2] == "ada"


def test_compare_exits_as_verify_does(model, wav, ada_wav):
    reference = wav(get_enrollment_audio("ada"), "reference.wav")
    expected = model.compare_recordings(sv.read_audio(reference), sv.read_audio(ada_wav))
    (decision,) = run_json("compare", reference, "-", input=ada_wav.read_bytes())
    assert decision == expected.to_dict() | {"log_bf": pytest.approx(expected.log_bf, abs=1e-3)}
    assert "different" in run_cli("compare", reference, wav(get_voice("ben")), code=1).stdout
    assert "no speech" in run_cli("compare", reference, wav(create_silence(2)), code=3).stdout


def test_redirected_output_has_no_escape_codes(store, ada_wav):
    environment = os.environ | {"FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    for arguments, code in (
        (["verify", "ada", ada_wav], 0),
        (["speakers", "list"], 0),
        (["verify", "--no-such-option"], 2),
    ):
        result = run_cli(*arguments, code=code, env=environment)
        assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "unused_modules"),
    [
        ("--help", "numba onnxruntime numpy"),
        ("speakers list", "numba onnxruntime numpy"),
        ("verify ada ada.wav", "scipy matplotlib aiomqtt sounddevice huggingface_hub psycopg"),
    ],
)
def test_commands_import_only_what_they_use(store, ada_wav, arguments, unused_modules):
    environment = os.environ | {"PYTHONVERBOSE": "1"}
    report = run_cli(*arguments.split(), env=environment, cwd=ada_wav.parent).stderr
    packages = set(re.findall(r"^import '(\w+)", report, re.MULTILINE))
    assert "typer" in packages
    assert not packages & set(unused_modules.split())


def test_demo_accepts_only_the_enrolled_voices(store_path):
    decisions = [event for event in run_json("demo") if event["event"] == "decision"]
    outcomes = [(decision["speaker"], decision["verdict"]) for decision in decisions]
    assert outcomes[:2] == [("Ada", "accept"), ("Ada", "reject")]
    assert [name for name, verdict in outcomes[2:] if verdict == "accept"] == ["Ada", "Ben"]
    assert decisions[-1]["speaker"] is None
    assert not store_path.exists()


def test_verify_needs_no_writable_cache_directory(store, ada_wav, tmp_path):
    """A file occupies the path of each cache directory, which stops even root."""
    package = tmp_path / "install" / "streamverify"
    shutil.copytree(ROOT / "streamverify", package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    result = subprocess.run(
        [sys.executable, "-m", "streamverify", "verify", "ada", ada_wav, "--store", store.path],
        cwd=package.parent,
        env={"HOME": str(ada_wav), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Compiling" in result.stderr
