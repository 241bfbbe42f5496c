"""Splitting speech into the two clusters that are most likely to be two speakers."""

from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Bools, Doubles, Floats
from streamverify.decision.boundaries import compute_change_score
from streamverify.decision.conversation import ConversationParameters
from streamverify.scoring.streaming_encoder.plda import normalize_length

_ITERATION_COUNT = 4


class Partition(NamedTuple):
    change_score: float
    is_minority: Bools  # for each segment: whether it is in the cluster with less speech


def split_into_two_speakers(
    embeddings: Floats, block_counts: Doubles, min_run: int, parameters: ConversationParameters
) -> Partition:
    """`embeddings` are additive, with a row for each of at least 2 * `min_run` segments.

    The minority's segments come in runs of `min_run` or more, which is an odd number.
    """
    windows = normalize_length(_sum_windows(embeddings, min_run))
    # One seed finds a short second voice, and the other a balanced pair.
    outlier = (windows @ embeddings.sum(axis=0)).argmin()
    first = int(np.clip(outlier - min_run // 2, 0, len(windows) - min_run))
    seeds = [np.isin(np.arange(len(windows)), range(first, first + min_run))]
    centred = windows - windows.mean(axis=0)
    seeds.append(centred @ np.linalg.svd(centred, full_matrices=False).Vh[0] > 0)

    partitions = []
    for seed in seeds:
        if (mask := _refine(embeddings, seed, min_run)).any() and not mask.all():
            mask = mask if block_counts[mask].sum() <= block_counts[~mask].sum() else ~mask
            minority, majority = (
                normalize_length(embeddings[m].sum(axis=0)) for m in (mask, ~mask)
            )
            score = compute_change_score(
                parameters.change_weight_matrix,
                float(minority @ majority),
                block_counts[mask].sum(),
                block_counts[~mask].sum(),
            )
            partitions.append(Partition(score, mask))
    return max(partitions, key=lambda partition: partition.change_score)


def _refine(embeddings: Floats, mask: Bools, min_run: int) -> Bools:
    """k-means by cosine similarity. A segment is left out of its own centroid."""
    directions = normalize_length(embeddings)
    for _ in range(_ITERATION_COUNT):
        inside, outside = (
            normalize_length(embeddings[m].sum(axis=0) - embeddings * m[:, None])
            for m in (mask, ~mask)
        )
        is_closer = _sum_windows((directions * (inside - outside)).sum(axis=1), min_run) > 0
        is_in_run = _sum_windows(_sum_windows(is_closer, min_run) == min_run, min_run) > 0
        if min(is_in_run.sum(), (~is_in_run).sum()) < min_run:
            break
        mask = is_in_run
    return mask


def _sum_windows(rows: Floats | Bools, size: int) -> Floats:
    """The sum over the `size` rows that are centred on each row."""
    padding = [(size // 2, size // 2)] + [(0, 0)] * (rows.ndim - 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(rows, padding), size, axis=0)
    return np.asarray(windows.sum(axis=-1), np.float32)
