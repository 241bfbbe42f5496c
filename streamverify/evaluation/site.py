"""A site's error rates, measured by testing its enrolled recordings against each other.

Each recording is cut into segments. An impostor trial scores a segment against another speaker's
stored profile. A claimant trial scores it against a profile built from its own speaker's other
recordings, so no recording is ever tested against itself.
"""

import itertools
import logging
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streamverify.common.parallel import map_threads
from streamverify.errors import DataError, ModelError, UnknownSpeakerError
from streamverify.model.enrollment import Audio
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.store import Speaker, Store, UnusableSpeakerError

_log = logging.getLogger(__name__)

MAX_GROUP_SIZE = 50  # speakers are compared within random groups, so that the cost stays linear
MAX_SEGMENTS_PER_SPEAKER = 40
_Z = 1.96  # for 95% intervals


class Pair(NamedTuple):
    target_speaker: str
    test_speaker: str


@dataclass(frozen=True, slots=True)
class Counts:
    accept_count: int
    trial_count: int


@dataclass(frozen=True, slots=True)
class AcceptRate(Counts):
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class ConfusedPair(Counts):
    target_speaker: str
    test_speaker: str


@dataclass(frozen=True, slots=True)
class SpeakerResult:
    name: str
    recording_count: int
    claimant: Counts  # their speech against their own profile
    impostors: Counts  # other people's speech against their profile
    as_impostor: Counts  # their speech against other people's profiles


@dataclass(frozen=True, slots=True)
class SiteReport:
    false_accept: float
    segment_s: float
    impostors: AcceptRate
    claimants: AcceptRate | None  # None if nobody has two recordings
    keeps_rate: bool  # the measured rate is at most `false_accept`
    is_conclusive: bool  # the whole interval is on the same side of `false_accept`
    speakers: list[SpeakerResult]
    confused_pairs: list[ConfusedPair]  # the highest rate first
    limitations: list[str]


@dataclass(frozen=True, slots=True)
class _TestResult:
    name: str
    recording_count: int
    counts: dict[Pair, Counts]


def evaluate_site(
    store: Store,
    model: Model,
    *,
    false_accept: float = 0.01,
    site: str | None = None,
    segment_s: float = 3.0,
    on_progress: Callable[[int, int], None] | None = None,
) -> SiteReport:
    """`on_progress` receives the number of speakers done and their total."""
    model.check_rate(false_accept)
    if not all(map(model.get_calibration, model.band_models)):
        raise ModelError("this model has no calibration, so it makes no decisions to count")
    speakers = [s for s in store.speakers() if site is None or s.is_known_at(site)]
    if len(speakers) < 2:
        raise DataError(f"an evaluation requires at least 2 speakers, got {len(speakers)}")
    results = []
    for group in _split_into_groups(speakers):
        profiles = store.load_profiles(group, model)
        test_speaker = partial(_test_speaker, store, model, profiles, false_accept, segment_s)
        for result in map_threads(test_speaker, [profile.name for profile in profiles]):
            results.append(result)
            if on_progress:
                on_progress(len(results), len(speakers))
    return _create_report(results, false_accept, segment_s)


def cut_segments(recordings: Sequence[Audio], segment_s: float) -> Iterator[tuple[int, Audio]]:
    """Yield evenly spread segments that do not overlap, each with its recording's index."""
    segments = []
    for index, audio in enumerate(recordings):
        size = round(segment_s * audio.sample_rate)
        for start in range(0, audio.samples.size - size + 1, size):
            segments.append((index, Audio(audio.samples[start : start + size], audio.sample_rate)))
    segment_count = min(len(segments), MAX_SEGMENTS_PER_SPEAKER)
    for position in np.linspace(0, len(segments) - 1, segment_count).round().astype(int):
        yield segments[position]


def compute_interval(rate: float, cluster_count: int) -> tuple[float, float]:
    """Wilson's 95% interval, with each cluster of correlated trials counted as one observation.

    >>> [round(bound, 3) for bound in compute_interval(0.1, 10)]
    [0.018, 0.404]
    """
    weight = _Z**2 / cluster_count
    center = (rate + weight / 2) / (1 + weight)
    radius = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return max(min(center - radius, rate), 0.0), min(max(center + radius, rate), 1.0)


def _split_into_groups(speakers: Sequence[Speaker]) -> list[list[Speaker]]:
    shuffled = random.Random(0).sample(speakers, len(speakers))
    group_count = math.ceil(len(speakers) / MAX_GROUP_SIZE)
    return [shuffled[index::group_count] for index in range(group_count)]


def _test_speaker(
    store: Store,
    model: Model,
    profiles: Sequence[Profile],
    false_accept: float,
    segment_s: float,
    name: str,
) -> _TestResult:
    """Run every trial in which `name` is the test speaker."""
    try:
        recordings = store.load_recordings(name)
    except (UnknownSpeakerError, UnusableSpeakerError) as error:
        _log.warning("Leaving out the recordings of %s: %s", name, error)
        recordings = []
    speech = [model.find_speech(audio).blocks for audio in recordings]
    accept_counts, trial_counts = Counter[Pair](), Counter[Pair]()
    segments = cut_segments(recordings, segment_s)
    for index, recording_segments in itertools.groupby(segments, lambda segment: segment[0]):
        targets = [profile for profile in profiles if profile.name != name]
        other_speech = [
            blocks
            for audio, blocks in zip(recordings, speech, strict=True)
            # This also excludes a file that was enrolled twice.
            if len(blocks) and not np.array_equal(audio.samples, recordings[index].samples)
        ]
        if other_speech:
            targets.append(model.enroll_speech(other_speech, name))
        for _, segment in recording_segments:
            analyzed = model.analyze([segment.samples], segment.sample_rate)
            for profile in targets if analyzed.band else ():  # no band: too little speech
                result = model.score_recording(analyzed, profile, false_accept)
                trial_counts[Pair(profile.name, name)] += 1
                if result.verdict == "accept":
                    accept_counts[Pair(profile.name, name)] += 1
    counts = {pair: Counts(accept_counts[pair], total) for pair, total in trial_counts.items()}
    return _TestResult(name, len(recordings), counts)


def _create_report(
    results: Sequence[_TestResult], false_accept: float, segment_s: float
) -> SiteReport:
    claimant_counts, impostor_counts = dict[str, Counts](), dict[Pair, Counts]()
    counts_by_target: dict[str, list[Counts]] = {result.name: [] for result in results}
    for result in results:
        for pair, counts in result.counts.items():
            if pair.target_speaker == pair.test_speaker:
                claimant_counts[result.name] = counts
            else:
                impostor_counts[pair] = counts
                counts_by_target[pair.target_speaker].append(counts)
    if not impostor_counts:
        raise DataError(
            f"there are no trials: no speaker has a stored recording with {segment_s:g} s of speech"
        )
    pair_count = len(set(map(frozenset, impostor_counts)))
    impostors = _compute_rate(list(impostor_counts.values()), pair_count)
    own_counts = list(claimant_counts.values())
    confused_pairs = [
        ConfusedPair(counts.accept_count, counts.trial_count, **pair._asdict())
        for pair, counts in impostor_counts.items()
        if counts.accept_count
    ]
    confused_pairs.sort(key=lambda pair: (-pair.accept_count / pair.trial_count, pair.test_speaker))
    speakers = [
        SpeakerResult(
            result.name,
            result.recording_count,
            claimant=claimant_counts.get(result.name, Counts(0, 0)),
            impostors=_sum_counts(counts_by_target[result.name]),
            as_impostor=_sum_counts([c for p, c in result.counts.items() if p in impostor_counts]),
        )
        for result in sorted(results, key=lambda result: result.name.casefold())
    ]
    return SiteReport(
        false_accept=false_accept,
        segment_s=segment_s,
        impostors=impostors,
        claimants=_compute_rate(own_counts, len(own_counts)) if own_counts else None,
        keeps_rate=impostors.rate <= false_accept,
        is_conclusive=not impostors.low <= false_accept < impostors.high,
        speakers=speakers,
        confused_pairs=confused_pairs,
        limitations=list(_describe_limitations(speakers, pair_count, false_accept)),
    )


def _sum_counts(counts: Sequence[Counts]) -> Counts:
    return Counts(sum(c.accept_count for c in counts), sum(c.trial_count for c in counts))


def _compute_rate(counts: Sequence[Counts], cluster_count: int) -> AcceptRate:
    total = _sum_counts(counts)
    rate = total.accept_count / total.trial_count
    low, high = compute_interval(rate, cluster_count)
    return AcceptRate(total.accept_count, total.trial_count, rate, low, high)


def _describe_limitations(
    speakers: Sequence[SpeakerResult], pair_count: int, false_accept: float
) -> Iterator[str]:
    if (min_bound := compute_interval(0, pair_count)[1]) > false_accept:
        required_pair_count = _Z**2 * (1 - false_accept) / false_accept
        required_count = math.ceil(0.5 + math.sqrt(0.25 + 2 * required_pair_count))
        yield (
            f"{len(speakers)} speakers cannot show a rate below {min_bound:.1%} for impostors in "
            f"general; showing {100 * false_accept:g}% takes at least {required_count} speakers."
        )
    if untested_count := sum(not speaker.claimant.trial_count for speaker in speakers):
        yield (
            f"{untested_count} of {len(speakers)} speakers have no claimant trials, which require "
            "two stored recordings. Add one from another day."
        )
    if len(speakers) > MAX_GROUP_SIZE:
        yield f"Speakers were compared within random groups of at most {MAX_GROUP_SIZE}."
    yield "The rates apply to audio like the enrolment recordings, which a gateway's may not be."
