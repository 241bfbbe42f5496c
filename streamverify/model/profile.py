"""A speaker's statistics for one model, and their byte form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamverify.common import archive
from streamverify.common.arrays import Doubles
from streamverify.errors import StoreError
from streamverify.features.band import BANDS, Band
from streamverify.features.grid import BLOCK_S
from streamverify.scoring.gmm.bayes import Hyperparameters
from streamverify.scoring.speaker_model import NO_EMBEDDING, Increment, SpeakerModel
from streamverify.scoring.stats import BLOCK_COUNT

PROFILE_FORMAT = 2
MAX_ADAPTATION_RATIO = 1.0  # to the enrolment's speech, so that the enrolment keeps half the weight


@dataclass(frozen=True, eq=False)
class Profile:
    """Valid with any model that has the same scorers. No stream ever changes one."""

    name: str
    model_digest: str
    scorer_digests: Mapping[str, str] = field(repr=False)  # empty in format 1
    enrolled: Mapping[Band, SpeakerModel] = field(repr=False)
    adapted: Mapping[Band, Increment] = field(default_factory=dict, repr=False)

    @cached_property
    def speaker_models(self) -> dict[Band, SpeakerModel]:
        """The enrolment with the adaptation applied."""
        adapted = {band: self.enrolled[band].adapt(new) for band, new in self.adapted.items()}
        return {**self.enrolled, **adapted}

    @property
    def bands(self) -> list[Band]:
        return [band for band in BANDS if band in self.enrolled]

    @property
    def speech_s(self) -> float:
        return float(max(part.stats[BLOCK_COUNT] for part in self.enrolled.values()) * BLOCK_S)

    @property
    def adapted_s(self) -> float:
        block_counts = [increment.stats[BLOCK_COUNT] for increment in self.adapted.values()]
        return float(max(block_counts, default=0) * BLOCK_S)

    @cached_property
    def enrollment_id(self) -> bytes:
        """Changes when the speaker is enrolled anew, but not with adaptation."""
        return archive.compute_digest({band: part.stats for band, part in self.enrolled.items()})

    def select_band(self, stream_band: Band) -> Band:
        """Wide only where both the enrolment and the stream are."""
        return stream_band if stream_band in self.enrolled else "narrow"

    def without_adaptation(self) -> Profile:
        return replace(self, adapted={})

    def with_adaptation(self, increments: Mapping[Band, Increment]) -> Profile:
        """Past the cap, all adaptation is scaled down, so that older sessions decay."""
        adapted = dict(self.adapted)
        for band, increment in increments.items():
            total = increment.add(adapted[band]) if band in adapted else increment
            cap = MAX_ADAPTATION_RATIO * self.enrolled[band].stats[BLOCK_COUNT]
            adapted[band] = total.scale(min(cap / total.stats[BLOCK_COUNT], 1))
        return replace(self, adapted=adapted)

    def to_bytes(self) -> bytes:
        arrays: archive.Arrays = {}
        for band, part in self.enrolled.items():
            arrays |= archive.flatten_fields(part.posterior, band)
            arrays |= {f"{band}.stats": part.stats, f"{band}.embedding": part.embedding}
        for band, increment in self.adapted.items():
            arrays |= {f"{band}.adapted.{key}": array for key, array in increment._asdict().items()}
        header = {"name": self.name, "model": self.model_digest, "scorers": {**self.scorer_digests}}
        return archive.pack("profile", PROFILE_FORMAT, header, arrays)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the profile") -> Profile:
        with archive.unpack(data, "profile", PROFILE_FORMAT, source, StoreError) as (
            header,
            arrays,
        ):
            if header["format"] == 1:
                header["scorers"] = {}
                arrays = {key.replace(".tally", ".stats"): array for key, array in arrays.items()}
            bands = [band for band in BANDS if band == "narrow" or f"{band}.means" in arrays]
            enrolled = {band: _read_speaker_model(arrays, band) for band in bands}
            adapted = {
                band: _read_increment(arrays, f"{band}.adapted", enrolled[band])
                for band in bands
                if f"{band}.adapted.counts" in arrays
            }
            digests = {str(scorer): str(digest) for scorer, digest in header["scorers"].items()}
            return cls(str(header["name"]), str(header["model"]), digests, enrolled, adapted)


def _read_vector(arrays: archive.Arrays, key: str) -> Doubles:
    vector = arrays.get(key, NO_EMBEDDING)
    return archive.validate_array(vector, np.float64, vector.size).copy()


def _read_speaker_model(arrays: archive.Arrays, band: Band) -> SpeakerModel:
    # Writable copies: numba would compile each kernel a second time for read-only arrays.
    means = arrays[f"{band}.means"]
    means = archive.validate_array(means, np.float32, *means.shape).copy()
    counts = archive.validate_array(arrays[f"{band}.counts"], np.float64, len(means)).copy()
    stats = _read_vector(arrays, f"{band}.stats")
    if not (counts.min() > 0 and stats[BLOCK_COUNT] >= 1):
        raise ValueError(f"{band}.counts and the block count must be positive")
    embedding = _read_vector(arrays, f"{band}.embedding")
    return SpeakerModel(Hyperparameters(means, counts), stats, embedding)


def _read_increment(arrays: archive.Arrays, prefix: str, enrolled: SpeakerModel) -> Increment:
    shape, embedding = enrolled.posterior.means.shape, _read_vector(arrays, f"{prefix}.embedding")
    if embedding.size not in (0, enrolled.embedding.size):
        raise ValueError(f"{prefix}.embedding must have {enrolled.embedding.size} values")
    return Increment(
        archive.validate_array(arrays[f"{prefix}.counts"], np.float64, shape[0]),
        archive.validate_array(arrays[f"{prefix}.sums"], np.float64, *shape),
        archive.validate_array(arrays[f"{prefix}.stats"], np.float64, enrolled.stats.size),
        embedding,
    )
