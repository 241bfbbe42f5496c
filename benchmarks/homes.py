"""Simulated households, whose speakers the model's calibration has not met."""

import itertools
from typing import NamedTuple

import numpy as np

import streamverify as sv
from benchmarks import trialsets
from benchmarks.common import SPEECH
from benchmarks.folds import get_speaker_folds, load_cached, load_fold_model
from benchmarks.pretrained import CachingEncoder
from streamverify.augmentation.signals import choose, draw_excerpt, set_level
from streamverify.calibration.pretrained import attach_encoder, generate_trial_data
from streamverify.calibration.pretrained_fitting import fit_calibrations
from streamverify.evaluation.corpus import group_by, read_corpus
from streamverify.features.grid import SAMPLE_RATE as RATE

# The conversation parameters are tuned on the first speakers, and measured on the others.
TUNING_FOLDS, REPORTING_FOLDS = (0, 1), (2, 3, 4)
ENROLLMENT_S = 20


class Home:
    """Speakers who share one room, microphone and noise. Each enrols from their first session."""

    def __init__(self, model, sessions, augmentation, seed):
        self.model, self.augmentation, self.rng = model, augmentation, np.random.default_rng(seed)
        self.sessions = group_by(sessions, lambda session: session.speaker)
        self.names = list(self.sessions)
        self.returning_names = [name for name in self.names if len(self.sessions[name]) > 1]
        self._enrollments = {
            name: self.record(own[0], ENROLLMENT_S) for name, own in self.sessions.items()
        }
        self._profiles = {}

    def get_enrollment(self, name):
        return self.model.trim(self._enrollments[name], RATE)

    def get_profile(self, name):
        if name not in self._profiles:
            recordings = [self.get_enrollment(name)]
            self._profiles[name] = self.model.enroll_recordings(recordings, name=name, force=True)
        return self._profiles[name]

    def draw_names(self, names, count):
        return [str(name) for name in self.rng.permutation(names)[:count]]

    def draw_later_session(self, name):
        return choose(self.sessions[name][1:] or self.sessions[name], self.rng)

    def list_same_sex(self, name):
        sex = self.sessions[name][0].sex
        return [
            other for other in self.names if other != name and self.sessions[other][0].sex == sex
        ]

    def draw_speech(self, session, length_s):
        sample_count = min(round(length_s * RATE), session.samples.size)
        return set_level(draw_excerpt(session.samples, sample_count, self.rng))

    def record(self, session, length_s):
        return self.augmentation.apply(self.draw_speech(session, length_s), self.rng)

    def record_sequence(self, parts, is_one_position):
        """With no pause. At one position in the room, only the voice changes."""
        if is_one_position:
            return self.augmentation.apply(np.concatenate(parts), self.rng)
        return np.concatenate([self.augmentation.apply(part, self.rng) for part in parts])

    def create_listener(self, names, false_accept=0.01):
        profiles = [self.get_profile(name) for name in names]
        return sv.Listener(self.model, profiles, sample_rate=RATE, false_accept=false_accept)

    def listen(self, names, samples, false_accept=0.01):
        listener = self.create_listener(names, false_accept)
        return listener.feed(samples) + listener.drain()


class HeldOutSpeakers(NamedTuple):
    """As `fit_calibrations` takes a fold."""

    indices: list[int]

    def excludes(self, speakers):
        return ~np.isin(speakers, self.indices)


def attach_encoder_without(model, encoder, speakers):
    """`model` with a pretrained encoder whose calibration has not met `speakers`."""
    default, corpus = sv.load_model("default"), read_corpus(SPEECH / "dev")
    data = load_cached(
        f"trials-{encoder.sha256[:8]}",
        default,
        lambda: generate_trial_data(default, encoder, corpus),
    )
    held_out = HeldOutSpeakers([data.speakers.index(speaker) for speaker in speakers])
    calibrations = fit_calibrations(default, data.embeddings, data.looks, held_out)
    return attach_encoder(model, encoder, calibrations)


def create_homes(folds, model_name=None, encoder_path=None):
    """Each pair of `folds` in each location. A named model must not have met their speakers."""
    encoder = CachingEncoder(encoder_path) if encoder_path else None
    sessions, locations = trialsets.read_sessions(), trialsets.Locations(np.random.default_rng(0))
    homes = []
    for pair in itertools.combinations(folds, 2):
        model = sv.load_model(model_name) if model_name else load_fold_model(frozenset(pair))
        members = [each for each in sessions if get_speaker_folds()[each.speaker] in pair]
        if encoder:
            model = attach_encoder_without(model, encoder, {each.speaker for each in members})
        for index in range(trialsets.HOME_COUNT):
            homes.append(Home(model, members, locations.get_home(index), len(homes)))
    return homes
