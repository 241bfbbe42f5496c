"""Arrays kept on disk, so that training's memory does not grow with the corpus."""

import tempfile
import threading
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray


class DiskArray:
    """Rows in a temporary file: append them, then read them back by slice."""

    def __init__(self, directory: Path, dtype: DTypeLike, *row_shape: int) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 - closed by __exit__
        self._dtype, self._row_shape = np.dtype(dtype), row_shape
        self._row_bytes = self._dtype.itemsize * int(np.prod(row_shape))
        self._row_count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._row_count

    def append(self, rows: NDArray[Any]) -> slice:
        """Returns where the rows went."""
        with self._lock:
            self._file.seek(self._row_count * self._row_bytes)
            self._file.write(rows.astype(self._dtype).tobytes())
            self._row_count += len(rows)
            return slice(self._row_count - len(rows), self._row_count)

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self._row_count)
        with self._lock:
            self._file.seek(start * self._row_bytes)
            data = self._file.read((stop - start) * self._row_bytes)
        return np.frombuffer(data, self._dtype).reshape(-1, *self._row_shape)

    def map_rows(self) -> NDArray[Any]:
        """All rows, for random access. The system pages them in and out."""
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r")).reshape(-1, *self._row_shape)
