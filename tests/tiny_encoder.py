"""A stand-in for a pretrained encoder, to test behaviour quickly: the mean spectrum's shape."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from streamverify.decision.calibration import ThresholdTable
from streamverify.decision.pretrained import TERM_NAMES, PretrainedCalibration, PretrainedModel
from streamverify.scoring.pretrained_encoder.backend import Backend
from streamverify.scoring.pretrained_encoder.filterbank import Filterbank
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder

CHECKPOINTS = (30, 80)


def write_encoder(path, metadata=(), input_shape=("N", "T", 80), pooled_axis=1):
    # The ripple of the spectrum: a high-pass filter over the bands.
    distances = np.abs(np.subtract.outer(np.arange(80), np.arange(80)))
    smoothing = np.exp(-((distances / 6) ** 2))
    weights = (np.eye(80) - smoothing / smoothing.sum(axis=0)).astype("f")
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "weights"], ["ripple"]),
            helper.make_node(
                "ReduceMean", ["ripple"], ["embedding"], axes=[pooled_axis], keepdims=0
            ),
        ],
        "tiny",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, path)
    return path


def add_tiny_encoder(model, directory, accept=6.0, reject=-6.0, **weights):
    """`weights` are those of the fusion's terms. By default it adds to the built-in `log_bf`."""
    encoder = PretrainedEncoder(
        write_encoder(directory / "tiny.onnx"), Filterbank(subtract_mean=False)
    )
    weights = {"bias": -4.0, "score": 8.0} | weights
    calibration = PretrainedCalibration(
        backend=Backend(np.zeros(80), np.eye(80), np.zeros(81)),
        builtin_weight=1.0,
        early_positive_weight=0.0,
        early_negative_weight=1.0,
        max_channel_similarity=0.5,
        weights=np.array([weights.get(name, 0.0) for name in TERM_NAMES]),
        table=ThresholdTable(np.array([0.001, 0.2]), np.full(2, accept), reject),
    )
    calibrations = dict.fromkeys(("wide", "narrow"), calibration)
    return replace(model, pretrained=PretrainedModel(encoder, CHECKPOINTS, calibrations))
