"""The work of the scoring thread. Only that thread touches a stream's processor."""

import secrets
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamverify.engine.adaptation import Adaptation
from streamverify.engine.identifier import Identifier
from streamverify.engine.listener import Listener
from streamverify.engine.processor import Snapshot, StreamProcessor
from streamverify.engine.verifier import Verifier
from streamverify.events import Decision, Event, Score
from streamverify.service.policy import Policy
from streamverify.service.profiles import ProfileSnapshot
from streamverify.service.requests import Request
from streamverify.service.settings import ATTEMPT_TIMEOUT_S
from streamverify.service.stream import Samples, Segment

_DECOY_SEED = secrets.randbits(63)
_EXCERPT_S = 4.0


@dataclass(slots=True)
class ScoringJob:
    scorer: StreamScorer
    segment: Segment
    sample_rate: int
    profiles: ProfileSnapshot
    # The results:
    events: list[Event] = field(default_factory=list)
    adaptations: Sequence[Adaptation] = ()
    snapshot: Snapshot | None = None  # if there is a decision among the events
    has_decision: bool = False
    time_s: float = 0.0
    is_drained: bool = False
    error: Exception | None = None


def run_scoring_jobs(jobs: Sequence[ScoringJob]) -> None:
    """Fill in each job's results. An exception affects only its own job."""
    for job in jobs:
        try:
            processor = job.scorer.prepare_processor(job)
            if job.segment.sample_count:
                job.events += processor.feed(job.scorer.join_chunks(job))
            job.scorer.collect_results(job)
        except Exception as error:
            job.error = error


class StreamScorer:
    def __init__(
        self, request: Request, policy: Policy, profiles: ProfileSnapshot, scores_per_second: float
    ) -> None:
        self._request, self._policy, self._scores_per_second = request, policy, scores_per_second
        self._profiles = profiles
        self._processor: StreamProcessor | None = None
        self._is_decoy = False
        self._score_index = -1
        self._excerpt: deque[Samples] = deque()
        self._excerpt_count = 0

    def prepare_processor(self, job: ScoringJob) -> StreamProcessor:
        """Return the processor, with changes to the store and lost audio applied to it."""
        processor = self._processor = self._processor or self._create_processor(job.sample_rate)
        if job.profiles is not self._profiles and not self._request.name:
            assert isinstance(processor, Listener | Identifier)
            job.events += processor.update(job.profiles.get_gallery(self._request.address.site))
        self._profiles = job.profiles
        if job.segment.lost_count:
            job.events += processor.skip(job.segment.lost_count)
        return processor

    def join_chunks(self, job: ScoringJob) -> Samples:
        chunks = job.segment.chunks
        samples = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        max_count = _EXCERPT_S * job.sample_rate
        if self._request.is_continuous or self._excerpt_count < max_count:
            self._excerpt.append(samples)
            self._excerpt_count += len(samples)
        while self._request.is_continuous and self._excerpt_count > max_count:
            self._excerpt_count -= len(self._excerpt.popleft())
        return samples

    def get_excerpt(self) -> Samples | None:
        """Return an attempt's first seconds or a continuous stream's last. Call it between jobs."""
        return np.concatenate(self._excerpt) if self._excerpt else None

    def collect_results(self, job: ScoringJob) -> None:
        processor = self._processor
        assert processor
        if job.segment.end_reason or processor.is_done:
            reason = job.segment.end_reason
            job.events += processor.drain(reason) if reason else processor.drain()
            job.is_drained = True
        events = []
        for event in job.events:
            if isinstance(event, Score):
                index = int(event.time_s * self._scores_per_second)
                if index == self._score_index:
                    continue
                self._score_index = index
            elif isinstance(event, Decision):
                job.has_decision, job.snapshot = True, processor.get_snapshot()
                if self._is_decoy and event.verdict == "accept":
                    speaker = None if self._request.is_continuous else event.speaker
                    event = replace(event, speaker=speaker, verdict="reject", reason="mismatch")
            events.append(event)
        job.events, job.time_s = events, processor.time_s
        job.adaptations = processor.take_adaptations()

    def _create_processor(self, sample_rate: int) -> StreamProcessor:
        model, site, name = self._profiles.model, self._request.address.site, self._request.name
        profile = self._profiles.get_profile(name, site) if name else None
        if name and not profile:  # an error would disclose which names are enrolled
            self._is_decoy = True
            profile = model.create_decoy(name, _DECOY_SEED)
        options: dict[str, Any] = {
            "sample_rate": sample_rate,
            "false_accept": self._policy.false_accept,
            "adapt": self._policy.adapt and not self._is_decoy,
        }
        if self._request.is_continuous:
            profiles = [profile] if profile else self._profiles.get_gallery(site)
            return Listener(model, profiles, **options)
        if profile:
            return Verifier(model, profile, timeout_s=ATTEMPT_TIMEOUT_S, **options)
        gallery = self._profiles.get_gallery(site)
        return Identifier(model, gallery, timeout_s=ATTEMPT_TIMEOUT_S, **options)
