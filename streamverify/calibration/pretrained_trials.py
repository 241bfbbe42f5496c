"""Trials for calibrating a pretrained encoder: small groups of speakers who share a condition.

The encoder is expensive, so groups are small, recordings are short, and no channel is used twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from rich.progress import track

from streamverify.augmentation.augmenter import Augmentation, Augmenter
from streamverify.augmentation.channels import draw_channel
from streamverify.augmentation.signals import choose, draw_excerpt, draw_log_uniform
from streamverify.calibration.sessions import Session
from streamverify.common.arrays import Doubles
from streamverify.common.parallel import map_threads
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.features.band import Band
from streamverify.features.grid import SAMPLE_RATE
from streamverify.model.enrollment import Audio
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.scoring.pipeline import AnalyzedRecording
from streamverify.scoring.stats import BLOCK_COUNT

# The first one is early enough for an accept within 1.5 s. The second comes after a 3 s command
# has ended, so that such a command costs at most two embeddings.
CHECKPOINTS = (28, 80, 200, 450)

# Thresholds are upper bounds, from backends with fewer speakers than the final one. So even with
# this factor, the cross-validated rate on random channels stays under the requested one.
_CHANNEL_RATE_FACTOR = 2.0

type DrawAugmentation = Callable[[Augmenter, Generator], Augmentation]


def _draw_nothing(augmenter: Augmenter, rng: Generator) -> Augmentation:
    return Augmentation()


def _draw_speed(augmenter: Augmenter, rng: Generator) -> Augmentation:
    """These give voices outside the corpus's range of pitch and formants, like children's."""
    return Augmentation(channel=draw_channel(rng, choose(["speed"] * 3 + ["pitch_shift"], rng)))


def _draw_home_or_channel(augmenter: Augmenter, rng: Generator) -> Augmentation:
    return augmenter.draw_home(rng) if rng.random() < 0.5 else augmenter.draw_unusual(rng)


@dataclass(frozen=True)
class Condition:
    name: str
    draw: DrawAugmentation
    group_count: int
    group_size: int
    is_shared: bool = True  # or each recording has its own draw, and half the enrolments none
    enrollment_range_s: tuple[float, float] = (1.5, 20)
    test_range_s: tuple[float, float] = (1.5, 7)
    weight: float = 1.0  # in the fusion's loss
    rate_factor: float = 1.0  # its threshold is fitted for this multiple of the requested rate


CONDITIONS = (
    Condition("as recorded", _draw_nothing, 4, 20),
    Condition("another room", Augmenter.draw_home, 4, 20, is_shared=False),
    Condition("one device in a room", Augmenter.draw_home, 20, 8),
    Condition("simulated call", Augmenter.draw_call, 4, 20, is_shared=False),
    Condition("one telephone line", Augmenter.draw_call, 12, 8),
    Condition(
        "30 s of speech",
        _draw_home_or_channel,
        10,
        6,
        enrollment_range_s=(20, 40),
        test_range_s=(10, 24),
        weight=0.5,
    ),
    Condition(
        "unusual channel",
        Augmenter.draw_unusual,
        300,
        4,
        enrollment_range_s=(1.5, 16),
        test_range_s=(1.5, 4.5),
        weight=3,
        rate_factor=_CHANNEL_RATE_FACTOR,
    ),
    Condition(
        "changed speed or pitch",
        _draw_speed,
        40,
        5,
        enrollment_range_s=(1.5, 16),
        test_range_s=(1.5, 4.5),
    ),
)


class Embedding(NamedTuple):
    vector: Doubles
    block_count: int


class Recording(NamedTuple):
    speaker: str
    embeddings: list[Embedding]  # at each checkpoint that a test reaches, and of the whole


class Trial(NamedTuple):
    enrollment_index: int
    test_index: int
    band: Band
    is_in_range: bool
    # The built-in log_bf's (minimum, maximum, first value) before the first of the test's
    # embeddings, and then while each of them is the latest.
    builtin_ranges: Doubles


class Group(NamedTuple):
    condition: Condition
    enrollments: list[Recording]
    tests: list[Recording]
    trials: list[Trial]


def generate_groups(
    model: Model, sessions: Sequence[Session], augmenter: Augmenter, scale: float = 1.0
) -> list[Group]:
    """`model` has the pretrained encoder. `scale` multiplies the number of groups."""
    by_speaker = defaultdict(list)
    for session in sessions:
        by_speaker[session.speaker].append(session)
    jobs = [
        (condition, np.random.default_rng([condition_index, group_index]))
        for condition_index, condition in enumerate(CONDITIONS)
        for group_index in range(max(round(scale * condition.group_count), 2))
    ]
    groups = map_threads(lambda job: _generate_group(model, by_speaker, augmenter, *job), jobs)
    return list(track(groups, "Scoring trials", len(jobs)))


def _generate_group(
    model: Model,
    by_speaker: dict[str, list[Session]],
    augmenter: Augmenter,
    condition: Condition,
    rng: Generator,
) -> Group:
    shared = condition.draw(augmenter, rng)

    def record(session: Session, range_s: tuple[float, float], clean_probability: float) -> Audio:
        augmentation = shared if condition.is_shared else condition.draw(augmenter, rng)
        if not condition.is_shared and rng.random() < clean_probability:
            augmentation = Augmentation()
        sample_count = min(
            round(draw_log_uniform(*range_s, rng) * SAMPLE_RATE), session.samples.size
        )
        excerpt = draw_excerpt(session.samples, sample_count, rng)
        return Audio(augmentation.apply(excerpt, rng), SAMPLE_RATE)

    first = choose(list(by_speaker), rng)
    others = rng.permutation(sorted(by_speaker[first][0].impostors))[: condition.group_size - 1]
    enrolled, tested = list[tuple[Session, Profile]](), list[tuple[Session, AnalyzedRecording]]()
    for speaker in (first, *others.tolist()):
        indices = rng.permutation(len(by_speaker[speaker]))
        enrollment, test = by_speaker[speaker][indices[0]], by_speaker[speaker][indices[-1]]
        blocks = model.find_speech(record(enrollment, condition.enrollment_range_s, 0.5)).blocks
        if len(blocks) >= MIN_ACCEPT_BLOCKS:
            enrolled.append((enrollment, model.enroll_speech([blocks], speaker)))
        recording = model.analyze([record(test, condition.test_range_s, 0).samples], SAMPLE_RATE)
        if len(recording.blocks) >= MIN_ACCEPT_BLOCKS:
            tested.append((test, recording))
    enrollments = [_describe_enrollment(profile) for _, profile in enrolled]
    tests = [_describe_test(session.speaker, recording) for session, recording in tested]
    return Group(condition, enrollments, tests, list(_score_trials(model, enrolled, tested)))


def _describe_enrollment(profile: Profile) -> Recording:
    speaker_model = profile.enrolled["narrow"]
    embedding = Embedding(speaker_model.embedding, round(speaker_model.stats[BLOCK_COUNT]))
    return Recording(profile.name, [embedding])


def _list_embedded_counts(recording: AnalyzedRecording) -> list[int]:
    total = len(recording.blocks)
    return [*(count for count in CHECKPOINTS if count < total), total]


def _describe_test(speaker: str, recording: AnalyzedRecording) -> Recording:
    buffer = recording.pipeline.embeddings
    assert buffer
    return Recording(
        speaker, [Embedding(buffer.embed(n), n) for n in _list_embedded_counts(recording)]
    )


def _score_trials(
    model: Model,
    enrolled: Sequence[tuple[Session, Profile]],
    tested: Sequence[tuple[Session, AnalyzedRecording]],
) -> Iterator[Trial]:
    for i, (enrollment, profile) in enumerate(enrolled):
        for j, (test, recording) in enumerate(tested):
            is_target = test.speaker == enrollment.speaker and test is not enrollment
            if not (recording.band and (is_target or test.speaker in enrollment.impostors)):
                continue
            band = profile.select_band(recording.band)
            claim, counts = model.create_claim(band, profile), np.array(recording.block_counts)
            counts = counts[counts >= MIN_ACCEPT_BLOCKS]
            totals = claim.feed(recording.get_features(band))[counts - 1]
            # A step at which the embedding changes counts on both sides, so no range is empty.
            ends = [0, *np.searchsorted(counts, _list_embedded_counts(recording)), counts.size]
            log_bfs = claim.compute_log_bf(totals)
            spans = [log_bfs[start : end + 1] for start, end in pairwise(ends)]
            ranges = np.array([(span.min(), span.max(), span[0]) for span in spans])
            yield Trial(i, j, band, bool(claim.is_in_range(totals).any()), ranges)
