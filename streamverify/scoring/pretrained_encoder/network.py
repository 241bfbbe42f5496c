"""Loading and running a pretrained encoder: filterbanks in, one embedding out."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamverify.common.archive import read_bounded_file
from streamverify.common.arrays import Doubles, Floats
from streamverify.errors import ModelError
from streamverify.features.grid import SAMPLE_RATE
from streamverify.scoring.pretrained_encoder.filterbank import WESPEAKER_FILTERBANK, Filterbank
from streamverify.scoring.pretrained_encoder.runtime import create_session

MAX_ENCODER_BYTES = 1 << 30
_EMBEDDING_SIZES = range(32, 2_049)
_PROBE_FRAME_COUNTS = (48, 150)
SPEECH_RMS = 0.05  # a fixed level keeps the filterbank's floor from making gain matter


class PretrainedEncoder:
    """An ONNX file of the sherpa-onnx, 3D-Speaker or WeSpeaker kind.

    Without `filterbank`, the front end is read from the file's metadata.
    """

    def __init__(
        self, path: Path, filterbank: Filterbank | None = None, expected_sha256: str | None = None
    ) -> None:
        graph = read_bounded_file(path, MAX_ENCODER_BYTES, ModelError)
        self.path, self.sha256 = path, hashlib.sha256(graph).hexdigest()
        if expected_sha256 not in (None, self.sha256):
            raise ModelError(f"{path} has SHA-256 {self.sha256}, expected {expected_sha256}")
        self._session = create_session(graph, str(path))
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 3 or inputs[0].type != "tensor(float)":
            ports = ", ".join(f"{port.name} {port.type} {port.shape}" for port in inputs)
            raise self._create_error(
                f"expected one float input [batch, frames, bands], got {ports}"
            )
        self._input_name = inputs[0].name
        self.filterbank = filterbank or self._read_filterbank(inputs[0].shape[2])
        self.embedding_size = self._probe_embedding_size()

    def __reduce__(self) -> tuple[type[PretrainedEncoder], tuple[Path, Filterbank, str]]:
        return PretrainedEncoder, (self.path, self.filterbank, self.sha256)

    def embed(self, waveforms: Floats) -> Doubles:
        """The unit-length embedding of blocks of speech, shaped (blocks, samples)."""
        gain = np.float32(SPEECH_RMS / (waveforms.std() + 1e-9))
        embedding = self._run(self.filterbank.compute(waveforms * gain)).ravel().astype(float)
        return np.asarray(embedding / (np.linalg.norm(embedding) + 1e-12))

    def _run(self, features: Floats) -> Floats:
        # Where a graph also outputs intermediate values, the embedding comes last.
        return np.asarray(self._session.run(None, {self._input_name: features[None]})[-1])

    def _read_filterbank(self, band_count: Any) -> Filterbank:
        metadata = self._session.get_modelmeta().custom_metadata_map
        if (sample_rate := metadata.get("sample_rate", str(SAMPLE_RATE))) != str(SAMPLE_RATE):
            raise self._create_error(f"expected sample_rate {SAMPLE_RATE}, got {sample_rate}")
        framework = metadata.get("framework", "3d-speaker")
        if framework not in ("3d-speaker", "wespeaker"):
            raise self._create_error(f"expected framework 3d-speaker or wespeaker, got {framework}")
        filterbank = WESPEAKER_FILTERBANK if framework == "wespeaker" else Filterbank()
        if "normalize_samples" in metadata:
            scale = 32_768.0 if metadata["normalize_samples"] == "0" else 1.0
            filterbank = replace(filterbank, sample_scale=scale)
        if isinstance(band_count, int):
            filterbank = replace(filterbank, band_count=band_count)
        return filterbank

    def _probe_embedding_size(self) -> int:
        rng, band_count = np.random.default_rng(0), self.filterbank.band_count
        try:
            short, long = (
                self._run(rng.standard_normal((frame_count, band_count), np.float32))
                for frame_count in _PROBE_FRAME_COUNTS
            )
        except Exception as error:  # ONNX Runtime's errors share no other base class
            raise self._create_error(f"it fails on {band_count} bands: {error}") from error
        is_vector = short.shape == long.shape and short.squeeze().ndim == 1
        if not (is_vector and short.size in _EMBEDDING_SIZES and np.isfinite([short, long]).all()):
            raise self._create_error(
                "expected one finite embedding of 32 to 2048 values for any number of frames, "
                f"got outputs shaped {short.shape} and {long.shape}"
            )
        return short.size

    def _create_error(self, cause: str) -> ModelError:
        return ModelError(f"{self.path} is not a supported speaker encoder: {cause}")
