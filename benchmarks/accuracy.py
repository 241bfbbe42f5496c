"""Error rates and decisions of a model on each trial set, beside Resemblyzer's if it is installed.

The shipped models are cross-validated by speaker. Audio and calibrations are cached in WORK.
"""

import argparse
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamverify as sv
from benchmarks import trialsets
from benchmarks.common import RESEMBLYZER, SETS, SPEECH, WORK, print_table
from benchmarks.folds import load_model_without
from streamverify.common.parallel import map_threads
from streamverify.decision.attempt import TrialResult
from streamverify.decision.sequential import MAX_ACCEPT_BLOCKS, MIN_ACCEPT_BLOCKS
from streamverify.evaluation.batch import build_profile
from streamverify.evaluation.corpus import group_by
from streamverify.evaluation.metrics import Costs, Detection
from streamverify.evaluation.report import compare_systems, format_estimate
from streamverify.evaluation.trials import read_scores, read_trials
from streamverify.model.files import SHIPPED

RATE, STRICT_RATE = 0.01, 0.001
DECISION_SETS = (
    *SETS,
    *trialsets.STUDIO_SETS,
    *trialsets.CHANNEL_SETS,
    "random-channels",
    *trialsets.HELD_OUT_SETS,
    *trialsets.SHORT_SETS,
)
DECISION_HEADER = (
    "Set|EER %|Impostors accepted %|Stopping at the peak|Claimants accepted %|Rejected %"
    "|Out of range %|Median s to accept|Impostors at 0.001|Claimants at 0.001"
).split("|")


class Outcome(NamedTuple):
    result: TrialResult
    is_accepted_strictly: bool  # at STRICT_RATE
    is_accepted_at_peak: bool  # an impostor who could stop at any step


def score_trial(model, recording, profile, is_target):
    if not (profile and recording.band):
        return Outcome(TrialResult(0, 0, 0, "undecided", 0, "no_speech"), False, False)
    result = model.score_recording(recording, profile, RATE)
    if result.verdict == "accept":
        strict_result = model.score_recording(recording, profile, STRICT_RATE)
        return Outcome(result, strict_result.verdict == "accept", True)
    if is_target:
        return Outcome(result, False, False)
    attempt = model.create_attempt(profile, recording.pipeline, RATE)
    scores = attempt.feed(
        recording.get_features(attempt.band), recording.block_counts, decide=False
    )
    for score in scores:
        if MIN_ACCEPT_BLOCKS <= score.block_count <= MAX_ACCEPT_BLOCKS and (
            outcome := attempt.test.evaluate(score.log_bf, score.block_count, is_final=True)
        ):
            return Outcome(result, False, outcome.verdict == "accept")
    return Outcome(result, False, False)


class ScoredSet:
    """`select_model(target_speaker, test_speaker)` may differ from `model` in calibration only."""

    def __init__(self, name, model, select_model=None):
        directory, self.name = WORK / name, name
        self.trials = read_trials(directory / "trials")
        self.is_target = np.array([trial.is_target for trial in self.trials])
        ids = sorted({trial.enroll for trial in self.trials})
        paths = [[directory / "enroll" / f"{each}.wav"] for each in ids]
        profiles = dict(
            zip(ids, map_threads(lambda p: build_profile(model, p), paths), strict=True)
        )
        models = {
            trial.key: select_model(*(each.split("/")[1] for each in trial.key))
            if select_model
            else model
            for trial in self.trials
        }

        def score_test(trials):
            samples, rate = sv.read_audio(directory / "test" / f"{trials[0].test}.wav")
            recording = model.analyze([samples], rate)
            return [
                (t.key, score_trial(models[t.key], recording, profiles[t.enroll], t.is_target))
                for t in trials
            ]

        results = map_threads(score_test, group_by(self.trials, lambda t: t.test).values())
        outcomes = dict(pair for pairs in results for pair in pairs)
        self.outcomes = [outcomes[trial.key] for trial in self.trials]
        self.log_bf = np.array([outcome.result.log_bf for outcome in self.outcomes])
        self.is_accepted_strictly = np.array([each.is_accepted_strictly for each in self.outcomes])

        # The figures count as streamed only because this path and the public one agree.
        for trial in self.trials[::500]:
            if profile := profiles[trial.enroll]:
                samples, rate = sv.read_audio(directory / "test" / f"{trial.test}.wav")
                verifier = sv.Verifier(models[trial.key], profile, sample_rate=rate)
                for chunk in np.array_split(samples, samples.size // 1024):
                    verifier.feed(chunk)
                assert abs(verifier.finish().log_bf - outcomes[trial.key].result.log_bf) < 0.02

    def format_eer(self, scores):
        return f"{100 * Detection(scores, self.is_target).compute_metrics()['eer']:.1f}"

    def read_peer_scores(self):
        path = WORK / self.name / "resemblyzer.scores"
        if not path.exists():
            subprocess.run([*RESEMBLYZER, "score", path.parent], check=True, capture_output=True)
        return read_scores(path, self.trials)

    def format_error_row(self):
        systems = {"ours": Detection(self.log_bf, self.is_target)}
        if RESEMBLYZER[0].exists():
            systems["peer"] = Detection(self.read_peer_scores(), self.is_target)
        estimates = compare_systems(systems, self.trials, Costs(), 200)
        ours, peer = estimates["ours"], estimates.get("peer")
        return (
            self.name,
            format_estimate("eer", ours["eer"]),
            f"{100 * peer['eer'].value:.1f}" if peer else "",
            f"{ours['min_dcf'].value:.4f}",
            f"{peer['min_dcf'].value:.4f}" if peer else "",
            f"{ours['cllr'].value:.3f}",
            f"{ours['min_cllr'].value:.3f}",
        )

    def format_decision_row(self):
        results, is_target = [outcome.result for outcome in self.outcomes], self.is_target
        verdicts, reasons = (
            np.array([getattr(r, k) for r in results]) for k in ("verdict", "reason")
        )
        is_accepted = verdicts == "accept"
        is_accepted_at_peak = np.array([outcome.is_accepted_at_peak for outcome in self.outcomes])
        times_s = np.array([result.time_s for result in results])[is_accepted & is_target]
        return (
            self.name,
            self.format_eer(self.log_bf),
            f"{100 * is_accepted[~is_target].mean():.2f}",
            f"{100 * is_accepted_at_peak[~is_target].mean():.2f}",
            f"{100 * is_accepted[is_target].mean():.0f}",
            f"{100 * np.mean(verdicts[is_target] == 'reject'):.1f}",
            f"{100 * np.mean(reasons[is_target] == 'out_of_range'):.0f}",
            f"{np.median(times_s):.1f}" if times_s.size else "",
            f"{100 * self.is_accepted_strictly[~is_target].mean():.3f}",
            f"{100 * self.is_accepted_strictly[is_target].mean():.0f}",
        )


def print_results(sets):
    header = "Set|EER %|Resemblyzer|minDCF|Resemblyzer|Cllr|minCllr".split("|")
    error_sets = [each for each in sets if each.name in (*SETS, "actors", "paper")]
    print_table(header, [each.format_error_row() for each in error_sets])
    if decision_sets := [each for each in sets if each.name in DECISION_SETS]:
        print_table(DECISION_HEADER, [each.format_decision_row() for each in decision_sets])
        pooled = np.concatenate([s.is_accepted_strictly[~s.is_target] for s in decision_sets])
        print(f"Impostors accepted at {STRICT_RATE}, pooled: {100 * pooled.mean():.3f}%\n")
    rows = [
        (
            s.name,
            s.format_eer(s.log_bf),
            s.format_eer(s.read_peer_scores()) if RESEMBLYZER[0].exists() else "",
        )
        for s in sets
        if s.name in trialsets.LENGTH_SETS
    ]
    print_table(("Set", "EER %", "Resemblyzer"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="default: all")
    parser.add_argument("--model", default="default", help="a name or a path")
    parser.add_argument("--librispeech", type=Path, help="such as LibriSpeech/dev-clean")
    arguments = parser.parse_args()
    if not (WORK / "session" / "trials").exists():
        trialsets.build_sets(arguments.librispeech)
    model = sv.load_model(arguments.model)

    def select_model(*speakers):
        return load_model_without(*speakers, name=arguments.model)

    is_cross_validated = arguments.model in SHIPPED and SPEECH.is_dir()
    names = arguments.sets or (*DECISION_SETS, "paper", *trialsets.LENGTH_SETS)
    print_results(
        [
            ScoredSet(name, model, select_model if is_cross_validated else None)
            for name in names
            if (WORK / name).exists()
        ]
    )


if __name__ == "__main__":
    main()
