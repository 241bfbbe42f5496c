"""The tables of each format, and the migrations between formats.

A new store passes through every migration, so a new and a migrated store have the same schema.
"""

from streamverify.store import changes, tables
from streamverify.store.backend import Backend, Transaction

# The statements that each format adds. Never edit those of a released format.
_STATEMENTS = {
    1: (
        # An id is never reused, and changes whenever the speaker's recordings do.
        """CREATE TABLE speakers (
            id {identity},
            key TEXT NOT NULL UNIQUE,
            name TEXT NOT NULL,
            enrolled_at TEXT NOT NULL,
            speech_s DOUBLE PRECISION NOT NULL,
            sites TEXT NOT NULL
        )""",
        """CREATE TABLE recordings (
            speaker BIGINT NOT NULL REFERENCES speakers ON DELETE CASCADE,
            position INTEGER NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (speaker, position)
        )""",
        """CREATE TABLE profiles (
            speaker BIGINT NOT NULL REFERENCES speakers ON DELETE CASCADE,
            model TEXT NOT NULL,
            adapted_s DOUBLE PRECISION NOT NULL,
            version BIGINT NOT NULL,
            data {blob} NOT NULL,
            PRIMARY KEY (speaker, model)
        )""",
    ),
    2: (
        """CREATE TABLE changes (
            number BIGINT NOT NULL PRIMARY KEY,
            nonce BIGINT NOT NULL,
            speaker BIGINT
        )""",
        """CREATE TABLE budgets (
            key TEXT NOT NULL PRIMARY KEY,
            count DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE history (
            id {identity},
            name_key TEXT,
            time DOUBLE PRECISION NOT NULL,
            gateway TEXT,
            claimed_name TEXT,
            speaker TEXT,
            verdict TEXT NOT NULL,
            reason TEXT NOT NULL,
            cause TEXT,
            log_bf DOUBLE PRECISION,
            threshold DOUBLE PRECISION,
            false_accept DOUBLE PRECISION,
            speech_s DOUBLE PRECISION,
            model TEXT,
            worker TEXT,
            request TEXT,
            quality TEXT NOT NULL
        )""",
        "CREATE INDEX history_by_time ON history (time, id)",
        "CREATE INDEX history_by_name ON history (name_key, time, id)",
    ),
}
FORMAT_VERSION = max(_STATEMENTS)


def migrate(backend: Backend, transaction: Transaction, version: int) -> None:
    """Bring a store from format `version` (0: none yet) to FORMAT_VERSION."""
    if version == FORMAT_VERSION:  # another process has just migrated it
        return
    backend.write_format_version(transaction, FORMAT_VERSION)
    for statement in _get_statements(backend, version):
        transaction.execute(statement)
    if version < 2:
        tables.normalize_names(transaction)
    changes.record_change(transaction, None)


def create_temporary_tables(backend: Backend, transaction: Transaction, version: int) -> None:
    """Supply the tables that format `version` lacks, without writing to the store."""
    for statement in _get_statements(backend, version):
        transaction.execute(statement.replace("CREATE TABLE", "CREATE TEMPORARY TABLE"))
    changes.record_change(transaction, None)


def _get_statements(backend: Backend, version: int) -> list[str]:
    return [
        statement.format_map(backend.column_types)
        for later_version in range(version + 1, FORMAT_VERSION + 1)
        for statement in _STATEMENTS[later_version]
    ]
