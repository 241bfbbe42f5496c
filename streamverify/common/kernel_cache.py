"""The on-disk cache of compiled kernels.

numba's own cache is keyed on a kernel's file alone, although constants and functions of other
modules are compiled in. It also raises on a damaged file or a failed write, and its index can name
another signature's machine code after two processes write at once. This one keeps numba's choice
of directory and its serialisation, and stores each signature in one checksummed file.
"""

import hashlib
import pickle
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_FROM_IMPORT = re.compile(r"^ *from streamverify([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """The module's source, and the paths of the streamverify modules that it imports."""
    source, candidates = path.read_bytes(), []
    for module, names in _FROM_IMPORT.findall(source.decode()):
        base = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return source, [candidate for candidate in candidates if candidate.is_file()]


@cache
def _compute_source_digest(path: Path) -> bytes:
    """The digest of a module, of its transitive imports and of the compiler's versions."""
    paths = [path]
    for current in paths:  # breadth-first, as the list grows
        paths += [p for p in dict.fromkeys(_read_module(current)[1]) if p not in paths]
    versions = f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
    return hashlib.sha256(b"\0".join([versions, *(_read_module(p)[0] for p in paths)])).digest()


class _EntryFiles:
    """Replaces numba's IndexDataCacheFile. The checksum covers the source digest too."""

    def __init__(self, directory: Path, prefix: str, source_digest: bytes) -> None:
        self._directory, self._prefix, self._source_digest = directory, prefix, source_digest

    def load(self, key: object) -> Any:
        """None for a missing, stale or damaged entry, which numba then compiles and saves."""
        path = self._get_path(key)
        with suppress(OSError):
            data = path.read_bytes()
            checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(path, payload):
                return pickle.loads(payload)
        return None

    def save(self, key: object, entry: object) -> None:
        path, payload = self._get_path(key), dumps(entry)
        temporary_path = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            temporary_path.write_bytes(self._compute_checksum(path, payload) + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: object) -> Path:
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{self._prefix}.{key_digest}.kernel"

    def _compute_checksum(self, path: Path, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_digest + path.name.encode() + payload).digest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_path = Path(function.__code__.co_filename)
        prefix = f"{source_path.stem}.{function.__name__}"
        digest = _compute_source_digest(source_path)
        self._cache_file = _EntryFiles(Path(self.cache_path), prefix, digest)

    def load_overload(self, signature: object, target_context: object) -> Any:
        # numba's version first imports all of its lowering code, which only a compilation needs.
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):  # the kernel is compiled, so a failed write only costs time later
            super().save_overload(signature, result)
