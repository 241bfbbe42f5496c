"""The features of a stream's speech, which all of its claimants share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Floats, Ints
from streamverify.features.cepstra import Cepstra
from streamverify.features.normalization import Normalizer
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.gmm.mapping import FeatureMapper
from streamverify.scoring.stats import compute_block_stats

_BATCH_BLOCKS = 128  # stay in the CPU's cache


class Features(NamedTuple):
    frames: Floats  # (frames, cepstral features)
    components: Ints  # (frames, top N), selected on the UBM
    background: Floats  # (frames,) log predictive densities
    block_stats: Floats  # one row per block


class FeatureExtractor:
    """The state of feature extraction for one stream, in one band."""

    def __init__(self, band_model: BandModel) -> None:
        self.band_model = band_model
        self.background = band_model.create_predictor(band_model.prior)
        self._cepstra, self._normalizer = Cepstra(band_model.basis), Normalizer(band_model.band)
        self._mapper = None
        if band_model.settings.feature_mapping:
            top_n = band_model.settings.top_n
            self._mapper = FeatureMapper(band_model.ubm, band_model.contexts, top_n)
        self._encoder_state = band_model.encoder.create_state() if band_model.encoder else None

    def feed(self, log_mel: Floats) -> Features:
        band_model, frames = self.band_model, self._cepstra.feed(log_mel)
        if self._mapper:
            frames = self._mapper.feed(frames)
        components, _ = band_model.ubm.select_top_components(frames, band_model.settings.top_n)
        spectra = self._normalizer.feed(log_mel)
        if band_model.encoder and self._encoder_state:
            embeddings = band_model.encoder.embed(spectra, self._encoder_state)
        else:
            embeddings = np.empty((len(log_mel), 0), np.float32)
        block_stats = compute_block_stats(spectra, band_model.plda.transform(embeddings))
        return Features(frames, components, self.background.feed(frames, components), block_stats)


def extract_features(band_model: BandModel, log_mel: Floats) -> Features:
    """The features of a whole recording's speech."""
    extractor, starts = FeatureExtractor(band_model), range(0, len(log_mel), _BATCH_BLOCKS)
    return concatenate_features([extractor.feed(log_mel[i : i + _BATCH_BLOCKS]) for i in starts])


def concatenate_features(parts: Sequence[Features]) -> Features:
    return Features._make(map(np.concatenate, zip(*parts, strict=True)))
