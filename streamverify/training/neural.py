"""Training a model's two networks from a corpus. Needs PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.progress import track

from streamverify.augmentation.augmenter import Augmenter
from streamverify.common.parallel import map_threads
from streamverify.errors import DataError
from streamverify.evaluation.corpus import Recording
from streamverify.features.vad import VadWeights
from streamverify.scoring.streaming_encoder.network import Encoder
from streamverify.training.cohort import Cohort, embed_cohort
from streamverify.training.crops import CropSampler
from streamverify.training.disk_array import DiskArray
from streamverify.training.encoder import read_saved_step, train_encoder
from streamverify.training.recipes import Recipe
from streamverify.training.segments import SegmentSampler
from streamverify.training.vad import train_detector

_FULL_SCALE = 2**14  # leaves room in 16 bits for decoded peaks above 1


def train_networks(
    corpus: Sequence[Recording],
    recipe: Recipe,
    augmenter: Augmenter,
    detector: VadWeights | None,
    work: Path,
) -> tuple[VadWeights, Cohort | None]:
    """Each is saved in `work` as it is trained, and a later run resumes from there."""
    if recipe.encoder_steps and len({recording.speaker for recording in corpus}) < 2:
        raise DataError("the encoder needs recordings of at least two speakers")
    checkpoint = work / "encoder.pt"
    rng = np.random.default_rng([recipe.seed, read_saved_step(checkpoint)])
    with DiskArray(work, np.int16) as disk_array:
        decoded = track(map_threads(Recording.read, corpus), "Decoding", len(corpus))
        spans = [
            disk_array.append((samples * _FULL_SCALE).clip(-32767, 32767)) for samples in decoded
        ]
        all_samples = disk_array.map_rows()
        audio = [all_samples[span] for span in spans]

        if detector is None:
            saved = work / "detector.npz"
            if not saved.exists():
                np.savez(saved, **train_detector(audio, augmenter, rng)._asdict())
            with np.load(saved) as arrays:
                detector = VadWeights(**arrays)
        if not recipe.encoder_steps:
            return detector, None

        speakers: dict[str, list[np.ndarray]] = {}
        for recording, samples in zip(corpus, audio, strict=True):
            speakers.setdefault(recording.speaker, []).append(samples)
        segments = SegmentSampler(list(speakers.values()), detector, augmenter)
        network = train_encoder(CropSampler(segments, rng), recipe.encoder_steps, checkpoint, rng)
        return detector, embed_cohort(segments, Encoder(network.to_onnx()), recipe.seed)
