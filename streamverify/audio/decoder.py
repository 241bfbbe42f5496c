"""Decoding the chunks that a program passes to `feed`."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from streamverify.audio.g711 import decode_g711
from streamverify.audio.samples import ChannelMixer, convert_to_float
from streamverify.audio.wav_frames import SIGNATURE_BYTES, WAV_SIGNATURE
from streamverify.common.arrays import Floats
from streamverify.errors import AudioError

Encoding = Literal["pcm16", "mulaw", "alaw"]
type AudioInput = ArrayLike | bytes | bytearray | memoryview


def validate_encoding(encoding: Encoding) -> Encoding:
    if encoding not in get_args(Encoding):
        raise AudioError(f"encoding must be one of {get_args(Encoding)}, got {encoding!r}")
    return encoding


class InputDecoder:
    """Converts one stream's chunks to mono float32, wherever the chunk boundaries fall.

    A chunk is an array of int16, int32 or float samples with channels last, or headerless mono
    bytes in `encoding`: little-endian PCM16, G.711 mu-law or G.711 A-law.

    >>> decoder = InputDecoder(16_000)
    >>> decoder.decode(b"\\x00\\x40\\x00"), decoder.decode(b"\\xc0")
    (array([0.5], dtype=float32), array([-0.5], dtype=float32))
    """

    def __init__(self, sample_rate: int, encoding: Encoding = "pcm16") -> None:
        self._sample_rate, self._encoding = sample_rate, validate_encoding(encoding)
        self._mixer = ChannelMixer()
        self._partial_sample = b""
        self._previous_bytes = b""  # to detect a WAV signature that spans chunks

    def decode(self, data: AudioInput) -> Floats:
        """Invalid `data` raises AudioError, and leaves the state unchanged."""
        is_byte_view = isinstance(data, memoryview) and data.itemsize == 1
        if isinstance(data, bytes | bytearray) or is_byte_view:
            return self._decode_bytes(bytes(data))  # type: ignore[arg-type]
        return self._mixer.mix(convert_to_float(data, self._sample_rate))

    def skip(self) -> None:
        """Discard a partial sample: the bytes after a gap start at a sample boundary."""
        self._partial_sample = self._previous_bytes = b""

    def _decode_bytes(self, data: bytes) -> Floats:
        searched = self._previous_bytes + data
        if WAV_SIGNATURE.search(searched):
            raise AudioError(
                "expected headerless samples, got bytes with a WAV header; decode them with "
                "read_audio or FileSource"
            )
        if self._encoding == "pcm16":
            data = self._partial_sample + data
            pcm = np.frombuffer(data, "<i2", len(data) // 2)
            partial_sample = data[pcm.nbytes :]
        else:
            pcm, partial_sample = decode_g711(data, self._encoding), b""
        samples = convert_to_float(pcm, self._sample_rate)
        self._partial_sample, self._previous_bytes = partial_sample, searched[1 - SIGNATURE_BYTES :]
        return samples
