"""What the first release stored opens whole, and gives the expected results."""

import json
import shutil

import pytest

import streamverify as sv
from tests.golden import EXPECTED_PATH, FIXTURES, MODELS, compute_results


@pytest.fixture(params=["store", "export"])
def released_store(request, store_path):
    if request.param == "store":
        shutil.copy(FIXTURES / "speakers.db", store_path)
    with sv.Store(store_path) as store:
        if request.param == "export":
            store.import_from(FIXTURES / "speakers.export")
        yield store


def parse_row(row):
    return [float(word) if word[-1].isdigit() else word for word in row.split()]


def test_speakers_open_whole(released_store):
    ada, ben = released_store.speakers()
    assert (ada.name, ada.has_audio, ada.adapted_s, ada.sites) == ("Ada", True, 0, ("home",))
    assert (ben.name, ben.has_audio, ben.sites) == ("Ben", False, ())
    assert ben.adapted_s == pytest.approx(7.8)
    assert released_store.profile("Ben", sv.load_model()).adapted_s == pytest.approx(7.8)


@pytest.mark.parametrize("model_name", MODELS)
def test_scores_verdicts_and_times_are_the_expected_ones(released_store, model_name):
    expected = json.loads(EXPECTED_PATH.read_text())[model_name]
    results = compute_results(released_store, model_name)
    assert results.keys() == expected.keys()
    for trial, rows in results.items():
        for row, expected_row in zip(rows, expected[trial], strict=True):
            assert parse_row(row) == pytest.approx(parse_row(expected_row), abs=0.02), trial
