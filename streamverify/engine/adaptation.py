"""Which accepted speech may be added to a stored profile."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.claim import Claim
from streamverify.decision.continuity import RECENT_BLOCKS, Continuity, Windows
from streamverify.decision.pretrained import EmbeddingFusion
from streamverify.decision.sequential import MAX_ACCEPT_BLOCKS
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks
from streamverify.features.grid import convert_blocks_to_seconds
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.model.speakers import embed_blocks
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.speaker_model import NO_EMBEDDING, Increment

AFTER_ACCEPT_S = 8.0  # an attempt that adapts takes this much more audio
_RATE_DIVISOR = 10  # adaptation requires a false-accept rate this much lower than acceptance,
_MAX_RATE = 0.001  # and never above this
_MIN_SEGMENT_LOG_BF = 2.0  # for each segment; their total must pass the strict threshold


class Adaptation(NamedTuple):
    """Statistics, never audio, for `Store.adapt` or `Profile.with_adaptation`."""

    profile: Profile
    increments: Mapping[Band, Increment]
    speech_s: float


class _Evidence(NamedTuple):
    """The buffered speech against one version of the profile."""

    claim: Claim
    totals: Doubles
    fusion: EmbeddingFusion | None

    def is_verified(self, block_count: int, embedding: Doubles, threshold: float) -> bool:
        total = self.totals[block_count - 1 : block_count]
        log_bf = self.claim.compute_log_bf(total).item()
        if self.fusion:
            self.fusion.update(embedding, block_count)
            log_bf = self.fusion.apply(log_bf)
        return log_bf >= threshold and bool(self.claim.is_in_range(total)[0])


class AdaptationBuffer:
    """Keeps the start of an attempt's speech in memory, until its verdict is known."""

    def __init__(self) -> None:
        self._parts: list[Blocks] = []
        self._block_count = 0

    def feed(self, blocks: Blocks) -> None:
        if self._block_count < MAX_ACCEPT_BLOCKS:
            self._parts.append(blocks[: MAX_ACCEPT_BLOCKS - self._block_count])
            self._block_count += len(blocks)

    def compute_adaptations(
        self, model: Model, profile: Profile, band: Band, false_accept: float
    ) -> list[Adaptation]:
        """One adaptation, if the speech before any speaker change passes a strict threshold.

        It must pass against the enrolment alone too, so that a profile cannot drift.
        """
        blocks, calibration = Blocks.concatenate(self._parts), model.get_calibration(band)
        if calibration is None or len(blocks) < RECENT_BLOCKS:
            return []
        features = extract_features(model.band_models[band], blocks.log_mel)

        def score(version: Profile) -> _Evidence:
            claim = model.create_claim(band, version)
            return _Evidence(
                claim, claim.feed(features), model.create_embedding_fusion(band, version)
            )

        adapted, enrolled = score(profile), score(profile.without_adaptation())
        table = enrolled.fusion.calibration.table if enrolled.fusion else calibration.table
        threshold = table.compute_thresholds(min(false_accept / _RATE_DIVISOR, _MAX_RATE)).accept
        if enrolled.fusion:
            end, embedding = _verify_segments(model, enrolled.fusion, blocks)
        else:
            end = _count_verified_blocks(enrolled, threshold, calibration.lapse_threshold)
            embedding = NO_EMBEDDING
        if not (end and all(e.is_verified(end, embedding, threshold) for e in (adapted, enrolled))):
            return []
        increments = {
            each: profile.speaker_models[each]
            .compute_increment(model.band_models[each], blocks.log_mel[:end])
            ._replace(embedding=embedding)
            for each in {band, "narrow"} & profile.enrolled.keys()
        }
        return [Adaptation(profile, increments, round(convert_blocks_to_seconds(end), 2))]


def _count_verified_blocks(evidence: _Evidence, threshold: float, lapse_threshold: float) -> int:
    """Up to the last window that passes `threshold` alone, before any sign of another speaker."""
    claim = evidence.claim
    log_bf, score = Continuity.from_windows(claim, Windows.from_totals(evidence.totals))
    is_continuous = (log_bf >= 0) & (score >= lapse_threshold + claim.parameters.adaptation_margin)
    is_verified = np.logical_and.accumulate(is_continuous[RECENT_BLOCKS - 1 :])
    is_verified &= log_bf[RECENT_BLOCKS - 1 :] >= threshold
    if not (ends := np.flatnonzero(is_verified) + RECENT_BLOCKS).size:
        return 0
    # A window that passes may still end with another speaker, so most of it is left out.
    return max(int(ends[-1]) - 3 * RECENT_BLOCKS // 4, RECENT_BLOCKS)


def _verify_segments(model: Model, fusion: EmbeddingFusion, blocks: Blocks) -> tuple[int, Doubles]:
    """The block count and embedding of the leading segments that the encoder matches."""
    ends = np.linspace(0, len(blocks), len(blocks) // RECENT_BLOCKS + 1).astype(int).tolist()
    verified_end, embedding = len(blocks), NO_EMBEDDING
    for index, (start, end) in enumerate(pairwise(ends)):
        embedding = embed_blocks(model, blocks[start:end])
        fusion.update(embedding, end - start)
        if fusion.apply(0.0) < _MIN_SEGMENT_LOG_BF:
            verified_end = ends[max(index - 1, 0)]  # the change may lie in the previous segment
            break
    if verified_end and len(ends) > 2:
        embedding = embed_blocks(model, blocks[:verified_end])
    return verified_end, embedding
