"""Changes to the store, and its failures."""

import sqlite3
import time
from contextlib import closing

import pytest

import streamverify as sv
from tests.service.harness import ACCEPT, BACKOFF, REJECT, summarize_events
from tests.support import RATE, get_enrollment_audio, get_voice

UNAVAILABLE = ["error:unavailable", "undecided:refused"]


def raise_store_error(*arguments):
    raise sv.StoreError("the store is unreachable")


@pytest.mark.parametrize("name", [None, "ada"])
def test_a_deletion_ends_an_accept_without_further_audio(harness, store, name):
    harness.feed_stream(harness.open_stream(name, is_continuous=True), get_voice("ada", 4))
    assert summarize_events(harness.collect_events())[0] == ACCEPT
    store.delete("ada")
    assert summarize_events(harness.wait_for_cache_update()) == ["lapse:removed"]


def test_a_change_that_the_cache_has_not_seen_prevents_an_accept(harness, store, monkeypatch):
    monkeypatch.setattr(store, "get_changes", raise_store_error)
    store.delete("ada")
    store.set_sites("ben", ["office"])
    for name in ("ada", "ben"):
        assert summarize_events(harness.send_clip(get_voice(name), name)) == ["undecided:removed"]


def test_a_new_speaker_is_known_at_their_sites_after_a_failed_read(
    harness, store, model, monkeypatch
):
    load_profile, loaded_names = store.load_profile, []

    def fail_once(speaker, model):
        loaded_names.append(speaker.name)
        return raise_store_error() if len(loaded_names) == 1 else load_profile(speaker, model)

    monkeypatch.setattr(store, "load_profile", fail_once)
    store.enroll("Zoë/#", model, [(get_enrollment_audio("cy"), RATE)], sites=["office"])
    harness.run_until(lambda: harness.service.profiles.snapshot.speaker_count == 3)
    assert loaded_names == ["Zoë/#", "Zoë/#"]  # the unchanged speakers are not read again
    assert summarize_events(harness.send_clip(get_voice("cy"), "ZOË/#", "office/a")) == [ACCEPT]
    for name in ("Zoë/#", None):
        (decision,) = harness.send_clip(get_voice("cy"), name, "home/a")
        assert decision.verdict != "accept"


def test_a_stale_cache_accepts_nobody_until_it_is_refreshed(harness, store, monkeypatch):
    stream = harness.open_stream(gateway="home/hall", is_continuous=True)
    harness.feed_stream(stream, get_voice("ben", 4))
    harness.collect_events()
    with monkeypatch.context() as patch:
        patch.setattr(store, "get_changes", raise_store_error)
        harness.run_until(lambda: not harness.service.health_checks["store"]())
        assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == [ACCEPT]
        harness.offset_s += 11
        harness.feed_stream(stream, get_voice("ben", 5, start_s=4))
        assert summarize_events(harness.collect_events()) == ["error:unavailable", "lapse:refused"]
        assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == UNAVAILABLE
    harness.run_until(harness.service.health_checks["store"])
    assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == [ACCEPT]


def test_failures_count_while_the_store_is_unwritable(start_service, store, monkeypatch):
    harness = start_service(max_tries=2)
    with monkeypatch.context() as patch:
        patch.setattr(store, "lock_budgets", raise_store_error)
        assert summarize_events(harness.send_clip(get_voice("ben"), "ada")) == [REJECT]
    assert summarize_events(harness.send_clip(get_voice("ben"), "ada")) == [REJECT]
    other_worker = start_service(max_tries=2)
    assert summarize_events(other_worker.send_clip(get_voice("ada"), "ada")) == BACKOFF


def test_a_write_lock_blocks_neither_decisions_nor_shutdown(harness, store):
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert summarize_events(harness.send_clip(get_voice("ada"), "ada")) == [ACCEPT]
        started_at = time.monotonic()
        harness.stop()
        assert time.monotonic() - started_at < 10  # the store's own timeout is 30 s


def test_history_can_be_off(start_service, store):
    harness = start_service(history_days=0)
    harness.send_clip(get_voice("ada"), "ada")
    harness.stop()
    assert list(store.read_history()) == []


def test_history_has_what_the_decision_was_based_on(harness, store, model):
    (decision,) = harness.send_stream(get_voice("ada"), "ADA", id="42")
    harness.stop()
    (record,) = store.read_history()
    assert (record.gateway, record.claimed_name, record.speaker) == ("home/door", "ADA", "ada")
    assert (record.request, record.worker, record.model) == ("42", "main", model.digest)
    assert (record.verdict, record.cause, record.false_accept) == ("accept", None, 0.01)
    assert record.log_bf == decision.log_bf >= record.threshold
    assert record.quality
