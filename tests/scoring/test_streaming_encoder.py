import numpy as np
import onnxruntime
import pytest

import streamverify as sv
from streamverify.features.frontend import find_speech
from streamverify.features.normalization import Normalizer
from streamverify.scoring.streaming_encoder.network import Encoder
from tests.support import RATE, get_voice


def test_the_kernel_computes_the_onnx_graph_in_any_chunks(model):
    encoder = model.band_models["wide"].encoder
    log_mel = find_speech(model.detector, get_voice("ada", 3), RATE).blocks.log_mel
    spectra, session = Normalizer("wide").feed(log_mel), onnxruntime.InferenceSession(encoder.graph)
    zeros = {port.name: np.zeros((1, *port.shape[1:]), "f") for port in session.get_inputs()[1:]}
    (expected,) = session.run(["features"], {"spectra": spectra[None], **zeros})
    whole = encoder.compute_features(spectra, encoder.create_state())
    np.testing.assert_allclose(whole, expected, atol=2e-3)
    state = encoder.create_state()
    chunks = [encoder.compute_features(part, state) for part in np.split(spectra, [1, 3, 6, 11])]
    np.testing.assert_array_equal(np.concatenate(chunks), whole)


@pytest.mark.parametrize("length", [0, 1_000, 1_000_000])
def test_a_truncated_graph_is_refused(model, length):
    with pytest.raises(sv.ModelError, match="encoder"):
        Encoder(model.band_models["wide"].encoder.graph[:length])
