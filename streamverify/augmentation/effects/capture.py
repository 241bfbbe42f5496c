"""Resampling artifacts, lost packets, and faults of capture code."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import (
    choose,
    compute_rms,
    draw_log_uniform,
    interpolate_samples,
    resample,
    split_frames,
)
from streamverify.common.arrays import Floats
from streamverify.features.grid import SAMPLE_RATE


def _convert_rate(samples: Floats, source_rate: int, target_rate: int, method: str) -> Floats:
    if method == "sinc":
        return resample(samples, source_rate, target_rate)
    positions = np.arange(0, samples.size - 1, source_rate / target_rate)
    if method == "linear":
        return interpolate_samples(samples, positions)
    indices = positions.astype(int)
    held: Floats = samples[indices]
    if method == "zeros":
        held[1:][np.diff(indices) == 0] = 0
    return held


def draw_resampling(rng: Generator) -> Effect:
    """To a lower rate and back, with or without anti-aliasing and anti-imaging filters."""
    rate = choose([6_000, 8_000, 8_000, 11_025, 12_000, 100 * int(rng.integers(45, 150))], rng)
    down = choose(["sinc", "sinc", "sinc", "linear", "hold"], rng)
    up = choose(["sinc", "sinc", "linear", "linear", "linear", "hold", "hold", "zeros"], rng)

    def convert(samples: Floats, _: Generator) -> Floats:
        return _convert_rate(_convert_rate(samples, SAMPLE_RATE, rate, down), rate, SAMPLE_RATE, up)

    return convert


def draw_dropouts(rng: Generator) -> Effect:
    """Lost packets: replaced by zeros or by the previous packet, or omitted."""
    packet_size, loss_rate = choose([32, 80, 160, 320, 320, 640], rng), rng.uniform(0.04, 0.3)
    concealment, is_periodic = choose(["zeros", "zeros", "repeat", "omit"], rng), rng.random() < 0.3

    def drop_packets(samples: Floats, rng: Generator) -> Floats:
        packets = split_frames(samples, packet_size)
        indices = np.arange(len(packets))
        is_lost = rng.random(indices.size) < loss_rate
        if is_periodic:
            is_lost = indices % round(1 / loss_rate) == 1
        is_lost[0] = False
        if concealment == "omit":
            return packets[~is_lost].ravel()
        if concealment == "repeat":
            return packets[np.maximum.accumulate(indices * ~is_lost)].ravel()
        packets[is_lost] = 0
        return packets.ravel()

    return drop_packets


def draw_buffer_fault(rng: Generator) -> Effect:
    """The same fault in every buffer, such as a header that is read as samples."""
    buffer_size = choose([128, 160, 256, 320, 512, 1_024, 2_048], rng)
    fault = choose(["header", "header", "padding", "truncation", "overlap", "window"], rng)
    fault_size = round(draw_log_uniform(1, buffer_size / 3, rng))
    header = rng.uniform(-1, 1, choose([2, 4, 6, 22, 22], rng)) * draw_log_uniform(1, 20, rng)

    def corrupt_buffers(samples: Floats, _: Generator) -> Floats:
        buffers = split_frames(samples, buffer_size)
        match fault:
            case "header":
                headers = np.tile(header * compute_rms(samples), (len(buffers), 1))
                buffers = np.hstack([headers.astype(np.float32), buffers])
            case "padding":
                buffers = np.pad(buffers, ((0, 0), (0, fault_size)))
            case "truncation":
                buffers = buffers[:, fault_size:]
            case "overlap":
                buffers = np.hstack([buffers, buffers[:, -fault_size:]])
            case _:
                buffers *= np.hanning(buffer_size).astype(np.float32)
        return buffers.ravel()

    return corrupt_buffers


def draw_frame_reversal(rng: Generator) -> Effect:
    """Each buffer of 2 to 20 ms reversed in time."""
    buffer_size = round(draw_log_uniform(32, 320, rng))
    return lambda samples, _: split_frames(samples, buffer_size)[:, ::-1].ravel()


def draw_median_filter(rng: Generator) -> Effect:
    """A running median of 3 to 9 samples, as used to remove spikes."""
    size = choose([3, 5, 7, 9], rng)
    return lambda samples, _: np.sort(sliding_window_view(samples, size))[:, size // 2]


def draw_sample_reordering(rng: Generator) -> Effect:
    """A fixed permutation of each few samples, as from a wrong DMA word order."""
    order = np.array(choose([(1, 0), (1, 0), (2, 1, 0), (0, 2, 1, 3), (2, 3, 0, 1)], rng))
    return lambda samples, _: split_frames(samples, order.size)[:, order].ravel()
