"""A pretrained encoder's trials as flat arrays, for fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamverify.calibration.pretrained_trials import CONDITIONS, Group
from streamverify.common.arrays import Bools, Doubles
from streamverify.scoring.pretrained_encoder.backend import normalize_rows

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class _Columns:
    @classmethod
    def from_rows(cls, rows: Sequence[tuple[Any, ...]]) -> Self:
        return cls(*map(np.array, zip(*rows, strict=True)))

    def select(self, mask: Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[mask] for field in fields(self)))


@dataclass(frozen=True)
class EmbeddingTable(_Columns):
    vectors: Doubles
    block_counts: Indices
    speakers: Indices
    groups: Indices
    is_whole: Bools  # of a whole recording, and not of a checkpoint


@dataclass(frozen=True)
class LookTable(_Columns):
    """One row for each embedding of each trial's test. A trial's rows are adjacent and in order."""

    trials: Indices
    conditions: Indices  # in CONDITIONS
    is_narrow: Bools
    is_in_range: Bools
    target_speakers: Indices
    test_speakers: Indices
    enrollments: Indices  # in the EmbeddingTable
    tests: Indices
    # The built-in log_bf: as the embedding is taken, until the next, and before the trial's first.
    builtin: Doubles
    builtin_min: Doubles
    builtin_max: Doubles
    early_min: Doubles
    early_max: Doubles

    @property
    def is_target(self) -> Bools:
        return np.asarray(self.target_speakers == self.test_speakers)

    @property
    def is_last(self) -> Bools:
        return np.diff(self.trials, append=-1).astype(bool)

    @property
    def first_rows(self) -> Indices:
        return np.flatnonzero(np.diff(self.trials, prepend=-1))


def tabulate_groups(
    groups: Sequence[Group], speakers: Sequence[str]
) -> tuple[EmbeddingTable, LookTable]:
    embeddings: list[tuple[Any, ...]] = []
    looks: list[tuple[Any, ...]] = []
    for group_index, (condition, enrollments, tests, trials) in enumerate(groups):
        first_rows, speaker_indices = [], []
        for speaker, recording_embeddings in (*enrollments, *tests):
            first_rows.append(len(embeddings))
            speaker_indices.append(index := speakers.index(speaker))
            embeddings += [
                (
                    normalize_rows(vector),
                    count,
                    index,
                    group_index,
                    count == recording_embeddings[-1].block_count,
                )
                for vector, count in recording_embeddings
            ]
        for trial in trials:
            i, j = trial.enrollment_index, len(enrollments) + trial.test_index
            labels = (
                len(looks),
                CONDITIONS.index(condition),
                trial.band == "narrow",
                trial.is_in_range,
            )
            (early_min, early_max, _), *ranges = trial.builtin_ranges
            looks += [
                (
                    *labels,
                    speaker_indices[i],
                    speaker_indices[j],
                    first_rows[i],
                    first_rows[j] + k,
                    first,
                    low,
                    high,
                    early_min,
                    early_max,
                )
                for k, (low, high, first) in enumerate(ranges)
            ]
    return EmbeddingTable.from_rows(embeddings), LookTable.from_rows(looks)
