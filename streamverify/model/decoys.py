"""Random profiles whose quality measures are those of a typical enrolment."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from streamverify.common.arrays import Doubles
from streamverify.common.names import compute_name_key
from streamverify.features.band import BANDS, Band
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT
from streamverify.model.profile import Profile
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.fusion_inputs import QUALITY_MEASURE_NAMES
from streamverify.scoring.gmm.bayes import Hyperparameters
from streamverify.scoring.speaker_model import NO_EMBEDDING, SpeakerModel
from streamverify.scoring.stats import BLOCK_COUNT, EMBEDDING, GROUP_COUNT, LEVELS, SQUARES

if TYPE_CHECKING:
    from streamverify.model.model import Model

_BLOCK_RANGE = (320, 640)
_MEAN_SHIFT = 0.15  # in standard deviations, as an enrolment moves the GMM's means
_LOG_OCCUPANCY_DEVIATION, _LEVEL_DEVIATION, _CONTRAST_RANGE = 0.8, 0.2, (0.5, 0.9)
_NORM_INDEX = QUALITY_MEASURE_NAMES.index("enrollment_embedding_norm")


def create_decoy(model: Model, name: str, seed: int) -> Profile:
    rng = np.random.default_rng([seed, *compute_name_key(name).encode()])
    block_count, enrolled = rng.uniform(*_BLOCK_RANGE), {}
    for band, band_model in model.band_models.items():
        embedding = NO_EMBEDDING
        if model.pretrained:
            embedding = rng.normal(size=model.pretrained.encoder.embedding_size)
        posterior = _draw_posterior(band_model, block_count * BLOCK_FRAMES, rng)
        stats = _draw_mean_stats(model, band, rng) * block_count
        enrolled[band] = SpeakerModel(posterior, stats, embedding)
    return Profile(name, model.digest, model.scorer_digests, enrolled)


def _draw_posterior(band_model: BandModel, frame_count: float, rng: Generator) -> Hyperparameters:
    ubm = band_model.ubm
    shifts = _MEAN_SHIFT * np.sqrt(ubm.variances) * rng.normal(size=ubm.means.shape)
    occupancies = ubm.weights * rng.lognormal(0, _LOG_OCCUPANCY_DEVIATION, ubm.weights.size)
    counts = band_model.settings.relevance + frame_count * occupancies / occupancies.sum()
    return Hyperparameters((ubm.means + shifts).astype(np.float32), counts)


def _draw_mean_stats(model: Model, band: Band, rng: Generator) -> Doubles:
    plda, calibration = model.band_models[band].plda, model.get_calibration(band)
    is_used = np.arange(0, BAND_COUNT, BAND_COUNT // GROUP_COUNT) < BANDS[band].stop
    levels = is_used * rng.normal(model.parameters.mean_level_array, _LEVEL_DEVIATION)
    contrasts = is_used * rng.uniform(*_CONTRAST_RANGE, GROUP_COUNT)
    # With normal values, the largest axes would often put the norms out of range.
    variances = plda.variances[:2].sum(axis=0)
    variances = np.minimum(variances, np.quantile(variances, 0.99)) if plda.size else variances
    direction = np.sqrt(variances) * rng.choice([-1, 1], plda.size)
    log_norm = calibration.fusion.limits[:, _NORM_INDEX] @ [0.6, 0.4] if calibration else 0
    stats = np.zeros(EMBEDDING + plda.size)
    stats[BLOCK_COUNT], stats[LEVELS:SQUARES] = 1, levels
    stats[SQUARES:EMBEDDING] = levels**2 + contrasts**2
    stats[EMBEDDING:] = np.exp(log_norm) * direction / np.linalg.norm(direction)
    return stats
