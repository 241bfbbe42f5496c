"""Building an uncalibrated model from a corpus."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress, track

from streamverify.augmentation.acoustics import apply_carbon_handset
from streamverify.augmentation.augmenter import Augmenter
from streamverify.common.arrays import Floats
from streamverify.common.extras import require_extra
from streamverify.common.parallel import map_threads
from streamverify.errors import DataError
from streamverify.evaluation.corpus import Recording
from streamverify.features.band import Band, detect_band
from streamverify.features.cepstra import Cepstra, CepstralBasis
from streamverify.features.frontend import find_speech
from streamverify.features.grid import BLOCK_FRAMES, SAMPLE_RATE
from streamverify.features.spectrum import BAND_COUNT
from streamverify.features.vad import VadWeights
from streamverify.model.files import MAX_CONTEXTS, load_model
from streamverify.model.model import Model
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.streaming_encoder.plda import Plda
from streamverify.training.cohort import Cohort
from streamverify.training.disk_array import DiskArray
from streamverify.training.plda import fit_plda
from streamverify.training.recipes import Recipe
from streamverify.training.ubm import adapt_context, train_ubm

_SEGMENT_SAMPLES = 10 * SAMPLE_RATE  # each segment is a stream of its own, as short as real ones
_BASIS_SEGMENT_COUNT = 500


class StoredSegment(NamedTuple):
    context: str
    band: Band
    rows: slice  # of the speech on disk


def build_model(
    corpus: Sequence[Recording], recipe: Recipe, augmenter: Augmenter, work: Path
) -> Model:
    if len({recording.context for recording in corpus}) > MAX_CONTEXTS:
        raise DataError(f"a model segments at most {MAX_CONTEXTS} contexts")
    detector, cohort = None if recipe.trains_detector else load_model("paper").detector, None
    if detector is None or recipe.encoder_steps:
        with require_extra("train", "training a network"):
            from streamverify.training.neural import train_networks  # noqa: PLC0415 - optional
        detector, cohort = train_networks(corpus, recipe, augmenter, detector, work)
    with DiskArray(work, np.float32, BLOCK_FRAMES, BAND_COUNT) as speech:
        stored_segments = list(_store_speech(corpus, recipe, augmenter, detector, speech))
        if not stored_segments:
            raise DataError("the corpus holds no speech")
        band_models = {
            band: _build_band_model(band, usable, speech, recipe, cohort, work)
            for band in recipe.cepstra
            if (
                usable := [
                    segment for segment in stored_segments if band in ("narrow", segment.band)
                ]
            )
            and len(usable) > len(stored_segments) / 10  # a telephone corpus gets no wide band
        }
    return Model(detector, band_models)


def _store_speech(
    corpus: Sequence[Recording],
    recipe: Recipe,
    augmenter: Augmenter,
    detector: VadWeights,
    speech: DiskArray,
) -> Iterator[StoredSegment]:
    simulates_handsets = recipe.simulates_handsets and not any(r.context for r in corpus)

    def find_segments(index: int) -> list[tuple[str, Floats]]:
        recording, rng = corpus[index], np.random.default_rng([recipe.seed, index])
        samples, results = recording.read(), []
        for segment in np.array_split(samples, max(round(samples.size / _SEGMENT_SAMPLES), 1)):
            context, processed = recording.context, segment
            if simulates_handsets:
                is_carbon = rng.random() < 0.5
                context, processed = (
                    ("carbon", apply_carbon_handset(segment)) if is_carbon else ("clean", segment)
                )
            elif recipe.simulates_conditions and rng.random() < 0.5:
                processed = augmenter.draw_ordinary(rng).apply(segment, rng)
            results.append((context, find_speech(detector, processed, SAMPLE_RATE).blocks.log_mel))
        return results

    results = track(map_threads(find_segments, range(len(corpus))), "Finding speech", len(corpus))
    for segments in results:
        for context, blocks in segments:
            if len(blocks):
                yield StoredSegment(context, detect_band(blocks), speech.append(blocks))


def _build_band_model(
    band: Band,
    stored_segments: list[StoredSegment],
    speech: DiskArray,
    recipe: Recipe,
    cohort: Cohort | None,
    work: Path,
) -> BandModel:
    sample = (
        speech[segment.rows]
        for segment in stored_segments[:: -(-len(stored_segments) // _BASIS_SEGMENT_COUNT)]
    )
    basis = CepstralBasis.fit(sample, *recipe.cepstra[band], recipe.warp_prior_frames)
    labels = sorted({segment.context for segment in stored_segments} - {""})
    with ExitStack() as stack, Progress() as progress:
        frames, *in_context = (
            stack.enter_context(DiskArray(work, np.float32, basis.feature_count))
            for _ in range(1 + len(labels))
        )
        task = progress.add_task(f"Training the {band}-band UBM", total=recipe.pass_count)
        features = map_threads(
            lambda segment: Cepstra(basis).feed(speech[segment.rows].copy()), stored_segments
        )
        for segment, rows in zip(stored_segments, features, strict=True):
            frames.append(rows)
            if segment.context:
                in_context[labels.index(segment.context)].append(rows)
        rng = np.random.default_rng(recipe.seed)
        ubm = train_ubm(
            frames, recipe.component_count, recipe.pass_count, rng, lambda: progress.advance(task)
        )
        contexts = tuple(adapt_context(ubm, each, recipe.settings.relevance) for each in in_context)
    encoder = cohort.encoder if cohort else None
    plda = fit_plda(cohort.samples[band], band) if cohort else Plda.create_empty()
    return BandModel(band, recipe.settings, basis, ubm, contexts, encoder, plda)
