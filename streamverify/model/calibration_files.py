"""A calibration in a model file."""

import numpy as np

from streamverify.common.archive import Arrays, flatten_fields, validate_array
from streamverify.common.arrays import Floats
from streamverify.decision.calibration import Calibration
from streamverify.decision.format_1_bound import ARRAY_SHAPES, Format1Bound
from streamverify.decision.fusion import Fusion
from streamverify.features.band import Band
from streamverify.model.threshold_files import flatten_table, read_table
from streamverify.scoring.fusion_inputs import (
    QUALITY_MEASURE_COUNT,
    RANGED_MEASURE_COUNT,
    SCORE_COUNT,
)
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace

_MAX_HIDDEN_SIZE = 1_024


def format_calibration_prefix(band: Band, is_mapped: bool) -> str:
    return f"{band}.mapped_calibration" if is_mapped else f"{band}.calibration"


def flatten_calibration(calibration: Calibration, prefix: str) -> Arrays:
    arrays = flatten_table(calibration.table, prefix)
    arrays[f"{prefix}.lapse_threshold"] = np.array([calibration.lapse_threshold])
    for name in ("subspace", "fusion", "format_1_bound"):
        if part := getattr(calibration, name):
            arrays |= flatten_fields(part, f"{prefix}.{name}")
    return arrays


def read_calibration(arrays: Arrays, prefix: str, embedding_size: int) -> Calibration:
    def read(name: str, *shape: int | range) -> Floats:
        return validate_array(arrays[f"{prefix}.{name}"], np.float32, *shape).copy()

    basis = read("subspace.basis", range(embedding_size + 1), embedding_size)
    if ((variance_ratios := read("subspace.variance_ratios", len(basis))) < 0).any():
        raise ValueError(f"{prefix}.subspace.variance_ratios must not be negative")
    input_size = QUALITY_MEASURE_COUNT + 1
    hidden_weights = read("fusion.hidden_weights", range(_MAX_HIDDEN_SIZE + 1), input_size)
    fusion = Fusion(
        hidden_weights,
        read("fusion.output_weights", SCORE_COUNT + 1, input_size + len(hidden_weights)),
        read("fusion.score_scales", SCORE_COUNT),
        read("fusion.limits", 2, RANGED_MEASURE_COUNT),
    )
    bound_prefix = f"{prefix}.format_1_bound"
    return Calibration(
        ChannelSubspace(basis, variance_ratios),
        fusion,
        read_table(arrays, prefix),
        validate_array(arrays[f"{prefix}.lapse_threshold"], np.float64, 1).item(),
        read_bound(arrays, bound_prefix) if f"{bound_prefix}.weights" in arrays else None,
    )


def read_bound(arrays: Arrays, prefix: str) -> Format1Bound:
    return Format1Bound(
        **{
            name: validate_array(arrays[f"{prefix}.{name}"], np.float64, *shape)
            for name, shape in ARRAY_SHAPES.items()
        }
    )
