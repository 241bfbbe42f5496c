"""Reading model files of format 1."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from streamverify.common import archive
from streamverify.decision.calibration import Calibration
from streamverify.model.calibration_files import format_calibration_prefix, read_bound
from streamverify.model.model import Model

_log = logging.getLogger(__name__)

# What format 1 left to the code of its release. These values never change.
FORMAT_1_HEADER: dict[str, Any] = {
    "constants": {
        "front_end_version": 1,
        "normalization_time_constant_blocks": 50,
        "normalization_floor": -13.0,
        "pooling_time_constant_blocks": 250,
        "pooling_variance_floor": 1e-3,
        "min_accept_blocks": 20,
        "max_accept_blocks": 750,
        "recent_blocks": 50,
    },
    "parameters": {},  # they belong to the calibration, which is replaced
    "legacy_digests": {},
}


def select_weights(arrays: archive.Arrays) -> archive.Arrays:
    """Everything but the calibrations, under the keys of format 2."""
    return {
        key.replace(".space.", ".plda."): array
        for key, array in arrays.items()
        if "calibration." not in key
    }


def replace_calibrations(
    model: Model, arrays: archive.Arrays, shipped_models: Iterable[Model], source: str
) -> Model:
    """A format 1 calibration accepts impostors who share the enrolment's channel.

    A copy of a shipped model gets that model's calibration, bounded by its own. Any other model is
    left uncalibrated, since a safe calibration cannot be fitted without speech.
    """
    if not any("calibration." in key for key in arrays):
        return model
    for shipped in shipped_models:
        if (shipped.settings, shipped.scorer_digests) == (model.settings, model.scorer_digests):
            calibrations = {
                key: _add_bound(calibration, arrays, prefix)
                for key, calibration in shipped.calibrations.items()
                if f"{(prefix := format_calibration_prefix(*key))}.rates" in arrays
            }
            return replace(shipped, calibrations=calibrations, legacy_digests=model.legacy_digests)
    _log.warning(
        "%s has a format 1 calibration, which accepts impostors on shared channels; "
        "it gives only raw scores until it is calibrated again",
        source,
    )
    return model


def _add_bound(calibration: Calibration, arrays: archive.Arrays, prefix: str) -> Calibration:
    """The bound is shifted so that, at every rate, an accept also passes the file's threshold."""
    rates = archive.validate_array(arrays[f"{prefix}.rates"], np.float64, range(2, 100))
    thresholds = archive.validate_array(arrays[f"{prefix}.accept_lines"], np.float64, rates.size)
    bound = read_bound(arrays, prefix)
    weights = bound.weights.copy()
    weights[0, 0] += min(
        calibration.table.compute_thresholds(rate).accept - threshold
        for rate, threshold in zip(rates, thresholds, strict=True)
    )
    return replace(calibration, format_1_bound=replace(bound, weights=weights))


def add_legacy_digests(model: Model, arrays: archive.Arrays) -> Model:
    """Record the digests under which the release of format 1 stored this model's profiles."""
    weights = {key: array for key, array in arrays.items() if "calibration." not in key}
    variants = [model.configured(feature_mapping=False)]
    if all(band_model.contexts for band_model in model.band_models.values()):
        variants.append(model.configured(feature_mapping=True))
    legacy_digests = {}
    for variant in variants:
        method = archive.convert_to_array(f"1 {asdict(variant.settings)}".encode())
        digest = archive.compute_digest({"method": method, **weights}).hex()
        legacy_digests[digest] = variant.scorer_digests
    return replace(model, legacy_digests=legacy_digests)
