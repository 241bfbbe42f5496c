"""Affine maps inside kernels.

Unlike BLAS, this does not repack the weights on each call, which dominates for the two rows of a
live step, and a row's result does not depend on how many rows are multiplied with it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamverify.common.arrays import Floats
from streamverify.common.kernels import kernel
from streamverify.common.simd import LANE_COUNT, Vector, broadcast, load, store

_TILE_WIDTH = 2 * LANE_COUNT
_CACHE_LINE_BYTES = 64


class Linear(NamedTuple):
    """x @ weights + bias. The outputs are padded with zeros to a whole number of tiles."""

    tiles: NDArray[Any]  # (tiles, inputs, _TILE_WIDTH)
    scales_and_bias: Floats  # (2, padded outputs)

    @classmethod
    def from_weights(cls, weights: NDArray[Any], bias: ArrayLike, *, quantize: bool) -> Linear:
        """`weights` is (inputs, outputs). `quantize` keeps 16 bits, which halves memory traffic."""
        input_size, output_size = weights.shape
        scales = np.abs(weights).max(axis=0, initial=1e-20) / np.iinfo(np.int16).max
        padding = (0, 0), (0, -output_size % _TILE_WIDTH)
        padded = np.pad((weights / scales).round() if quantize else weights, padding)
        tile_count = padded.shape[1] // _TILE_WIDTH
        shape = tile_count, input_size, _TILE_WIDTH
        tiles = _allocate_aligned(shape, np.dtype(np.int16 if quantize else np.float32))
        tiles[:] = padded.reshape(input_size, tile_count, _TILE_WIDTH).swapaxes(0, 1)
        affine = np.empty((2, output_size), np.float32)
        affine[0], affine[1] = scales if quantize else 1, bias
        return cls(tiles, np.pad(affine, padding))


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    buffer = np.empty(int(np.prod(shape)) * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE_BYTES)


@kernel
def allocate_outputs(layer: Linear, row_count: int) -> Floats:
    return np.empty((row_count, layer.scales_and_bias.shape[1]), np.float32)


@kernel
def apply_linear(layer: Linear, inputs: Floats, row_stride: int, outputs: Floats) -> None:
    """Fill each row of `outputs`, from the inputs that start at `row_stride` times its index.

    `inputs` is flat. Rows that overlap make this a convolution.
    """
    tiles, affine = layer
    input_size, (row_count, width) = tiles.shape[1], outputs.shape
    for tile in range(tiles.shape[0]):
        column = tile * _TILE_WIDTH
        for row in range(0, row_count, 4):
            rows = (
                row,
                min(row + 1, row_count - 1),
                min(row + 2, row_count - 1),
                min(row + 3, row_count - 1),
            )
            a, b = np.uintp(rows[0] * row_stride), np.uintp(rows[1] * row_stride)
            c, d = np.uintp(rows[2] * row_stride), np.uintp(rows[3] * row_stride)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = broadcast(0)
            has_four_rows = row + 2 < row_count
            for i in range(np.uintp(input_size)):
                offset = (tile * input_size + np.intp(i)) * _TILE_WIDTH
                left, right = load(tiles, offset), load(tiles, offset + LANE_COUNT)
                x, y = broadcast(inputs[a + i]), broadcast(inputs[b + i])
                a0, a1, b0, b1 = a0 + x * left, a1 + x * right, b0 + y * left, b1 + y * right
                if has_four_rows:
                    x, y = broadcast(inputs[c + i]), broadcast(inputs[d + i])
                    c0, c1, d0, d1 = c0 + x * left, c1 + x * right, d0 + y * left, d1 + y * right
            # Indices past the end repeat the last row, so its own sums are stored after theirs.
            _store_row(outputs, rows[3] * width + column, affine, column, d0, d1)
            _store_row(outputs, rows[2] * width + column, affine, column, c0, c1)
            _store_row(outputs, rows[1] * width + column, affine, column, b0, b1)
            _store_row(outputs, row * width + column, affine, column, a0, a1)


@kernel
def _store_row(
    outputs: Floats, offset: int, affine: Floats, column: int, left: Vector, right: Vector
) -> None:
    bias = affine.shape[1] + column
    store(outputs, offset, left * load(affine, column) + load(affine, bias))
    store(
        outputs,
        offset + LANE_COUNT,
        right * load(affine, column + LANE_COUNT) + load(affine, bias + LANE_COUNT),
    )
