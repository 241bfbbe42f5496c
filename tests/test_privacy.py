"""Nothing leaves the machine, and nothing is written but the store and the kernel cache."""

import os
import re
import subprocess
import sys

import pytest

import streamverify as sv
from tests.support import COMMAND, find_program, get_enrollment_audio, get_voice, require_resource
from tests.tiny_encoder import add_tiny_encoder

API_SCRIPT = """
import sys
import streamverify as sv
with sv.Store() as store:
    store.profile("ada", sv.load_model(sys.argv[1]))
"""


@pytest.fixture
def run_isolated(tmp_path):
    """Runs a command with loopback as its only network. Returns its exit code and system calls."""
    unshare = [find_program("unshare"), "--map-root-user", "--net"]
    require_resource(subprocess.run([*unshare, "true"]).returncode == 0, "network namespaces")
    (tmp_path / "home").mkdir()
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}

    def run(*command):
        trace_path = tmp_path / "trace"
        strace = [find_program("strace"), "-f", "--seccomp-bpf", "-o", trace_path]
        strace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg,openat,creat"]
        environment = inherited | {"HOME": str(tmp_path / "home")}
        result = subprocess.run([*unshare, *strace, *command], env=environment)
        return result.returncode, trace_path.read_text()

    return run


@pytest.fixture
def model_path(model, tmp_path):
    """A model that loads ONNX Runtime."""
    sv.save_model(add_tiny_encoder(model, tmp_path), tmp_path / "model.svm")
    return tmp_path / "model.svm"


def test_enrolling_and_verifying_is_offline_and_writes_only_the_store(
    run_isolated, wav, tmp_path, model_path
):
    exit_codes, traces = zip(
        run_isolated(*COMMAND, "enroll", "ada", wav(get_enrollment_audio("ada"), "enrolment.flac")),
        run_isolated(*COMMAND, "verify", "ada", wav(get_voice("ada"), "owner.flac")),
        run_isolated(*COMMAND, "verify", "ada", wav(get_voice("ben"), "other.flac")),
        run_isolated(sys.executable, "-c", API_SCRIPT, model_path),
        run_isolated(*COMMAND, "verify", "ada", tmp_path / "owner.flac", "--model", model_path),
        strict=True,
    )
    assert exit_codes in ((0, 0, 1, 0, 0), (0, 0, 3, 0, 0))
    trace = "".join(traces)
    assert re.findall(r".*(?:AF_INET|resolv\.conf|/etc/hosts).*", trace) == []
    written = set(re.findall(r'"([^"]+)", O_(?:WRONLY|RDWR)', trace))
    store_path = str(tmp_path / "home/.local/share/streamverify/speakers.db")
    assert store_path in written
    allowed = re.compile(rf"{re.escape(store_path)}|.*/(__pycache__|\.cache/numba)\b|/dev/")
    assert [path for path in written if not allowed.match(path)] == []


def test_telemetry_is_disabled_if_the_host_program_loaded_onnx_runtime_first(model_path):
    script = f"""
import onnxruntime
onnxruntime.disable_telemetry_events = lambda: print("disabled")
import streamverify
streamverify.load_model({str(model_path)!r})
"""
    assert "disabled" in subprocess.check_output([sys.executable, "-c", script], text=True)
