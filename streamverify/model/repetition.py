"""Finding speech that is a copy of earlier audio, such as a loop.

A copy adds no evidence, but it would count as more speech and make the profile overconfident.
Each second of spectrogram is correlated with all earlier ones. A copy matches through noise or a
codec; a person who says the same words again does not.
"""

from collections.abc import Sequence

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from streamverify.common.arrays import Bools, Floats
from streamverify.features.blocks import Steps
from streamverify.features.grid import BLOCK_FRAMES, SAMPLE_RATE, STEP_BLOCKS, STEP_SAMPLES
from streamverify.features.spectrum import OVERLAP_SAMPLES, compute_log_mel, select_bands
from streamverify.model.enrollment import Audio
from streamverify.scoring.streaming_encoder.plda import normalize_length

_MIN_CORRELATION = 0.96
_BANDS = select_bands(200, 3_400)
_DYNAMIC_RANGE = 7.0  # in log power; below it, copies may differ in their noise
_STEP_FRAMES = STEP_BLOCKS * BLOCK_FRAMES
_PATCH_STEPS, _MIN_SPEECH_STEPS = 12, 4
# A patch at every second step is compared with one at every second frame.
_QUERY_STRIDE_STEPS, _KEY_STRIDE_FRAMES, _KEY_BATCH_FRAMES = 2, 2, 2_048
_MIN_LAG_FRAMES = 24


def remove_repetitions(recordings: Sequence[Audio], speech: Sequence[Steps]) -> list[Steps]:
    """Each recording's `speech`, without the steps that copy earlier audio of any recording."""
    block_counts = [np.array(steps.block_counts, int) for steps in speech]
    if sum(map(len, block_counts)) <= _PATCH_STEPS:
        return list(speech)
    frames = np.concatenate(list(map(_compute_frames, recordings, speech, strict=True)))
    is_distinct = _find_distinct_steps(frames, np.concatenate(block_counts) > 0)
    masks = np.split(is_distinct, np.cumsum([len(counts) for counts in block_counts])[:-1])
    return [
        Steps(steps.first_index, (counts * mask).tolist(), steps.blocks[mask.repeat(counts)])
        for steps, counts, mask in zip(speech, block_counts, masks, strict=True)
    ]


def _compute_frames(audio: Audio, speech: Steps) -> Floats:
    """The log-mel frames of all the steps, because speech detection differs between copies."""
    samples = soxr.resample(audio.samples, audio.sample_rate, SAMPLE_RATE)
    padded = np.pad(samples, (OVERLAP_SAMPLES, STEP_SAMPLES))
    log_mel = compute_log_mel(padded)[: len(speech.block_counts) * STEP_BLOCKS, :, _BANDS]
    return log_mel.reshape(-1, log_mel.shape[2])


def _find_distinct_steps(frames: Floats, is_speech: Bools) -> Bools:
    step_means = sliding_window_view(frames, _STEP_FRAMES, axis=0).mean(axis=2)
    span = (_PATCH_STEPS - 1) * _STEP_FRAMES + 1
    patches = sliding_window_view(step_means, span, axis=0)[:, :, ::_STEP_FRAMES]  # at each frame
    has_speech = sliding_window_view(is_speech, _PATCH_STEPS).sum(axis=1) >= _MIN_SPEECH_STEPS
    steps = np.flatnonzero(has_speech[::_QUERY_STRIDE_STEPS]) * _QUERY_STRIDE_STEPS
    queries, is_distinct = _normalize(patches[steps * _STEP_FRAMES]), np.ones_like(is_speech)
    for start in range(0, len(patches), _KEY_BATCH_FRAMES):
        key_frames = np.arange(start, min(start + _KEY_BATCH_FRAMES, len(patches)))
        key_frames = key_frames[::_KEY_STRIDE_FRAMES]
        first = np.searchsorted(steps, start // _STEP_FRAMES)
        is_match = queries[first:] @ _normalize(patches[key_frames]).T >= _MIN_CORRELATION
        is_match &= key_frames <= steps[first:, None] * _STEP_FRAMES - _MIN_LAG_FRAMES
        for step in steps[first:][is_match.any(axis=1)]:
            is_distinct[step : step + _PATCH_STEPS] = False
    return is_distinct


def _normalize(patches: Floats) -> Floats:
    """Unit vectors without the mean spectrum and the envelope, which any two patches may share."""
    patches = np.maximum(patches, patches.max(axis=(1, 2), keepdims=True) - _DYNAMIC_RANGE)
    for axis in (1, 2):
        patches -= patches.mean(axis=axis, keepdims=True)
    return normalize_length(patches.reshape(len(patches), patches.shape[1] * _PATCH_STEPS))
