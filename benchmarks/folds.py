"""The shipped models' calibration, and its cross-validation by speaker.

`python -m benchmarks.folds MODEL --out FILE` calibrates a model as the shipped ones are.
"""

import argparse
import hashlib
import pickle
from dataclasses import replace
from functools import cache

import streamverify as sv
from benchmarks.common import HELD_OUT, SPEECH, WORK
from streamverify.augmentation.files import read_augmenter
from streamverify.calibration.fitting import fit_model
from streamverify.calibration.sessions import read_sessions
from streamverify.calibration.subspace import estimate_channel_covariances
from streamverify.calibration.trials import generate_trials
from streamverify.common.parallel import map_threads
from streamverify.evaluation.corpus import read_corpus
from streamverify.features.grid import SAMPLE_RATE

FOLD_COUNT = 5
ROUND_COUNT, ROUND_COUNT_WITHOUT_ENCODER = 16, 6
COHORT_CHANNEL_COUNT, COHORT_RECORDING_S = 1_500, 12
EQUIPMENT_LABELS = {"actor": "actors", "an4": "an4", "wuw": "calls"}  # by the speaker's prefix


def get_equipment(speaker):
    return next((v for prefix, v in EQUIPMENT_LABELS.items() if speaker.startswith(prefix)), "")


@cache
def read_calibration_corpus():
    recordings = read_corpus(SPEECH / "manifest.tsv", ["dev", "phone", "studio"])
    return [replace(each, equipment=get_equipment(each.speaker)) for each in recordings]


@cache
def get_speaker_folds():
    """Assigned in turn, so that each fold has the same fraction of each corpus and sex."""
    speakers = sorted({(r.equipment, r.sex, r.speaker) for r in read_calibration_corpus()})
    return {speaker: i % FOLD_COUNT for i, (*_, speaker) in enumerate(speakers)}


def read_cohort():
    """Training speakers, so that the channel subspace never sees an evaluation speaker."""
    recordings = [
        recording
        for recording in read_corpus(SPEECH / "manifest.tsv", ["train"])
        if recording.path.parent.name.startswith(("librispeech", "speechocean"))
    ]
    return list(
        map_threads(lambda r: r.read()[: COHORT_RECORDING_S * SAMPLE_RATE].copy(), recordings)
    )


def generate_calibration_data(model):
    """The trials and the channel covariances that `fit_model` takes."""
    augmenter = read_augmenter(SPEECH / "rooms", SPEECH / "noise", SPEECH / "music", HELD_OUT)
    has_encoder = model.band_models["narrow"].encoder is not None
    round_count = ROUND_COUNT if has_encoder else ROUND_COUNT_WITHOUT_ENCODER
    sessions, cohort = read_sessions(read_calibration_corpus(), model), read_cohort()
    return (
        generate_trials(model, sessions, augmenter, round_count, seed=0),
        estimate_channel_covariances(model, cohort, augmenter, COHORT_CHANNEL_COUNT, seed=0),
    )


def load_cached(name, model, compute):
    thresholds = b"".join(c.table.accept_thresholds.tobytes() for c in model.calibrations.values())
    path = WORK / f"{name}-{model.digest[:8]}-{hashlib.sha256(thresholds).hexdigest()[:8]}.pickle"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


@cache
def load_calibration_data(name):
    model = sv.load_model(name)
    return load_cached("calibration-data", model, lambda: generate_calibration_data(model))


@cache
def load_fold_model(folds, name="default"):
    """A shipped model, calibrated on all speakers but those of a frozenset of folds."""
    model = sv.load_model(name)

    def fit_calibrations():
        trials, covariances = load_calibration_data(name)
        kept = {speaker for speaker, fold in get_speaker_folds().items() if fold not in folds}
        trials = [t for t in trials if t.target_speaker in kept and t.test_speaker in kept]
        rates = model.get_calibration("narrow").table.rates
        return fit_model(model, trials, covariances, rates).calibrations

    cache_name = "without" + "".join(map(str, sorted(folds)))
    return replace(model, calibrations=load_cached(cache_name, model, fit_calibrations))


def load_model_without(*speakers, name="default"):
    return load_fold_model(frozenset(get_speaker_folds()[speaker] for speaker in speakers), name)


def calibrate_all_variants(model):
    """With and without feature mapping, if the model has contexts."""
    for feature_mapping in (True, False) if model.band_models["narrow"].contexts else (False,):
        model = model.configured(feature_mapping=feature_mapping)
        model = fit_model(model, *generate_calibration_data(model))
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--out", required=True)
    arguments = parser.parse_args()
    sv.save_model(calibrate_all_variants(sv.load_model(arguments.model)), arguments.out)
