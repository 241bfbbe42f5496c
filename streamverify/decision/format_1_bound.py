"""The fusion of a format 1 model file, kept as an upper bound on `log_bf`.

It accepts impostors on shared channels, so it never decides alone. But its user fitted it on their
own speakers and equipment, so nobody whom it did not accept may be accepted now.
"""

from dataclasses import dataclass

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.scoring.fusion_inputs import QUALITY_MEASURE_NAMES, SCORE_COUNT, SCORE_NAMES

_MEASURE_NAMES = (
    "test_inverse_sqrt_duration",
    "test_contrast",
    "test_embedding_norm",
    "enrollment_inverse_sqrt_duration",
    "enrollment_contrast",
    "spectrum_mismatch",
    "contrast_mismatch",
    "mean_spectrum_distance",
)
_COLUMNS = [SCORE_COUNT + QUALITY_MEASURE_NAMES.index(name) for name in _MEASURE_NAMES]
_NORM_INDEX, _PLDA_COLUMN = _MEASURE_NAMES.index("test_embedding_norm"), SCORE_NAMES.index("plda")
_COUNT = len(_MEASURE_NAMES)
ARRAY_SHAPES = {
    "weights": (3 + _COUNT, 1 + _COUNT),
    "limits": (2, _COUNT),
    "centre": (_COUNT,),
    "axes": (_COUNT, _COUNT),
}


@dataclass(frozen=True)
class Format1Bound:
    """[1, GMM score, PLDA score, measures] @ weights @ [1, measures]."""

    weights: Doubles
    # The measures are clipped to `limits`, then to |axes @ (measures - centre)| <= 1.
    limits: Doubles
    centre: Doubles
    axes: Doubles

    def compute_log_bf(self, inputs: Floats, gmm_scores: Doubles) -> Doubles:
        """`gmm_scores` are per frame, and not capped as the one in `inputs` is."""
        measures = inputs[:, _COLUMNS].astype(float)
        measures[:, _NORM_INDEX] = np.exp(measures[:, _NORM_INDEX])
        offsets = measures.clip(*self.limits) - self.centre
        distances = np.linalg.norm(offsets @ self.axes.T, axis=1, keepdims=True)
        measures, ones = self.centre + offsets / np.maximum(distances, 1), np.ones(len(inputs))
        left = np.column_stack([ones, gmm_scores, inputs[:, _PLDA_COLUMN], measures])
        return np.asarray((left @ self.weights * np.column_stack([ones, measures])).sum(axis=1))
