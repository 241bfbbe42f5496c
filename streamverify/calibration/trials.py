"""Calibration trials: a corpus's speakers against each other, through the live feature pipeline.

A trial keeps sufficient statistics, so any calibration can score it without the audio.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from rich.progress import track

from streamverify.augmentation.augmenter import Augmentation, Augmenter
from streamverify.augmentation.signals import choose, draw_excerpt, draw_log_uniform
from streamverify.calibration.conditions import Batch, Condition, draw_batches
from streamverify.calibration.sessions import Session
from streamverify.common.arrays import Doubles, Floats
from streamverify.common.parallel import map_threads
from streamverify.decision.claim import Claim
from streamverify.decision.sequential import MAX_ACCEPT_BLOCKS, MIN_ACCEPT_BLOCKS
from streamverify.evaluation.corpus import group_by
from streamverify.features.band import Band, detect_band
from streamverify.features.grid import SAMPLE_RATE, STEP_BLOCKS
from streamverify.model.model import Model
from streamverify.scoring.fusion_inputs import EnrollmentStats
from streamverify.scoring.pipeline import AnalyzedRecording
from streamverify.scoring.speaker_model import SpeakerModel
from streamverify.scoring.stats import RAW_LOG_BF

# In blocks of speech: every step while the score still changes quickly.
SCORING_POINTS = np.r_[MIN_ACCEPT_BLOCKS:100:STEP_BLOCKS, 100 : MAX_ACCEPT_BLOCKS + 1 : 10]
_ENROLLMENT_RANGE_S, _SHORT_ENROLLMENT_RANGE_S = (4, 70), (1, 4)
_SHORT_ENROLLMENT_PROBABILITY = 0.15  # such as a comparison of two clips gives
_MULTI_SESSION_WEIGHT = 4


class Trial(NamedTuple):
    condition: Condition
    band: Band
    target_speaker: str
    test_speaker: str
    enrollment: EnrollmentStats
    # At as many SCORING_POINTS as the test reaches. Trials of one test share `test_stats`.
    test_stats: Floats
    raw_log_bfs: Floats

    @property
    def is_target(self) -> bool:
        return self.target_speaker == self.test_speaker

    def compute_totals(self) -> Doubles:
        totals = self.test_stats.astype(float)
        totals[:, RAW_LOG_BF] = self.raw_log_bfs
        return totals


class SessionPair(NamedTuple):
    enrollment: Session
    test: Session
    is_target_trial: bool  # False where both are the same audio


def generate_trials(
    model: Model, sessions: Sequence[Session], augmenter: Augmenter, round_count: int, seed: int
) -> list[Trial]:
    rng = np.random.default_rng(seed)
    batches = [b for _ in range(round_count) for b in draw_batches(sessions, augmenter, rng)]
    generators = rng.spawn(len(batches))  # so that the order of the threads does not matter
    results = map_threads(
        lambda index: list(_score_batch(model, batches[index], generators[index])),
        range(len(batches)),
    )
    return [trial for trials in track(results, "Scoring trials", len(batches)) for trial in trials]


def draw_session_pairs(batch: Batch, rng: Generator) -> list[SessionPair]:
    """For a random speaker and some of their impostors."""
    speakers = group_by(batch.sessions, lambda session: session.speaker)
    first = choose(batch.sessions, rng)
    names = [name for name in speakers if name == first.speaker or name in first.impostors]
    weights = np.array([_MULTI_SESSION_WEIGHT if len(speakers[name]) > 1 else 1 for name in names])
    count = min(batch.speaker_count, len(names))
    has_multi_session_speakers = len(speakers) < len(batch.sessions)
    pairs = []
    for name in rng.choice(names, count, replace=False, p=weights / weights.sum()):
        indices = rng.permutation(len(speakers[name]))
        enrollment, test = speakers[name][indices[0]], speakers[name][indices[-1]]
        if not has_multi_session_speakers:  # without target trials, nobody there would be accepted
            halves = np.array_split(test.samples, 2)
            enrollment, test = (test._replace(samples=half) for half in halves)
        pairs.append(SessionPair(enrollment, test, enrollment is not test))
    return pairs


def analyze_excerpt(
    model: Model, samples: Floats, length_s: float, augmentation: Augmentation, rng: Generator
) -> AnalyzedRecording:
    excerpt = draw_excerpt(samples, min(round(length_s * SAMPLE_RATE), samples.size), rng)
    return model.analyze([augmentation.apply(excerpt, rng)], SAMPLE_RATE)


def _score_batch(model: Model, batch: Batch, rng: Generator) -> Iterator[Trial]:
    pairs, test_s = draw_session_pairs(batch, rng), choose(batch.test_lengths_s, rng)
    tests = [
        analyze_excerpt(model, pair.test.samples, test_s, batch.draw_test(rng), rng)
        for pair in pairs
    ]
    test_stats: dict[tuple[int, Band], Floats] = {}
    for pair in pairs:
        is_short = rng.random() < _SHORT_ENROLLMENT_PROBABILITY
        range_s = _SHORT_ENROLLMENT_RANGE_S if is_short else _ENROLLMENT_RANGE_S
        length_s, augmentation = draw_log_uniform(*range_s, rng), batch.draw_enrollment(rng)
        speech = analyze_excerpt(model, pair.enrollment.samples, length_s, augmentation, rng)
        if len(log_mel := speech.blocks.log_mel) < MIN_ACCEPT_BLOCKS:
            continue
        is_wide = "wide" in model.band_models and detect_band(log_mel) == "wide"

        @cache
        def enroll(band: Band, log_mel: Floats = log_mel) -> SpeakerModel:
            return SpeakerModel.from_speech(model.band_models[band], log_mel)

        for index, (other, test) in enumerate(zip(pairs, tests, strict=True)):
            is_impostor = other.test.speaker in pair.enrollment.impostors
            is_target = other is pair and pair.is_target_trial
            if not (is_impostor or is_target) or len(test.blocks) < MIN_ACCEPT_BLOCKS:
                continue
            band: Band = "wide" if is_wide and test.band == "wide" else "narrow"
            claim = Claim(model.band_models[band], enroll(band), None, model.parameters)
            totals = claim.feed(test.get_features(band))
            totals = totals[SCORING_POINTS[len(totals) >= SCORING_POINTS] - 1].astype(np.float32)
            yield Trial(
                batch.condition,
                band,
                pair.enrollment.speaker,
                other.test.speaker,
                claim.enrollment,
                test_stats.setdefault((index, band), totals),
                totals[:, RAW_LOG_BF].copy(),
            )
