"""Training the voice activity detector that every model shares. Needs PyTorch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import soxr
import torch
from numpy.random import Generator
from rich.progress import track

from streamverify.augmentation import sounds
from streamverify.augmentation.acoustics import saturate
from streamverify.augmentation.augmenter import Augmenter
from streamverify.augmentation.signals import (
    add_noise,
    choose,
    compute_filter_frequencies_hz,
    convolve,
    design_filter,
    draw_excerpt,
    set_level,
)
from streamverify.common.arrays import Floats
from streamverify.features import vad
from streamverify.features.grid import BLOCK_SAMPLES, SAMPLE_RATE
from streamverify.features.spectrum import OVERLAP_SAMPLES, compute_log_mel

_EXAMPLE_BLOCKS = 100
_EXAMPLE_SAMPLES = _EXAMPLE_BLOCKS * BLOCK_SAMPLES + OVERLAP_SAMPLES
_BATCH_SIZE = 64


class _Example(NamedTuple):
    samples: Floats
    is_speech: Floats  # one label for each block


class DetectorNetwork(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = torch.nn.Linear(vad.INPUT_SIZE, vad.HIDDEN_SIZE)
        self.gru = torch.nn.GRU(vad.HIDDEN_SIZE, vad.HIDDEN_SIZE, batch_first=True)
        self.readout = torch.nn.Linear(vad.HIDDEN_SIZE, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.readout(self.gru(self.dense(inputs).relu())[0])
        return logits[..., 0]

    def export_weights(self) -> vad.VadWeights:
        tensors: list[Any] = [
            self.dense.weight.T,
            self.dense.bias,
            self.gru.weight_ih_l0.T,
            self.gru.bias_ih_l0,
            self.gru.weight_hh_l0.T,
            self.gru.bias_hh_l0,
            self.readout.weight[0],
            self.readout.bias,
        ]
        return vad.VadWeights._make(np.array(tensor.tolist(), np.float32) for tensor in tensors)


def train_detector(
    recordings: Sequence[Floats],
    augmenter: Augmenter,
    rng: Generator,
    example_count: int = 32_000,
    step_count: int = 8_000,
) -> vad.VadWeights:
    inputs = torch.empty(example_count, _EXAMPLE_BLOCKS, vad.INPUT_SIZE, dtype=torch.float16)
    labels = torch.empty(example_count, _EXAMPLE_BLOCKS)
    weights = np.sqrt([len(recording) for recording in recordings])
    indices = rng.choice(len(recordings), example_count, p=weights / weights.sum())
    for i in track(range(example_count), "Simulating"):
        example = _augment_example(
            _draw_example(recordings[indices[i]], augmenter, rng), augmenter, rng
        )
        blocks = compute_log_mel(example.samples)
        levels, tracker = vad.compute_frame_levels(blocks), vad.create_peak_and_floor()
        inputs[i] = torch.from_numpy(vad.compute_network_inputs(blocks, levels, tracker))
        labels[i] = torch.from_numpy(example.is_speech)

    torch.manual_seed(int(rng.integers(2**31)))
    network = DetectorNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, step_count, pct_start=0.1)
    for _ in track(range(step_count), "Training the voice activity detector"):
        batch = torch.randint(example_count, (_BATCH_SIZE,))
        logits = network(inputs[batch].float())
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return network.export_weights()


def _draw_example(recording: Floats, augmenter: Augmenter, rng: Generator) -> _Example:
    """Speech, non-speech, or one after the other."""
    samples = set_level(draw_excerpt(recording, _EXAMPLE_SAMPLES, rng).astype(np.float32))
    levels = vad.compute_frame_levels(compute_log_mel(samples)).max(axis=1)
    floor, peak = np.quantile(levels, [0.05, 0.95])
    is_loud = levels > np.clip(floor + 2, peak - 7.5, peak - 4)
    is_speech = (is_loud | np.roll(is_loud, 1)).astype(np.float32)

    kind = rng.choice(["speech", "non-speech", "both"], p=[0.45, 0.3, 0.25])
    if kind != "speech":
        boundary = rng.integers(10, _EXAMPLE_BLOCKS - 10)
        start, stop = (0, boundary) if rng.random() < 0.6 else (boundary, _EXAMPLE_BLOCKS + 1)
        if kind == "non-speech":
            start, stop = 0, _EXAMPLE_BLOCKS + 1
        is_speech[start:stop] = 0
        level_dbfs = rng.choice([-150, -60, -40, -30, -22]) if kind == "both" else -26
        span = slice(start * BLOCK_SAMPLES, stop * BLOCK_SAMPLES)
        samples[span] = set_level(_draw_non_speech(augmenter, rng), float(level_dbfs))[span]
    elif rng.random() < 0.2:
        samples = add_noise(samples, _draw_non_speech(augmenter, rng), rng.uniform(8, 25), rng)
    return _Example(samples, is_speech)


def _augment_example(example: _Example, augmenter: Augmenter, rng: Generator) -> _Example:
    samples, selector = example.samples, rng.random()
    if selector < 0.62:
        samples = augmenter.draw_ordinary(rng).apply(samples, rng)
    elif selector < 0.8:
        samples = augmenter.draw_unusual(rng).apply(samples, rng)
    if rng.random() < 0.12:  # without these, the empty bands of a steep filter would mean a tone
        hz = compute_filter_frequencies_hz(choose([128, 256, 512, 1_024], rng))
        high_hz = choose([rng.uniform(2_500, 3_800), 7_000], rng)
        response = design_filter(((hz > rng.uniform(150, 550)) & (hz < high_hz)).astype(float))
        driven = saturate(samples, 0.8) if rng.random() < 0.2 else samples
        samples = set_level(convolve(driven, response))
    # A channel may change the duration: stretch the labels with it, then loop or cut both.
    block_count = round(samples.size / _EXAMPLE_SAMPLES * _EXAMPLE_BLOCKS)
    is_speech = example.is_speech[np.arange(block_count) * _EXAMPLE_BLOCKS // block_count]
    return _Example(np.resize(samples, _EXAMPLE_SAMPLES), np.resize(is_speech, _EXAMPLE_BLOCKS))


def _draw_non_speech(augmenter: Augmenter, rng: Generator) -> Floats:
    selector = rng.random()
    if selector < 0.25:
        synthesizers = [sounds.synthesize_notes, sounds.synthesize_music, sounds.synthesize_clicks]
        return choose(synthesizers, rng)(rng, _EXAMPLE_SAMPLES)
    is_music = selector < 0.6 and augmenter.recorded_music
    sound = choose(augmenter.recorded_music, rng) if is_music else augmenter.draw_noise(rng)
    # Speed perturbation turns a few recorded instruments, animals and machines into many.
    excerpt = draw_excerpt(sound, 2 * _EXAMPLE_SAMPLES, rng)
    speed = np.exp(rng.uniform(-0.7, 0.5)) if rng.random() < 0.7 else 1.0
    resampled = soxr.resample(excerpt, SAMPLE_RATE * speed, SAMPLE_RATE, "QQ")
    return draw_excerpt(resampled, _EXAMPLE_SAMPLES, rng)
