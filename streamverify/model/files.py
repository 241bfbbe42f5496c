"""Model files."""

import os
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streamverify.common import archive
from streamverify.common.archive import Arrays, validate_array
from streamverify.common.arrays import Floats
from streamverify.common.outputs import open_output
from streamverify.decision.continuity import RECENT_BLOCKS
from streamverify.decision.parameters import TunedParameters
from streamverify.decision.sequential import MAX_ACCEPT_BLOCKS, MIN_ACCEPT_BLOCKS
from streamverify.errors import ModelError
from streamverify.features import normalization
from streamverify.features.band import BANDS, Band
from streamverify.features.cepstra import WARP_FRAMES, CepstralBasis
from streamverify.features.spectrum import BAND_COUNT
from streamverify.features.vad import HIDDEN_SIZE, INPUT_SIZE, VadWeights
from streamverify.model import migration
from streamverify.model.calibration_files import (
    flatten_calibration,
    format_calibration_prefix,
    read_calibration,
)
from streamverify.model.digests import FRONT_END_VERSION
from streamverify.model.model import Model
from streamverify.model.pretrained_files import read_pretrained, write_pretrained
from streamverify.scoring.band_model import BandModel, Settings
from streamverify.scoring.fusion_inputs import (
    GMM_SCORE_CAP,
    QUALITY_MEASURE_NAMES,
    SCORE_NAMES,
)
from streamverify.scoring.gmm.mixture import Mixture
from streamverify.scoring.streaming_encoder import pooling
from streamverify.scoring.streaming_encoder.network import Encoder
from streamverify.scoring.streaming_encoder.plda import Plda
from streamverify.scoring.streaming_encoder.subspace import WHITENING_STRENGTHS

MODEL_FORMAT = 2
SHIPPED = {
    name: Path(__file__).parents[1] / "models" / f"{name}.svm" for name in ("default", "paper")
}
MAX_MODEL_BYTES = 64 << 20
MAX_COMPONENTS = 4_096
MAX_CONTEXTS = 16

# What the code fixes, and a model was fitted with. A file that states other values is refused.
_FIXED_HEADER = {
    "constants": {
        "front_end_version": FRONT_END_VERSION,
        "normalization_time_constant_blocks": normalization.TIME_CONSTANT_BLOCKS,
        "normalization_floor": normalization.LEVEL_FLOOR,
        "pooling_time_constant_blocks": pooling.TIME_CONSTANT_BLOCKS,
        "pooling_variance_floor": pooling.VARIANCE_FLOOR,
        "min_accept_blocks": MIN_ACCEPT_BLOCKS,
        "max_accept_blocks": MAX_ACCEPT_BLOCKS,
        "recent_blocks": RECENT_BLOCKS,
    },
}
_FIXED_CALIBRATION_HEADER = {
    "fusion_inputs": [*SCORE_NAMES, *QUALITY_MEASURE_NAMES],
    "fusion_constants": {
        "whitening_strengths": list(WHITENING_STRENGTHS),
        "gmm_score_cap": GMM_SCORE_CAP,
    },
}


def load_model(name_or_path: str | os.PathLike[str] = "default") -> Model:
    """A shipped model by name, or a model file."""
    if isinstance(name_or_path, str) and name_or_path in SHIPPED:
        return _load_shipped(name_or_path)
    path = Path(name_or_path)
    data = archive.read_bounded_file(path, MAX_MODEL_BYTES, ModelError)
    with archive.unpack(data, "model", MODEL_FORMAT, str(path), ModelError) as (header, arrays):
        if header["format"] == 1:
            header = header | migration.FORMAT_1_HEADER | _FIXED_CALIBRATION_HEADER
            model = _read_model(header, migration.select_weights(arrays), path)
            model = migration.add_legacy_digests(model, arrays)
            shipped_models = map(_load_shipped, SHIPPED)
            return migration.replace_calibrations(model, arrays, shipped_models, str(path))
        return _read_model(header, arrays, path)


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model file. A pretrained encoder is copied beside it."""
    arrays = {f"detector.{name}": array for name, array in model.detector._asdict().items()}
    for band, band_model in model.band_models.items():
        parts = {"basis": band_model.basis, "ubm": band_model.ubm, "plda": band_model.plda}
        parts |= {f"context{i}": context for i, context in enumerate(band_model.contexts)}
        for name, part in parts.items():
            arrays |= archive.flatten_fields(part, f"{band}.{name}")
        if band_model.encoder:
            arrays["encoder"] = archive.convert_to_array(band_model.encoder.graph)
    for key, calibration in model.calibrations.items():
        arrays |= flatten_calibration(calibration, format_calibration_prefix(*key))
    header: dict[str, Any] = {
        **_FIXED_HEADER,
        **_FIXED_CALIBRATION_HEADER,
        "settings": asdict(model.settings),
        "parameters": asdict(model.parameters),
        "legacy_digests": model.legacy_digests,
    }
    with open_output(path, "model", error_type=ModelError) as file:
        if model.pretrained:
            header["pretrained"] = write_pretrained(model.pretrained, arrays, Path(path).parent)
        file.write(archive.pack("model", MODEL_FORMAT, header, arrays))


@cache
def _load_shipped(name: str) -> Model:
    return load_model(SHIPPED[name])


def _read_model(header: dict[str, Any], arrays: Arrays, path: Path) -> Model:
    for key, expected in (_FIXED_HEADER | _FIXED_CALIBRATION_HEADER).items():
        if header[key] != expected:
            raise ModelError(f"{path} has {key} {header[key]}, but this release has {expected}")
    encoder = Encoder(arrays["encoder"].tobytes()) if "encoder" in arrays else None
    settings = Settings(**header["settings"])
    bands = [band for band in BANDS if band == "narrow" or f"{band}.ubm.means" in arrays]
    band_models = {band: _read_band_model(arrays, band, settings, encoder) for band in bands}
    calibrations = {
        (band, is_mapped): read_calibration(arrays, prefix, band_model.plda.size)
        for band, band_model in band_models.items()
        for is_mapped in (False, True)
        if f"{(prefix := format_calibration_prefix(band, is_mapped))}.rates" in arrays
    }
    pretrained = header.get("pretrained")
    return Model(
        _read_detector(arrays),
        band_models,
        calibrations,
        TunedParameters(**header["parameters"]),
        read_pretrained(pretrained, arrays, path.parent) if pretrained else None,
        {digest: dict(scorers) for digest, scorers in header["legacy_digests"].items()},
    ).configured()


def _read_floats(arrays: Arrays, key: str, *shape: int | range) -> Floats:
    return validate_array(arrays[key], np.float32, *shape)


def _read_positive(arrays: Arrays, key: str, *shape: int | range) -> Floats:
    if not ((array := _read_floats(arrays, key, *shape)) > 1e-12).all():
        raise ValueError(f"{key} must be positive")
    return array


def _read_detector(arrays: Arrays) -> VadWeights:
    n = HIDDEN_SIZE
    shapes = [(INPUT_SIZE, n), (n,), (n, 3 * n), (3 * n,), (n, 3 * n), (3 * n,), (n,), (1,)]
    return VadWeights._make(
        _read_floats(arrays, f"detector.{name}", *shape)
        for name, shape in zip(VadWeights._fields, shapes, strict=True)
    )


def _read_mixture(
    arrays: Arrays, prefix: str, component_count: int | range, feature_count: int
) -> Mixture:
    weights = _read_positive(arrays, f"{prefix}.weights", component_count)
    means = _read_floats(arrays, f"{prefix}.means", len(weights), feature_count)
    return Mixture(weights, means, _read_positive(arrays, f"{prefix}.variances", *means.shape))


def _read_band_model(
    arrays: Arrays, band: Band, settings: Settings, encoder: Encoder | None
) -> BandModel:
    filters = _read_floats(arrays, f"{band}.basis.filters", BAND_COUNT, range(1, BAND_COUNT + 1))
    dct = _read_floats(arrays, f"{band}.basis.dct", filters.shape[1], range(1, BAND_COUNT))
    prior = _read_floats(arrays, f"{band}.basis.prior", dct.shape[1], range(WARP_FRAMES + 1))
    basis = CepstralBasis(filters, dct, prior)
    ubm = _read_mixture(arrays, f"{band}.ubm", range(1, MAX_COMPONENTS + 1), basis.feature_count)
    contexts = tuple(
        _read_mixture(arrays, f"{band}.context{i}", *ubm.means.shape)
        for i in range(MAX_CONTEXTS)
        if f"{band}.context{i}.means" in arrays
    )
    output_size = encoder.output_size if encoder else 0
    axes = _read_floats(arrays, f"{band}.plda.axes", output_size, range(output_size + 1))
    plda = Plda(
        _read_floats(arrays, f"{band}.plda.centre", output_size),
        axes,
        _read_positive(arrays, f"{band}.plda.variances", 3, axes.shape[1]),
    )
    return BandModel(band, settings, basis, ubm, contexts, encoder, plda)
