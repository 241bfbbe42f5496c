"""One speaker's turn: who it is, whether they are accepted, and where it ends.

A turn searches the gallery until a speaker is accepted, and then tracks that speaker. In both
states a speaker change ends it at the change, and leaves the later speech for the next turn.
"""

from streamverify.decision.attempt import Attempt
from streamverify.decision.sequential import (
    ACCEPT,
    MAX_ACCEPT_BLOCKS,
    REJECT,
    Outcome,
    explain_unscored,
)
from streamverify.engine.adaptation import Adaptation, AdaptationBuffer
from streamverify.engine.budget import FalseAcceptBudget
from streamverify.engine.gallery import Gallery
from streamverify.engine.search import GallerySearch
from streamverify.engine.segmentation import Segment, Segmenter, Split
from streamverify.engine.tracker import SpeakerTracker
from streamverify.events import Candidate, Decision, Event, Score, Turn
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks, Steps
from streamverify.features.grid import BLOCK_S, compute_step_end_s, convert_blocks_to_seconds
from streamverify.features.warmup import MAX_PAUSE_STEPS
from streamverify.model.model import Model
from streamverify.scoring.extractor import Features
from streamverify.scoring.stats import RAW_LOG_BF

# These limit a search, so that its evidence does not mask the speaker after an undetected change.
_MAX_SEARCH_BLOCKS = round(10 / BLOCK_S)
_MAX_UNSEGMENTED_REJECT_BLOCKS = round(3 / BLOCK_S)


class TurnScorer:
    def __init__(
        self,
        model: Model,
        gallery: Gallery,
        budget: FalseAcceptBudget,
        *,
        adapt: bool,
        segment_search: bool = True,
    ) -> None:
        """Without `segment_search`, a speaker change ends the turn only after an accept."""
        self._model, self.gallery, self._budget = model, gallery, budget
        self._segment_search = segment_search
        self._pipeline = model.create_pipeline()
        self._buffer = AdaptationBuffer() if adapt else None
        self._search: GallerySearch | None = None
        self._segmenter: Segmenter | None = None
        self._bands: set[Band] = set()
        self._last_step_index = -MAX_PAUSE_STEPS - 1
        self._start_s = self._end_s = 0.0
        self._accept_probability = 0.0
        self.block_count = 0
        self.tracker: SpeakerTracker | None = None
        self.may_accept = True
        self.has_speaker_changed = False
        self.next_speech: Segment | None = None  # from the change on, if that was located

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        if self._search:
            return self._search.candidates
        return (Candidate(self.tracker.profile.name, self.tracker.log_bf),) if self.tracker else ()

    @property
    def best_attempt(self) -> Attempt | None:
        if self._search and self._search.ranking:
            return self._search.ranking[0].attempt
        return self.tracker.attempt if self.tracker else None

    @property
    def is_search_exhausted(self) -> bool:
        if self.tracker or not self._search:
            return False
        if self.block_count >= _MAX_SEARCH_BLOCKS:
            return True
        return (
            not (self._segmenter and self._segment_search)
            and self.block_count >= _MAX_UNSEGMENTED_REJECT_BLOCKS
            and self._search.evaluate() == REJECT
        )

    def feed(self, step: Steps, start_s: float | None = None) -> list[Event]:
        """Take one step with speech. `start_s` is for speech that an earlier turn left."""
        if self.has_speaker_changed or (self.block_count >= MAX_ACCEPT_BLOCKS and not self.tracker):
            return []
        step_start_s, time_s = (compute_step_end_s(step.first_index + i) for i in (-1, 0))
        if not self.block_count and step.first_index - self._last_step_index > MAX_PAUSE_STEPS:
            self._start_s = step_start_s if start_s is None else start_s
        self._last_step_index = step.first_index
        if not len(blocks := self._pipeline.admit(step).blocks):
            return []
        if not self.block_count:
            self._start_search(time_s)
        self.block_count, self._end_s = self._pipeline.block_count, time_s
        if self._buffer:
            self._buffer.feed(blocks)
        if self.tracker:
            self.tracker.restart_stale_posteriors()
        features = {band: self._pipeline.extract(band, blocks.log_mel) for band in self._bands}
        if self._segmenter:
            segment = Segment(blocks, step_start_s, time_s)
            self._segmenter.feed(segment, features[self._segmenter.band].block_stats)
        if self.tracker:
            return self._track(self.tracker, blocks, features[self.tracker.attempt.band], time_s)
        return self._continue_search(features, time_s)

    def conclude(self, time_s: float) -> list[Decision]:
        """The speech has ended by itself: the acceptance, if any, at the final threshold."""
        if self.tracker or not self._search:
            return []
        self._search.rescore(self.block_count)
        if self._search.evaluate(is_final=True) != ACCEPT:
            return []
        return [self._accept(self._search, time_s)]

    def create_decision(self, time_s: float) -> Decision:
        if self.tracker:
            outcome = ACCEPT
        elif not self._search:
            outcome = explain_unscored(self._pipeline.warmup.has_speech)
        elif (outcome := self._search.evaluate()) == ACCEPT:  # but that speaker has stopped
            outcome = Outcome("undecided", "speaker_change")
        speaker, candidates = self.tracker.profile.name if self.tracker else None, self.candidates
        log_bf = candidates[0].log_bf if candidates else 0.0
        speech_s = convert_blocks_to_seconds(self.block_count)
        return Decision(
            time_s, speaker, outcome.verdict, log_bf, speech_s, outcome.reason, candidates
        )

    def create_turn(self, time_s: float) -> Turn:
        speaker: str | None
        if self.tracker:
            speaker, probability = self.tracker.profile.name, self._accept_probability
        else:
            assert self._search
            self._search.rescore(self.block_count)
            posteriors = self._search.compute_posteriors()
            speaker, probability = max(posteriors.items(), key=lambda item: item[1])
        return Turn(time_s, speaker, self._start_s, self._end_s, probability, bool(self.tracker))

    def compute_adaptations(self) -> list[Adaptation]:
        if not (self._buffer and self.tracker):
            return []
        profile, band = self.tracker.profile, self.tracker.attempt.band
        false_accept = self._budget.false_accept
        return self._buffer.compute_adaptations(self._model, profile, band, false_accept)

    def _start_search(self, time_s: float) -> None:
        self._budget.expire_failures(time_s)
        self._search = GallerySearch(self._model, self.gallery, self._pipeline, self._budget)
        self._segmenter = Segmenter.from_pipeline(self._model, self._pipeline)
        self._select_bands(*self._search.shortlists)

    def _select_bands(self, *scored_bands: Band) -> None:
        self._bands = {*scored_bands, *([self._segmenter.band] if self._segmenter else [])}

    def _continue_search(self, features: dict[Band, Features], time_s: float) -> list[Event]:
        assert self._search
        self._search.feed(features)
        if self._segment_search and self._segmenter and self._segmenter.detect_change():
            self._end_at_change(self._segmenter.split_at_boundary())
            self._search.rescore(self.block_count)
            return []
        events: list[Event] = [self._create_score(time_s)] if self._search.ranking else []
        if self.may_accept and self._search.evaluate() == ACCEPT:
            events.append(self._accept(self._search, time_s))
        return events

    def _accept(self, search: GallerySearch, time_s: float) -> Decision:
        winner = search.ranking[0]
        self._accept_probability = search.compute_posteriors()[winner.profile.name]
        history = search.shortlists[winner.attempt.band].get_history()
        self.tracker = SpeakerTracker(self._model, winner, history)
        decision = self.create_decision(time_s)
        self._search = self._pipeline.embeddings = None
        self._select_bands(winner.attempt.band)
        return decision

    def _track(
        self, tracker: SpeakerTracker, blocks: Blocks, features: Features, time_s: float
    ) -> list[Event]:
        is_continuous, segmenter = tracker.feed(blocks, features), self._segmenter
        events: list[Event] = [self._create_score(time_s)]
        if segmenter and segmenter.detect_change(tracker):
            self._end_at_change(segmenter.split_at_boundary())
        elif not is_continuous:
            split = segmenter.split_at_boundary() if segmenter else None
            # An unconfirmed boundary may lie early, and must not give the next turn this speaker.
            is_located = split and not tracker.is_probable_speaker(split.later_speech.blocks)
            self._end_at_change(split if is_located else None)
        return events

    def _end_at_change(self, split: Split | None) -> None:
        self.has_speaker_changed = True
        if split:
            self._end_s, self.next_speech = split.earlier_end_s, split.later_speech
            self.block_count -= len(split.later_speech.blocks)

    def _create_score(self, time_s: float) -> Score:
        attempt, candidates = self.best_attempt, self.candidates
        assert attempt
        speaker, log_bf = candidates[0]
        speech_s = convert_blocks_to_seconds(self.block_count)
        raw_log_bf = attempt.claim.total.item(RAW_LOG_BF)
        return Score(time_s, speaker, log_bf, raw_log_bf, speech_s, candidates)
