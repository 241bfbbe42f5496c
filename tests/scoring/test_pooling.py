import numpy as np
import pytest
from scipy.special import expit

from streamverify.features.frontend import find_speech
from streamverify.features.normalization import Normalizer
from streamverify.scoring.streaming_encoder.pooling import (
    TIME_CONSTANT_BLOCKS,
    VARIANCE_FLOOR,
    create_pooling_state,
    pool,
)
from tests.support import RATE, get_voice


def pool_with_numpy(features):
    values, logits = np.split(features.astype(float), 2, axis=1)
    means = np.average(values, axis=0, weights=expit(logits))
    variances = np.average((values - means) ** 2, axis=0, weights=expit(logits))
    return np.r_[means, np.sqrt(variances + VARIANCE_FLOOR)]


@pytest.mark.parametrize("block_count", [1, 2, 40, TIME_CONSTANT_BLOCKS])
def test_the_mean_embedding_is_the_gated_mean_and_deviation(block_count):
    features = np.random.default_rng(0).normal(0, 3, (block_count, 10)).astype("f")
    embeddings = pool(features, create_pooling_state(5))
    np.testing.assert_allclose(embeddings.mean(axis=0), pool_with_numpy(features), atol=1e-4)


def test_after_ten_hours_a_window_still_shows_a_change():
    features = np.random.default_rng(0).normal(size=(900_000, 10)).astype("f")
    features[-50:, :5] += 2
    embeddings = pool(features, create_pooling_state(5))
    for window in slice(-100, -50), slice(-50, None):
        np.testing.assert_allclose(
            embeddings[window, :5].mean(axis=0), pool_with_numpy(features[window])[:5], atol=0.3
        )


def test_gates_that_saturate_on_one_value_give_finite_embeddings():
    features = np.repeat(np.array([[7, 7, -1e4, 1e4], [-7, 7, 1e4, 1e4]], "f"), 5_000, axis=0)
    assert np.isfinite(pool(features, create_pooling_state(2))).all()


def test_the_shipped_gates_vary_over_time(model):
    """Weight decay can flatten them, and nothing else would fail."""
    encoder = model.band_models["wide"].encoder
    spectra = Normalizer("wide").feed(
        find_speech(model.detector, get_voice("ada"), RATE).blocks.log_mel
    )
    features = encoder.compute_features(spectra, encoder.create_state())
    gates = expit(np.split(features, 2, axis=1)[1])
    assert np.median(gates.std(axis=0) / gates.mean(axis=0)) > 0.5
