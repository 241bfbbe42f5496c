"""Resemblyzer's side of the comparisons. It runs alone, in an environment of its own."""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path

import soundfile
import torch
from resemblyzer import VoiceEncoder, preprocess_wav

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # its bundled weights predate that format
torch.set_num_threads(1)
ENCODER = VoiceEncoder("cpu", verbose=False)


@cache
def embed(path):
    return ENCODER.embed_utterance(preprocess_wav(*soundfile.read(path, dtype="float32")))


def score_sets(*directories):
    for directory in map(Path, directories):
        lines = []
        for trial in (directory / "trials").read_text().splitlines():
            enrollment, test, _ = trial.split()
            cosine = embed(f"{directory}/enroll/{enrollment}.wav") @ embed(
                f"{directory}/test/{test}.wav"
            )
            lines.append(f"{enrollment} {test} {cosine:.6f}\n")
        (directory / "resemblyzer.scores").write_text("".join(lines))


def time_clips(*paths):
    """Print the best seconds that embedding each clip takes, once decoded."""
    minima_s = []
    for path in paths:
        samples, rate = soundfile.read(path, dtype="float32")
        runs = []
        for _ in range(7):
            start = time.perf_counter()
            ENCODER.embed_utterance(preprocess_wav(samples, rate))
            runs.append(time.perf_counter() - start)
        minima_s.append(min(runs))
    print(json.dumps(minima_s))


if __name__ == "__main__":
    {"score": score_sets, "time": time_clips, "embed": embed}[sys.argv[1]](*sys.argv[2:])
