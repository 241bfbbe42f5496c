"""Speech as it moves through the pipeline: in blocks, grouped by the steps of the grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Bools, Floats
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT


@dataclass(slots=True)
class Blocks:
    """A sliceable sequence of blocks, which need not be adjacent in the stream."""

    log_mel: Floats  # (blocks, BLOCK_FRAMES, BAND_COUNT)
    # (blocks, the samples under a block's frames), kept only for a pretrained encoder.
    waveforms: Floats | None = None

    def __len__(self) -> int:
        return len(self.log_mel)

    def __getitem__(self, index: slice | Bools) -> Blocks:
        return Blocks(
            self.log_mel[index], None if self.waveforms is None else self.waveforms[index]
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Blocks]) -> Blocks:
        parts = [part for part in parts if len(part)] or [NO_BLOCKS]
        waveforms = [part.waveforms for part in parts if part.waveforms is not None]
        log_mel = np.concatenate([part.log_mel for part in parts])
        return cls(log_mel, np.concatenate(waveforms) if waveforms else None)


NO_BLOCKS = Blocks(np.empty((0, BLOCK_FRAMES, BAND_COUNT), np.float32))


class Steps(NamedTuple):
    """Consecutive steps of the grid, and the speech in them."""

    first_index: int  # counted from 0 at the start of the stream
    block_counts: list[int]  # of speech, in each step
    blocks: Blocks

    def split(self) -> Iterator[Steps]:
        """Each step by itself."""
        if len(self.block_counts) == 1:
            yield self
            return
        start = 0
        for index, count in enumerate(self.block_counts, self.first_index):
            yield Steps(index, [count], self.blocks[start : start + count])
            start += count

    @classmethod
    def concatenate(cls, parts: Sequence[Steps]) -> Steps:
        """`parts` are all the steps of a stream without gaps."""
        block_counts = [count for part in parts for count in part.block_counts]
        return cls(0, block_counts, Blocks.concatenate([part.blocks for part in parts]))
