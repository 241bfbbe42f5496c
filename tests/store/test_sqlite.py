"""What is particular to a store in a file: its mode, replacement, damage, crashes, a full disk."""

import itertools
import multiprocessing
import random
import resource
import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streamverify as sv
from streamverify.store import HistoryRecord, StoreNotFoundError, schema
from streamverify.store.tables import SPEAKERS_LOCK
from tests.store.helpers import create_adaptation, execute_sql, get_names, get_short_recordings
from tests.support import RATE, ROOT, get_voice

RELEASED_STORE = ROOT / "tests" / "fixtures" / "released" / "speakers.db"


def get_mode(path):
    return path.stat().st_mode & 0o777


@contextmanager
def limit_file_size(max_bytes):
    """Writes past this offset fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_store_journal_and_export_are_private(tmp_path):
    with sv.Store(tmp_path / "new" / "s.db") as store:
        store.export_to(tmp_path / "new" / "export")
        with store._database.begin(SPEAKERS_LOCK) as transaction:
            transaction.execute("DELETE FROM changes")
            modes = {path.name: get_mode(path) for path in store.path.parent.iterdir()}
    assert modes == {"s.db": 0o600, "s.db-journal": 0o600, "export": 0o600}


def test_a_mode_that_admits_others_is_repaired_or_refused(store, monkeypatch, caplog):
    store.path.chmod(0o644)
    sv.Store(store.path).close()
    assert get_mode(store.path) == 0o600 and "0644" in caplog.text
    store.path.chmod(0o640)
    monkeypatch.setattr(Path, "chmod", lambda *arguments: None)  # as on a FAT file system
    with pytest.raises(sv.StoreError, match="0640 gives other users access"):
        sv.Store(store.path)


def test_deleting_leaves_nothing_in_the_file(model, store, tmp_path):
    store.enroll("Rumpelstiltskin", model, get_short_recordings())
    record = HistoryRecord(time=1, verdict="accept", reason="match", speaker="Rumpelstiltskin")
    store.record_history([record])
    store.rename("Rumpelstiltskin", "Tom Tit Tot")
    [(blob,)] = execute_sql(store, "SELECT data FROM recordings ORDER BY speaker DESC LIMIT 1")
    traces = [b"Tit Tot", blob[5_000:5_032], blob[90_000:90_032]]
    assert sum(trace in store.path.read_bytes() for trace in traces) >= 2
    store.delete("tom tit tot")
    assert not any(trace in store.path.read_bytes() for trace in [*traces, b"umpelstiltskin"])
    assert [path.name for path in tmp_path.iterdir()] == ["speakers.db"]


def test_other_files_are_refused_untouched(tmp_path):
    (tmp_path / "text").write_text("hello\n" * 100)
    with closing(sqlite3.connect(tmp_path / "foreign")) as connection:
        connection.execute("CREATE TABLE t (x)")
    for name, message in {"text": "not a database", "foreign": "not a streamverify"}.items():
        path = tmp_path / name
        path.chmod(0o644)
        before = path.read_bytes()
        with pytest.raises(sv.StoreError, match=message):
            sv.Store(path)
        assert (path.read_bytes(), get_mode(path)) == (before, 0o644)
    with pytest.raises(sv.StoreError, match="not a regular file"):
        sv.Store(tmp_path)


@pytest.mark.parametrize("restore", [shutil.move, shutil.copyfile])
def test_a_replaced_file_is_followed(model, store, tmp_path, restore):
    backup_path = shutil.copy(store.path, tmp_path / "backup.db")
    with sv.Store(backup_path) as backup:
        backup.delete("ada")
    ada = store.profile("ada", model)
    store.set_sites("ben", "hq")  # both files now have the same revision number
    revision = store.get_changes().revision
    restore(backup_path, store.path)
    result = store.get_changes(revision)
    assert result.is_complete and [speaker.name for speaker in result.speakers] == ["ben"]
    assert not store.is_enrolled(ada)
    restore(shutil.copy(RELEASED_STORE, backup_path), store.path)
    assert len(store.get_changes(result.revision).speakers) == 2
    assert get_mode(store.path) == 0o600


def test_the_journal_of_a_replacement_is_left_alone(store, tmp_path):
    shutil.move(shutil.copy(store.path, tmp_path / "backup.db"), store.path)
    with closing(sqlite3.connect(store.path)) as writer:
        writer.execute("UPDATE speakers SET sites = '[\"hq\"]'")
        assert store.get_speaker("ada").sites == ()
        assert store.path.with_name("speakers.db-journal").exists()
        writer.commit()
    assert store.get_speaker("ada").sites == ("hq",)


def test_a_removed_file_is_an_error_and_is_not_created_again(store):
    store.path.unlink()
    with pytest.raises(StoreNotFoundError):
        store.get_changes()
    assert not store.path.exists()


def test_migration_separates_names_that_are_now_equal(model, store_path):
    shutil.copy(RELEASED_STORE, store_path)
    with closing(sqlite3.connect(store_path)) as connection, connection:
        connection.execute(
            "UPDATE speakers SET key = ?, name = ? WHERE key = 'ben'", ["ada\u200b"] * 2
        )
        query = "SELECT speaker, data FROM profiles WHERE adapted_s > 0"
        speaker_id, blob = connection.execute(query).fetchone()
        blob = replace(sv.Profile.from_bytes(blob), name="ada\u200b").to_bytes()
        connection.execute("UPDATE profiles SET data = ? WHERE speaker = ?", [blob, speaker_id])
    with sv.Store(store_path) as store:
        assert get_names(store) == ["Ada", "ada (2)"]
        assert store.profile("ada (2)", model).adapted_s == pytest.approx(7.8)
        assert execute_sql(store, "PRAGMA user_version") == [(schema.FORMAT_VERSION,)]


def test_an_old_store_that_cannot_be_migrated_is_still_readable(model, store_path):
    shutil.copy(RELEASED_STORE, store_path)
    with limit_file_size(0), sv.Store(store_path) as store:
        assert [profile.name for profile in store.profiles(model)] == ["Ada", "Ben"]
        assert store.get_changes().is_complete and list(store.read_history()) == []
        with pytest.raises(sv.StoreError):
            store.delete("Ada")
    assert store_path.read_bytes() == RELEASED_STORE.read_bytes()


def test_a_damaged_store_gives_an_error_or_the_right_profile(model, store, tmp_path):
    rng, intact, error_count = np.random.default_rng(0), store.path.read_bytes(), 0
    expected = store.profile("ada", model).enrollment_id
    for _ in range(60):
        data, start = bytearray(intact), rng.integers(rng.choice([40_000, len(intact)]))
        data[start : start + 300] = rng.bytes(300)
        (tmp_path / "damaged.db").write_bytes(data)
        try:
            with sv.Store(tmp_path / "damaged.db") as damaged:
                assert damaged.profile("ada", model).enrollment_id == expected
        except sv.StoreError:
            error_count += 1
    assert error_count


def test_a_full_disk_fails_the_write_and_nothing_else(model, paper_model, store, tmp_path):
    before = store.profile("ada", model).to_bytes()
    with limit_file_size(store.path.stat().st_size):
        with pytest.raises(sv.StoreError):
            store.enroll("ada", model, [(get_voice("cy", 60), RATE)], mode="replace")
        unsaved = store.profile("ben", paper_model)
        assert unsaved.speech_s > 10 and store.is_enrolled(unsaved)
    with limit_file_size(100_000), pytest.raises(sv.StoreError, match="cannot write"):
        store.export_to(tmp_path / "export")
    assert store.profile("ada", model).to_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["speakers.db"]


def write_until_killed(path, export_path, adaptation, prefix, sender):
    with sv.Store(path) as store:
        for index in itertools.count():
            name = f"{prefix}.{index}"
            with suppress(sv.UnknownSpeakerError):  # the other writer may rename ada first
                store.import_from(export_path, replace=True)
                store.rename("ada", name)
                sender.send((name, False))
                store.adapt(adaptation._replace(profile=replace(adaptation.profile, name=name)))
                sender.send((name, True))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_killing_two_writers_loses_nothing_acknowledged(model, store, tmp_path):
    export_path, rng = tmp_path / "export", random.Random(0)
    store.export_to(export_path, ["ada"])
    adaptation = create_adaptation(model, store.profile("ada", model))
    context, is_adapted, hot_journal_count = multiprocessing.get_context("fork"), {}, 0
    for round_index in range(40):
        receiver, sender = context.Pipe(duplex=False)
        writers = [
            context.Process(
                target=write_until_killed,
                args=(store.path, export_path, adaptation, f"{round_index}{suffix}", sender),
            )
            for suffix in "ab"
        ]
        for writer in writers:
            writer.start()
        assert receiver.poll(60)
        time.sleep(rng.uniform(0, 0.05))
        for writer in writers:
            writer.kill()
        for writer in writers:
            writer.join()
            assert writer.exitcode == -signal.SIGKILL
        hot_journal_count += store.path.with_name("speakers.db-journal").exists()
        while receiver.poll():
            is_adapted.update([receiver.recv()])
    assert hot_journal_count, "no kill occurred inside a transaction"
    speakers = {speaker.name: speaker for speaker in store.speakers()}
    assert speakers.keys() >= is_adapted.keys()
    assert all(speakers[name].adapted_s > 0 for name in is_adapted if is_adapted[name])
    assert all(speaker.has_audio for speaker in speakers.values())
    assert len(store.profiles(model)) == len(speakers)
    assert execute_sql(store, "PRAGMA integrity_check") == [("ok",)]
