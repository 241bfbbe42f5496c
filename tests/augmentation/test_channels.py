import numpy as np
import pytest

from streamverify.augmentation.channels import FITTING_FAMILIES, HELD_OUT_FAMILIES, draw_channel
from streamverify.augmentation.signals import compute_stft, convolve, invert_stft, set_level
from streamverify.features.grid import SAMPLE_RATE


@pytest.fixture(scope="module")
def signal():
    """Noise with a falling spectrum and a syllabic envelope."""
    noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32)
    envelope = 1.01 + np.sin(np.arange(SAMPLE_RATE, dtype=np.float32) / 500)
    return set_level(convolve(noise, 0.8 ** np.arange(30, dtype=np.float32)) * envelope)


@pytest.mark.parametrize("family", [*FITTING_FAMILIES, *HELD_OUT_FAMILIES])
def test_each_family_changes_the_signal_reproducibly(family, signal):
    def apply_channel(seed):
        rng = np.random.default_rng(seed)
        return draw_channel(rng, family).apply(signal, rng)

    for seed in range(6):
        output = apply_channel(seed)
        assert output.dtype == np.float32
        assert 0.45 * signal.size < output.size < 2.1 * signal.size
        assert output.std() == pytest.approx(signal.std(), rel=0.6)
        assert output.size != signal.size or np.std(output - signal) > 1e-3 * signal.std()
        np.testing.assert_array_equal(output, apply_channel(seed))


def test_random_channels_use_every_fitting_family_and_no_other():
    rng = np.random.default_rng(0)
    drawn = {family for _ in range(150) for family in draw_channel(rng).families}
    assert drawn == set(FITTING_FAMILIES)
    assert not drawn & set(HELD_OUT_FAMILIES)


@pytest.mark.parametrize("tap_count", [1, 7, 512, 20_000])
def test_convolve_equals_direct_convolution(signal, tap_count):
    response = np.random.default_rng(1).standard_normal(tap_count, np.float32)
    delay = np.abs(response).argmax()
    expected = np.convolve(signal, response)[delay : delay + signal.size]
    np.testing.assert_allclose(convolve(signal, response), expected, atol=1e-4)


def test_invert_stft_restores_the_signal(signal):
    restored = invert_stft(compute_stft(signal[:1_001], 256), 1_001)
    np.testing.assert_allclose(restored, signal[:1_001], atol=1e-6)
