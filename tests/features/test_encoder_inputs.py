import numpy as np

from streamverify.features.normalization import Normalizer
from streamverify.features.spectrum import compute_log_mel
from tests.support import get_voice


def test_gain_changes_neither_spectrum():
    quiet, loud = (
        Normalizer("wide").feed(compute_log_mel(gain * get_voice("ada", 4))) for gain in (0.1, 1)
    )
    np.testing.assert_allclose(quiet, loud, atol=0.01)


def test_the_second_spectrum_is_the_first_less_its_mean_so_far():
    spectra = Normalizer("wide").feed(compute_log_mel(get_voice("ada", 2)))
    means = spectra[:, 0].mean(axis=1).cumsum(axis=0) / np.arange(1, len(spectra) + 1)[:, None]
    np.testing.assert_allclose(spectra[:, 1], spectra[:, 0] - means[:, None], atol=1e-4)
