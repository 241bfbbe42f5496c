"""Scoring a turn against the few enrolled speakers whose embeddings are nearest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.decision.attempt import Attempt
from streamverify.engine.gallery import Group
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.scoring.extractor import Features, concatenate_features
from streamverify.scoring.pipeline import FeaturePipeline
from streamverify.scoring.stats import EMBEDDING

_SHORTLIST_SIZE = 3  # for each encoder
_UPDATE_GROWTH = 1.2  # the shortlist is updated each time the speech has grown by this factor
_MAX_LAG_STEPS = 6  # only the leader is scored at every step


class CandidateAttempt(NamedTuple):
    profile: Profile
    attempt: Attempt


class Shortlist:
    def __init__(
        self,
        model: Model,
        group: Group,
        pipeline: FeaturePipeline,
        get_rate: Callable[[str], float],
    ) -> None:
        """`get_rate` gives the false-accept rate for a name."""
        self._model, self._group, self._pipeline, self._get_rate = model, group, pipeline, get_rate
        self._candidates: dict[int, CandidateAttempt] = {}
        self._unscored: dict[int, list[Features]] = {}  # each candidate's pending steps
        self._history: list[Features] = []  # for a new candidate to catch up on
        self._block_count = 0
        self._embedded_count = 0  # the blocks in the pretrained encoder's latest embedding
        self._next_update_count = 0.0

    @property
    def candidates(self) -> list[CandidateAttempt]:
        return list(self._candidates.values())

    def feed(self, features: Features) -> None:
        self._history.append(features)
        self._block_count += len(features.block_stats)
        for index, unscored in self._unscored.items():
            unscored.append(features)
            if len(unscored) >= _MAX_LAG_STEPS:
                self._catch_up(index)
        pretrained = self._model.pretrained
        checkpoint = pretrained.find_checkpoint(self._block_count) if pretrained else 0
        if self._block_count >= self._next_update_count or checkpoint > self._embedded_count:
            self._embedded_count = checkpoint
            self.update()
        while self._unscored[leader := max(self._candidates, key=self._get_log_bf)]:
            self._catch_up(leader)

    def update(self) -> None:
        """Select the candidates again, and score them all up to the latest step."""
        history = self.get_history()
        self._next_update_count = self._block_count * _UPDATE_GROWTH
        self._candidates = {
            index: self._candidates.get(index) or self._create_candidate(index, history)
            for index in self._select_nearest(history)
        }
        self._unscored = {index: self._unscored.get(index, []) for index in self._candidates}
        for index in self._candidates:
            self._catch_up(index)

    def rescore(self, block_count: int) -> None:
        """Select and score by the first `block_count` blocks, with an embedding of them all."""
        if block_count < self._block_count:
            # An array has a fixed number of rows for each block.
            rows = (a[: len(a) // self._block_count * block_count] for a in self.get_history())
            self._history, self._candidates, self._unscored = [Features._make(rows)], {}, {}
        self._block_count = self._embedded_count = block_count
        self.update()
        for candidate in self._candidates.values():
            candidate.attempt.embed_all()

    def get_history(self) -> Features:
        self._history = [concatenate_features(self._history)]
        return self._history[0]

    def _get_log_bf(self, index: int) -> float:
        return self._candidates[index].attempt.score.log_bf

    def _catch_up(self, index: int) -> None:
        if unscored := self._unscored[index]:
            features = concatenate_features(unscored) if unscored[1:] else unscored[0]
            self._candidates[index].attempt.feed(features, [self._block_count], decide=False)
            unscored.clear()

    def _create_candidate(self, index: int, history: Features) -> CandidateAttempt:
        profile = self._group.profiles[index]
        attempt = self._model.create_attempt(profile, self._pipeline, self._get_rate(profile.name))
        attempt.feed(history, [self._block_count], decide=False)
        return CandidateAttempt(profile, attempt)

    def _select_nearest(self, history: Features) -> list[int]:
        group, pretrained = self._group, self._model.pretrained
        if len(group.profiles) <= _SHORTLIST_SIZE or not group.streaming_embeddings.size:
            self._next_update_count = np.inf
            return list(range(len(group.profiles)))
        embedding = history.block_stats[:, EMBEDDING:].sum(axis=0)
        indices = _select_best(group.streaming_embeddings @ embedding)
        buffer, enrolled = self._pipeline.embeddings, group.pretrained_embeddings
        if self._embedded_count and pretrained and buffer and enrolled is not None:
            calibration = pretrained.calibrations[group.band]
            projected = calibration.project(buffer.embed(self._embedded_count))
            indices |= _select_best(enrolled @ projected.astype(np.float32))
        return sorted(indices)


def _select_best(similarities: Floats | Doubles) -> set[int]:
    return set(np.argpartition(similarities, -_SHORTLIST_SIZE)[-_SHORTLIST_SIZE:].tolist())
