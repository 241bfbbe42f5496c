"""The configurations of the two shipped models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streamverify.features.band import Band
from streamverify.scoring.band_model import Settings


class Cepstrum(NamedTuple):
    range_hz: tuple[float, float]
    cepstrum_count: int
    filter_bands: float  # half a filter's width; wide filters are more robust to noise


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    cepstra: Mapping[Band, Cepstrum]
    simulates_conditions: bool  # half of the speech goes through rooms, noise and telephones
    simulates_handsets: bool  # where the corpus has no context labels
    component_count: int = 512
    pass_count: int = 10
    warp_prior_frames: int = 96
    encoder_steps: int = 0
    trains_detector: bool = False  # rather than copy the shipped one
    seed: int = 0


RECIPES = {
    "default": Recipe(
        Settings(relevance=16.0, frame_weight=0.2),
        {"wide": Cepstrum((40, 7_600), 20, 3.5), "narrow": Cepstrum((100, 3_800), 16, 3.0)},
        simulates_conditions=True,
        simulates_handsets=False,
    ),
    "paper": Recipe(
        Settings(),
        {"narrow": Cepstrum((300, 3_200), 12, 2.2)},
        simulates_conditions=False,
        simulates_handsets=True,
    ),
}
