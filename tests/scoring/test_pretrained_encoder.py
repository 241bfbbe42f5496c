import kaldi_native_fbank
import numpy as np
import pytest

import streamverify as sv
from streamverify.features.frontend import find_speech
from streamverify.scoring.pretrained_encoder.buffer import (
    SEGMENT_BLOCKS,
    EmbeddingBuffer,
    embed_speech,
)
from streamverify.scoring.pretrained_encoder.filterbank import WESPEAKER_FILTERBANK, Filterbank
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder
from tests.support import RATE, get_voice
from tests.tiny_encoder import write_encoder


@pytest.fixture
def encoder(tmp_path):
    return PretrainedEncoder(write_encoder(tmp_path / "e.onnx"), Filterbank(subtract_mean=False))


@pytest.fixture(scope="module")
def waveforms(model):
    return find_speech(
        model.detector, get_voice("ada", 96), RATE, keep_waveforms=True
    ).blocks.waveforms


@pytest.mark.parametrize("filterbank", [Filterbank(), WESPEAKER_FILTERBANK, Filterbank(64)])
def test_the_filterbank_is_kaldis(filterbank):
    samples, options = get_voice("ada", 1, 1), kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, filterbank.window
    options.mel_opts.num_bins = filterbank.band_count
    reference = kaldi_native_fbank.OnlineFbank(options)
    reference.accept_waveform(RATE, (samples * filterbank.sample_scale).tolist())
    expected = np.array([reference.get_frame(i) for i in range(reference.num_frames_ready)])
    expected -= expected.mean(axis=0)
    np.testing.assert_allclose(filterbank.compute(samples[None]), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, Filterbank()),
        (
            {"framework": "3d-speaker", "normalize_samples": "1", "sample_rate": "16000"},
            Filterbank(),
        ),
        ({"framework": "wespeaker", "normalize_samples": "0"}, WESPEAKER_FILTERBANK),
    ],
)
def test_the_front_end_comes_from_the_metadata(tmp_path, metadata, expected):
    assert PretrainedEncoder(write_encoder(tmp_path / "e.onnx", metadata)).filterbank == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metadata": {"framework": "nemo"}}, "got nemo"),
        ({"metadata": {"sample_rate": "8000"}}, "got 8000"),
        ({"input_shape": ("N", 80)}, "one float input"),
        ({"input_shape": ("N", 200, 80)}, "fails on"),
        ({"pooled_axis": 0}, "one finite embedding"),
    ],
)
def test_another_kind_of_network_is_refused_with_the_cause(tmp_path, options, cause):
    with pytest.raises(sv.ModelError, match=cause):
        PretrainedEncoder(write_encoder(tmp_path / "e.onnx", **options))


def test_other_files_are_refused(tmp_path, ada_wav):
    with pytest.raises(sv.ModelError, match="ONNX graph"):
        PretrainedEncoder(ada_wav)
    with pytest.raises(sv.ModelError, match="SHA-256"):
        PretrainedEncoder(write_encoder(tmp_path / "e.onnx"), expected_sha256="00")


def test_gain_does_not_change_an_embedding(encoder, waveforms):
    loud, quiet = (encoder.embed(waveforms[:50] * gain) for gain in (1, 1e-3))
    np.testing.assert_allclose(quiet, loud, atol=1e-4)


def test_a_long_stream_is_embedded_whole_in_any_chunks(encoder, waveforms):
    assert len(waveforms) > 2 * SEGMENT_BLOCKS + 20
    segments = np.split(waveforms, [SEGMENT_BLOCKS, 2 * SEGMENT_BLOCKS])
    expected = sum(len(segment) * encoder.embed(segment) for segment in segments)
    buffer = EmbeddingBuffer(encoder)
    for chunk in np.array_split(waveforms, 200):
        buffer.feed(chunk)
    np.testing.assert_allclose(buffer.embed(len(waveforms)), expected)
    np.testing.assert_allclose(embed_speech(encoder, waveforms), expected)
    np.testing.assert_allclose(buffer.embed(30), 30 * encoder.embed(waveforms[:30]))
