import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamverify import AudioError
from streamverify.audio.decoder import InputDecoder
from streamverify.audio.g711 import decode_g711, encode_mu_law
from streamverify.audio.wav_frames import parse_wav_frame
from tests.audio.builders import build_wav
from tests.support import RATE, convert_to_pcm, get_voice

split_indices = st.lists(st.integers(0, 4_000), max_size=6).map(sorted)


def decode_in_chunks(data, indices):
    decoder, bounds = InputDecoder(RATE), zip([0, *indices], [*indices, None], strict=True)
    return np.concatenate([decoder.decode(data[start:end]) for start, end in bounds])


@given(split_indices)
def test_pcm_bytes_may_be_split_at_any_offset(indices):
    pcm = convert_to_pcm(get_voice("ada", 0.25, 1))
    np.testing.assert_array_equal(decode_in_chunks(pcm.tobytes(), indices) * 32768, pcm)


@given(split_indices)
def test_mixing_is_invariant_to_chunking(indices):
    channels = np.random.default_rng(0).normal(0, 0.1, (4_000, 3)).astype(np.float32)
    channels[:, 2] -= channels[:, 0] + channels[:, 1]
    expected = decode_in_chunks(channels, [])
    np.testing.assert_array_equal(decode_in_chunks(channels, indices), expected)


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (1, -0.5), (0, 1, -1), (1, -1, 1, -1)])
def test_mixing_does_not_cancel(gains):
    samples = get_voice("ada", 1)
    mixed = InputDecoder(RATE).decode(np.outer(samples, gains))
    np.testing.assert_allclose(mixed, samples * np.abs(gains).mean(), atol=1e-6)


@pytest.mark.parametrize(("law", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_g711_agrees_with_libsndfile(law, subtype):
    codes = bytes(range(256))
    options = {"samplerate": 8_000, "channels": 1, "format": "RAW", "subtype": subtype}
    expected, _ = soundfile.read(io.BytesIO(codes), dtype="float32", **options)
    np.testing.assert_array_equal(InputDecoder(8_000, law).decode(codes), expected)


def test_mu_law_round_trips():
    values = decode_g711(bytes(range(256)), "mulaw")
    np.testing.assert_array_equal(decode_g711(encode_mu_law(values), "mulaw"), values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("audio.wav", "got str"),
        (None, "got NoneType"),
        ([[0.0], [0.0, 0.0]], "got a list"),
        (np.zeros((2, 16_000), np.float32), r"float32 shaped \(2, 16000\)"),
        (np.zeros(4, np.uint8), "uint8"),
        (np.array([0.0, np.nan]), "NaN"),
        (build_wav(np.zeros(10)), "WAV header"),
    ],
)
def test_invalid_input_raises_and_keeps_the_state(data, message):
    decoder = InputDecoder(RATE)
    decoder.decode(b"\x00")
    with pytest.raises(AudioError, match=message):
        decoder.decode(data)
    assert decoder.decode(b"\x40").tolist() == [0.5]


def test_wav_header_is_detected_across_chunks():
    with pytest.raises(AudioError, match="WAV header"):
        decode_in_chunks(build_wav(np.zeros(10)), [3, 6, 9])


@pytest.mark.parametrize("declared_size", [None, 0, 4_096])
def test_wav_frame_ends_with_its_payload(declared_size):
    samples = np.stack([get_voice("ada", 0.016, 1)] * 2, axis=1)
    frame = parse_wav_frame(build_wav(samples, declared_size))
    np.testing.assert_array_equal(frame.samples, convert_to_pcm(samples))
    with pytest.raises(AudioError, match="16-bit PCM"):
        parse_wav_frame(build_wav(samples, declared_size, bits=8))
