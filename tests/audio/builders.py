"""Builders for audio files as recorders and converters write them."""

import io
import struct
import subprocess

import numpy as np

from tests.support import RATE, convert_to_pcm, find_program


class Pipe(io.RawIOBase):
    """An unseekable stream that returns at most `read_size` bytes per call."""

    def __init__(self, data, read_size=4_093):
        self._file, self._read_size = io.BytesIO(data), read_size

    def read(self, size):
        return self._file.read(min(size, self._read_size))


def convert_file(source, name, options=""):
    target = source.with_name(name)
    command = [find_program("ffmpeg"), "-v", "error", "-y", "-i", source, *options.split()]
    subprocess.run([*command, f"file:{target}"], check=True)
    return target


def build_wav(samples, declared_size=None, rate=RATE, bits=16, byte_order="<"):
    data = convert_to_pcm(samples).astype(f"{byte_order}i2").tobytes()
    size = len(data) if declared_size is None else declared_size
    channel_count = 1 if samples.ndim == 1 else samples.shape[1]
    block_size = channel_count * bits // 8
    header = struct.pack(
        f"{byte_order}4sI8sIHHIIHH4sI",
        b"RIFF" if byte_order == "<" else b"RIFX",
        min(size + 36, 0xFFFFFFFF),
        b"WAVEfmt ",
        16,
        1,
        channel_count,
        rate,
        rate * block_size,
        block_size,
        bits,
        b"data",
        size,
    )
    return header + data


def build_wav_frames(samples, frame_samples=1_024, declared_size=None):
    frames = np.split(samples, range(frame_samples, len(samples), frame_samples))
    return b"".join(build_wav(frame, declared_size) for frame in frames)


def clear_ogg_end_flag(data):
    """Clear the last page's end-of-stream flag, and recompute its checksum."""
    start = data.rindex(b"OggS")
    page = bytearray(data[start:])
    page[5] &= ~0x04
    page[22:26] = bytes(4)
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1 ^ (0x04C11DB7 if checksum >> 31 else 0)) & 0xFFFFFFFF
    page[22:26] = checksum.to_bytes(4, "little")
    return data[:start] + page
