"""Error rates and decisions with a pretrained encoder, beside that encoder's plain cosine.

It is calibrated on `dev`, as `models install` does. A trial's two speakers are left out of both
that calibration and the built-in one. Embeddings are cached in WORK.
"""

import argparse
import hashlib
import sqlite3
import threading
from functools import cache
from pathlib import Path

import numpy as np

import streamverify as sv
from benchmarks import trialsets
from benchmarks.accuracy import DECISION_HEADER, ScoredSet
from benchmarks.common import SPEECH, WORK, print_table
from benchmarks.folds import load_cached, load_model_without
from streamverify.augmentation.signals import resample
from streamverify.calibration.pretrained import attach_encoder, generate_trial_data
from streamverify.calibration.pretrained_fitting import FOLD_COUNT, Fold, fit_calibrations
from streamverify.evaluation.corpus import group_by, read_corpus
from streamverify.evaluation.trials import read_trials
from streamverify.features.grid import SAMPLE_RATE
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder
from tests.pretrained_encoder import ENCODER_PATH

ORDINARY_SETS = ("session", "room", "household", "phone", "actors")
SETS = (*ORDINARY_SETS, *trialsets.CHANNEL_SETS, *trialsets.HELD_OUT_SETS)
MAX_GROUPS = 6


class CachingEncoder(PretrainedEncoder):
    def __init__(self, path):
        super().__init__(path)
        self._lock = threading.Lock()
        database_path = WORK / f"embeddings-{self.sha256[:8]}.db"
        self._database = sqlite3.connect(
            database_path, timeout=60, check_same_thread=False, autocommit=True
        )
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS embeddings (key PRIMARY KEY, value)")

    def embed(self, waveforms):
        key = hashlib.sha1(np.ascontiguousarray(waveforms)).digest()
        with self._lock:
            row = self._database.execute(
                "SELECT value FROM embeddings WHERE key = ?", (key,)
            ).fetchone()
        if row:
            return np.frombuffer(row[0])
        embedding = super().embed(waveforms)
        with self._lock:
            self._database.execute(
                "REPLACE INTO embeddings VALUES (?, ?)", (key, embedding.tobytes())
            )
        return embedding


def create_subset(name):
    """One enrolment for each speaker and group, and every other test: the encoder is expensive."""
    source, target = WORK / name, WORK / f"{name}-subset"
    trials = read_trials(source / "trials")
    groups = sorted({trial.enroll.split("/")[0] for trial in trials})[:MAX_GROUPS]
    ids = sorted({trial.enroll for trial in trials if trial.enroll.split("/")[0] in groups})
    enrollments = {each[0] for each in group_by(ids, lambda each: each.rpartition("/")[0]).values()}
    tests = sorted({trial.test for trial in trials if trial.enroll in enrollments})
    tests = set(tests if name == "actors" else tests[::2])
    lines = [
        f"{trial.enroll} {trial.test} {'target' if trial.is_target else 'nontarget'}\n"
        for trial in trials
        if trial.enroll in enrollments and trial.test in tests
    ]
    target.mkdir(exist_ok=True)
    (target / "trials").write_text("".join(lines))
    for side in ("enroll", "test"):
        if not (target / side).exists():
            (target / side).symlink_to(source / side)
    return target.name


def compute_cosines(encoder, scored_set):
    """Of whole clips, with no voice activity detection."""

    @cache
    def embed(side, name):
        audio = sv.read_audio(WORK / scored_set.name / side / f"{name}.wav")
        return encoder.embed(resample(*audio, SAMPLE_RATE)[None])

    return np.array([embed("enroll", t.enroll) @ embed("test", t.test) for t in scored_set.trials])


def create_model_selector(encoder):
    """Returns a function from a trial's speakers to a model that was calibrated without them."""
    model, corpus = sv.load_model("default"), read_corpus(SPEECH / "dev")
    data = load_cached(
        f"trials-{encoder.sha256[:8]}", model, lambda: generate_trial_data(model, encoder, corpus)
    )
    fit = cache(lambda fold: fit_calibrations(model, data.embeddings, data.looks, fold))
    attach = cache(lambda builtin, fold: attach_encoder(builtin, encoder, fit(fold)))

    def select_model(*speakers):
        folds = sorted(data.speakers.index(s) % FOLD_COUNT for s in speakers if s in data.speakers)
        builtin = load_model_without(*speakers) if speakers else model
        return attach(builtin, Fold(*folds) if folds else None)

    return select_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--encoder", type=Path, default=ENCODER_PATH)
    arguments = parser.parse_args()
    encoder = CachingEncoder(arguments.encoder)
    model, select_model = (
        attach_encoder(sv.load_model("default"), encoder, {}),
        create_model_selector(encoder),
    )

    def format_row(name):
        scored = ScoredSet(create_subset(name), model, select_model)
        cosine_eer = (
            scored.format_eer(compute_cosines(encoder, scored)) if name in ORDINARY_SETS else ""
        )
        counts = f"{scored.is_target.sum()} / {(~scored.is_target).sum()}"
        return name, *scored.format_decision_row()[1:], cosine_eer, counts

    header = (*DECISION_HEADER, "EER % of the cosine", "Target / impostor trials")
    print_table(header, map(format_row, arguments.sets))


if __name__ == "__main__":
    main()
