"""Lossy codecs at low bit rates, through FFmpeg and libsndfile."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import av
import numpy as np
import soundfile
from numpy.random import Generator

from streamverify.augmentation.effects import Effect
from streamverify.augmentation.signals import choose, resample, set_level
from streamverify.common.arrays import Floats
from streamverify.features.grid import SAMPLE_RATE

_TELEPHONE_RATE = 8_000


class Codec(NamedTuple):
    """An FFmpeg encoder, and the parameters to draw from."""

    encoder: str
    sample_rates: Sequence[int]
    bit_rates_kbps: Sequence[int]


_MP3 = Codec("libmp3lame", (8_000, 11_025, 12_000, 16_000, 16_000, 16_000), (8, 16, 16, 24, 32))
_AAC = Codec("aac", (12_000, 16_000, 16_000), (10, 12, 16, 24))
_OPUS = Codec("libopus", (16_000,), (6, 7, 8, 9, 10, 12))
_ADPCM = (Codec("g726", (8_000,), (16, 24, 32)), Codec("g722", (16_000,), (64,)))
_LEGACY = (
    Codec("mp2", (16_000, 22_050, 24_000), (16, 24, 32)),
    Codec("wmav2", (16_000, 22_050), (24,)),
    Codec("nellymoser", (8_000, 11_025, 16_000), (32,)),
)
_CONTAINERS = {
    "libmp3lame": "mp3",
    "aac": "adts",
    "libopus": "ogg",
    "mp2": "mp2",
    "wmav2": "asf",
    "nellymoser": "flv",
}
# The fastest settings that keep each codec's artifacts.
_ENCODER_OPTIONS = {
    "libmp3lame": {"compression_level": "7"},
    "libopus": {"compression_level": "2"},
    "aac": {"aac_coder": "fast"},
}


def transcode(samples: Floats, encoder: str, sample_rate: int, bit_rate: int) -> Floats:
    """Encode at `sample_rate` and decode. The result may include the codec's delay."""
    source = resample(samples, SAMPLE_RATE, sample_rate).clip(-1, 1)
    frame = av.AudioFrame.from_ndarray(source[None], "flt", "mono")
    frame.sample_rate = sample_rate
    file = io.BytesIO()
    with av.open(file, "w", _CONTAINERS.get(encoder, "wav")) as output:
        options = _ENCODER_OPTIONS.get(encoder)
        stream = output.add_stream(encoder, sample_rate, options, layout="mono", bit_rate=bit_rate)
        assert isinstance(stream, av.AudioStream)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    with av.open(file, "r") as container:
        fifo = av.AudioFifo()
        for decoded in container.decode(audio=0):
            decoded.pts = None
            fifo.write(decoded)
        whole = fifo.read()
    assert whole
    decoded_samples = whole.to_ndarray()[0].astype(np.float32)
    return set_level(resample(decoded_samples, whole.sample_rate, SAMPLE_RATE))


def apply_telephone_codec(samples: Floats, subtype: str) -> Floats:
    """Encode at 8 kHz with a libsndfile subtype, such as ULAW or GSM610, and decode."""
    narrow = resample(set_level(samples, -24), SAMPLE_RATE, _TELEPHONE_RATE)
    file = io.BytesIO()
    soundfile.write(file, narrow.clip(-0.99, 0.99), _TELEPHONE_RATE, subtype, format="WAV")
    file.seek(0)
    decoded, _ = soundfile.read(file, narrow.size, dtype="float32")
    return np.resize(resample(decoded, _TELEPHONE_RATE, SAMPLE_RATE), samples.size)


def _draw_codec(codec: Codec, rng: Generator) -> Effect:
    sample_rate, kbps = choose(codec.sample_rates, rng), choose(codec.bit_rates_kbps, rng)
    return lambda samples, _: transcode(samples, codec.encoder, sample_rate, 1_000 * kbps)


def draw_transform_codec(rng: Generator) -> Effect:
    return _draw_codec(choose([_MP3, _MP3, _AAC], rng), rng)


def draw_opus(rng: Generator) -> Effect:
    return _draw_codec(_OPUS, rng)


def draw_telephone_codec(rng: Generator) -> Effect:
    if rng.random() < 0.5:
        return _draw_codec(choose(_ADPCM, rng), rng)
    subtype = choose(["GSM610", "GSM610", "NMS_ADPCM_16", "IMA_ADPCM"], rng)
    return lambda samples, _: apply_telephone_codec(samples, subtype)


def draw_legacy_codec(rng: Generator) -> Effect:
    return _draw_codec(choose(_LEGACY, rng), rng)
