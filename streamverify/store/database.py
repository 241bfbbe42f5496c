"""Choosing a backend from a location, and transactions on a store of the current format."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from streamverify.common.extras import require_extra
from streamverify.errors import StoreError
from streamverify.store import schema
from streamverify.store.backend import Backend, Transaction
from streamverify.store.errors import StoreNotFoundError
from streamverify.store.sqlite import SqliteBackend
from streamverify.store.tables import SPEAKERS_LOCK

type Location = str | os.PathLike[str]

# Any URL (also after Path has collapsed its slashes), or a libpq keyword string.
_CONNECTION_STRING = re.compile(r"://|^\W*[a-z][\w+]+:/|\bpassword\s*=|^(host|dbname)=", re.I)


def get_default_location() -> Location:
    default_path = platformdirs.user_data_path("streamverify") / "speakers.db"
    return os.environ.get("STREAMVERIFY_STORE") or default_path


def open_backend(location: Location, timeout_s: float, *, create: bool) -> Backend:
    text = os.fspath(location)
    if text.strip().startswith(("postgresql://", "postgres://")):
        with require_extra("postgresql", "a PostgreSQL store"):
            from streamverify.store.postgresql import PostgresqlBackend
        return PostgresqlBackend(text.strip(), timeout_s)
    if _CONNECTION_STRING.search(text):
        raise StoreError("a store's location must be a file path, or start with postgresql://")
    return SqliteBackend(Path(text).expanduser(), timeout_s, create=create)


class Database:
    """Checks the format in every transaction, because a backup may be restored at any time."""

    def __init__(self, location: Location, timeout_s: float, *, create: bool) -> None:
        self.backend = open_backend(location, timeout_s, create=create)
        self._may_create = create
        try:
            with self.begin():
                self._may_create = False
        except BaseException:
            self.backend.close()
            raise

    @contextmanager
    def begin(self, *lock_names: str) -> Iterator[Transaction]:
        """Open a transaction, as `Backend.begin` does, after any migration that is due."""
        if self.backend.is_closed:
            raise self.backend.create_error("it is closed")
        with self.backend.begin(lock_names) as transaction:
            if (version := self._read_format_version(transaction)) == schema.FORMAT_VERSION:
                yield transaction
                return
        try:
            with self.backend.begin([SPEAKERS_LOCK]) as transaction:
                schema.migrate(self.backend, transaction, self._read_format_version(transaction))
        except StoreError:
            # An older store on a read-only or full file system remains readable.
            if lock_names or not version:
                raise
        with self.backend.begin(lock_names) as transaction:
            if (version := self._read_format_version(transaction)) < schema.FORMAT_VERSION:
                if lock_names:
                    raise self.backend.create_error("it was replaced during its migration")
                schema.create_temporary_tables(self.backend, transaction, version)
            yield transaction

    def _read_format_version(self, transaction: Transaction) -> int:
        version, location = self.backend.read_format_version(transaction), self.backend.location
        if not version and not self._may_create:
            raise StoreNotFoundError(f"there is no store at {location}")
        if version > schema.FORMAT_VERSION:
            raise StoreError(f"{location} was made by a newer streamverify; upgrade to open it")
        return version
