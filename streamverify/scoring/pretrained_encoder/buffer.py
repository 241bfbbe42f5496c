"""Embedding a stream's speech on demand, in bounded memory."""

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.features.grid import BLOCK_S
from streamverify.features.warmup import WARMUP_BLOCKS
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder

SEGMENT_BLOCKS = round(30 / BLOCK_S)


class EmbeddingBuffer:
    """Embeds the first blocks of one stream, or all of them. Results are cached for all claimants.

    An embedding is scaled by its block count, so that those of consecutive segments add.
    """

    def __init__(self, encoder: PretrainedEncoder) -> None:
        self.block_count = 0
        self._encoder = encoder
        self._waveforms: list[Floats] = []  # the first segment, then the incomplete last one
        self._buffered_count = 0
        self._middle_sum = np.zeros(encoder.embedding_size)  # of the complete segments between
        self._cache: dict[int, Doubles] = {}

    def feed(self, waveforms: Floats) -> None:
        self._waveforms.append(waveforms)
        self.block_count += len(waveforms)
        self._buffered_count += len(waveforms)
        while self._buffered_count >= 2 * SEGMENT_BLOCKS:
            first, middle, rest = np.split(self._join(), [SEGMENT_BLOCKS, 2 * SEGMENT_BLOCKS])
            self._middle_sum += self._embed(middle)
            self._waveforms = [first, rest]
            self._buffered_count -= SEGMENT_BLOCKS

    def embed(self, block_count: int) -> Doubles:
        """`block_count` is at most SEGMENT_BLOCKS, or else all that was fed."""
        if block_count > SEGMENT_BLOCKS:
            total, rest = (
                self.embed(SEGMENT_BLOCKS) + self._middle_sum,
                self._join()[SEGMENT_BLOCKS:],
            )
            return total + self._embed(rest) if len(rest) >= WARMUP_BLOCKS else total
        if block_count not in self._cache:
            self._cache[block_count] = self._embed(self._join()[:block_count])
        return self._cache[block_count]

    def _join(self) -> Floats:
        if len(self._waveforms) > 1:
            self._waveforms = [np.concatenate(self._waveforms)]
        return self._waveforms[0]

    def _embed(self, waveforms: Floats) -> Doubles:
        return len(waveforms) * self._encoder.embed(waveforms)


def embed_speech(encoder: PretrainedEncoder, waveforms: Floats) -> Doubles:
    """The embedding of any number of blocks, scaled by that number."""
    buffer = EmbeddingBuffer(encoder)
    buffer.feed(waveforms)
    return buffer.embed(len(waveforms))
