import numpy as np
import pytest

from streamverify.scoring.streaming_encoder.plda import Plda


@pytest.mark.parametrize("block_count", [1, 2, 6, 7, 40])
def test_transform_equals_the_matrix_product_for_any_block_count(block_count):
    rng = np.random.default_rng(0)
    embeddings, centre = rng.normal(size=(block_count, 50)), rng.normal(size=50)
    lengths = np.geomspace(1e-3, 1e3, 9)
    axes = rng.normal(size=(50, 9)) * lengths
    plda = Plda(np.float32(centre), np.float32(axes), np.ones((3, 9), np.float32))
    errors = plda.transform(np.float32(embeddings)) - (embeddings - centre) @ axes
    assert np.abs(errors / lengths).max() < 1e-3
