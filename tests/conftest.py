import os
import shutil
import signal
import subprocess
import tempfile

import pytest
import soundfile
from hypothesis import settings

import streamverify as sv
from tests.support import RATE, find_program, get_enrollment_audio, get_voice, wait_until

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["STREAMVERIFY_MODEL"] = "default"  # whichever model the user has made active
# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def store_path(tmp_path, monkeypatch):
    """No test may touch the user's own store."""
    monkeypatch.setenv("STREAMVERIFY_STORE", str(tmp_path / "speakers.db"))
    return tmp_path / "speakers.db"


@pytest.fixture(scope="session")
def model():
    return sv.load_model()


@pytest.fixture(scope="session")
def profiles(model):
    return {
        who: model.enroll(get_enrollment_audio(who), RATE, name=who)
        for who in ("ada", "ben", "cy", "di")
    }


@pytest.fixture(scope="session")
def filled_store(model, tmp_path_factory):
    with sv.Store(tmp_path_factory.mktemp("store") / "speakers.db") as store:
        for who in ("ada", "ben"):
            store.enroll(who, model, [(get_enrollment_audio(who), RATE)])
    return store.path


@pytest.fixture
def store(filled_store, store_path):
    """The default store, with ada and ben in it."""
    shutil.copy(filled_store, store_path)
    with sv.Store(store_path) as store:
        yield store


@pytest.fixture
def wav(tmp_path):
    def write(samples, name="voice.wav", rate=RATE, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, samples, rate, **options)
        return tmp_path / name

    return write


@pytest.fixture
def ada_wav(wav):
    return wav(get_voice("ada"), "ada.wav")


@pytest.fixture
def spawn():
    """Starts processes that end with the test."""
    processes = []

    def start(*command, **options):
        processes.append(subprocess.Popen(list(map(str, command)), **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def sound_server(spawn, monkeypatch):
    """PulseAudio with a null sink, `mic`, whose monitor is the default microphone."""
    with tempfile.TemporaryDirectory() as directory:
        for variable in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
            monkeypatch.setenv(variable, directory)
        server = spawn(
            find_program("pulseaudio"),
            "-n",
            "--exit-idle-time=-1",
            "--load=module-native-protocol-unix",
            "--load=module-null-sink sink_name=mic norewinds=1",
            stderr=subprocess.DEVNULL,
        )
        wait_until(
            lambda: (
                b"mic"
                in subprocess.run(["pactl", "list", "short", "sinks"], capture_output=True).stdout
            )
        )
        yield server
        server.kill()
        server.wait()
