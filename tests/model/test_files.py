import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import streamverify as sv
from streamverify.common import archive
from streamverify.model.files import MAX_MODEL_BYTES, SHIPPED
from tests.support import RATE, get_voice, verify

PAPER = SHIPPED["paper"].read_bytes()


def repack_model(tmp_path, name="paper", header=(), **changes):
    """A model with a valid checksum and invalid contents."""
    arrays = safetensors.numpy.load_file(SHIPPED[name])
    del arrays["checksum"]
    fields = json.loads(arrays.pop("header").tobytes()) | dict(header)
    arrays |= {
        key.replace("__", "."): change(arrays[key.replace("__", ".")])
        for key, change in changes.items()
    }
    (tmp_path / "m.svm").write_bytes(archive.pack("model", 2, fields, arrays))
    return tmp_path / "m.svm"


def test_round_trip_and_size(model, profiles, tmp_path):
    sv.save_model(model, tmp_path / "copy.svm")
    copy = sv.load_model(tmp_path / "copy.svm")
    assert verify(copy, profiles["ada"], get_voice("ada")) == verify(
        model, profiles["ada"], get_voice("ada")
    )
    assert (tmp_path / "copy.svm").stat().st_size < 8e6


def test_paper_is_the_papers_configuration():
    model = sv.load_model("paper")
    assert (model.settings.relevance, model.settings.top_n, model.settings.frame_weight) == (
        8,
        10,
        1,
    )
    assert model.band_models["narrow"].ubm.means.shape == (512, 24)
    assert model.configured(feature_mapping=True).get_calibration("narrow")
    changed = model.configured(relevance=4)
    assert changed.digest != model.digest
    assert (
        verify(changed, changed.enroll(get_voice("ada"), RATE), get_voice("ada")).reason
        == "uncalibrated"
    )


@given(
    position=st.integers(0, len(PAPER) - 1) | st.integers(0, 3_000),
    bit=st.integers(0, 7),
    is_truncated=st.booleans(),
)
def test_corruption_is_detected(tmp_path_factory, position, bit, is_truncated):
    data = bytearray(PAPER[:position] if is_truncated else PAPER)
    if not is_truncated:
        data[position] ^= 1 << bit
    path = tmp_path_factory.getbasetemp() / "damaged.svm"
    path.write_bytes(data)
    with pytest.raises(sv.ModelError):
        sv.load_model(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"narrow__ubm__means": lambda a: a[:, 1:]},
        {"narrow__ubm__means": lambda a: a * np.nan},
        {"narrow__ubm__variances": lambda a: 0 * a},
        {"detector__dense": lambda a: a.astype(float)},
        {"narrow__calibration__rates": lambda a: a[::-1]},
        {"header": {"settings": {"top_n": 10**9}}},
        {"narrow__calibration__fusion__output_weights": lambda a: a[:, 1:]},
        {"name": "default", "wide__calibration__subspace__variance_ratios": lambda a: -1 - a},
        {"header": {"fusion_inputs": ["gmm"]}},
        {"header": {"settings": []}},
        {"name": "default", "encoder": lambda a: a[:1000]},
    ],
)
def test_impossible_contents_are_refused(tmp_path, changes):
    with pytest.raises(sv.ModelError):
        sv.load_model(repack_model(tmp_path, **changes))


def test_newer_foreign_missing_and_huge_files_are_named_as_such(tmp_path):
    with pytest.raises(sv.ModelError, match="newer"):
        sv.load_model(repack_model(tmp_path, header={"format": 3}))
    with pytest.raises(sv.ModelError, match="not a streamverify model"):
        sv.load_model(repack_model(tmp_path, header={"kind": "export"}))
    with pytest.raises(sv.ModelError, match="no model"):
        sv.load_model("defualt")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(sv.ModelError, match="limit"):
        sv.load_model(tmp_path / "huge")
