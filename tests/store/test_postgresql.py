"""What is particular to PostgreSQL: URLs, passwords, TLS defaults and lost connections."""

import os
import signal
import traceback
from pathlib import Path

import psycopg
import pytest

import streamverify as sv
from streamverify.store.postgresql import parse_url
from tests.store.helpers import create_adaptation, execute_sql, get_names


@pytest.fixture
def url(postgres_url, export_path):
    with sv.Store(postgres_url) as store:
        store.import_from(export_path)
    return postgres_url


def test_the_location_has_no_password(postgres_server, url):
    password = postgres_server.password
    expected = url.replace(f":{password}", "")
    for variant in (url, f"{expected}?password={password}", url.replace("postgresql", "postgres")):
        with sv.Store(variant) as store:
            assert (store.location, store.path) == (expected, None)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:SECRET@{address}/postgres",
        "postgresql://tester:SECRET%zz@{address}/postgres",
        "postgresql://tester:x@SECRET@{address}/postgres",
        "postgresql://tester:SECRET/x@{address}/postgres",
        "postgresql://tester:x?SECRET@{address}/postgres",
        "postgresql://127.0.0.1:SECRET/postgres",
        "postgresql://{address}/postgres?password=x&SECRET",
        "postgresql+psycopg://tester:SECRET@{address}/postgres",
        "postgresql:/tester:SECRET@{address}/postgres",
        "'postgresql://tester:SECRET@{address}/postgres'",
        "user=tester password=SECRET",
    ],
)
def test_no_error_shows_a_password(postgres_server, tmp_path, monkeypatch, template):
    monkeypatch.chdir(tmp_path)
    location = template.format(address=f"127.0.0.1:{postgres_server.port}")
    for variant in (location, Path(location)):
        with pytest.raises(sv.StoreError) as caught:
            sv.Store(variant)
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "expected_mode"),
    [
        ("postgresql://db.example/voices", "verify-full"),
        ("postgresql://localhost,db.example/voices", "verify-full"),
        ("postgresql://localhost/voices?hostaddr=192.0.2.1", "verify-full"),
        ("postgresql://db.example/voices?sslmode=disable", "disable"),
        ("postgresql://[::1]/voices", None),
        ("postgresql:///voices?host=/run/postgresql", None),
    ],
)
def test_other_hosts_require_verified_tls_by_default(url, expected_mode):
    assert parse_url(url).get("sslmode") == expected_mode  # parses only, and connects nowhere


def test_a_crash_loses_nothing_and_the_store_reconnects(postgres_server, url, model):
    with sv.Store(url) as store, sv.Store(url) as idle_store:
        adapted = store.adapt(create_adaptation(model, store.profile("ada", model)))
        store.delete("ben")
        revision = store.get_changes().revision
        postgres_server.kill()
        try:
            with pytest.raises(sv.StoreError) as caught:
                store.get_changes(revision)
            assert postgres_server.password not in str(caught.value)
        finally:
            postgres_server.start()
        assert store.get_changes(revision).revision == revision
        assert store.profile("ada", model).to_bytes() == adapted.to_bytes()
        assert get_names(idle_store) == ["ada"]  # its first call after the restart


def test_a_frozen_server_times_out(url):
    with sv.Store(url, timeout_s=1) as store:
        [(process_id,)] = execute_sql(store, "SELECT pg_backend_pid()")
        os.kill(process_id, signal.SIGSTOP)
        try:
            with pytest.raises(sv.StoreError, match="not responding"):
                store.speakers()
            assert get_names(store) == ["ada", "ben"]
        finally:
            os.kill(process_id, signal.SIGCONT)


def test_other_tables_in_the_database_are_left_alone(postgres_server, export_path):
    url = postgres_server.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE speakers AS SELECT 'keynote' AS name")
        with sv.Store(url) as store:
            store.import_from(export_path)
            assert get_names(store) == ["ada", "ben"]
        assert connection.execute("SELECT * FROM speakers").fetchall() == [("keynote",)]
