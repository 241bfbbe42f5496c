"""Latency, acceptance and idle cost through PortAudio and a virtual microphone.

Needs Linux and PulseAudio. `--phrases N` also needs the `household` set of benchmarks.trialsets,
and plays each phrase in real time.
"""

import argparse
import asyncio
import os
import pty
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
import soxr

import streamverify as sv
from benchmarks.common import COMMAND, WORK, read_session_pairs
from streamverify.engine.processor import PAUSE_S
from streamverify.evaluation.trials import read_trials
from streamverify.features.grid import SAMPLE_RATE, STEP_S

PHRASE_TIMEOUT_S = 10


class PhraseResult(NamedTuple):
    is_accepted_from_file: bool
    is_accepted_live: bool
    delay_s: float  # from the phrase's last sample to the verdict; 0 if that came earlier


@contextmanager
def start_virtual_microphone():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_RUNTIME_DIR"] = os.environ["XDG_CONFIG_HOME"] = directory
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "-L", "module-native-protocol-unix"]
        command += ["-L", "module-null-sink sink_name=mic norewinds=1"]
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            while subprocess.run(["pactl", "info"], capture_output=True).returncode:
                assert server.poll() is None, "pulseaudio has exited"
                time.sleep(0.05)
            yield Path(directory)
        finally:
            server.kill()
            server.wait()


async def measure_latency_ms(source, model, profile, duration_s=20):
    """The 99th percentile, over samples, from capture to the first score that includes each."""
    verifier = sv.Verifier(model, profile, sample_rate=source.sample_rate)
    origins, score_offsets = [], []

    def record_origin(chunk):
        origins.append(chunk.captured_at - verifier.time_s)

    async with aclosing(sv.stream(source, verifier, on_chunk=record_origin)) as events:
        async for event in events:
            if isinstance(event, sv.Score):
                score_offsets.append(time.monotonic() - event.time_s)
            if event.time_s > duration_s:
                break
    # The least delayed chunk dates the first sample, so bursty buffering counts as latency.
    latencies_s = np.array(score_offsets[1:]) - min(origins)
    return 1000 * np.quantile(latencies_s[:, None] + np.linspace(0, STEP_S, 41), 0.99)


def measure_idle_cpu_percent(store_path, duration_s=15):
    """Of `listen` in silence, drawing its dashboard on an 80 by 24 terminal."""
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))

    def discard_output():
        with suppress(OSError):
            while os.read(controller, 65_536):
                pass

    threading.Thread(target=discard_output, daemon=True).start()
    environment = os.environ | {"TERM": "xterm-256color"}
    command = [*COMMAND, "listen", "--store", store_path]
    listener = psutil.Popen(command, stdin=terminal, stdout=terminal, env=environment)
    time.sleep(5)
    cpu_percent = listener.cpu_percent(duration_s)
    assert listener.poll() is None
    listener.terminate()
    return cpu_percent


def measure_live_costs():
    """Return the idle CPU percentage, and the latency in milliseconds by source."""
    ((first, later),) = read_session_pairs(1)
    model, latencies_ms = sv.load_model(), {}
    with start_virtual_microphone() as directory, sv.Store(directory / "store") as store:
        profile = store.enroll("speaker", model, [(first[: 20 * SAMPLE_RATE], SAMPLE_RATE)])
        idle_percent, path = measure_idle_cpu_percent(store.path), directory / "speech.wav"
        soundfile.write(path, later, SAMPLE_RATE)
        player = subprocess.Popen(["paplay", "-d", "mic", path])
        microphone = sv.Microphone("pulse")
        latency_ms = asyncio.run(measure_latency_ms(microphone, model, profile))
        latencies_ms[f"microphone, {microphone.sample_rate} Hz"] = latency_ms
        player.kill()
        for rate in (16_000, 22_050, 48_000):  # the virtual microphone has only one rate
            soundfile.write(path, soxr.resample(later[: 30 * SAMPLE_RATE], SAMPLE_RATE, rate), rate)
            source = sv.FileSource(path, realtime=True)
            latency_ms = asyncio.run(measure_latency_ms(source, model, profile, 10))
            latencies_ms[f"paced file, {rate} Hz"] = latency_ms
    return idle_percent, latencies_ms


async def verify_phrase(model, profile, path):
    """Verify a recording from its file, and at the microphone as `verify` does."""
    samples, sample_rate = sv.read_audio(path)
    from_file = model.score_recording(model.analyze([samples], sample_rate), profile)
    microphone, players, origins, end_times_s = sv.Microphone("pulse"), [], [], []
    verifier = sv.Verifier(
        model,
        profile,
        sample_rate=microphone.sample_rate,
        timeout_s=PHRASE_TIMEOUT_S,
        pause_s=PAUSE_S,
    )

    def observe_chunk(chunk):
        origins.append(chunk.captured_at - verifier.time_s)
        if not players:
            players.append(subprocess.Popen(["paplay", "-d", "mic", path]))
        if (indices := np.flatnonzero(chunk.samples.any(axis=1))).size:
            silent_count = len(chunk.samples) - 1 - indices[-1]
            end_times_s.append(verifier.time_s - silent_count / microphone.sample_rate)

    async with aclosing(sv.stream(microphone, verifier, on_chunk=observe_chunk)) as events:
        decision = await anext(event async for event in events if isinstance(event, sv.Decision))
        delay_s = time.monotonic() - min(origins) - end_times_s[-1]
    is_early = end_times_s[-1] == verifier.time_s
    players[0].kill()
    players[0].wait()
    await asyncio.sleep(0.3)  # the server plays out its buffer
    return PhraseResult(from_file.verdict == "accept", bool(decision), 0 if is_early else delay_s)


def measure_phrases(phrase_count):
    directory, model, results = WORK / "household", sv.load_model(), []
    targets = [trial for trial in read_trials(directory / "trials") if trial.is_target]
    with start_virtual_microphone():
        for index in np.random.default_rng(0).permutation(len(targets))[:phrase_count]:
            trial = targets[index]
            audio = model.trim(*sv.read_audio(directory / "enroll" / f"{trial.enroll}.wav"))
            profile = model.enroll_recordings([audio], name="claimant", force=True)
            path = directory / "test" / f"{trial.test}.wav"
            results.append(asyncio.run(verify_phrase(model, profile, path)))
    from_file = np.mean([result.is_accepted_from_file for result in results])
    live = np.mean([result.is_accepted_live for result in results])
    print(f"{len(results)} phrases: {live:.0%} accepted live, {from_file:.0%} from their files")
    delays_s = np.array([result.delay_s for result in results])
    print(
        f"Verdict after the phrase's end: {np.mean(delays_s == 0):.0%} before it, "
        f"{np.mean(delays_s <= 1):.0%} within 1 s; 95th percentile "
        f"{np.quantile(delays_s, 0.95):.2f} s, maximum {delays_s.max():.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phrases", type=int, help="verify this many 3 s phrases")
    if phrase_count := parser.parse_args().phrases:
        measure_phrases(phrase_count)
    else:
        print(measure_live_costs())
