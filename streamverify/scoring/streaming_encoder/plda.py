"""The PLDA model of the streaming encoder's embeddings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.common.kernels import kernel
from streamverify.common.linear import Linear, allocate_outputs, apply_linear


@dataclass(frozen=True)
class Plda:
    """Centred on a cohort of training speakers, and rotated so that its axes are independent.

    Along each axis, a recording's unit-length mean embedding is the sum of a speaker term, a
    session offset, and noise that averages out.
    """

    centre: Floats  # (the encoder's outputs,)
    axes: Floats  # (the encoder's outputs, size)
    variances: Floats  # (3, size): of the speaker, the session offset and one block's noise

    @classmethod
    def create_empty(cls) -> Plda:
        """For a model with no encoder."""
        return cls(*(np.empty(shape, np.float32) for shape in ((0,), (0, 0), (3, 0))))

    @property
    def size(self) -> int:
        return int(self.axes.shape[1])

    @cached_property
    def _projection(self) -> Linear:
        return Linear.from_weights(self.axes, 0, quantize=True)

    def transform(self, embeddings: Floats) -> Floats:
        return _transform(embeddings, self.centre, self._projection, self.size)


@kernel
def _transform(embeddings: Floats, centre: Floats, projection: Linear, size: int) -> Floats:
    padded = allocate_outputs(projection, len(embeddings))
    apply_linear(projection, (embeddings - centre).reshape(-1), centre.size, padded)
    return padded if padded.shape[1] == size else padded[:, :size].copy()


def normalize_length(vectors: Floats) -> Floats:
    """Each vector along the last axis, scaled to length 1."""
    length = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return np.asarray(vectors / (length + 1e-12), np.float32)
