"""The one path from detected speech to features, for live, batch and calibration scoring."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from streamverify.common.arrays import Floats
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks, Steps
from streamverify.features.grid import compute_step_end_s
from streamverify.features.warmup import Warmup
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.extractor import FeatureExtractor, Features, extract_features
from streamverify.scoring.pretrained_encoder.buffer import EmbeddingBuffer
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder


class FeaturePipeline:
    """One attempt's warm-up, band, feature extractors and pretrained embeddings."""

    def __init__(
        self, band_models: Mapping[Band, BandModel], encoder: PretrainedEncoder | None
    ) -> None:
        self.band_models = band_models
        self.warmup = Warmup()
        self.block_count = 0  # past the warm-up
        self.extractors: dict[Band, FeatureExtractor] = {}
        self.embeddings = EmbeddingBuffer(encoder) if encoder else None

    def admit(self, steps: Steps) -> Steps:
        """The speech of `steps` that passes the warm-up."""
        steps = self.warmup.feed(steps)
        self.block_count += len(steps.blocks)
        if self.embeddings and steps.blocks.waveforms is not None:
            self.embeddings.feed(steps.blocks.waveforms)
        return steps

    def extract(self, band: Band, log_mel: Floats) -> Features:
        """The features of the next admitted blocks."""
        if band not in self.extractors:
            self.extractors[band] = FeatureExtractor(self.band_models[band])
        return self.extractors[band].feed(log_mel)


class AnalyzedRecording:
    """A whole recording after the pipeline. Its features are computed once for all claimants."""

    def __init__(self, pipeline: FeaturePipeline, batches: Iterable[Steps]) -> None:
        admitted = [pipeline.admit(steps) for steps in batches]
        self.pipeline = pipeline
        self.band = pipeline.warmup.band  # None without usable speech
        self.blocks = Blocks.concatenate([Blocks(steps.blocks.log_mel) for steps in admitted])
        counts = {
            index: count
            for steps in admitted
            for index, count in enumerate(steps.block_counts, steps.first_index)
            if count
        }
        # For each step with speech: its end, and the number of blocks up to there.
        self.times_s = [compute_step_end_s(index) for index in counts]
        self.block_counts = list(accumulate(counts.values()))
        self.length_s = 0.0
        self._features: dict[Band, Features] = {}

    def get_features(self, band: Band) -> Features:
        if band not in self._features:
            band_model = self.pipeline.band_models[band]
            self._features[band] = extract_features(band_model, self.blocks.log_mel)
        return self._features[band]
