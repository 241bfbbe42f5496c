import logging
import math
import time
from dataclasses import replace

import numpy as np
import pytest
import soxr

from streamverify.audio.quality import ADVICE
from streamverify.store import CAUSES, HistoryRecord, HistoryWriter, history, history_writer
from tests.support import RATE, convert_to_pcm, create_silence, get_voice, verify, wait_until


def create_record(timestamp=None, **values):
    defaults = {"verdict": "reject", "reason": "mismatch", "gateway": "home/door"}
    return HistoryRecord(time=timestamp or time.time(), **defaults | values)


def read_times(store, **filters):
    return [record.time for record in store.read_history(**filters)]


def test_every_field_round_trips(any_store):
    record = create_record(
        claimed_name="ADA",
        speaker="ada",
        cause="clipping",
        log_bf=-1.25,
        threshold=3.1,
        false_accept=0.01,
        speech_s=2.4,
        model="ab12",
        worker="w1",
        request="7",
        quality={"snr_db": 21.5},
    )
    any_store.record_history([record])
    assert list(any_store.read_history()) == [record]


def test_values_that_a_backend_cannot_store_are_converted(any_store):
    quality = {"a": np.float32(0.5), "b": math.nan}
    record = create_record(claimed_name="a\0\ud800", threshold=math.inf, quality=quality)
    any_store.record_history([replace(record, log_bf=np.float32(2))])
    assert list(any_store.read_history()) == [
        replace(record, claimed_name="a\ufffd\ufffd", threshold=None, log_bf=2, quality={"a": 0.5})
    ]


def test_filters_and_paging(any_store, monkeypatch):
    monkeypatch.setattr(history, "_PAGE_ROWS", 2)
    any_store.record_history(
        [
            create_record(5, claimed_name="adda", gateway="homestead/door"),
            create_record(1, speaker="ada", verdict="accept"),
            create_record(2, speaker="ben", gateway="home/hall"),
            create_record(2, speaker="ada", claimed_name="ADA"),
            create_record(2),
        ]
    )
    assert read_times(any_store) == [1, 2, 2, 2, 5]
    assert read_times(any_store, speaker="Ada") == [1, 2]
    assert read_times(any_store, speaker="adda") == [5]
    assert read_times(any_store, gateway="home") == [1, 2, 2, 2]
    assert read_times(any_store, gateway="home/door", verdict="reject") == [2, 2]
    assert read_times(any_store, since=2, until=5) == [2, 2, 2]
    assert read_times(any_store, limit=3) == [2, 2, 5]
    assert read_times(any_store, limit=9, speaker="ben") == [2]
    any_store.prune_history(before=5)
    assert read_times(any_store) == [5]


def test_history_follows_a_rename_and_ends_with_its_speaker(any_store, export_path):
    any_store.record_history([create_record(1, speaker="ada"), create_record(2, speaker="ben")])
    any_store.import_from(export_path, replace=True)  # a new enrolment keeps the history
    any_store.rename("ada", "Lovelace")
    assert [r.speaker for r in any_store.read_history(speaker="lovelace")] == ["Lovelace"]
    any_store.delete("lovelace")
    any_store.record_history([create_record(3, speaker="Lovelace", claimed_name="lovelace")])
    assert [(r.time, r.speaker, r.claimed_name) for r in any_store.read_history()] == [
        (2, "ben", None),
        (3, None, None),
    ]


def test_the_writer_prunes_and_retries_after_a_failure(model, store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(history_writer, "FLUSH_INTERVAL_S", 0.02)
    expired, recent = (create_record(time.time() - days * 86_400) for days in (2.1, 1.9))
    store.record_history([expired, recent])
    store.path.rename(tmp_path / "moved")
    with HistoryWriter(store, model, retention_days=2) as writer:
        writer.submit(first := create_record())
        wait_until(lambda: "will retry" in caplog.text)
        (tmp_path / "moved").rename(store.path)
        writer.submit(second := create_record())
    assert list(store.read_history()) == [recent, first, second]
    assert caplog.text.count("will retry") == 1


def test_every_quality_cause_has_an_explanation():
    assert ADVICE.keys() <= CAUSES.keys()


@pytest.mark.parametrize(
    ("create_samples", "declared_rate", "expected_cause"),
    [
        (lambda voice: create_silence(2), RATE, "all_zero"),
        (lambda voice: np.clip(voice * 40, -1, 1), RATE, "clipping"),
        (lambda voice: convert_to_pcm(voice).byteswap(), RATE, "byte_swapped"),
        (lambda voice: voice, 8_000, "wrong_sample_rate"),
        (lambda voice: convert_to_pcm(voice), 44_100, "wrong_sample_rate"),
        (lambda voice: soxr.resample(voice, RATE, 48_000), RATE, "wrong_sample_rate"),
        (lambda voice: voice, RATE, None),  # a refusal of the right speaker at the right rate
        (lambda voice: get_voice("ben", 4), RATE, None),
    ],
)
def test_the_writer_names_and_logs_the_cause(
    model, store, caplog, create_samples, declared_rate, expected_cause
):
    caplog.set_level(logging.INFO, "streamverify")
    verify(model, store.profile("ada", model), get_voice("ada", 2))  # loads the kernels
    with HistoryWriter(store, model) as writer:
        for _ in range(2):
            record = create_record(speaker="ada", claimed_name="ada")
            samples = create_samples(get_voice("ada", 4))
            writer.submit(record, samples=samples, sample_rate=declared_rate)
    records = list(store.read_history())
    assert [record.cause for record in records] == [expected_cause] * 2
    assert "level_dbfs" in records[0].quality
    assert caplog.text.count("home/door did not accept ada") == (1 if expected_cause else 0)
