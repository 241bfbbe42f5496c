import numpy as np
import pytest
import soxr
from scipy.signal import firwin
from scipy.stats import norm

import streamverify as sv
from streamverify.augmentation.acoustics import apply_carbon_handset
from streamverify.augmentation.signals import convolve
from streamverify.common.kernels import fast_exp, fast_log
from streamverify.features import spectrum
from streamverify.features.band import detect_band
from streamverify.features.cepstra import WARP_FRAMES, Cepstra
from streamverify.features.frontend import find_speech
from streamverify.scoring.gmm.mapping import FeatureMapper
from tests.support import RATE, SPEAKERS, convert_to_pcm, create_silence, get_voice


def test_fast_exp_and_log():
    for x in np.linspace(-70, 70, 1001, dtype="f"):
        assert fast_exp(x) == pytest.approx(np.exp(float(x)), rel=1e-5)
        assert fast_log(np.exp(x)) == pytest.approx(x, abs=2e-5)


def test_log_mel_agrees_with_numpy():
    samples = get_voice("ada", 1, 1)
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), 400)[::160][:96]
    windowed = (frames - frames.mean(axis=1, keepdims=True)) * np.hanning(402)[1:-1]
    edges, hz = [40, *spectrum.CENTRES_HZ, 7600], np.fft.rfftfreq(512, 1 / RATE)
    filters = np.array([np.interp(hz, edges[i : i + 3], [0, 1, 0]) for i in range(64)])
    expected = np.log(np.abs(np.fft.rfft(windowed, 512)) ** 2 @ filters.T + 1e-12)
    np.testing.assert_allclose(
        spectrum.compute_log_mel(samples).reshape(-1, 64), expected, atol=5e-3
    )


def test_warping_ranks_each_frame_among_those_before_it(model):
    basis = model.band_models["wide"].basis
    blocks = find_speech(model.detector, get_voice("ada"), RATE).blocks.log_mel
    cepstra = np.vstack(
        [basis.prior.T, np.log(np.exp(blocks.reshape(-1, 64)) @ basis.filters) @ basis.dct]
    )
    warped = []
    for t in range(basis.prior.shape[1], len(cepstra)):
        window = cepstra[max(t + 1 - WARP_FRAMES, 0) : t + 1]
        warped.append(norm.ppf(((window < cepstra[t]).sum(axis=0) + 0.5) / len(window)))
    w = np.array(warped)
    expected = np.hstack([w[2:-2], (2 * (w[4:] - w[:-4]) + w[3:-1] - w[1:-3]) / 10])
    assert np.abs(Cepstra(basis).feed(blocks)[4:] - expected).mean() < 0.003


def test_speech_detection_ignores_level_and_survives_noise(model):
    samples = np.concatenate([get_voice("ben", 4), create_silence(1), get_voice("ben", 4, 4)])
    noise = np.random.default_rng(0).normal(0, samples.std() / 5, samples.size)
    clean, quiet, noisy = (
        np.array(find_speech(model.detector, x, RATE).block_counts)
        for x in (samples, samples / 30, samples + noise)
    )
    assert 0.5 < clean.mean() / 2 < 0.95
    assert np.mean(clean == quiet) > 0.98
    assert np.mean((clean > 0) == (noisy > 0)) > 0.8


@pytest.mark.parametrize("edges_hz", [(300, 3_400), (400, 2_900)])
def test_speech_detection_survives_a_steep_filter(model, edges_hz):
    steep = firwin(513, edges_hz, pass_zero=False, fs=RATE).astype("f")
    for who in SPEAKERS:
        whole, filtered = (
            len(find_speech(model.detector, x, RATE).blocks.log_mel)
            for x in (get_voice(who), convolve(get_voice(who), steep))
        )
        assert filtered > 0.8 * whole


def test_telephone_audio_is_narrow_at_any_rate(model):
    def find_band(samples, rate):
        return detect_band(find_speech(model.detector, samples, rate).blocks.log_mel[:12])

    narrow = soxr.resample(get_voice("ada"), RATE, 8_000)
    assert find_band(get_voice("ada"), RATE) == "wide"
    assert (
        find_band(narrow, 8_000)
        == find_band(convert_to_pcm(soxr.resample(narrow, 8_000, 44_100)), 44_100)
        == "narrow"
    )


@pytest.mark.parametrize("who", SPEAKERS)
def test_linearly_upsampled_telephone_audio_is_narrow(model, who):
    narrow = soxr.resample(get_voice(who), RATE, 8_000)
    interpolated = np.interp(np.arange(2 * narrow.size) / 2, np.arange(narrow.size), narrow)
    aliased = get_voice(who).reshape(-1, 2)[:, ::-1].ravel()
    streams = get_voice(who), interpolated, aliased
    assert [model.analyze([samples], RATE).band for samples in streams] == [
        "wide",
        "narrow",
        "wide",
    ]


def test_mapping_detects_the_handset_and_moves_frames_towards_the_root():
    model = sv.load_model("paper")
    band_model, context_indices = model.band_models["narrow"], []
    for samples in (apply_carbon_handset(get_voice("ada", 20)), get_voice("ada", 20)):
        frames = Cepstra(band_model.basis).feed(
            find_speech(model.detector, samples, RATE).blocks.log_mel
        )
        mapper = FeatureMapper(band_model.ubm, band_model.contexts, 10)
        mapped = mapper.feed(frames)
        context_indices.append(context_index := mapper.log_likelihoods.argmax())
        context, root, x = band_model.contexts[context_index], band_model.ubm, frames[-1:]
        c = context.select_top_components(x, 1)[0].item()
        ratio = np.sqrt(root.variances[c] / context.variances[c])
        np.testing.assert_allclose(
            mapped[-1], (x[0] - context.means[c]) * ratio + root.means[c], atol=1e-4
        )
    assert context_indices == [0, 1]  # contexts are in name order: carbon, clean
