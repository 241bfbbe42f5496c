"""How often the history names a wrong sample rate: `python -m benchmarks.causes SPEECH_DIRECTORY`.

Each `dev` speaker with two sessions enrols on 20 s of one. The attempts are from the other, and
the diagnosis sees them up to the decision and for 4 s at most, as it does in the service.
"""

import csv
import sys
import time
from collections import defaultdict
from pathlib import Path

import soundfile
import soxr

import streamverify as sv
from streamverify.store.causes import find_true_sample_rate

RATE = 16_000
EXCERPT_S = 4
RATE_PAIRS = [
    (16_000, 8_000),
    (8_000, 16_000),
    (16_000, 48_000),
    (48_000, 16_000),
    (22_050, 16_000),
]


def main(speech_directory):
    model, paths = sv.load_model("default"), defaultdict(list)
    with Path(speech_directory, "manifest.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["split"] == "dev" and float(row["seconds"]) > 20:
                paths[row["sex"], row["speaker"]].append(Path(speech_directory, row["path"]))
    profiles, attempts = [], []
    for _, speaker_paths in sorted(paths.items()):
        if len(speaker_paths) > 1:
            enrollment, attempt = (soundfile.read(path, 20 * RATE)[0] for path in speaker_paths[:2])
            profiles.append(model.enroll(enrollment, RATE))
            attempts.append(attempt)

    def report(label, true_rate, declared_rate, claimed_profiles):
        start_s, found_count = time.process_time(), 0
        for profile, attempt in zip(claimed_profiles, attempts, strict=True):
            samples = soxr.resample(attempt, RATE, true_rate)[: EXCERPT_S * declared_rate]
            decision = model.score_recording(model.analyze([samples], declared_rate), profile)
            samples = samples[: round(decision.time_s * declared_rate)]
            found_count += bool(find_true_sample_rate(model, profile, samples, declared_rate))
        cpu_ms = 1000 * (time.process_time() - start_s) / len(attempts)
        print(f"{label}: named in {found_count} of {len(attempts)}, {cpu_ms:.0f} ms of CPU each")

    for true_rate, declared_rate in RATE_PAIRS:
        report(f"{true_rate} Hz declared as {declared_rate}", true_rate, declared_rate, profiles)
    for shift in range(8):
        label = "impostor" if shift else "claimant"
        report(f"{label} at the right rate", RATE, RATE, profiles[shift:] + profiles[:shift])


if __name__ == "__main__":
    main(*sys.argv[1:])
