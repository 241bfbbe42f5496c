"""Adding a pretrained encoder to a calibrated model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamverify.augmentation.files import read_augmenter
from streamverify.calibration.pretrained_fitting import (
    Calibrations,
    ErrorRates,
    fit_calibrations,
    measure_error_rates,
)
from streamverify.calibration.pretrained_table import EmbeddingTable, LookTable, tabulate_groups
from streamverify.calibration.pretrained_trials import CHECKPOINTS, generate_groups
from streamverify.calibration.sessions import read_sessions
from streamverify.decision.pretrained import PretrainedModel
from streamverify.errors import ModelError
from streamverify.evaluation.corpus import Recording
from streamverify.model.model import Model
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder

_MAX_EER_RATIO = 0.9
_MAX_SESSION_S = 70  # bounds the memory


class TrialData(NamedTuple):
    speakers: list[str]
    embeddings: EmbeddingTable
    looks: LookTable


class CalibratedModel(NamedTuple):
    model: Model
    error_rates: list[ErrorRates]


def calibrate_pretrained(
    model: Model, encoder: PretrainedEncoder, corpus: Sequence[Recording], scale: float = 1.0
) -> CalibratedModel:
    """`scale` multiplies the number of trials, and so the time."""
    _, embeddings, looks = generate_trial_data(model, encoder, corpus, scale)
    error_rates = measure_error_rates(model, embeddings, looks)
    eer, builtin_eer = np.mean([(row.eer, row.builtin_eer) for row in error_rates], axis=0)
    if eer > _MAX_EER_RATIO * builtin_eer:
        raise ModelError(
            f"{encoder.path} adds too little: the mean EER is {eer:.1%} with it and "
            f"{builtin_eer:.1%} without; check that its front end is {encoder.filterbank}"
        )
    calibrations = fit_calibrations(model, embeddings, looks)
    return CalibratedModel(attach_encoder(model, encoder, calibrations), error_rates)


def generate_trial_data(
    model: Model, encoder: PretrainedEncoder, corpus: Sequence[Recording], scale: float = 1.0
) -> TrialData:
    sessions = read_sessions(corpus, model, _MAX_SESSION_S)
    groups = generate_groups(attach_encoder(model, encoder, {}), sessions, read_augmenter(), scale)
    speakers = sorted({session.speaker for session in sessions})
    return TrialData(speakers, *tabulate_groups(groups, speakers))


def attach_encoder(model: Model, encoder: PretrainedEncoder, calibrations: Calibrations) -> Model:
    return replace(model, pretrained=PretrainedModel(encoder, CHECKPOINTS, calibrations))
