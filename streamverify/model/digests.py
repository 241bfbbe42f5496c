"""What each scorer's part of a profile depends on, as one digest per scorer.

Calibration and the voice activity detector are left out, so that refitting them keeps profiles.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from streamverify.common import archive
from streamverify.features.band import Band
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder

# Raise it with any change to features or to the layout of statistics, so that profiles are rebuilt.
FRONT_END_VERSION = 1
GMM, STREAMING_ENCODER, PRETRAINED_ENCODER = "gmm", "streaming_encoder", "pretrained_encoder"


def compute_digest(values: Mapping[str, Any], arrays: archive.Arrays) -> str:
    text = json.dumps({"front_end": FRONT_END_VERSION, **values}, sort_keys=True)
    return archive.compute_digest(
        {"values": archive.convert_to_array(text.encode()), **arrays}
    ).hex()


def compute_scorer_digests(
    band_models: Mapping[Band, BandModel], pretrained: PretrainedEncoder | None
) -> dict[str, str]:
    gmm_arrays, encoder_arrays = archive.Arrays(), archive.Arrays()
    settings = band_models["narrow"].settings
    for band, band_model in band_models.items():
        gmm_arrays |= archive.flatten_fields(band_model.basis, f"{band}.basis")
        gmm_arrays |= archive.flatten_fields(band_model.ubm, f"{band}.ubm")
        for i, context in enumerate(band_model.contexts if settings.feature_mapping else ()):
            gmm_arrays |= archive.flatten_fields(context, f"{band}.context{i}")
        encoder_arrays[f"{band}.centre"] = band_model.plda.centre
        encoder_arrays[f"{band}.axes"] = band_model.plda.axes
        if band_model.encoder:
            encoder_arrays["graph"] = archive.convert_to_array(band_model.encoder.graph)
    gmm_values = {
        "relevance": float(settings.relevance),
        "top_n": settings.top_n,
        "enrollment": settings.enrollment,
    }
    digests = {
        GMM: compute_digest(gmm_values, gmm_arrays),
        STREAMING_ENCODER: compute_digest({}, encoder_arrays),
    }
    if pretrained:
        values = {"sha256": pretrained.sha256, **asdict(pretrained.filterbank)}
        digests[PRETRAINED_ENCODER] = compute_digest(values, {})
    return digests
