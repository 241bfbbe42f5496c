"""WAV frames: audio sent as one small, complete WAV file per message, as in Hermes."""

import re
import struct
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamverify.audio.samples import MAX_CHANNELS, MAX_RATE, MIN_RATE
from streamverify.errors import AudioError

WAV_SIGNATURE = re.compile(rb"RIF[FX].{4}WAVE", re.DOTALL)
SIGNATURE_BYTES = 12
_CHUNK_HEADER_BYTES = 8
_FORMAT_FIELDS = struct.Struct("<HHI6xH")
_PCM_FORMAT_TAGS = (0x0001, 0xFFFE)


class WavHeader(NamedTuple):
    format_chunk: bytes
    data_offset: int
    data_size: int  # as declared, which streaming recorders get wrong
    byte_order: Literal["little", "big"]


class WavFrame(NamedTuple):
    samples: NDArray[np.int16]  # (samples,) or (samples, channels)
    sample_rate: int


def parse_wav_header(data: bytes | bytearray) -> WavHeader | None:
    """Walk the chunks after the signature. Returns None if `data` ends before the samples."""
    byte_order: Literal["little", "big"] = "big" if data.startswith(b"RIFX") else "little"
    offset, format_chunk = SIGNATURE_BYTES, b""
    while offset + _CHUNK_HEADER_BYTES <= len(data):
        chunk_id = data[offset : offset + 4]
        size = int.from_bytes(data[offset + 4 : offset + _CHUNK_HEADER_BYTES], byte_order)
        offset += _CHUNK_HEADER_BYTES
        if chunk_id == b"data":
            return WavHeader(format_chunk, offset, size, byte_order)
        if chunk_id == b"fmt ":
            format_chunk = bytes(data[offset : offset + size])
        offset += size + size % 2
    return None


def parse_wav_frame(payload: bytes) -> WavFrame:
    """Parse one 16-bit PCM frame, without copying its samples.

    Satellites declare wrong chunk sizes, so the end of `payload` also ends the data chunk. A
    general decoder refuses such headers, and costs far more than scoring the frame.
    """
    header = parse_wav_header(payload) if payload.startswith(b"RIFF") else None
    if header and len(header.format_chunk) >= _FORMAT_FIELDS.size:
        tag, channel_count, sample_rate, bits = _FORMAT_FIELDS.unpack_from(header.format_chunk)
        is_supported = 0 < channel_count <= MAX_CHANNELS and MIN_RATE <= sample_rate <= MAX_RATE
        if is_supported and tag in _PCM_FORMAT_TAGS and bits == 16:
            size = min(header.data_size or len(payload), len(payload) - header.data_offset)
            value_count = size // (2 * channel_count) * channel_count
            samples = np.frombuffer(payload, "<i2", value_count, header.data_offset)
            shape = (-1, channel_count) if channel_count > 1 else (-1,)
            return WavFrame(samples.reshape(shape), sample_rate)
    raise AudioError(f"a frame must be a WAV file of 16-bit PCM at {MIN_RATE}-{MAX_RATE} Hz")
