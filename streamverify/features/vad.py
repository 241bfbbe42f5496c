"""Voice activity detection: a small recurrent network that uses no audio after its block.

Its inputs are spectral shapes and level differences, so gain does not change its output.
It is trained to reject noise, tones, music and animals as well as silence.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Bools, Floats
from streamverify.common.kernels import fast_exp, fast_log, kernel
from streamverify.common.linear import Linear, allocate_outputs, apply_linear
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT, select_bands

INPUT_SIZE = BLOCK_FRAMES * (BAND_COUNT + 2)
HIDDEN_SIZE = 48

_SPEECH_BANDS = select_bands(150, 3600)
_FIRST_SPEECH_BAND, _END_SPEECH_BAND = _SPEECH_BANDS.start, _SPEECH_BANDS.stop
# Levels are natural logs of power: one unit is 4.3 dB.
_SILENCE_LEVEL = -13.0  # about the rounding noise of 16-bit audio
_PEAK_DECAY, _FLOOR_RISE = 0.01, 0.005  # per frame


class _VadArrays(NamedTuple):
    dense: Floats
    dense_bias: Floats
    gate_input: Floats
    gate_input_bias: Floats
    gate_hidden: Floats
    gate_hidden_bias: Floats
    readout: Floats
    readout_bias: Floats


class VadWeights(_VadArrays):
    """A dense layer, a GRU in PyTorch's gate order and an output layer; inputs index the rows."""

    @cached_property
    def layers(self) -> tuple[Linear, Linear, Linear, Floats]:
        return (
            Linear.from_weights(self.dense, self.dense_bias, quantize=False),
            Linear.from_weights(self.gate_input, self.gate_input_bias, quantize=False),
            Linear.from_weights(self.gate_hidden, self.gate_hidden_bias, quantize=False),
            np.append(self.readout, self.readout_bias),
        )


class VoiceActivityDetector:
    """Marks the blocks of one stream that contain speech."""

    def __init__(self, weights: VadWeights) -> None:
        self._layers = weights.layers
        self._peak_and_floor = create_peak_and_floor()
        self._hidden = np.zeros(HIDDEN_SIZE, np.float32)

    def feed(self, log_mel: Floats) -> Bools:
        is_speech = np.empty(len(log_mel), np.bool_)
        _classify(log_mel, *self._layers, self._peak_and_floor, self._hidden, is_speech)
        return is_speech


def create_peak_and_floor() -> Floats:
    return np.array([-100, 100], np.float32)


@kernel
def compute_frame_levels(log_mel: Floats) -> Floats:
    """Each frame's log power in the telephone band, shaped (blocks, BLOCK_FRAMES)."""
    levels = np.empty((len(log_mel), BLOCK_FRAMES), np.float32)
    for b in range(len(log_mel)):
        for t in range(BLOCK_FRAMES):
            power = np.float32(0)
            for band in range(BAND_COUNT):  # all bands, for a whole number of vectors
                is_used = (band >= _FIRST_SPEECH_BAND) & (band < _END_SPEECH_BAND)
                power += fast_exp(log_mel[b, t, band]) * np.float32(is_used)
            levels[b, t] = fast_log(power)
    return levels


@kernel
def compute_network_inputs(log_mel: Floats, levels: Floats, peak_and_floor: Floats) -> Floats:
    """The network's inputs, (blocks, INPUT_SIZE). Updates `peak_and_floor`."""
    inputs = np.empty((len(log_mel), BLOCK_FRAMES, BAND_COUNT + 2), np.float32)
    peak, floor = peak_and_floor[0], peak_and_floor[1]
    for b in range(len(log_mel)):
        for t in range(BLOCK_FRAMES):
            level = levels[b, t]
            peak = max(level, peak - np.float32(_PEAK_DECAY))
            floor = max(min(level, floor + np.float32(_FLOOR_RISE)), peak - np.float32(14))
            for band in range(BAND_COUNT):
                shape = min(max(log_mel[b, t, band] - level, np.float32(-14)), np.float32(4))
                inputs[b, t, band] = shape * np.float32(1 / 3) + np.float32(2)
            inputs[b, t, BAND_COUNT] = min(peak - level, np.float32(14)) / 2 - 2
            inputs[b, t, BAND_COUNT + 1] = max(level - floor, np.float32(0)) / 2 - 2
    peak_and_floor[0], peak_and_floor[1] = peak, floor
    return inputs.reshape(len(log_mel), INPUT_SIZE)


@kernel
def _compute_sigmoid(x: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + fast_exp(-x))


@kernel
def _classify(
    log_mel: Floats,
    dense: Linear,
    gate_input: Linear,
    gate_hidden: Linear,
    readout: Floats,
    peak_and_floor: Floats,
    hidden: Floats,
    is_speech: Bools,
) -> None:
    n, levels = HIDDEN_SIZE, compute_frame_levels(log_mel)
    inputs = compute_network_inputs(log_mel, levels, peak_and_floor)
    activations = allocate_outputs(dense, len(log_mel))
    apply_linear(dense, inputs.reshape(-1), INPUT_SIZE, activations)
    flat = activations.reshape(-1)
    for i in range(flat.size):
        flat[i] = max(flat[i], np.float32(0))
    gates, recurrent = allocate_outputs(gate_input, len(log_mel)), allocate_outputs(gate_hidden, 1)
    apply_linear(gate_input, flat, activations.shape[1], gates)
    for b in range(len(log_mel)):
        apply_linear(gate_hidden, hidden, 0, recurrent)
        for j in range(2 * n):  # the reset gates, then the update gates
            gates[b, j] = _compute_sigmoid(gates[b, j] + recurrent[0, j])
        logit = readout[n]
        for j in range(n):
            argument = gates[b, 2 * n + j] + gates[b, j] * recurrent[0, 2 * n + j]
            candidate = np.float32(2) * _compute_sigmoid(np.float32(2) * argument) - np.float32(1)
            hidden[j] = candidate + gates[b, n + j] * (hidden[j] - candidate)
            logit += hidden[j] * readout[j]
        is_speech[b] = logit > 0 and max(levels[b, 0], levels[b, -1]) > _SILENCE_LEVEL
