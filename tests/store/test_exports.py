import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import streamverify as sv
from streamverify.common import archive
from streamverify.store import SpeakerExistsError, enrollment
from tests.store.helpers import (
    corrupt_blobs,
    create_adaptation,
    get_names,
    get_short_recordings,
)
from tests.support import ROOT, verify

FIXTURES = ROOT / "tests" / "fixtures"


def test_round_trip_through_each_backend_is_exact(model, any_store, tmp_path):
    any_store.adapt(create_adaptation(model, any_store.profile("ada", model)))
    any_store.enroll("cy", model, get_short_recordings(), keep_audio=False, sites=["a", "b"])
    exported = any_store.export_to(tmp_path / "first")
    assert exported == any_store.speakers()
    with sv.Store(tmp_path / "other.db") as other:
        other.enroll("ben", model, get_short_recordings("di"))
        with pytest.raises(SpeakerExistsError, match="ben is already"):
            other.import_from(tmp_path / "first")
        assert get_names(other) == ["ben"]
        assert other.import_from(tmp_path / "first", replace=True) == ["ada", "ben", "cy"]
        assert other.get_speaker("ada").adapted_s == exported[0].adapted_s > 0
        other.export_to(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_an_export_never_overwrites_a_file(store):
    with pytest.raises(sv.StoreError, match="exists"):
        store.export_to(store.path)
    assert get_names(store) == ["ada", "ben"]


def test_a_damaged_recording_fails_the_export_and_is_named(any_store, tmp_path):
    corrupt_blobs(any_store, "recordings", "ben")
    with pytest.raises(sv.StoreError, match=r"nothing was exported.* of ben is damaged"):
        any_store.export_to(tmp_path / "backup")
    assert {path.name for path in tmp_path.iterdir()} <= {"speakers.db"}
    assert len(any_store.export_to(tmp_path / "backup", "ada")) == 1


def test_a_damaged_profile_is_left_out_where_audio_can_rebuild_it(model, store, tmp_path, caplog):
    expected = store.profile("ben", model).enrollment_id
    corrupt_blobs(store, "profiles", "ben")
    store.export_to(tmp_path / "backup")
    assert "profile of ben is damaged" in caplog.text
    with sv.Store(tmp_path / "other.db") as other:
        other.import_from(tmp_path / "backup")
        assert other.profile("ben", model).enrollment_id == expected


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_damaged_export_imports_everyone_or_nobody(location, export_path, tmp_path, is_format_1):
    data = (FIXTURES / "released" / "speakers.export" if is_format_1 else export_path).read_bytes()
    rng, path = np.random.default_rng(0), tmp_path / "damaged"
    offsets = [*rng.integers(len(data), size=8), *rng.integers(300, size=6)]
    offsets += [len(data) - 1 - offset for offset in rng.integers(900, size=14)]
    variants = [data[:i] + bytes([data[i] ^ 0x55]) + data[i + 1 :] for i in offsets]
    with sv.Store(location) as store:
        for variant in [b"", data[:-9], data[: len(data) // 2], *variants]:
            path.write_bytes(variant)
            try:
                names = store.import_from(path)
            except sv.StoreError:
                assert store.speakers() == []
            else:  # the byte was in metadata that nothing uses
                assert len(variant) == len(data)
                assert [name.lower() for name in names] == ["ada", "ben"]
                assert len(store.load_recordings("ada")) == 1
                store.delete("ben")
                store.delete("ada")


def test_import_respects_the_limits(export_path, store_path, monkeypatch):
    with sv.Store(store_path) as store:
        monkeypatch.setattr(enrollment, "MAX_STORED_AUDIO_S", 10)
        with pytest.raises(sv.StoreError, match="limit is 10 s"):
            store.import_from(export_path)
        monkeypatch.setattr(enrollment, "MAX_SPEAKERS", 1)
        with pytest.raises(sv.StoreError, match="at most 1"):
            store.import_from(export_path)
        with pytest.raises(sv.StoreError, match="not a streamverify export"):
            store.import_from(FIXTURES / "format-1.svm")


def test_memory_does_not_grow_with_the_speaker_count(store, export_path, tmp_path):
    for index in range(20):
        store.rename("ada", f"ada {index}")
        store.rename("ben", f"ben {index}")
        store.import_from(export_path)
    tracemalloc.start()
    try:
        store.export_to(tmp_path / "backup")
        store.import_from(tmp_path / "backup", replace=True)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < (tmp_path / "backup").stat().st_size / 4


@pytest.mark.parametrize(
    ("model_name", "reason"), [("default", "match"), (FIXTURES / "format-1.svm", "uncalibrated")]
)
def test_files_of_format_1_open_whole(location, tmp_path, model_name, reason):
    """A format 1 calibration of other weights accepts impostors, so that model only scores."""
    model = sv.load_model(model_name)
    voices = ROOT / "streamverify" / "voices"
    migrated_path = shutil.copy(FIXTURES / "format-1.db", tmp_path / "old.db")
    with sv.Store(migrated_path) as migrated, sv.Store(location) as imported:
        imported.import_from(FIXTURES / "format-1.export")
        for store in (migrated, imported):
            assert [(s.name, s.sites, s.has_audio) for s in store.speakers()] == [
                ("Zoë", ("home",), True)
            ]
            assert store.rollback("Zoë").adapted_s == 0  # rewrites the earlier model's profile
            target, impostor = (
                verify(model, store.profile("Zoë", model), *sv.read_audio(voices / name))
                for name in ("ada-test.opus", "ben-enrol.opus")
            )
            assert target.reason == reason and target.log_bf > 0
            assert impostor.verdict != "accept" and impostor.log_bf < 0


def test_a_released_speaker_without_audio_keeps_their_adaptation(model, location):
    with sv.Store(location) as store:
        store.import_from(FIXTURES / "released" / "speakers.export")
        store.rename("Ben", "Benjamin")
        assert store.profile("Benjamin", model).adapted_s == pytest.approx(7.8)


def test_names_of_format_1_that_are_now_equal_are_both_imported(model, store_path, tmp_path):
    names, recording = ["ada", "ada\u200b"], get_short_recordings()[0]
    profile = model.enroll(*recording)
    entry = {"enrolled_at": "2026-01-01T00:00:00+00:00", "speech_s": 5, "sites": []}
    manifest = [entry | {"name": name, "recordings": [], "profiles": [name]} for name in names]
    blobs = {
        name: archive.convert_to_array(replace(profile, name=name).to_bytes()) for name in names
    }
    (tmp_path / "old").write_bytes(archive.pack("export", 1, {"speakers": manifest}, blobs))
    with sv.Store(store_path) as store:
        store.import_from(tmp_path / "old")
        assert [profile.name for profile in store.profiles(model)] == ["ada", "ada (2)"]
