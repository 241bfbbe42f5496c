"""The fixed grid of stream time: samples, frames, blocks and steps."""

SAMPLE_RATE = 16_000
HOP_SAMPLES = 160
WINDOW_SAMPLES = 400

BLOCK_FRAMES = 4  # speech is detected and encoded a block at a time
BLOCK_SAMPLES = BLOCK_FRAMES * HOP_SAMPLES
BLOCK_S = BLOCK_SAMPLES / SAMPLE_RATE

STEP_BLOCKS = 2  # scores and decisions fall at the end of a step
STEP_SAMPLES = STEP_BLOCKS * BLOCK_SAMPLES
STEP_S = STEP_SAMPLES / SAMPLE_RATE


def convert_blocks_to_seconds(block_count: float) -> float:
    return block_count * BLOCK_SAMPLES / SAMPLE_RATE


def compute_step_end_s(step_index: int) -> float:
    return (step_index + 1) * STEP_SAMPLES / SAMPLE_RATE
