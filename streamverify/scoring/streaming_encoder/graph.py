"""Reading the streaming encoder's layers from the ONNX graph that training exports.

The numbers below are field numbers of onnx.proto. The `onnx` package would add 60 MB to the
install, and ONNX Runtime does not expose a graph's weights.
"""

import struct
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from streamverify.common.arrays import Doubles

_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER = 1, 5
_NODE_INPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE = 1, 4, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_FLOAT, _ATTRIBUTE_INT = 1, 2, 3
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA = 1, 2, 8, 9
_FLOAT32 = 1


class Layer(NamedTuple):
    weights: Doubles  # (inputs, outputs); a convolution's inputs run by band, time, then channel
    bias: Doubles


class Layers(NamedTuple):
    affine: list[Layer]  # in the order of execution, with batch normalization folded in
    position_bias: Doubles  # (bands, channels)


def read_layers(model: bytes) -> Layers:
    graph = _parse(_parse(model)[_MODEL_GRAPH][0])
    tensors = {
        tensor[_TENSOR_NAME][0]: np.frombuffer(tensor[_TENSOR_DATA][0], "<f4")
        .reshape(tensor[_TENSOR_SHAPE])
        .astype(float)
        for tensor in map(_parse, graph[_GRAPH_INITIALIZER])
        if tensor[_TENSOR_TYPE] == [_FLOAT32]
    }
    layers, position_biases = list[Layer](), []
    for node in map(_parse, graph[_GRAPH_NODE]):
        constants = [tensors[name] for name in node[_NODE_INPUT] if name in tensors]
        attributes = {each[_ATTRIBUTE_NAME][0]: each for each in map(_parse, node[_NODE_ATTRIBUTE])}
        match node[_NODE_OPERATOR][0], constants:
            case b"Conv", [kernel, *bias]:
                layers.append(_create_layer(kernel.T.reshape(-1, len(kernel)), bias))
            case b"MatMul" | b"Gemm", [weights, *bias]:
                is_transposed = b"transB" in attributes and attributes[b"transB"][_ATTRIBUTE_INT][0]
                layers.append(_create_layer(weights.T if is_transposed else weights, bias))
            case b"BatchNormalization", [scale, offset, mean, variance]:
                (epsilon,) = struct.unpack(
                    "f", struct.pack("I", *attributes[b"epsilon"][_ATTRIBUTE_FLOAT])
                )
                gain = scale / np.sqrt(variance + epsilon)
                layers[-1] = Layer(
                    layers[-1].weights * gain, (layers[-1].bias - mean) * gain + offset
                )
            case b"Add", [position_bias]:
                position_biases.append(position_bias.squeeze().T)
            case operator, [_, *_]:
                raise ValueError(f"unexpected weights in a node of type {operator!r}")
    (position_bias,) = position_biases
    return Layers(layers, position_bias)


def _create_layer(weights: Doubles, optional_bias: list[Doubles]) -> Layer:
    return Layer(weights, optional_bias[0] if optional_bias else np.zeros(weights.shape[1]))


def _parse(message: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields
