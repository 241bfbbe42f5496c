"""The speakers that a listener knows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.errors import ModelError
from streamverify.features.band import BANDS, Band
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import normalize_length


class Group(NamedTuple):
    """The speakers who are scored in one band, with unit-length embeddings in rows."""

    band: Band
    profiles: list[Profile]
    streaming_embeddings: Floats
    pretrained_embeddings: Floats | None  # zero for a profile without one


class Gallery:
    """Profiles indexed for shortlisting. Any number of listeners can share one."""

    def __init__(self, model: Model, profiles: Iterable[Profile] | Mapping[str, Profile]) -> None:
        if isinstance(profiles, Mapping):
            profiles = [replace(profile, name=name) for name, profile in profiles.items()]
        self.model_digest = model.digest
        self.by_name: dict[str, Profile] = {}
        for profile in profiles:
            model.check_profile(profile)
            if profile.name in self.by_name:
                raise ModelError(f"two profiles are named {profile.name}; enrol with `name=`")
            self.by_name[profile.name] = profile
        self.enrollments = {(name, p.enrollment_id) for name, p in self.by_name.items()}
        self.groups = {
            stream_band: self._create_groups(model, stream_band) for stream_band in BANDS
        }

    def _create_groups(self, model: Model, stream_band: Band) -> list[Group]:
        groups = []
        for band in BANDS:
            if members := [p for p in self.by_name.values() if p.select_band(stream_band) == band]:
                stats = np.array([p.speaker_models[band].stats for p in members], np.float32)
                streaming = normalize_length(stats[:, EMBEDDING:])
                groups.append(Group(band, members, streaming, _project(model, band, members)))
        return groups


type Profiles = Gallery | Iterable[Profile] | Mapping[str, Profile]


def convert_to_gallery(model: Model, profiles: Profiles) -> Gallery:
    gallery = profiles if isinstance(profiles, Gallery) else Gallery(model, profiles)
    if gallery.model_digest != model.digest:
        raise ModelError("the gallery is for another model")
    return gallery


def _project(model: Model, band: Band, profiles: list[Profile]) -> Floats | None:
    if not (model.pretrained and (calibration := model.pretrained.calibrations.get(band))):
        return None
    embeddings = np.zeros((len(profiles), model.pretrained.encoder.embedding_size), np.float32)
    for row, profile in zip(embeddings, profiles, strict=True):
        if not model.get_missing_scorers(profile):
            row[:] = calibration.project(profile.speaker_models[band].embedding)
    return embeddings
