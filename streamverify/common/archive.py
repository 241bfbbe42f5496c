"""The container behind models, profiles and exports: safetensors, a JSON header and a checksum.

It holds no code and no compression, so reading a file never costs much more than its size.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamverify.errors import StreamVerifyError

Arrays = dict[str, NDArray[Any]]


def convert_to_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def compute_digest(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype.str} {array.shape}".encode())
        hasher.update(array.tobytes())
    return hasher.digest()


def pack(
    kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> bytes:
    text = json.dumps({"kind": kind, "format": version, **header})
    entries = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    entries["header"] = convert_to_array(text.encode())
    return safetensors.numpy.save(
        {**entries, "checksum": convert_to_array(compute_digest(entries))}
    )


@contextmanager
def unpack(
    data: bytes, kind: str, max_version: int, source: str, error_type: type[StreamVerifyError]
) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The header and read-only arrays. Whatever the block finds missing or malformed is damage."""
    try:
        arrays = safetensors.numpy.load(data)
        header = json.loads(arrays["header"].tobytes())
        if header["kind"] != kind:
            raise error_type(f"{source} is not a streamverify {kind}")
        if header["format"] > max_version:
            raise error_type(f"{source} was made by a newer streamverify; upgrade to open it")
        if arrays.pop("checksum").tobytes() != compute_digest(arrays):
            raise ValueError("wrong checksum")
        del arrays["header"]
        for array in arrays.values():
            array.flags.writeable = False
        yield header, arrays
    except (
        safetensors.SafetensorError,
        *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
    ) as error:
        raise error_type(f"{source} is damaged, or is not a streamverify {kind}") from error


def validate_array(array: NDArray[Any], dtype: type, *shape: int | range) -> NDArray[Any]:
    """Kernels do not check bounds, so every array from a file passes through here."""
    fits = all(
        size in allowed if isinstance(allowed, range) else size == allowed
        for size, allowed in zip(array.shape, shape, strict=True)
    )
    if not (fits and array.dtype == dtype and (np.abs(array) < 1e12).all()):
        raise ValueError("an array has the wrong type, shape or values")
    return array


def read_bounded_file(path: Path, max_bytes: int, error_type: type[StreamVerifyError]) -> bytes:
    try:
        if not path.is_file():
            raise error_type(f"there is no file {path}")
        if path.stat().st_size > max_bytes:
            raise error_type(f"{path} is larger than the limit of {max_bytes >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise error_type(f"{path}: {error.strerror}") from error


def flatten_fields(part: Any, prefix: str) -> Arrays:
    """A dataclass of arrays, as entries named `prefix.field`."""
    return {f"{prefix}.{field.name}": getattr(part, field.name) for field in fields(part)}
