"""A pretrained encoder's part of a model file. The encoder is a file beside it."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from streamverify.common.archive import Arrays, flatten_fields, validate_array
from streamverify.common.arrays import Doubles
from streamverify.common.outputs import open_output
from streamverify.decision.pretrained import TERM_NAMES, PretrainedCalibration, PretrainedModel
from streamverify.errors import ModelError
from streamverify.features.band import BANDS
from streamverify.model.threshold_files import flatten_table, read_table
from streamverify.scoring.pretrained_encoder.backend import Backend
from streamverify.scoring.pretrained_encoder.buffer import SEGMENT_BLOCKS
from streamverify.scoring.pretrained_encoder.filterbank import Filterbank
from streamverify.scoring.pretrained_encoder.network import SPEECH_RMS, PretrainedEncoder

_SCALARS = (
    "builtin_weight",
    "early_positive_weight",
    "early_negative_weight",
    "max_channel_similarity",
)
_FIXED_HEADER = {
    "terms": list(TERM_NAMES),
    "segment_blocks": SEGMENT_BLOCKS,
    "speech_rms": SPEECH_RMS,
}


def get_encoder_path(directory: Path, sha256: str) -> Path:
    return directory / f"{bytes.fromhex(sha256).hex()}.onnx"  # the round trip refuses a path


def write_pretrained(model: PretrainedModel, arrays: Arrays, directory: Path) -> dict[str, Any]:
    """Add to `arrays`, copy the encoder into `directory`, and return the header's entry."""
    for band, calibration in model.calibrations.items():
        prefix = f"pretrained.{band}"
        arrays |= flatten_table(calibration.table, prefix) | flatten_fields(
            calibration.backend, prefix
        )
        arrays |= {
            f"{prefix}.{name}": np.array([float(getattr(calibration, name))]) for name in _SCALARS
        }
        arrays[f"{prefix}.weights"] = calibration.weights
    encoder = model.encoder
    if not (path := get_encoder_path(directory, encoder.sha256)).exists():
        with encoder.path.open("rb") as source, open_output(path, "encoder") as target:
            shutil.copyfileobj(source, target)
    return {
        **_FIXED_HEADER,
        "sha256": encoder.sha256,
        "filterbank": asdict(encoder.filterbank),
        "checkpoints": model.checkpoints,
    }


def read_pretrained(header: dict[str, Any], arrays: Arrays, directory: Path) -> PretrainedModel:
    for key, expected in _FIXED_HEADER.items():
        if header[key] != expected:
            raise ModelError(f"the model has {key} {header[key]}, but this release has {expected}")
    if not (path := get_encoder_path(directory, header["sha256"])).is_file():
        raise ModelError(f"the model's pretrained encoder {path} is missing")
    encoder = PretrainedEncoder(path, Filterbank(**header["filterbank"]), header["sha256"])
    calibrations = {
        band: _read_calibration(arrays, f"pretrained.{band}", encoder.embedding_size)
        for band in BANDS
        if f"pretrained.{band}.weights" in arrays
    }
    return PretrainedModel(encoder, tuple(sorted(map(int, header["checkpoints"]))), calibrations)


def _read_calibration(arrays: Arrays, prefix: str, size: int) -> PretrainedCalibration:
    def read(name: str, *shape: int) -> Doubles:
        return validate_array(arrays[f"{prefix}.{name}"], np.float64, *shape)

    return PretrainedCalibration(
        backend=Backend(
            read("mean", size), read("whitening", size, size), read("channel_regression", size + 1)
        ),
        weights=read("weights", len(TERM_NAMES)),
        table=read_table(arrays, prefix),
        **{name: read(name, 1).item() for name in _SCALARS},
    )
