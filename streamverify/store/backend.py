"""The interface between the SQL layer and a database driver."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Protocol

from streamverify.errors import StoreError

type Row = tuple[Any, ...]


class Transaction(Protocol):
    """Runs SQL with `?` placeholders. Driver errors are raised as StoreError."""

    def execute(self, query: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    def execute_many(self, query: str, parameter_rows: Sequence[Sequence[object]]) -> None: ...


class Backend(ABC):
    """One database. Threads may share it, and each transaction reconnects if necessary."""

    # The dialect's types for "identity" (a generated key that is never reused) and "blob".
    column_types: ClassVar[Mapping[str, str]]

    def __init__(self, location: str, timeout_s: float, path: Path | None = None) -> None:
        self.location = location  # contains no password
        self.path = path
        self.timeout_s = timeout_s
        self.is_interrupted = self.is_closed = False

    @abstractmethod
    def begin(self, lock_names: Collection[str]) -> AbstractContextManager[Transaction]:
        """Open a transaction that commits unless the block raises.

        With no lock names it reads one snapshot. Otherwise it may write, and it is serialized
        with every transaction, in any process, that shares one of the names.
        """

    @abstractmethod
    def read_format_version(self, transaction: Transaction) -> int:
        """Return the store's format, or 0 if the database has no store yet."""

    @abstractmethod
    def write_format_version(self, transaction: Transaction, version: int) -> None:
        """Record the format. A migration calls this before it creates any table."""

    def close(self) -> None:
        """Release the connections, without waiting for transactions in progress."""
        self.is_closed = self.is_interrupted = True

    def create_error(self, cause: object) -> StoreError:
        return StoreError(f"cannot use the store {self.location}: {cause}")

    def check_wait(self, start_time: float, grace_s: float = 0.0) -> None:
        """Raise if a wait that began at `start_time` (monotonic) must end."""
        elapsed_s = time.monotonic() - start_time
        if self.is_interrupted and elapsed_s >= grace_s:
            raise self.create_error("it is locked or not responding, and the wait was interrupted")
        if elapsed_s >= self.timeout_s:
            raise self.create_error(f"it was locked or not responding for {self.timeout_s:g} s")
