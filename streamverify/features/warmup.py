"""Buffering a stream's first speech until it is long enough to be speech and to show its band."""

from streamverify.features.band import Band, detect_band
from streamverify.features.blocks import Blocks, Steps
from streamverify.features.grid import STEP_S

WARMUP_BLOCKS = 11  # 0.44 s; a step may bring one more
UTTERANCE_BLOCKS = 20  # 0.8 s: longer than a sneeze or a bark
MAX_PAUSE_STEPS = round(1.0 / STEP_S)


class Warmup:
    """Keeps isolated noises from accumulating into an utterance.

    Buffered speech that a long pause follows is discarded. If such a pause follows the warm-up
    before UTTERANCE_BLOCKS have passed, later speech is buffered until it reaches that by itself.
    """

    def __init__(self) -> None:
        self.band: Band | None = None
        self.has_speech = False
        self._buffer: list[Blocks] = []
        self._last_step_index = 0
        self._contiguous_count = 0  # blocks since the last long pause
        self._required_count = WARMUP_BLOCKS

    def feed(self, steps: Steps) -> Steps:
        """The same steps, with buffered speech moved into the step that releases it."""
        if self._contiguous_count >= UTTERANCE_BLOCKS or not len(steps.blocks):
            return steps
        released = [self._feed_step(step) for step in steps.split()]
        blocks = Blocks.concatenate([part for parts in released for part in parts])
        return Steps(steps.first_index, [sum(map(len, parts)) for parts in released], blocks)

    def _feed_step(self, step: Steps) -> list[Blocks]:
        if self._contiguous_count >= UTTERANCE_BLOCKS or not len(step.blocks):
            return [step.blocks]
        if step.first_index - self._last_step_index > MAX_PAUSE_STEPS:
            self._buffer, self._contiguous_count = [], 0
            self._required_count = UTTERANCE_BLOCKS if self.band else WARMUP_BLOCKS
        self.has_speech, self._last_step_index = True, step.first_index
        self._buffer.append(step.blocks)
        self._contiguous_count += len(step.blocks)
        if self._contiguous_count < self._required_count:
            return []
        released, self._buffer = self._buffer, []
        self.band = self.band or detect_band(Blocks.concatenate(released).log_mel)
        return released
