"""The trained encoder's embeddings of augmented segments of the training speakers."""

from typing import NamedTuple

import numpy as np
from rich.progress import track

from streamverify.common.arrays import Floats
from streamverify.common.parallel import map_threads
from streamverify.features.band import BANDS, Band, detect_band
from streamverify.features.normalization import Normalizer
from streamverify.scoring.streaming_encoder.network import Encoder
from streamverify.training.segments import SegmentSampler, apply_random_response

SHORT_BLOCKS = 20
_MIN_BLOCKS = 50
_MAX_SEGMENTS = 30_000  # covariances of hundreds of features improve up to this count


class Sample(NamedTuple):
    """The mean embedding of one segment, and that of its first SHORT_BLOCKS."""

    speaker: int
    whole: Floats
    short: Floats
    block_count: int


class Cohort(NamedTuple):
    encoder: Encoder
    samples: dict[Band, list[Sample]]


def embed_cohort(segments: SegmentSampler, encoder: Encoder, seed: int) -> Cohort:
    def embed_segment(speaker: int, spectra: Floats) -> Sample:
        embeddings = encoder.embed(spectra, encoder.create_state())
        whole, short = embeddings.mean(axis=0), embeddings[:SHORT_BLOCKS].mean(axis=0)
        return Sample(speaker, whole, short, len(embeddings))

    def embed_bands(index: int) -> dict[Band, Sample]:
        rng = np.random.default_rng([seed, index])
        speaker, blocks, _ = segments.draw(rng)
        if len(blocks) < _MIN_BLOCKS:
            return {}
        bands: set[Band] = {"narrow", detect_band(blocks)}
        blocks = apply_random_response(blocks, rng)
        return {band: embed_segment(speaker, Normalizer(band).feed(blocks)) for band in bands}

    segment_count = min(round(segments.source_s), _MAX_SEGMENTS)
    processed = list(
        track(map_threads(embed_bands, range(segment_count)), "Embedding the cohort", segment_count)
    )
    return Cohort(
        encoder, {band: [each[band] for each in processed if band in each] for band in BANDS}
    )
