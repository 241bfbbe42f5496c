"""The parts of a model that score speech in one band."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from streamverify.common.arrays import Floats
from streamverify.errors import ModelError
from streamverify.features.band import Band
from streamverify.features.cepstra import CepstralBasis
from streamverify.scoring.gmm.bayes import Hyperparameters, Predictor
from streamverify.scoring.gmm.mixture import Mixture
from streamverify.scoring.streaming_encoder.network import Encoder
from streamverify.scoring.streaming_encoder.plda import Plda
from streamverify.scoring.streaming_encoder.subspace import compute_axis_weights


@dataclass(frozen=True)
class Settings:
    """The GMM's parameters. The defaults are the paper's."""

    relevance: float = 8.0
    top_n: int = 10
    frame_weight: float = 1.0
    enrollment: Literal["iterative", "single-pass"] = "iterative"
    scoring: Literal["bayes", "ellr"] = "bayes"
    feature_mapping: bool = False

    def __post_init__(self) -> None:
        enrollments = ("iterative", "single-pass")
        for name, is_valid, allowed in (
            ("relevance", 1e-3 <= self.relevance <= 1e9, "0.001 to 1e9"),
            ("top_n", isinstance(self.top_n, int) and 1 <= self.top_n <= 4096, "1 to 4096"),
            ("frame_weight", 0 <= self.frame_weight <= 1, "0 to 1"),
            ("enrollment", self.enrollment in enrollments, "iterative or single-pass"),
            ("scoring", self.scoring in ("bayes", "ellr"), "bayes or ellr"),
        ):
            if not is_valid:
                raise ModelError(f"{name} must be {allowed}, got {getattr(self, name)!r}")


@dataclass(frozen=True)
class BandModel:
    band: Band
    settings: Settings
    basis: CepstralBasis
    ubm: Mixture
    contexts: tuple[Mixture, ...]  # for feature mapping
    encoder: Encoder | None
    plda: Plda

    @cached_property
    def prior(self) -> Hyperparameters:
        return Hyperparameters.from_ubm(self.ubm, self.settings.relevance)

    @cached_property
    def axis_weights(self) -> Floats:
        return compute_axis_weights(self.plda).weights

    def create_predictor(self, prior: Hyperparameters) -> Predictor:
        start = prior.fix_means() if self.settings.scoring == "ellr" else prior
        return Predictor(self.ubm, start, self.settings.frame_weight)
