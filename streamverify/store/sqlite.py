"""The SQLite backend: one private file, shared by the processes of one host.

Each transaction opens its own connection. A connection that outlived a replacement of the file
would go on reading the old file, and would mistake the new file's journal for its own.

The rollback journal is deleted at each commit and inherits the file's mode. A write-ahead log
would retain a deleted speaker's audio until a later checkpoint.
"""

import logging
import os
import random
import sqlite3
import stat
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from streamverify.errors import StoreError
from streamverify.store.backend import Backend, Row, Transaction
from streamverify.store.errors import StoreNotFoundError

_log = logging.getLogger(__name__)
_APPLICATION_ID = int.from_bytes(b"SVfy")
_MAX_RETRY_DELAY_S = 0.01
_PRAGMAS = ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY")


class SqliteBackend(Backend):
    path: Path
    column_types: ClassVar[Mapping[str, str]] = {
        "identity": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "blob": "BLOB",
    }

    def __init__(self, path: Path, timeout_s: float, *, create: bool) -> None:
        super().__init__(str(path), timeout_s, path)
        self._file = path.absolute()
        # Threads queue here instead of polling the file lock.
        self._thread_lock = threading.Lock()
        with self.translate_errors():
            if create and not self._file.exists():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file.touch(0o600)

    @contextmanager
    def begin(self, lock_names: Collection[str]) -> Iterator[Transaction]:
        start_time = time.monotonic()
        while True:
            # Released between attempts, so that a waiting writer does not block readers.
            if self._thread_lock.acquire(timeout=0.1):
                try:
                    with self.translate_errors():
                        opened_status = self._stat_file()
                        connection = self._try_begin(is_writer=bool(lock_names))
                    if connection:
                        with closing(connection):
                            yield _SqliteTransaction(self, connection)
                            self._commit(connection, opened_status)
                        return
                finally:
                    self._thread_lock.release()
            self.check_wait(start_time, grace_s=0.1)
            time.sleep(random.uniform(0, _MAX_RETRY_DELAY_S))

    def read_format_version(self, transaction: Transaction) -> int:
        [(application_id, version, table_count)] = transaction.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version,"
            " (SELECT count(*) FROM sqlite_master)"
        )
        if (application_id, version, table_count) == (0, 0, 0):
            return 0
        if application_id != _APPLICATION_ID:
            raise StoreError(f"{self.location} is a database, but not a streamverify store")
        self._restrict_mode()
        return int(version)

    def write_format_version(self, transaction: Transaction, version: int) -> None:
        self._restrict_mode()
        transaction.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        transaction.execute(f"PRAGMA user_version = {version}")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeError) as error:
            raise self.create_error(error) from error
        except OSError as error:
            raise self.create_error(error.strerror) from error

    def _stat_file(self) -> os.stat_result:
        try:
            status = self._file.stat()
        except FileNotFoundError:
            raise StoreNotFoundError(f"there is no store at {self.location}") from None
        if not stat.S_ISREG(status.st_mode):
            raise self.create_error("it is not a regular file")
        return status

    def _try_begin(self, *, is_writer: bool) -> sqlite3.Connection | None:
        """Return a connection that holds every file lock that it will need, or None if busy."""
        uri = f"{self._file.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, timeout=0, autocommit=True, uri=True)
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("BEGIN EXCLUSIVE" if is_writer else "BEGIN")
            connection.execute("PRAGMA schema_version").fetchall()  # takes a reader's lock
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return None
        return connection

    def _commit(self, connection: sqlite3.Connection, opened_status: os.stat_result) -> None:
        with self.translate_errors():
            if not os.path.samestat(opened_status, self._stat_file()):
                raise self.create_error("the file was replaced during a transaction")
            connection.execute("COMMIT")

    def _restrict_mode(self) -> None:
        with self.translate_errors():
            mode = stat.S_IMODE(self._file.stat().st_mode)
            if os.name != "posix" or not mode & 0o077:
                return
            with suppress(OSError):
                self._file.chmod(mode & 0o700)
            if self._file.stat().st_mode & 0o077:  # some file systems ignore chmod
                raise self.create_error(
                    f"its mode {mode:04o} gives other users access, and cannot be changed to 0600"
                )
        _log.warning("%s was open to other users (mode %04o); it is now private", self.path, mode)


class _SqliteTransaction:
    def __init__(self, backend: SqliteBackend, connection: sqlite3.Connection) -> None:
        self._backend, self._connection = backend, connection

    def execute(self, query: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._backend.translate_errors():
            return self._connection.execute(query, parameters).fetchall()

    def execute_many(self, query: str, parameter_rows: Sequence[Sequence[object]]) -> None:
        with self._backend.translate_errors():
            self._connection.executemany(query, parameter_rows)
