"""The PostgreSQL backend, on psycopg 3. Every table is in the schema `streamverify`."""

import hashlib
import ipaddress
import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from streamverify.errors import StoreError
from streamverify.store.backend import Backend, Row, Transaction

_MAX_CONNECT_TIMEOUT_S = 5
# The server ends the transaction of a frozen or disconnected client, which releases its locks.
_IDLE_TRANSACTION_TIMEOUT_S = 10
# After `interrupt`, a statement that is merely slow still has this long to complete.
_INTERRUPT_GRACE_S = 0.3
_INVALID_URL = (
    "the store's URL is invalid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and "
    "percent-encode special characters such as @ / ? % in the user name and password"
)


class PostgresqlBackend(Backend):
    column_types: ClassVar[Mapping[str, str]] = {
        "identity": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "blob": "BYTEA",
    }

    def __init__(self, url: str, timeout_s: float) -> None:
        parameters = parse_url(url)
        super().__init__(_format_location(parameters), timeout_s)
        self._parameters: dict[str, Any] = {
            "application_name": "streamverify",
            "connect_timeout": math.ceil(min(timeout_s, _MAX_CONNECT_TIMEOUT_S)),
            **parameters,
            "client_encoding": "UTF8",
        }
        self._idle_connections: list[_Connection] = []

    @contextmanager
    def begin(self, lock_names: Collection[str]) -> Iterator[Transaction]:
        with self.translate_errors():
            connection = self._connect_and_execute(self._create_begin_script(lock_names))
        try:
            yield _PostgresqlTransaction(self, connection)
            with self.translate_errors():
                connection.execute("COMMIT", prepare=False)
        except BaseException:
            self._roll_back(connection)
            raise
        self._release(connection)

    def read_format_version(self, transaction: Transaction) -> int:
        if not transaction.execute(
            "SELECT 1 FROM pg_tables WHERE schemaname = 'streamverify' AND tablename = 'format'"
        ):
            return 0
        return int(transaction.execute("SELECT max(version) FROM format")[0][0])

    def write_format_version(self, transaction: Transaction, version: int) -> None:
        # IF NOT EXISTS would require the CREATE privilege even where the schema exists.
        if not transaction.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'streamverify'"):
            transaction.execute("CREATE SCHEMA streamverify")
        transaction.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)")
        transaction.execute("INSERT INTO format VALUES (?)", [version])

    def close(self) -> None:
        super().close()
        while connection := self._take_idle_connection():
            connection.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, UnicodeError) as error:
            # The psycopg error refers to the connection, and through it to the password.
            raise self.create_error(" ".join(str(error).split())) from None

    def _create_begin_script(self, lock_names: Collection[str]) -> str:
        """A writer uses READ COMMITTED, so that it sees what the locks' last holder wrote."""
        lock_ids = {
            int.from_bytes(hashlib.sha256(f"streamverify {name}".encode()).digest()[:7])
            for name in lock_names
        }
        isolation = "READ COMMITTED" if lock_ids else "REPEATABLE READ READ ONLY"
        statements = [
            f"BEGIN ISOLATION LEVEL {isolation}",
            "SET LOCAL search_path = streamverify",
            f"SET LOCAL lock_timeout = {math.ceil(1000 * (self.timeout_s + 1))}",
            f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_TIMEOUT_S}s'",
            # A fixed order prevents deadlocks.
            *(f"SELECT pg_advisory_xact_lock({lock_id})" for lock_id in sorted(lock_ids)),
        ]
        return "; ".join(statements)

    def _connect_and_execute(self, script: str) -> _Connection:
        """Use an idle connection, or a new one if the server has closed all of those."""
        while True:
            idle_connection = self._take_idle_connection()
            connection = idle_connection or _Connection.connect(autocommit=True, **self._parameters)
            connection.check_wait = self.check_wait
            try:
                connection.execute(script.encode(), prepare=False)
            except BaseException as error:
                was_closed_by_server = isinstance(error, psycopg.Error) and connection.broken
                connection.close()
                if not (idle_connection and was_closed_by_server):
                    raise
            else:
                return connection

    def _take_idle_connection(self) -> _Connection | None:
        with suppress(IndexError):
            return self._idle_connections.pop()
        return None

    def _roll_back(self, connection: _Connection) -> None:
        try:
            connection.rollback()
        except psycopg.Error, StoreError:
            connection.close()
        else:
            self._release(connection)

    def _release(self, connection: _Connection) -> None:
        self._idle_connections.append(connection)
        if self.is_closed:
            self.close()


class _Connection(psycopg.Connection[Row]):
    """Bounds every wait on the client's side, which also covers a frozen server or a dead link."""

    check_wait: Callable[[float, float], None]

    def wait[Result](self, gen: PQGen[Result], *args: Any, **kwargs: Any) -> Result:
        try:
            return super().wait(self._supervise(gen), *args, **kwargs)
        except StoreError:
            self.close()  # a statement is still in progress
            raise

    def _supervise[Result](self, operation: PQGen[Result]) -> PQGen[Result]:
        """psycopg resumes an operation when its socket is ready, and every 0.1 s otherwise."""
        start_time = time.monotonic()
        try:
            wait_state = next(operation)
            while True:
                if not (ready_state := (yield wait_state)):
                    self.check_wait(start_time, _INTERRUPT_GRACE_S)
                wait_state = operation.send(ready_state)
        except StopIteration as stop:
            result: Result = stop.value
            return result


class _PostgresqlTransaction:
    def __init__(self, backend: PostgresqlBackend, connection: _Connection) -> None:
        self._backend, self._connection = backend, connection

    def execute(self, query: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._backend.translate_errors():
            cursor = self._connection.execute(_convert_query(query), parameters, binary=True)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, query: str, parameter_rows: Sequence[Sequence[object]]) -> None:
        if parameter_rows:
            with self._backend.translate_errors():
                self._connection.cursor().executemany(_convert_query(query), parameter_rows)


def _convert_query(query: str) -> bytes:
    return query.replace("?", "%s").encode()


def parse_url(url: str) -> dict[str, str]:
    """Return libpq's parameters. No error quotes the URL, since any part may be a password."""
    # With an unencoded @ or / in the password, libpq reads the rest as a host, port or database.
    if not re.fullmatch(r"postgres(ql)?://([^@/?]*@)?[^@]*", url):
        raise StoreError(_INVALID_URL)
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except psycopg.Error, UnicodeError:
        raise StoreError(_INVALID_URL) from None
    if not re.fullmatch("[0-9,]*", parameters.get("port", "")):
        raise StoreError(_INVALID_URL)
    # libpq's default, `prefer`, would send recordings in clear text or to an unverified server.
    if not _is_local(parameters) and not os.environ.get("PGSSLMODE"):
        parameters.setdefault("sslmode", "verify-full")
    return parameters


def _is_local(parameters: Mapping[str, str]) -> bool:
    hosts, addresses, service = (
        parameters.get(key) or os.environ.get(f"PG{key.upper()}", "")
        for key in ("host", "hostaddr", "service")
    )
    return not service and all(map(_is_local_host, (addresses or hosts).split(",")))


def _is_local_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("", "localhost") or host.startswith("/")  # a Unix socket's directory


def _format_location(parameters: Mapping[str, str]) -> str:
    user, host, port, database = (
        parameters.get(key, "") for key in ("user", "host", "port", "dbname")
    )
    return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}"
