"""Resampling speakers rather than trials, because one speaker's trials are correlated."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamverify.common.arrays import Bools, Doubles, Ints
from streamverify.evaluation.trials import Trial


def assign_speaker_indices(trials: Sequence[Trial]) -> Ints:
    """Return (trials, 2) indices of the target and test speakers. Target trials join ids."""
    parents = {name: name for trial in trials for name in trial.key}

    def find_root(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for trial in trials:
        if trial.is_target:
            parents[find_root(trial.test)] = find_root(trial.enroll)
    root_indices: dict[str, int] = {}
    indices = {
        name: root_indices.setdefault(find_root(name), len(root_indices)) for name in parents
    }
    return np.array([[indices[trial.enroll], indices[trial.test]] for trial in trials], np.int32)


def draw_trial_weights(speakers: Ints, rng: np.random.Generator) -> Doubles:
    """Return how often each trial occurs when the speakers are drawn with replacement."""
    speaker_count = speakers.max() + 1
    draws = rng.multinomial(speaker_count, np.full(speaker_count, 1 / speaker_count)).astype(float)
    target_speaker, test_speaker = speakers.T
    test_draws = np.where(target_speaker == test_speaker, 1, draws[test_speaker])
    return np.asarray(draws[target_speaker] * test_draws)


def generate_resamples(speakers: Ints, is_target: Bools, count: int) -> Iterator[Doubles]:
    """Yield the trial weights of `count` seeded resamples, each with trials of both classes."""
    rng = np.random.default_rng(0)
    while count:
        weights = draw_trial_weights(speakers, rng)
        if weights[is_target].any() and weights[~is_target].any():
            count -= 1
            yield weights
