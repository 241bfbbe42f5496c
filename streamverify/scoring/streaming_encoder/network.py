"""Inference for the causal network that training/network.py defines."""

from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from streamverify.common.arrays import Floats
from streamverify.common.kernels import kernel
from streamverify.common.linear import Linear, allocate_outputs, apply_linear
from streamverify.common.simd import LANE_COUNT, load, rectify, store
from streamverify.errors import ModelError
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT
from streamverify.scoring.streaming_encoder.graph import read_layers
from streamverify.scoring.streaming_encoder.pooling import create_pooling_state, pool

_INPUT_CHANNELS = 4 * BLOCK_FRAMES  # two spectra, for a pair of bands
_CHANNELS, _WIDTH, _OUTPUT_SIZE = 32, 224, 512
_PAIR_COUNT, _POSITION_COUNT = BAND_COUNT // 2, BAND_COUNT // 4
_LAGS_BLOCKS = (1, 2, 4)
_MAX_LAG = max(_LAGS_BLOCKS)
_LAYER_SHAPES = [
    (5 * 2 * _INPUT_CHANNELS, _CHANNELS),
    (3 * 2 * _CHANNELS, _CHANNELS),
    *[(5 * _CHANNELS, _CHANNELS)] * 2,
    (_POSITION_COUNT * _CHANNELS, _WIDTH),
    *[(2 * _WIDTH, _WIDTH)] * len(_LAGS_BLOCKS),
    (_WIDTH, _OUTPUT_SIZE),
]
_CONVOLUTION_COUNT = 4


class EncoderState(NamedTuple):
    """What one stream keeps between blocks."""

    # The inputs of the first two convolutions: (zero-padded bands, previous and current, channels).
    first_inputs: Floats
    second_inputs: Floats
    history: Floats  # (residual layers, _MAX_LAG, _WIDTH): each one's last inputs, oldest first
    pooling: Floats


class Encoder:
    def __init__(self, graph: bytes) -> None:
        self.graph, self.output_size = graph, _OUTPUT_SIZE
        try:
            layers, position_bias = read_layers(graph)
        except (DecodeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the model's encoder cannot be read: {error}") from error
        shapes = [layer.weights.shape for layer in layers]
        if shapes != _LAYER_SHAPES or position_bias.shape != (_POSITION_COUNT, _CHANNELS):
            raise ModelError(f"the model's encoder has layers {shapes}, expected {_LAYER_SHAPES}")
        if not all(np.isfinite(array).all() for layer in layers for array in layer):
            raise ModelError("the model's encoder has weights that are not finite")
        convolutions, dense = layers[:_CONVOLUTION_COUNT], layers[_CONVOLUTION_COUNT:]
        self._convolutions = tuple(Linear.from_weights(*x, quantize=False) for x in convolutions)
        self._dense = tuple(Linear.from_weights(*x, quantize=True) for x in dense)
        self._position_bias = np.ascontiguousarray(position_bias, np.float32)
        self._output_for_zeros = np.maximum(layers[0].bias, 0)

    def __reduce__(self) -> tuple[type[Encoder], tuple[bytes]]:
        return Encoder, (self.graph,)

    def create_state(self) -> EncoderState:
        second_inputs = np.zeros((_PAIR_COUNT + 2, 2, _CHANNELS), np.float32)
        second_inputs[1:-1, 1] = self._output_for_zeros  # a stream is preceded by zero spectra
        return EncoderState(
            np.zeros((_PAIR_COUNT + 4, 2, _INPUT_CHANNELS), np.float32),
            second_inputs,
            np.zeros((len(_LAGS_BLOCKS), _MAX_LAG, _WIDTH), np.float32),
            create_pooling_state(_OUTPUT_SIZE // 2),
        )

    def embed(self, spectra: Floats, state: EncoderState) -> Floats:
        """Additive embeddings, one per block. Updates `state`."""
        return pool(self.compute_features(spectra, state), state.pooling)

    def compute_features(self, spectra: Floats, state: EncoderState) -> Floats:
        return _compute_features(
            spectra,
            self._convolutions,
            self._position_bias,
            self._dense,
            state.first_inputs,
            state.second_inputs,
            state.history,
        )


@kernel
def _compute_features(
    spectra: Floats,
    convolutions: tuple[Linear, ...],
    position_bias: Floats,
    dense: tuple[Linear, ...],
    first_inputs: Floats,
    second_inputs: Floats,
    history: Floats,
) -> Floats:
    block_count = len(spectra)
    maps = np.empty((block_count, _POSITION_COUNT, _CHANNELS), np.float32)
    _convolve(spectra, convolutions, position_bias, first_inputs, second_inputs, maps)
    hidden, update = (
        allocate_outputs(dense[0], block_count),
        allocate_outputs(dense[1], block_count),
    )
    apply_linear(dense[0], maps.reshape(-1), _POSITION_COUNT * _CHANNELS, hidden)
    for b in range(block_count):
        for i in range(_WIDTH):
            hidden[b, i] = max(hidden[b, i], np.float32(0))
    inputs = np.empty((block_count, 2, _WIDTH), np.float32)
    for layer, lag in enumerate(_LAGS_BLOCKS):
        for b in range(block_count):
            _copy(hidden[b], inputs[b, 0])
            _copy(hidden[b - lag] if b >= lag else history[layer, _MAX_LAG - lag + b], inputs[b, 1])
        for age in range(_MAX_LAG, 0, -1):
            is_new = age <= block_count
            source = hidden[block_count - age] if is_new else history[layer, block_count - age]
            _copy(source, history[layer, _MAX_LAG - age])
        apply_linear(dense[1 + layer], inputs.reshape(-1), 2 * _WIDTH, update)
        for b in range(block_count):
            for i in range(_WIDTH):
                hidden[b, i] += max(update[b, i], np.float32(0))
    features = allocate_outputs(dense[-1], block_count)
    apply_linear(dense[-1], hidden.reshape(-1), _WIDTH, features)
    return features


@kernel
def _convolve(
    spectra: Floats,
    layers: tuple[Linear, ...],
    position_bias: Floats,
    first_inputs: Floats,
    second_inputs: Floats,
    maps: Floats,
) -> None:
    half = _INPUT_CHANNELS // 2
    by_pair, by_position = (
        allocate_outputs(layers[0], _PAIR_COUNT),
        allocate_outputs(layers[1], _POSITION_COUNT),
    )
    residual = np.zeros((_POSITION_COUNT + 4, _CHANNELS), np.float32)
    flat_first, flat_second = first_inputs.reshape(-1), second_inputs.reshape(-1)
    flat_residual, flat_spectra = residual.reshape(-1), spectra.reshape(-1)
    for b in range(len(spectra)):
        for p in range(_PAIR_COUNT):
            previous = (p + 2) * 2 * _INPUT_CHANNELS
            for c in range(0, _INPUT_CHANNELS, LANE_COUNT):
                store(flat_first, previous + c, load(flat_first, previous + _INPUT_CHANNELS + c))
            target, source = (
                np.uintp(previous + _INPUT_CHANNELS),
                np.uintp(b * half * BAND_COUNT + 2 * p),
            )
            for c in range(_INPUT_CHANNELS):
                flat_first[target + np.uintp(c)] = flat_spectra[
                    source + np.uintp(c % half * BAND_COUNT + c // half)
                ]
        apply_linear(layers[0], flat_first, 2 * _INPUT_CHANNELS, by_pair)
        for p in range(_PAIR_COUNT):
            for c in range(0, _CHANNELS, LANE_COUNT):
                offset = (p + 1) * 2 * _CHANNELS + c
                store(second_inputs, offset, load(second_inputs, offset + _CHANNELS))
                store(second_inputs, offset + _CHANNELS, rectify(load(by_pair, p * _CHANNELS + c)))
        apply_linear(layers[1], flat_second, 4 * _CHANNELS, by_position)
        for i in range(0, by_position.size, LANE_COUNT):
            store(
                residual, 2 * _CHANNELS + i, rectify(load(by_position, i)) + load(position_bias, i)
            )
        for layer in range(2, _CONVOLUTION_COUNT):
            apply_linear(layers[layer], flat_residual, _CHANNELS, by_position)
            for i in range(0, by_position.size, LANE_COUNT):
                total = load(residual, 2 * _CHANNELS + i) + rectify(load(by_position, i))
                store(residual, 2 * _CHANNELS + i, total)
                store(maps, b * by_position.size + i, total)


@kernel
def _copy(source: Floats, target: Floats) -> None:
    """numba's slice assignment is several times slower."""
    for i in range(source.size):
        target[i] = source[i]
