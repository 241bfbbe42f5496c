"""The constants that are tuned together with a calibration. A model file states its own."""

import math
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.conversation import ConversationParameters
from streamverify.scoring.stats import GROUP_COUNT


@dataclass(frozen=True)
class TunedParameters:
    """The defaults are those that a newly trained model starts with."""

    # The final threshold offset is base + scale / sqrt(blocks), between 0 and max.
    final_offset_base: float = 0.0
    final_offset_scale: float = 4.0
    final_offset_max: float = 0.5
    # A profile of several sessions also scores similar speakers higher than calibration, which
    # enrols from one, assumes. These, times the adapted fraction, are subtracted.
    adaptation_cost: float = 0.36  # from the GMM's score per frame
    adaptation_log_bf_cost: float = 1.6
    # Each band group's mean level over the wide-band training speech.
    mean_levels: tuple[float, ...] = (
        0.2, 0.7, 0.5, 0.4, 0.0, -0.3, -0.4, -0.5, -0.6, -0.6, -0.6, -0.7, -0.8, -1.0, -1.2, -1.4,
    )  # fmt: skip
    # The cosine similarity of recent and earlier speech, in units of log_bf: its weight and zero.
    similarity_weight: float = 25.0
    similarity_offset: float = 0.55
    long_window_lapse_threshold: float = -1.0
    # Adaptation stops where the continuity score comes within this much of the lapse threshold.
    adaptation_margin: float = 2.0
    conversation: ConversationParameters = field(default_factory=ConversationParameters)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean_levels", tuple(self.mean_levels))
        if isinstance(self.conversation, dict):
            object.__setattr__(self, "conversation", ConversationParameters(**self.conversation))
        values = np.hstack(astuple(self)[:-1])  # `conversation` validates itself
        if len(self.mean_levels) != GROUP_COUNT or not np.isfinite(values).all():
            raise ValueError(f"parameters must be finite, with {GROUP_COUNT} mean_levels")

    @cached_property
    def mean_level_array(self) -> Doubles:
        return np.array(self.mean_levels, float)

    def compute_final_offset(self, block_count: int) -> float:
        """How far the accept threshold drops when the speech ends.

        The speaker chooses when that is, so the thresholds are fitted as if an impostor got this
        offset at every step. It favours short commands, which have no later steps.
        """
        offset = self.final_offset_base + self.final_offset_scale / math.sqrt(max(block_count, 1))
        return min(max(offset, 0.0), self.final_offset_max)
