"""Fitting the PLDA model of the streaming encoder's embeddings."""

from collections.abc import Sequence

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.errors import DataError
from streamverify.features.band import Band
from streamverify.scoring.streaming_encoder.plda import Plda, normalize_length
from streamverify.training.cohort import SHORT_BLOCKS, Sample

_SIZE = 256
_SHRINKAGE = 0.25
# Added to the session variance, as multiples of the speaker variance.
_LARGEST_AXIS_VARIANCE = 3.0  # that axis separates the sexes, and likely impostors share a sex
_EXTRA_SESSION_VARIANCE = {"wide": 0.0, "narrow": 1.0}  # real calls vary more than simulated ones


def fit_plda(cohort: Sequence[Sample], band: Band) -> Plda:
    _, speakers, counts = np.unique(
        [sample.speaker for sample in cohort], return_inverse=True, return_counts=True
    )
    if len(cohort) == len(counts):
        raise DataError("the encoder needs some speakers with 20 s of speech or more")
    whole = np.array([sample.whole for sample in cohort])
    short = np.array([sample.short for sample in cohort])
    centre, deviations = whole.mean(axis=0), whole.std(axis=0) + 1e-6
    whole, short = (whole - centre) / deviations, (short - centre) / deviations

    def compute_session_covariance(embeddings: Floats) -> Floats:
        means = np.zeros((len(counts), embeddings.shape[1]))
        np.add.at(means, speakers, embeddings / counts[speakers, None])
        offsets = embeddings - means[speakers]
        return np.asarray(offsets.T @ offsets / (len(cohort) - len(counts)))

    # Whiten the variation between sessions and between words, then keep the principal axes.
    directions = normalize_length(whole)
    nuisances = (
        compute_session_covariance(directions),
        np.cov((normalize_length(short) - directions).T),
    )
    eigenvalues, axes = np.linalg.eigh(sum(each / each.trace() for each in nuisances))
    axes = axes / np.sqrt((1 - _SHRINKAGE) * eigenvalues / eigenvalues.mean() + _SHRINKAGE)
    axes = axes @ np.linalg.eigh(np.cov(normalize_length(whole @ axes).T))[1][:, -_SIZE:]
    whole, short = normalize_length(whole @ axes), normalize_length(short @ axes)

    session = compute_session_covariance(whole).diagonal().copy()
    speaker_variance = whole.var(axis=0) - session
    noise = (short - whole).var(axis=0) * SHORT_BLOCKS
    # Segments are short, so part of their scatter is noise, which longer speech averages out.
    session -= np.minimum(noise / np.mean([sample.block_count for sample in cohort]), 0.9 * session)
    session += _EXTRA_SESSION_VARIANCE[band] * speaker_variance
    session[-1] += _LARGEST_AXIS_VARIANCE * speaker_variance[-1]
    arrays = (
        centre,
        axes / deviations[:, None],
        np.maximum([speaker_variance, session, noise], 1e-6),
    )
    return Plda(*(np.ascontiguousarray(array, np.float32) for array in arrays))
