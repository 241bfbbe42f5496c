"""What adaptation and `compare` give, with a pretrained encoder and with `default`.

Models are cross-validated by speaker, as in benchmarks/pretrained.py.
"""

import argparse
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import streamverify as sv
from benchmarks.common import WORK, print_table
from benchmarks.folds import load_model_without
from benchmarks.pretrained import CachingEncoder, create_model_selector, create_subset
from streamverify.evaluation.corpus import group_by
from streamverify.evaluation.trials import read_trials
from tests.pretrained_encoder import ENCODER_PATH

IMPOSTOR_ATTEMPTS, CLOSEST_COUNT = 200, 3


def get_speaker(recording_id):
    return recording_id.split("/")[1]


@cache
def read_recording(name, side, recording_id):
    return sv.read_audio(WORK / name / side / f"{recording_id}.wav")


def measure_adaptation(name, select_model):
    """Half of a speaker's clips may adapt the profile, and the other half test it.

    Then the three closest impostors try 200 times in all, with adaptation on.
    """
    rng, name = np.random.default_rng(0), create_subset(name)
    failures, impostor_accepts = [], []

    @cache
    def analyze(test_id):
        samples, rate = read_recording(name, "test", test_id)
        return select_model().analyze([samples], rate)

    def score(profile, trial):
        model = select_model(*map(get_speaker, trial.key))
        return model.score_recording(analyze(trial.test), profile)

    def adapt(profile, trial):
        if score(profile, trial).verdict != "accept":
            return profile
        samples, rate = read_recording(name, "test", trial.test)
        model = select_model(*map(get_speaker, trial.key))
        verifier = sv.Verifier(model, profile, sample_rate=rate, adapt=True)
        verifier.feed(samples)
        verifier.drain()
        for adaptation in verifier.take_adaptations():
            profile = profile.with_adaptation(adaptation.increments)
        return profile

    for enrollment_id, trials in group_by(
        read_trials(WORK / name / "trials"), lambda t: t.enroll
    ).items():
        targets = [trials[i] for i in rng.permutation(len(trials)) if trials[i].is_target]
        if len(targets) < 6:
            continue
        original = profile = select_model().enroll(*read_recording(name, "enroll", enrollment_id))
        for trial in targets[::2]:
            profile = adapt(profile, trial)
        failures += [
            [score(p, trial).verdict != "accept" for p in (original, profile)]
            for trial in targets[1::2]
        ]
        impostors = group_by(
            [t for t in trials if not t.is_target], lambda t: get_speaker(t.test)
        ).values()
        closest = sorted(
            impostors, key=lambda each: -np.mean([score(original, t).log_bf for t in each[:3]])
        )
        attempts = [trial for each in closest[:CLOSEST_COUNT] for trial in each]
        for trial in islice(cycle(attempts), IMPOSTOR_ATTEMPTS):
            profile = adapt(profile, trial)
        impostor_accepts += [
            [score(p, trial).verdict == "accept" for p in (original, profile)] for trial in attempts
        ]
    return [
        f"{100 * value:.1f}"
        for rows in (failures, impostor_accepts)
        for value in np.mean(rows, axis=0)
    ]


def measure_comparison(name, length_s, select_model):
    """`length_s` of audio on each side, from two enrolment recordings of the set's first group."""
    paths = sorted((WORK / name / "enroll").rglob("*.wav"))
    ids = [str(path.relative_to(WORK / name / "enroll").with_suffix("")) for path in paths]
    speakers = group_by(
        [each for each in ids if each.split("/")[0] == ids[0].split("/")[0]], get_speaker
    )
    pairs = {tuple(map(get_speaker, trial.key)) for trial in read_trials(WORK / name / "trials")}

    def cut(recording_id):
        samples, rate = read_recording(name, "enroll", recording_id)
        return samples[5 * rate : (5 + length_s) * rate], rate

    accepts = {True: [], False: []}
    for first, second in sorted(pairs):
        if first <= second and speakers.get(first) and speakers.get(second):
            sides = speakers[first][0], speakers[second][-1]
            if sides[0] != sides[1]:
                decision = select_model(first, second).compare_recordings(*map(cut, sides))
                accepts[first == second].append(bool(decision))
    return accepts


def select_default_model(*speakers):
    return load_model_without(*speakers) if speakers else sv.load_model("default")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("adaptation", "compare"))
    parser.add_argument("--encoder", type=Path, default=ENCODER_PATH)
    parser.add_argument("--default", action="store_true", help="measure `default` instead")
    arguments = parser.parse_args()
    select_model = (
        select_default_model
        if arguments.default
        else create_model_selector(CachingEncoder(arguments.encoder))
    )
    if arguments.measure == "adaptation":
        header = "Set|Claimants not accepted %|After|Closest impostors accepted %|After".split("|")
        print_table(
            header, ([name, *measure_adaptation(name, select_model)] for name in ("room", "actors"))
        )
        return

    def format_row(label, names):
        cells = []
        for length_s in (1, 2, 3, 10):
            results = [measure_comparison(name, length_s, select_model) for name in names]
            impostors, targets = (
                np.concatenate([r[key] for r in results]) for key in (False, True)
            )
            cells.append(f"{100 * impostors.mean():.1f} / {100 * targets.mean():.0f}")
        return label, *cells

    sets = {
        "session": ["session"],
        "household": ["household"],
        "MP3, Opus, wrong rate": ["channel-mp3-24k", "channel-opus-8k", "channel-wrong-rate"],
    }
    print_table(
        ("Impostors / claimants accepted %", "1 s", "2 s", "3 s", "10 s"),
        (format_row(*item) for item in sets.items()),
    )


if __name__ == "__main__":
    main()
