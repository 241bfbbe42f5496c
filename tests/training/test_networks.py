import numpy as np
import torch

import streamverify as sv
from streamverify.augmentation.files import read_augmenter
from streamverify.features import vad
from streamverify.features.normalization import INPUT_SHAPE
from streamverify.features.spectrum import compute_log_mel
from streamverify.scoring.streaming_encoder.network import Encoder
from streamverify.training.encoder import read_saved_step
from streamverify.training.network import EncoderNetwork
from streamverify.training.vad import DetectorNetwork, train_detector
from tests.support import RATE, get_enrollment_audio, get_voice, run_cli


def test_the_encoder_trains_and_resumes(corpus, tmp_path):
    train = ("train", corpus, "--out", tmp_path / "m", "--components", 8, "--encoder-steps")
    run_cli(*train, 2)
    first = sv.load_model(tmp_path / "m").band_models["wide"].encoder.graph
    run_cli(*train, 2, "--seed", 1)  # the checkpoint is already at that step
    assert sv.load_model(tmp_path / "m").band_models["wide"].encoder.graph == first
    assert read_saved_step(tmp_path / "m.work" / "encoder.pt") == 2
    corpus.write_text("".join(corpus.read_text().splitlines(keepends=True)[:-1]))
    assert "another corpus" in run_cli(*train, 3, code=2).stderr


def test_the_streamed_onnx_graph_is_the_trained_network():
    torch.manual_seed(0)
    network, spectra = EncoderNetwork(), torch.randn(3, 30, *INPUT_SHAPE)
    network.pool_utterances(spectra)  # gives the batch norms something other than their defaults
    encoder = Encoder(network.to_onnx())
    state, chunks = encoder.create_state(), np.split(spectra[0].numpy(), [1, 3, 14])
    streamed = np.concatenate([encoder.embed(chunk, state) for chunk in chunks]).mean(axis=0)
    np.testing.assert_allclose(streamed, network.pool_utterances(spectra)[0].detach(), atol=2e-3)


def test_the_detector_kernel_is_the_trained_network():
    torch.manual_seed(3)
    network, blocks = DetectorNetwork(), compute_log_mel(get_voice("ada"))
    inputs = vad.compute_network_inputs(
        blocks, vad.compute_frame_levels(blocks), vad.create_peak_and_floor()
    )
    with torch.no_grad():
        network.readout.bias -= network(torch.from_numpy(inputs)[None]).mean()
        expected = network(torch.from_numpy(inputs)[None])[0].numpy() > 0
    assert 0.1 < expected.mean() < 0.9
    assert (
        np.mean(vad.VoiceActivityDetector(network.export_weights()).feed(blocks) == expected) > 0.99
    )


def test_the_detector_learns():
    rng = np.random.default_rng(0)
    weights = train_detector(
        [get_enrollment_audio("ben"), get_enrollment_audio("di")],
        read_augmenter(),
        rng,
        100,
        80,
    )
    hiss = rng.normal(0, 0.05, 4 * RATE).astype("f")
    speech, noise = (
        vad.VoiceActivityDetector(weights).feed(compute_log_mel(x)).mean()
        for x in (get_voice("ada"), hiss)
    )
    assert speech > 0.5 > 0.2 > noise
