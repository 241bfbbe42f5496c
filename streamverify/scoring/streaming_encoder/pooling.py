"""Pooling the encoder's features over a stream, into embeddings that add.

Each block gives every feature a value and a gate. An utterance's embedding is each feature's gated
mean and standard deviation. Those do not add, so a block's embedding is its change to them times
the number of blocks. The mean over a stream is then the stream's embedding, and the mean over a
window is close to the window's.
"""

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.common.kernels import fast_exp, kernel

VARIANCE_FLOOR = 1e-3
TIME_CONSTANT_BLOCKS = 250  # older blocks decay, so that the statistics follow a long stream
_COUNT, _WEIGHT, _MEAN, _VARIANCE = range(4)


def create_pooling_state(feature_count: int) -> Floats:
    return np.zeros((4, feature_count), np.float32)


@kernel
def pool(features: Floats, state: Floats) -> Floats:
    """Rows of values and gate logits in; rows of means and deviations out. Updates `state`."""
    one, n, embeddings = np.float32(1), state.shape[1], np.empty_like(features)
    weights, means, variances = state[_WEIGHT], state[_MEAN], state[_VARIANCE]
    for b in range(len(features)):
        values, logits = features[b, :n], features[b, n:]
        mean_terms, deviation_terms = embeddings[b, :n], embeddings[b, n:]
        earlier_count = min(state[_COUNT, 0], np.float32(TIME_CONSTANT_BLOCKS - 1))
        decay = earlier_count / max(state[_COUNT, 0], one)
        state[_COUNT, 0] = earlier_count + one
        for i in range(n):
            gate = one / (one + fast_exp(-logits[i]))
            weights[i] = decay * weights[i] + gate
            rate, offset = gate / weights[i], values[i] - means[i]
            before = np.sqrt(variances[i] + np.float32(VARIANCE_FLOOR))
            means[i] += rate * offset
            variances[i] = max(one - rate, np.float32(0)) * (variances[i] + rate * offset**2)
            after = np.sqrt(variances[i] + np.float32(VARIANCE_FLOOR))
            mean_terms[i] = means[i] + earlier_count * rate * offset
            deviation_terms[i] = after + earlier_count * (after - before)
    return embeddings
