"""The speaker encoder: one definition for training and for streaming. Needs PyTorch.

It is causal and gives gated features for each block. Each layer that looks back segments the end of
its previous input as `state`, so that it can continue a stream.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamverify.features.normalization import INPUT_SHAPE
from streamverify.features.spectrum import BAND_COUNT
from streamverify.scoring.streaming_encoder.pooling import VARIANCE_FLOOR

EMBEDDING_SIZE = 128
_INPUTS = 2 * INPUT_SHAPE[0] * INPUT_SHAPE[1]  # of a pair of bands
_CHANNELS, _WIDTH, _FEATURES = 32, 224, 256
_VALUE_DEVIATION, _LOGIT_DEVIATION = 0.3, 1.5
_LOGIT_MEAN = -3.0  # a gate is mostly near 0, so that it selects a few sounds
_FLAT = _CHANNELS * BAND_COUNT // 4
_LAGS_BLOCKS = (1, 2, 4)


class _Convolution(nn.Module):
    """Over neighbouring bands. Its weight is a matrix, which is what the optimizer takes."""

    def __init__(self, inputs: int, block_count: int, band_count: int, stride: int = 1) -> None:
        super().__init__()
        self._shape, self._stride = (_CHANNELS, block_count, band_count, inputs), stride
        self.weight = nn.Linear(inputs * block_count * band_count, _CHANNELS).weight
        self.norm = nn.BatchNorm2d(_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(self._shape).permute(0, 3, 1, 2)
        x = functional.conv2d(x, kernel, None, (1, self._stride), (0, self._shape[2] // 2))
        return functional.relu(self.norm(x), inplace=True)


def _create_dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)
    )


def _create_output_layer() -> nn.Module:
    """Values, then logits, at deviations that are fixed: weight decay would flatten the gates."""
    norm = nn.BatchNorm1d(2 * _FEATURES).requires_grad_(False)
    norm.weight[:_FEATURES], norm.weight[_FEATURES:] = _VALUE_DEVIATION, _LOGIT_DEVIATION
    norm.bias[_FEATURES:] = _LOGIT_MEAN
    return nn.Sequential(nn.Linear(_WIDTH, 2 * _FEATURES, bias=False), norm)


class _PositionBias(nn.Module):
    """A learned bias for each frequency position."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(_CHANNELS, 1, band_count))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias.to(x.dtype)


class EncoderNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _Convolution(_INPUTS, block_count=2, band_count=5),
            _Convolution(_CHANNELS, block_count=2, band_count=3, stride=2),
            _PositionBias(BAND_COUNT // 4),
        )
        self.refinements = nn.ModuleList(
            _Convolution(_CHANNELS, block_count=1, band_count=5) for _ in range(2)
        )
        self.entry = _create_dense(_FLAT, _WIDTH)
        self.residuals = nn.ModuleList(_create_dense(2 * _WIDTH, _WIDTH) for _ in _LAGS_BLOCKS)
        self.top = _create_output_layer()
        # For training alone: it discards much that separates unseen speakers.
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * _FEATURES),
            nn.Dropout(0.1),
            nn.Linear(2 * _FEATURES, EMBEDDING_SIZE, bias=False),
            nn.BatchNorm1d(EMBEDDING_SIZE, affine=False),
        )

    @staticmethod
    def create_state(batch: int) -> list[Tensor]:
        shapes = [(2, *INPUT_SHAPE), *((lag, _WIDTH) for lag in _LAGS_BLOCKS)]
        return [torch.zeros(batch, *shape) for shape in shapes]

    def forward(self, spectra: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """(batch, blocks, *INPUT_SHAPE) to the rows that `pool` takes, and the new state."""
        batch = spectra.shape[0]
        x = torch.cat([state[0], spectra], dim=1)
        new_state = [x[:, -2:]]
        # A block's frames, and pairs of bands, become channels, which CPUs convolve much faster.
        x = x.view(-1, _INPUTS // 2, BAND_COUNT).transpose(1, 2)
        x = self.stem(x.reshape(batch, -1, BAND_COUNT // 2, _INPUTS).permute(0, 3, 1, 2))
        for refinement in self.refinements:
            x = x + refinement(x)
        x = self.entry(x.permute(0, 2, 3, 1).reshape(-1, _FLAT))
        for layer, lag, past in zip(self.residuals, _LAGS_BLOCKS, state[1:], strict=True):
            now = x.view(batch, -1, _WIDTH)
            joined = torch.cat([past.to(x.dtype), now], dim=1)
            new_state.append(joined[:, -lag:])
            x = x + layer(torch.cat([now, joined[:, :-lag]], dim=2).view(-1, 2 * _WIDTH))
        return self.top(x), *new_state

    def pool_utterances(self, spectra: Tensor) -> Tensor:
        """Whole utterances, pooled at once as `pool` does block by block."""
        features = self(spectra, *self.create_state(len(spectra)))[0]
        values, logits = features.view(len(spectra), -1, 2, _FEATURES).unbind(dim=2)
        gates = torch.sigmoid(logits)
        weights = gates / gates.sum(dim=1, keepdim=True)
        means = (weights * values).sum(dim=1)
        offsets = values - means[:, None]
        deviations = ((weights * offsets * offsets).sum(dim=1) + VARIANCE_FLOOR).sqrt()
        return torch.cat([means, deviations], dim=1).float()

    def to_onnx(self) -> bytes:
        example = (torch.zeros(2, 7, *INPUT_SHAPE), *self.create_state(2))
        state = [f"memory{i}" for i in range(len(example) - 1)]
        streams, blocks = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
        program = torch.onnx.export(
            self.eval(),
            example,
            input_names=["spectra", *state],
            output_names=["features", *(f"next_{name}" for name in state)],
            dynamic_shapes=({0: streams, 1: blocks}, tuple({0: streams} for _ in state)),
            verbose=False,
        )
        assert program
        graph = program.model_proto
        for node in graph.graph.node:  # stack traces, which hold local paths
            del node.metadata_props[:]
        return bytes(graph.SerializeToString())
