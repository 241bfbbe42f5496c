"""One claimant's scores on one stream, and the sequential test on them."""

from typing import NamedTuple

from streamverify.decision.claim import Claim
from streamverify.decision.pretrained import EmbeddingFusion
from streamverify.decision.sequential import (
    MIN_ACCEPT_BLOCKS,
    OUT_OF_RANGE,
    Outcome,
    SequentialTest,
)
from streamverify.events import Verdict
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.scoring.extractor import Features
from streamverify.scoring.pipeline import AnalyzedRecording, FeaturePipeline
from streamverify.scoring.stats import RAW_LOG_BF


class StepScore(NamedTuple):
    log_bf: float
    raw_log_bf: float
    block_count: int


class TrialResult(NamedTuple):
    """The scores of a whole recording, and the decision that its stream would give."""

    log_bf: float
    raw_log_bf: float
    per_frame: float
    verdict: Verdict
    time_s: float
    reason: str


class Attempt:
    """Combines the built-in scorers with the pretrained encoder, if the profile has both."""

    def __init__(
        self,
        claim: Claim,
        test: SequentialTest,
        pipeline: FeaturePipeline,
        embedding_fusion: EmbeddingFusion | None,
    ) -> None:
        self.claim, self.test, self.band = claim, test, claim.band_model.band
        self.pipeline, self.embedding_fusion = pipeline, embedding_fusion
        self.score = StepScore(0.0, 0.0, 0)
        self.outcome: Outcome | None = None  # the first, which never changes
        self.deciding_block_count = 0
        self._builtin_log_bf, self._total = 0.0, claim.total
        self._range_checked_count, self._was_in_range = -1, False

    def feed(
        self, features: Features, block_counts: list[int], *, decide: bool = True
    ) -> list[StepScore]:
        """The score at each of `block_counts`: the stream's blocks so far, at the end of a step.

        The pretrained encoder runs at its checkpoints until there is an outcome. Without `decide`
        there never is one, and the caller applies `evaluate`.
        """
        totals = self.claim.feed(features)
        totals = totals.take([count - self.score.block_count - 1 for count in block_counts], axis=0)
        builtin_log_bfs = self.claim.compute_log_bf(totals).tolist()
        fusion, scores = self.embedding_fusion, []
        for block_count, self._builtin_log_bf, raw_log_bf, self._total in zip(
            block_counts, builtin_log_bfs, totals[:, RAW_LOG_BF].tolist(), totals, strict=True
        ):
            if fusion and not self.outcome:
                self._embed(fusion.model.find_checkpoint(block_count))
            self.score = StepScore(self._fuse(), raw_log_bf, block_count)
            scores.append(self.score)
            if decide and not self.outcome:
                self.outcome, self.deciding_block_count = self.evaluate(), block_count
        return scores

    def evaluate(self, is_final: bool = False) -> Outcome | None:
        """The outcome that the current score gives, if any. Out of range it decides nothing."""
        outcome = self.test.evaluate(self.score.log_bf, self.score.block_count, is_final)
        if outcome is None or self._is_in_range():
            return outcome
        return OUT_OF_RANGE if outcome.verdict == "undecided" else None

    def explain_undecided(self) -> Outcome:
        if self.score.block_count >= MIN_ACCEPT_BLOCKS and not self._is_in_range():
            return OUT_OF_RANGE
        return self.test.explain_undecided(self.score.block_count)

    def embed_all(self) -> None:
        """Rescore with an embedding of all the speech so far."""
        self._embed(self.score.block_count)
        self.score = self.score._replace(log_bf=self._fuse())

    def conclude(self) -> Outcome:
        """The final decision, for an attempt whose speech ended without an outcome."""
        self.embed_all()
        self.outcome = self.evaluate(is_final=True) or self.explain_undecided()
        return self.outcome

    def run(self, recording: AnalyzedRecording) -> TrialResult:
        self.feed(recording.get_features(self.band), recording.block_counts)
        time_s = recording.length_s
        if self.outcome:
            time_s = recording.times_s[recording.block_counts.index(self.deciding_block_count)]
        verdict, reason = self.outcome or self.conclude()
        self.embed_all()
        log_bf, raw_log_bf, block_count = self.score
        per_frame = raw_log_bf / (block_count * BLOCK_FRAMES)
        return TrialResult(log_bf, raw_log_bf, per_frame, verdict, time_s, reason)

    def _is_in_range(self) -> bool:
        if self.embedding_fusion and not self.embedding_fusion.is_in_range:
            return False
        if self._range_checked_count != self.score.block_count:
            self._range_checked_count = self.score.block_count
            self._was_in_range = bool(self.claim.is_in_range(self._total[None])[0])
        return self._was_in_range

    def _embed(self, block_count: int) -> None:
        fusion, embeddings = self.embedding_fusion, self.pipeline.embeddings
        if fusion and embeddings and block_count > fusion.block_count:
            fusion.update(embeddings.embed(block_count), block_count)

    def _fuse(self) -> float:
        fusion = self.embedding_fusion
        return fusion.apply(self._builtin_log_bf) if fusion else self._builtin_log_bf
