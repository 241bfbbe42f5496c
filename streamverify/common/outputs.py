"""Writing output files so that neither a mistyped path nor a failed write destroys data."""

import codecs
import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import safetensors

from streamverify.errors import StreamVerifyError

type PathLike = str | os.PathLike[str]

_PROBE_BYTES = 4_096
_BINARY_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffd]")
_IMAGE_SIGNATURES = (b"\x89PNG", b"%PDF", b"<?xml", b"<svg")


def validate_outputs(
    paths: Iterable[PathLike | None],
    kind: str,
    *,
    inputs: Iterable[PathLike | None] = (),
    overwrite: bool = True,
    error_type: type[StreamVerifyError] = StreamVerifyError,
) -> None:
    """Raise unless each path is distinct, writable, and safe to replace with a file of `kind`.

    `kind` is "text", "image" or an archive kind such as "model". An existing file may be replaced
    only by one of the same kind, and never if it is among `inputs`. None entries are ignored.
    """
    input_paths = [Path(path) for path in inputs if path]
    resolved_paths: list[Path] = []
    for path in (Path(path) for path in paths if path):
        with _translate_errors(path, error_type):
            if _is_stream(path):
                continue
            resolved = path.resolve()
            if resolved in resolved_paths:
                raise error_type(f"cannot write {path}: it is given for two outputs")
            if conflict := _find_conflict(resolved, kind, input_paths, overwrite):
                raise error_type(f"cannot write {path}: {conflict}")
            resolved_paths.append(resolved)


@contextmanager
def open_output(
    path: PathLike,
    kind: str,
    *,
    inputs: Iterable[PathLike | None] = (),
    overwrite: bool = True,
    private: bool = False,
    error_type: type[StreamVerifyError] = StreamVerifyError,
) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically becomes `path` if the block raises no exception.

    `validate_outputs` describes the targets that are refused. `private` restricts the file to its
    owner. A pipe or a device, such as /dev/stdout, is written directly.
    """
    path = Path(path)
    validate_outputs([path], kind, inputs=inputs, overwrite=overwrite, error_type=error_type)
    with _translate_errors(path, error_type):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = path.resolve()
        temporary = target.with_name(f".streamverify-{secrets.token_hex(6)}.part")
        try:
            temporary.touch(0o600 if private else 0o666, exist_ok=False)
            if target.exists() and not private:
                shutil.copymode(target, temporary)
            with temporary.open("r+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if not overwrite:
                target.touch(0o600, exist_ok=False)  # fails if another process created it meanwhile
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def open_text_output(
    path: PathLike,
    *,
    inputs: Iterable[PathLike | None] = (),
    error_type: type[StreamVerifyError] = StreamVerifyError,
) -> Iterator[TextIO]:
    """`open_output` for UTF-8 text. Line endings are written as given on every platform."""
    with open_output(path, "text", inputs=inputs, error_type=error_type) as file:
        text_file = io.TextIOWrapper(file, "utf-8", newline="")
        yield text_file
        text_file.detach()  # flushes, and leaves `file` open for the fsync


def _is_stream(path: Path) -> bool:
    # /dev/stdout resolves to a regular file when the shell redirects it.
    return path.is_fifo() or path.is_char_device() or path == Path("/dev/stdout")


def _find_conflict(path: Path, kind: str, inputs: list[Path], overwrite: bool) -> str | None:
    if path.is_dir():
        return "it is a directory"
    if not path.parent.is_dir():
        return f"the directory {path.parent} does not exist"
    if not os.access(path.parent, os.W_OK):
        return f"the directory {path.parent} is not writable"
    if not path.exists():
        return None
    if not overwrite:
        return "it already exists"
    if any(other.exists() and path.samefile(other) for other in inputs):
        return "it is also an input"
    if not os.access(path, os.W_OK):
        return "it is read-only"
    if path.stat().st_size and not _has_kind(path, kind):
        return f"it exists and is no {kind} file; choose another path, or delete it first"
    return None


def _has_kind(path: Path, kind: str) -> bool:
    with path.open("rb") as file:
        prefix = file.read(_PROBE_BYTES)
    if kind == "image":
        return prefix.startswith(_IMAGE_SIGNATURES)
    if kind == "text":
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(prefix)
        return not _BINARY_CHARACTER.search(text)
    try:
        with safetensors.safe_open(path, "numpy") as archive:
            return bool(json.loads(archive.get_tensor("header").tobytes())["kind"] == kind)
    except safetensors.SafetensorError, LookupError, TypeError, ValueError:
        return False


@contextmanager
def _translate_errors(path: Path, error_type: type[StreamVerifyError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_type(f"cannot write {path}: {error.strerror or error}") from error
