"""Feature mapping (section 3.3 of the paper), with the context detected while streaming."""

from collections.abc import Sequence

import numpy as np

from streamverify.common.arrays import Doubles, Floats, Ints
from streamverify.common.kernels import kernel
from streamverify.scoring.gmm.mixture import Mixture, convert_to_posteriors


class FeatureMapper:
    """Maps each frame from the context that best explains the stream so far onto the root."""

    def __init__(self, root: Mixture, contexts: Sequence[Mixture], top_n: int) -> None:
        self._root, self._top_n = root, top_n
        self._log_peaks = np.stack([context.log_peaks for context in contexts])
        self._means = np.stack([context.means for context in contexts])
        self._precisions = np.stack([context.precisions for context in contexts])
        self.log_likelihoods = np.zeros(len(contexts))

    def feed(self, frames: Floats) -> Floats:
        components, scratch = self._root.select_top_components(frames, self._top_n)
        mapped = np.empty_like(frames)
        _map_frames(
            frames, components, self._log_peaks, self._means, self._precisions,
            self._root.means, self._root.variances, self.log_likelihoods, scratch, mapped,
        )  # fmt: skip
        return mapped


@kernel
def _map_frames(
    frames: Floats,
    components: Ints,
    log_peaks: Floats,
    means: Floats,
    precisions: Floats,
    root_means: Floats,
    root_variances: Floats,
    log_likelihoods: Doubles,
    scratch: Floats,
    mapped: Floats,
) -> None:
    for t in range(frames.shape[0]):
        scores = scratch[t]
        best_context, best_component = 0, components[t, 0]
        for k in range(len(log_likelihoods)):
            best = 0
            for i in range(len(scores)):
                c, distance = components[t, i], np.float32(0)
                for d in range(frames.shape[1]):
                    distance += (frames[t, d] - means[k, c, d]) ** 2 * precisions[k, c, d]
                scores[i] = log_peaks[k, c] - distance / 2
                best = i if scores[i] > scores[best] else best
            log_likelihoods[k] += convert_to_posteriors(scores)
            if log_likelihoods[k] >= log_likelihoods[best_context]:
                best_context, best_component = k, components[t, best]
        c = best_component
        for d in range(frames.shape[1]):  # Eq. 18, with deviations where it prints covariances
            scale = np.sqrt(root_variances[c, d] * precisions[best_context, c, d])
            mapped[t, d] = (frames[t, d] - means[best_context, c, d]) * scale + root_means[c, d]
