"""The fusion inputs of many trials, in one array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamverify.calibration.trials import Trial
from streamverify.common.arrays import Bools, Doubles, Floats
from streamverify.decision.parameters import TunedParameters
from streamverify.evaluation.corpus import group_by
from streamverify.features.grid import BLOCK_S
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.fusion_inputs import QUALITY_MEASURE_NAMES, SCORE_COUNT, InputExtractor
from streamverify.scoring.stats import BLOCK_COUNT
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace

# At one threshold, noisy recordings have far fewer false accepts than clean ones. Separate groups
# let the fusion give each the requested rate.
_CONTRAST_COLUMN = SCORE_COUNT + QUALITY_MEASURE_NAMES.index("enrollment_contrast")
_SHORT_ENROLLMENT_S = 3
_SHORT_ENROLLMENT_RATE_FACTOR = 0.8  # that group pools all conditions
_MIN_GROUP_SIZE = 800


class RateGroup(NamedTuple):
    """Impostor trials in which the false-accept rate must hold."""

    name: str
    indices: np.ndarray
    rate_factor: float


class TrialTable:
    def __init__(
        self,
        trials: Sequence[Trial],
        band_model: BandModel,
        subspace: ChannelSubspace,
        parameters: TunedParameters,
    ) -> None:
        self.trials = trials
        self.extractors = [
            InputExtractor(band_model, subspace, parameters.mean_level_array, trial.enrollment)
            for trial in trials
        ]
        # One row for each scoring point of each trial.
        self.inputs: Floats = np.concatenate(
            [
                extractor.compute_inputs(trial.compute_totals())
                for extractor, trial in zip(self.extractors, trials, strict=True)
            ]
        )
        self.row_counts = np.array([len(trial.raw_log_bfs) for trial in trials])
        self.first_rows = self.row_counts.cumsum() - self.row_counts
        self.is_target: Bools = np.array([trial.is_target for trial in trials])
        self.speaker_pairs = np.array([(t.target_speaker, t.test_speaker) for t in trials])
        self.enrollment_s = BLOCK_S * np.array([t.enrollment.stats[BLOCK_COUNT] for t in trials])
        self.conditions = {
            condition: np.array(indices, np.int32)
            for condition, indices in group_by(
                range(len(trials)), lambda index: trials[index].condition
            ).items()
        }

    def split_rows(self, values: Doubles) -> list[Doubles]:
        """One value for each row, as one array for each trial."""
        return np.split(values, self.first_rows[1:])

    def find_rate_groups(self) -> list[RateGroup]:
        """A partition of the impostor trials, by condition and the enrolment's contrast.

        Groups that are too small to measure a rate of 1% are merged.
        """
        groups, leftovers = [], [np.flatnonzero(~self.is_target)[:0]]
        is_short = self.enrollment_s < _SHORT_ENROLLMENT_S
        for condition, indices in self.conditions.items():
            indices = indices[~self.is_target[indices] & ~is_short[indices]]
            contrasts = self.inputs[self.first_rows[indices], _CONTRAST_COLUMN]
            is_noisy = contrasts < np.median(contrasts) if indices.size else np.zeros(0, bool)
            parts = {"low": indices[is_noisy], "high": indices[~is_noisy]}
            min_size = _MIN_GROUP_SIZE / condition.rate_factor
            if min(part.size for part in parts.values()) < min_size:
                parts = {"any": indices}
            for contrast, part in parts.items():
                if part.size < min_size:
                    leftovers.append(part)
                else:
                    name = f"{condition.name}, {contrast} contrast"
                    groups.append(RateGroup(name, part, condition.rate_factor))
        selected = np.concatenate(list(self.conditions.values()))
        short = selected[~self.is_target[selected] & is_short[selected]]
        groups.append(RateGroup("short enrolment", short, _SHORT_ENROLLMENT_RATE_FACTOR))
        groups.append(RateGroup("other", np.concatenate(leftovers), 1.0))
        return [group for group in groups if group.indices.size]
