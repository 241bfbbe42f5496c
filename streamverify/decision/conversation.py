"""The calibration of speaker-change detection, and of a turn's most probable speaker."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from streamverify.common.arrays import Doubles

_MIN_STRANGER_PRIOR = 0.2
_CHANGE_WEIGHT_COUNT = 6


@dataclass(frozen=True)
class ConversationParameters:
    """A model file states its own. benchmarks/fit_conversation.py fits the defaults."""

    # change score = [1, cosine] @ weights (2, 3) @ [1, 1/sqrt(blocks after), 1/sqrt(blocks before)]
    change_weights: tuple[float, ...] = (11.1, -19.6, -27.3, -22.8, 29.7, 38.6)
    change_pause_bonus: float = 2.0  # added in full where a pause lies at the change
    min_change_score: float = -1.0  # below this, no further evidence is computed
    change_threshold: float = 1.7
    # An accepted speaker's log_bf on the speech after the change counts against it, at this weight.
    accepted_change_weight: float = 1.0
    accepted_change_threshold: float = 2.8
    long_turn_change_threshold: float = 7.8  # there, the continuity score finds a change as soon
    # Likewise for a pretrained encoder's log_bf, with a threshold of its own.
    pretrained_change_weight: float = 1.0
    pretrained_change_threshold: float = 0.5
    pretrained_lapse_threshold: float = -4.0  # on the sum of consecutive windows' log_bf
    # See `recalibrate`. The accepted speaker's log_bf above, and those below, are recalibrated.
    posterior_scale: float = 0.94
    posterior_offset: float = 1.4
    # Without a pretrained encoder strangers often resemble somebody, so their prior odds get this.
    builtin_stranger_log_odds: float = 0.7
    pretrained_posterior_scale: float = 0.93
    pretrained_posterior_offset: float = 0.83
    # Enrolment refuses a recording whose two clusters reach this change score, less their log_bf.
    second_voice_threshold: float = 4.5
    doubtful_voice_threshold: float = 0.0  # from this score, the smaller cluster is left out
    mismatch_threshold: float = -0.25  # on a recording's log_bf against the others

    def __post_init__(self) -> None:
        object.__setattr__(self, "change_weights", tuple(self.change_weights))
        is_finite = np.isfinite(np.hstack(astuple(self))).all()
        if len(self.change_weights) != _CHANGE_WEIGHT_COUNT or not is_finite:
            raise ValueError(f"expected finite values and {_CHANGE_WEIGHT_COUNT} change_weights")

    @cached_property
    def change_weight_matrix(self) -> Doubles:
        return np.array(self.change_weights, float).reshape(2, 3)

    def recalibrate(self, log_bf: float, is_pretrained: bool) -> float:
        """For a household. The fusion's own `log_bf` is cautious, to hold on any equipment."""
        if is_pretrained:
            return self.pretrained_posterior_scale * log_bf + self.pretrained_posterior_offset
        return self.posterior_scale * log_bf + self.posterior_offset


def compute_posteriors(log_bfs: Mapping[str, float], gallery_size: int) -> dict[str | None, float]:
    """The probability of each name, and under None that of a speaker who is not enrolled.

    A stranger is as likely as any one enrolled speaker, and never less likely than one in five.
    """
    if not log_bfs:
        return {None: 1.0}
    stranger_prior = max(1 / (gallery_size + 1), _MIN_STRANGER_PRIOR)
    log_prior_odds = math.log((1 - stranger_prior) / gallery_size / stranger_prior)
    log_odds = np.array([0, *(log_bf + log_prior_odds for log_bf in log_bfs.values())])
    posteriors = np.exp(log_odds - np.logaddexp.reduce(log_odds)).tolist()
    return dict(zip([None, *log_bfs], posteriors, strict=True))
