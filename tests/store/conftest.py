import psycopg
import pytest

import streamverify as sv
from tests.store.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database. Dropping a schema is much faster than creating a database."""
    url = postgres_server.get_url("postgres")
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA IF EXISTS streamverify CASCADE")
    return url


@pytest.fixture(scope="session")
def export_path(filled_store, tmp_path_factory):
    """An export of ada and ben."""
    path = tmp_path_factory.mktemp("export") / "ada-and-ben"
    with sv.Store(filled_store) as store:
        store.export_to(path)
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, store_path, monkeypatch):
    """The default store's location on each backend. It has no store yet."""
    if request.param == "sqlite":
        return store_path
    url = request.getfixturevalue("postgres_url")
    monkeypatch.setenv("STREAMVERIFY_STORE", url)
    return url


@pytest.fixture
def any_store(location, export_path):
    """A store with ada and ben, on each backend."""
    with sv.Store(location) as store:
        store.import_from(export_path)
        yield store


@pytest.fixture(scope="session")
def paper_model():
    return sv.load_model("paper")
