"""The speed table, each row beside its peer in one run. Linux; use an otherwise idle machine.

To limit numba and BLAS to AVX2, set
NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OPENBLAS_CORETYPE=Haswell.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import timeit
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import librosa
import numpy as np
import soundfile
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import streamverify as sv
from benchmarks import load, microphone
from benchmarks.common import COMMAND, RESEMBLYZER, WORK, print_table, read_session_pairs
from streamverify.evaluation.trials import read_trials
from streamverify.features.frontend import find_speech
from streamverify.scoring.extractor import extract_features
from streamverify.training.ubm import run_em_pass
from tests.support import RATE, convert_to_pcm

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
LIVE_CHUNK_SAMPLES = 1_024


class ProcessCost(NamedTuple):
    wall_s: float
    peak_mb: float


def measure_min_s(function, repeat_count=7):
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def format_ratio(peer_s, own_s):
    return f"{peer_s / own_s:.1f} times ({1000 * own_s:.1f} ms against {1000 * peer_s:.1f} ms)"


def feed_all(processor, samples, chunk_size=None):
    processor.reset()
    for start in range(0, len(samples), chunk_size := chunk_size or len(samples)):
        processor.feed(samples[start : start + chunk_size])
    processor.finish()


def measure_process(*command, core_count=1, **environment):
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    timed = ["/usr/bin/time", "-q", "-f", "%M", "taskset", "-c", cores, *map(str, command)]
    start = time.perf_counter()
    process = subprocess.run(timed, env=ONE_THREAD | environment, capture_output=True, text=True)
    assert process.returncode in (0, 1, 3) and "Traceback" not in process.stderr, process.stderr
    return ProcessCost(time.perf_counter() - start, int(process.stderr.split()[-1]) / 1000)


def create_sklearn_gmm(ubm, means):
    gmm = GaussianMixture(len(means), covariance_type="diag")
    gmm.weights_, gmm.means_, gmm.covariances_ = ubm.weights, means, ubm.variances
    gmm.precisions_cholesky_ = np.sqrt(ubm.precisions)
    return gmm


def measure_scoring(voices, directory, model_name):
    clips = [later[: 30 * RATE] for _, later in voices]
    paper, default = (
        sv.Verifier(model, model.enroll(voices[0][0][: 20 * RATE], RATE), sample_rate=RATE)
        for model in map(sv.load_model, ("paper", "default"))
    )
    ubm = paper.model.band_models["narrow"].ubm
    claimant = create_sklearn_gmm(ubm, paper.profile.enrolled["narrow"].posterior.means)
    background = create_sklearn_gmm(ubm, ubm.means)

    def score_with_librosa(clip):
        shape = {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 32}
        mfcc = librosa.feature.mfcc(y=clip, sr=RATE, n_mfcc=13, fmin=300, fmax=3200, **shape)[1:]
        mfcc = (mfcc - mfcc.mean(axis=1, keepdims=True)) / mfcc.std(axis=1, keepdims=True)
        frames = np.vstack([mfcc, librosa.feature.delta(mfcc, width=5)]).T
        return claimant.score(frames) - background.score(frames)

    def measure_mean_s(function):
        return np.mean([measure_min_s(partial(function, clip)) for clip in clips])

    for index, clip in enumerate(clips):
        soundfile.write(directory / f"{index}.wav", clip, RATE)
    command = [*RESEMBLYZER, "time", *directory.glob("?.wav")]
    resemblyzer_s = np.mean(json.loads(subprocess.check_output(command, env=ONE_THREAD)))
    librosa_s, paper_s, default_s, live_s = (
        measure_mean_s(score_with_librosa),
        measure_mean_s(partial(feed_all, paper)),
        measure_mean_s(partial(feed_all, default)),
        measure_mean_s(partial(feed_all, default, chunk_size=LIVE_CHUNK_SAMPLES)),
    )
    yield "`paper`, 30 s clip, against librosa + scikit-learn", format_ratio(librosa_s, paper_s)
    yield "`default`, 30 s clip, against Resemblyzer", format_ratio(resemblyzer_s, default_s)
    yield "The same, fed 64 ms at a time", format_ratio(resemblyzer_s, live_s)
    long_s = measure_min_s(partial(feed_all, default, np.concatenate(clips * 2)), 3)
    yield "`default`, 300 s clip", f"{long_s / default_s:.1f} times the time of 30 s"


def measure_listening(voices, directory, model_name):
    """A stranger talks, which is the most expensive case: the search never ends."""
    model, (*enrolled, (_, stranger)) = sv.load_model("default"), voices
    segments = [
        first[i * RATE : (i + 10) * RATE] for first, _ in enrolled for i in range(0, 100, 10)
    ]
    profiles, costs_s = [model.enroll(segment, RATE) for segment in segments], []
    samples = convert_to_pcm(stranger[: 30 * RATE])
    for size in (1, 100, 1_000, 10_000):
        gallery = [replace(profiles[i % len(profiles)], name=str(i)) for i in range(size)]
        listener = sv.Listener(model, gallery, sample_rate=RATE)
        costs_s.append(measure_min_s(partial(feed_all, listener, samples, LIVE_CHUNK_SAMPLES)))
    ratios = ", ".join(f"{cost_s / costs_s[0]:.1f}" for cost_s in costs_s[1:])
    yield "`listen` among 100, 1,000 and 10,000", f"{ratios} times the time among one"


def measure_pretrained(voices, directory, model_name):
    """Up to the decision, on 3 s commands of which half are impostors'."""
    if not model_name:
        return
    model = sv.load_model(model_name)
    for name in ("session", "household"):
        trials, rng = read_trials(WORK / name / "trials"), np.random.default_rng(0)
        own_s = peer_s = 0.0
        for is_target in (True, False):
            candidates = [trial for trial in trials if trial.is_target == is_target]
            for trial in (candidates[i] for i in rng.permutation(len(candidates))[:50]):
                profile = model.enroll(
                    *sv.read_audio(WORK / name / "enroll" / f"{trial.enroll}.wav")
                )
                samples, _ = sv.read_audio(WORK / name / "test" / f"{trial.test}.wav")

                def decide(profile=profile, samples=samples):
                    verifier = sv.Verifier(model, profile, sample_rate=RATE)
                    for start in range(0, len(samples), LIVE_CHUNK_SAMPLES):
                        if not verifier.is_done:
                            verifier.feed(samples[start : start + LIVE_CHUNK_SAMPLES])
                    verifier.drain()

                own_s += measure_min_s(decide, 2)
                peer_s += measure_min_s(partial(model.pretrained.encoder.embed, samples[None]), 2)
        result = f"{own_s / peer_s:.2f} ({10 * own_s:.0f} ms against {10 * peer_s:.0f} ms)"
        yield f"Pretrained, a 3 s command of `{name}`, against embedding it once", result


def measure_training(voices, directory, model_name):
    model, cores = sv.load_model("default"), os.sched_getaffinity(0)
    band_model = model.band_models["wide"]
    speech = [find_speech(model.detector, x, RATE).blocks.log_mel for pair in voices for x in pair]
    frames = np.concatenate([extract_features(band_model, log_mel).frames for log_mel in speech])
    peer = create_sklearn_gmm(band_model.ubm, band_model.ubm.means)
    os.sched_setaffinity(0, [min(cores)])
    with warnings.catch_warnings(action="ignore"):  # its own steps, without `fit`'s extra pass
        peer_s = measure_min_s(lambda: peer._m_step(frames, peer._e_step(frames)[1]), 3)
    own_s = measure_min_s(lambda: run_em_pass(band_model.ubm, frames), 3)
    os.sched_setaffinity(0, cores)
    yield "`train`, one EM pass, against scikit-learn", format_ratio(peer_s, own_s)


def measure_commands(voices, directory, model_name):
    (first, later), store = voices[0], ("--store", directory / "store")
    soundfile.write(directory / "enrol.wav", first[: 20 * RATE], RATE)
    soundfile.write(directory / "test.wav", later[: 3 * RATE], RATE)
    measure_process(*COMMAND, "enroll", "a", directory / "enrol.wav", *store, "--model", "default")
    verify = (*COMMAND, "verify", "a", directory / "test.wav", *store, "--model", "default")
    own, peer = (
        min(measure_process(*command) for _ in range(4))
        for command in (verify, (*RESEMBLYZER, "embed", directory / "test.wav"))
    )
    yield (
        "`verify` of a 3 s file, whole process, against Resemblyzer",
        f"{own.wall_s / peer.wall_s:.2f} of its time ({own.wall_s:.2f} s), "
        f"{own.peak_mb / peer.peak_mb:.2f} of its memory ({own.peak_mb:.0f} MB)",
    )
    costs = [
        measure_process(*COMMAND, *words) for words in (["--help"], ["speakers", "list", *store])
    ]
    yield "`--help`, `speakers list`", ", ".join(f"{cost.wall_s:.2f} s" for cost in costs)
    first_run = measure_process(*verify, NUMBA_CACHE_DIR=str(directory / "cache"))
    yield "Compiling, on the first run", f"{first_run.wall_s - own.wall_s:.0f} s"

    sides = {side: WORK / "session" / side for side in ("enroll", "test")}
    enrollments, tests = (
        sorted(p.relative_to(root) for p in root.rglob("*.wav")) for root in sides.values()
    )
    lines = [f"{enrollment} {test}\n" for test in tests for enrollment in enrollments]
    (directory / "trials").write_text("".join(lines[:100_000]))
    score = [
        *COMMAND,
        "score",
        directory / "trials",
        "--out",
        directory / "scores",
        "--model",
        "default",
    ]
    score += ["--enroll", sides["enroll"], "--test", sides["test"]]
    one_s, two_s = (measure_process(*score, core_count=count).wall_s for count in (1, 2))
    yield (
        "`score`, 100,000 trials, two cores against one",
        f"{one_s / two_s:.2f} times ({two_s:.1f} s against {one_s:.1f} s)",
    )


def measure_service(voices, directory, model_name):
    loads = [(count, False, "default") for count in (200, 300, 400, 500)]
    loads += [(300, True, "default"), *([(50, False, model_name)] if model_name else [])]
    for stream_count, is_hermes, name in loads:
        result = load.run_load(stream_count, is_hermes, serve_options=("--model", name))
        messages = "16 ms Hermes frames" if is_hermes else "64 ms messages"
        yield (
            f"`serve`, {stream_count} streams of {messages}"
            + ("" if name == "default" else ", pretrained"),
            "{faulty_count} lost audio, {p99_ms} ms, {cpu_percent}% of the core".format(**result),
        )


def measure_microphone(voices, directory, model_name):
    idle_percent, latencies = microphone.measure_live_costs()
    yield "`listen` in silence, dashboard on", f"{idle_percent:.1f}% of a core"
    for source, latency_ms in latencies.items():
        yield f"Capture to score, {source}", f"{latency_ms:.0f} ms"


SECTIONS = {
    "scoring": measure_scoring,
    "listening": measure_listening,
    "pretrained": measure_pretrained,
    "training": measure_training,
    "commands": measure_commands,
    "service": measure_service,
    "microphone": measure_microphone,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--pretrained", metavar="MODEL", help="an installed model, for its rows")
    arguments, voices = parser.parse_args(), read_session_pairs(5, skip=8)
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        rows = (
            row
            for section in arguments.sections or SECTIONS
            for row in SECTIONS[section](voices, Path(directory), arguments.pretrained)
        )
        print_table(("Work", "Measured"), rows)


if __name__ == "__main__":
    main()
