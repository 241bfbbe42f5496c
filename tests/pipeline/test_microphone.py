"""Speech through PortAudio and a virtual microphone."""

import json
import os
import signal
import subprocess
import sys

import pytest

import streamverify as sv
from streamverify.pipeline.microphone import Device, select_device
from tests.support import COMMAND, get_voice, parse_json_lines, run_cli


@pytest.fixture
def play(sound_server, spawn, wav):
    def start_player(samples, sink="mic"):
        return spawn("paplay", "-d", sink, wav(samples, f"{len(samples)}.wav"))

    return start_player


def start_listener(spawn):
    return spawn(*COMMAND, "listen", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def run_pactl(command):
    return subprocess.check_output(["pactl", *command.split()], text=True).strip()


def test_enroll_verify_and_listen(play, spawn):
    player = play(get_voice("ada", 60, session=0))
    assert "Enrolled ada" in run_cli("enroll", "ada", "--device", "pulse", "--seconds", 10).stdout
    devices = {d["name"]: d for d in parse_json_lines(run_cli("devices", "--json").stdout)}
    assert devices["pulse"]["level_dbfs"] > -70
    player.kill()

    player = play(get_voice("ada", 40))
    run_cli("verify", "ada", "--device", "PULS")
    listener = start_listener(spawn)
    events = map(json.loads, listener.stdout)
    assert next(e for e in events if e.get("verdict") == "accept")["speaker"] == "ada"
    play(get_voice("ben", 30))
    player.kill()
    assert next(e for e in events if e["event"] == "lapse")["reason"] == "speaker_change"
    listener.send_signal(signal.SIGINT)
    assert b"Traceback" not in listener.communicate()[1]
    assert listener.returncode == 130


def test_zeros_time_out_and_an_unknown_device_lists_the_others(sound_server, store):
    result = run_cli("verify", "ada", "--timeout", 1, "--json", code=3)
    assert parse_json_lines(result.stdout)[-1]["reason"] == "timeout"
    assert "warning: the input is silent: every sample is zero" in result.stderr
    assert "pulse" in run_cli("verify", "ada", "--device", "nonesuch", code=2).stderr


def test_stopped_sound_server_is_reported(sound_server, play, spawn, store):
    play(get_voice("ada", 30))
    listener = start_listener(spawn)
    listener.stdout.readline()
    sound_server.kill()
    assert b"unplugged" in listener.communicate(timeout=30)[1]
    assert listener.returncode == 2


def test_fallback_to_an_output_monitor_stops_the_stream(play, spawn, store):
    run_pactl("load-module module-null-sink sink_name=room norewinds=1")
    module = run_pactl("load-module module-remap-source source_name=usb master=room.monitor")
    run_pactl("set-default-source usb")
    play(get_voice("ada", 40))  # played, and so only on the monitor of `mic`
    play(get_voice("stranger", 30), sink="room")
    listener = start_listener(spawn)
    listener.stdout.readline()
    run_pactl(f"unload-module {module}")
    stdout, stderr = listener.communicate(timeout=30)
    assert (listener.returncode, b'"accept"' in stdout) == (2, False)
    assert b".monitor, which carries what this machine plays; was it unplugged?" in stderr


def test_slow_consumer_gets_the_dropped_sample_count(sound_server):
    script = """
import asyncio, time, streamverify as sv
async def main():
    async with sv.Microphone(max_buffer_s=0.1) as microphone:
        async for chunk in microphone:
            if chunk.dropped_samples:
                return print(chunk.dropped_samples / microphone.sample_rate)
            time.sleep(0.3)
asyncio.run(main())"""
    assert 0 < float(subprocess.check_output([sys.executable, "-c", script], timeout=60)) < 5


@pytest.mark.parametrize(
    ("error", "message"),
    [("OSError", "libportaudio2"), ("type('PortAudioError', (Exception,), {})", "cannot start")],
)
def test_portaudio_import_failure_is_explained(tmp_path, error, message):
    (tmp_path / "sounddevice.py").write_text(f"raise {error}('no PortAudio')")
    search_path = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])
    result = run_cli("devices", code=2, env=os.environ | {"PYTHONPATH": search_path})
    assert message in result.stderr


def test_device_listed_once_per_host_api_is_not_ambiguous():
    listing = [
        ("Microphone Array (Realtek(R) Au", "MME"),  # MME truncates names
        ("Microphone (USB Audio)", "MME"),
        ("Microphone Array (Realtek(R) Audio)", "Windows DirectSound"),
        ("Microphone (USB Audio)", "Windows DirectSound"),
        ("Microphone Array (Realtek(R) Audio)", "Windows WASAPI"),
        ("Microphone (USB Audio)", "Windows WASAPI"),
    ]
    devices = [Device(i, name, 48_000, 2, i == 0, api) for i, (name, api) in enumerate(listing)]
    for query, expected in {None: 0, "usb": 1, "realtek": 0, "(R) Audio)": 2, 5: 5}.items():
        assert select_device(devices, query).number == expected
    with pytest.raises(sv.AudioError, match=r"several .* 0 \(.*, 1 \(Microphone \(USB Audio\)\)$"):
        select_device(devices, "microphone")
