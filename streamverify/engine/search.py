"""Searching a gallery for the speaker of one turn."""

import math
from collections.abc import Sequence

from streamverify.decision.attempt import Attempt
from streamverify.decision.calibration import MAX_FALSE_ACCEPT
from streamverify.decision.conversation import compute_posteriors
from streamverify.decision.sequential import ACCEPT, MAX_ACCEPT_BLOCKS, REJECT, Outcome
from streamverify.engine.budget import FalseAcceptBudget
from streamverify.engine.gallery import Gallery
from streamverify.engine.shortlist import CandidateAttempt, Shortlist
from streamverify.events import Candidate
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks, Steps
from streamverify.model.enrollment import Audio
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.scoring.extractor import Features
from streamverify.scoring.pipeline import AnalyzedRecording, FeaturePipeline

_RUNNER_UP_MARGIN = math.log(4)
_MAX_STRANGER_PROBABILITY, _MIN_MATCH_PROBABILITY = 0.05, 0.1


class GallerySearch:
    """Ranks the shortlists of all bands together. `pipeline` has passed its warm-up."""

    def __init__(
        self, model: Model, gallery: Gallery, pipeline: FeaturePipeline, budget: FalseAcceptBudget
    ) -> None:
        assert pipeline.warmup.band
        self._parameters, self._gallery_size = model.parameters.conversation, len(gallery.by_name)
        rates = budget.allocate_rates(self._gallery_size)
        self.shortlists = {
            group.band: Shortlist(model, group, pipeline, rates)
            for group in gallery.groups[pipeline.warmup.band]
        }
        self.ranking: list[CandidateAttempt] = []
        self.candidates: tuple[Candidate, ...] = ()

    def feed(self, features: dict[Band, Features]) -> None:
        for band, shortlist in self.shortlists.items():
            shortlist.feed(features[band])
        self._rank()
        if self.evaluate() == ACCEPT:  # a name must beat the current runner-up
            for shortlist in self.shortlists.values():
                shortlist.update()
            self._rank()

    def rescore(self, block_count: int) -> None:
        """Rank by all the evidence in the first `block_count` blocks, and forget any after them."""
        for shortlist in self.shortlists.values():
            shortlist.rescore(block_count)
        self._rank()

    def evaluate(self, is_final: bool = False) -> Outcome:
        if not self.ranking:  # nobody is enrolled
            return REJECT
        attempt = self.ranking[0].attempt
        outcome = attempt.evaluate(is_final) or attempt.explain_undecided()
        best, *others = self.candidates
        if outcome == ACCEPT and others and best.log_bf - others[0].log_bf < _RUNNER_UP_MARGIN:
            return Outcome("undecided", "ambiguous")
        return outcome

    def compute_posteriors(self) -> dict[str | None, float]:
        log_bfs = {profile.name: self._recalibrate(attempt) for profile, attempt in self.ranking}
        return compute_posteriors(log_bfs, self._gallery_size)

    def _recalibrate(self, attempt: Attempt) -> float:
        """Outside the calibrated range, no evidence counts in a speaker's favour."""
        fusion, claim = attempt.embedding_fusion, attempt.claim
        log_bf = self._parameters.recalibrate(attempt.score.log_bf, fusion is not None)
        log_bf -= 0.0 if fusion else self._parameters.builtin_stranger_log_odds
        is_in_range = claim.is_in_range(claim.total[None])[0] and (not fusion or fusion.is_in_range)
        return log_bf if is_in_range else min(log_bf, 0.0)

    def _rank(self) -> None:
        self.ranking = [c for shortlist in self.shortlists.values() for c in shortlist.candidates]
        self.ranking.sort(key=lambda candidate: -candidate.attempt.score.log_bf)
        self.candidates = tuple([Candidate(p.name, a.score.log_bf) for p, a in self.ranking])


def find_matching_speakers(
    model: Model, recordings: Sequence[Audio], profiles: Sequence[Profile]
) -> list[str]:
    """The names among `profiles` that `recordings` are very probably of, most probable first."""
    blocks = Blocks.concatenate([model.find_speech(audio).blocks for audio in recordings])
    blocks = blocks[:MAX_ACCEPT_BLOCKS]
    recording = AnalyzedRecording(model.create_pipeline(), [Steps(0, [len(blocks)], blocks)])
    if not recording.band:
        return []
    budget = FalseAcceptBudget(MAX_FALSE_ACCEPT)  # unused: no decision is made
    search = GallerySearch(model, Gallery(model, profiles), recording.pipeline, budget)
    search.feed({band: recording.get_features(band) for band in search.shortlists})
    posteriors = search.compute_posteriors()
    if posteriors.pop(None) > _MAX_STRANGER_PROBABILITY:
        return []
    return [name for name, p in posteriors.items() if name and p >= _MIN_MATCH_PROBABILITY]
