"""Enrolment audio as the store keeps it: 24-bit mono FLAC at the recording's own rate."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from streamverify.audio.samples import validate_sample_rate
from streamverify.common import archive
from streamverify.model.enrollment import MAX_AUDIO_S, Audio
from streamverify.store.errors import UnusableSpeakerError


def encode_recording(audio: Audio) -> bytes:
    # Floats may exceed full scale. Scaling by a power of two loses no precision.
    exponent = max(int(np.frexp(np.abs(audio.samples).max())[1]), 0)
    integers = np.round(audio.samples * 2.0 ** (23 - exponent)).clip(-(2**23), 2**23 - 1)
    flac = io.BytesIO()
    # The true rate goes in the header, because FLAC cannot represent every rate.
    soundfile.write(flac, integers.astype(np.int32) << 8, 48_000, "PCM_24", format="FLAC")
    header = {"sample_rate": audio.sample_rate, "halvings": exponent}
    return archive.pack("recording", 1, header, {"flac": archive.convert_to_array(flac.getvalue())})


def decode_recording(data: bytes, speaker_name: str) -> Audio:
    with _open_recording(data, speaker_name) as (flac, sample_rate, exponent):
        return Audio(np.ldexp(flac.read(dtype="float32"), exponent), sample_rate)


def read_duration_s(data: bytes, speaker_name: str) -> float:
    """Verify the checksum and return the duration, without decoding the samples."""
    with _open_recording(data, speaker_name) as (flac, sample_rate, _):
        return float(flac.frames / sample_rate)


@contextmanager
def _open_recording(
    data: bytes, speaker_name: str
) -> Iterator[tuple[soundfile.SoundFile, int, int]]:
    source = f"a recording of {speaker_name}"
    with archive.unpack(data, "recording", 1, source, UnusableSpeakerError) as (header, arrays):
        sample_rate = validate_sample_rate(header["sample_rate"])
        try:
            with soundfile.SoundFile(io.BytesIO(arrays["flac"].tobytes())) as flac:
                if flac.channels != 1 or flac.frames > (MAX_AUDIO_S + 1) * sample_rate:
                    raise ValueError(f"{flac.channels} channels of {flac.frames} frames")
                yield flac, sample_rate, header["halvings"]
        except soundfile.SoundFileError as error:
            raise ValueError("invalid FLAC data") from error
