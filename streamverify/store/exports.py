"""Export files, written and read one speaker at a time.

An export is a manifest and the blobs that it names. Format 2 is an uncompressed ZIP file; format 1
is a single archive (see common/archive.py).
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import safetensors

from streamverify.common.names import validate_name
from streamverify.common.outputs import open_output
from streamverify.errors import StoreError
from streamverify.model.profile import Profile
from streamverify.store.tables import SpeakerData, assign_unique_names

FORMAT_VERSION = 2
_MANIFEST_NAME = "manifest.json"
_MAX_BLOB_BYTES = 192 << 20  # the longest recording, at 192 kHz and incompressible


def write_export(path: Path, speakers: Iterable[SpeakerData]) -> None:
    """Write a new private file, which appears complete or not at all."""
    with (
        open_output(path, "export", overwrite=False, private=True, error_type=StoreError) as file,
        zipfile.ZipFile(file, "w") as container,
    ):

        def write_blobs(prefix: str, blobs: Iterable[bytes]) -> list[str]:
            blobs_by_name = {f"{prefix}.{index}": blob for index, blob in enumerate(blobs)}
            for name, blob in blobs_by_name.items():
                container.writestr(zipfile.ZipInfo(name), blob)  # a fixed timestamp: reproducible
            return list(blobs_by_name)

        entries = [
            {
                "name": speaker.name,
                "enrolled_at": speaker.enrolled_at,
                "speech_s": speaker.speech_s,
                "sites": list(speaker.sites),
                "recordings": write_blobs(f"{index}.recordings", speaker.recordings),
                "profiles": write_blobs(
                    f"{index}.profiles", (profile.to_bytes() for profile in speaker.profiles)
                ),
            }
            for index, speaker in enumerate(speakers)
        ]
        manifest = {"kind": "export", "format": FORMAT_VERSION, "speakers": entries}
        container.writestr(zipfile.ZipInfo(_MANIFEST_NAME), json.dumps(manifest))


class ExportReader:
    """Iterates over an export's speakers. `names` is available without reading any blob."""

    def __init__(
        self, path: Path, manifest: Mapping[str, Any], read_blob: Callable[[str], bytes]
    ) -> None:
        self._path, self._read_blob = path, read_blob
        if manifest["kind"] != "export":
            raise StoreError(f"{path} is not a streamverify export")
        if manifest["format"] > FORMAT_VERSION:
            raise StoreError(f"{path} was made by a newer streamverify; upgrade to open it")
        self._entries = manifest["speakers"]
        new_names = assign_unique_names(entry["name"] for entry in self._entries)
        if len(new_names) < len(self._entries):
            raise ValueError("duplicate speaker name")
        self.names = [validate_name(new_names[entry["name"]]) for entry in self._entries]

    def __iter__(self) -> Iterator[SpeakerData]:
        for name, entry in zip(self.names, self._entries, strict=True):
            with _translate_errors(self._path):
                speaker = self._read_speaker(name, entry)
            yield speaker

    def _read_speaker(self, name: str, entry: Mapping[str, Any]) -> SpeakerData:
        source = f"a profile of {name} in {self._path}"
        profiles = [Profile.from_bytes(self._read_blob(key), source) for key in entry["profiles"]]
        if any(profile.name != entry["name"] for profile in profiles):
            raise ValueError(f"a profile of {name} has another name")
        if not (entry["recordings"] or profiles):
            raise ValueError(f"{name} has neither recordings nor profiles")
        return SpeakerData(
            name=name,
            enrolled_at=datetime.fromisoformat(entry["enrolled_at"]).isoformat(),
            speech_s=float(entry["speech_s"]),
            sites=[str(site) for site in entry["sites"]],
            recordings=[self._read_blob(key) for key in entry["recordings"]],
            profiles=[replace(profile, name=name) for profile in profiles],
        )


@contextmanager
def open_export(path: Path) -> Iterator[ExportReader]:
    with _translate_errors(path):
        if not path.is_file():
            raise StoreError(f"there is no file {path}")
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
    with _open_format_2(path) if is_zip else _open_format_1(path) as reader:
        yield reader


@contextmanager
def _open_format_2(path: Path) -> Iterator[ExportReader]:
    def read_blob(name: str) -> bytes:
        if (size := container.getinfo(name).file_size) > _MAX_BLOB_BYTES:
            raise ValueError(f"{name} has {size} bytes")
        return container.read(name)

    with _translate_errors(path), zipfile.ZipFile(path) as container:
        yield ExportReader(path, json.loads(read_blob(_MANIFEST_NAME)), read_blob)


@contextmanager
def _open_format_1(path: Path) -> Iterator[ExportReader]:
    def read_blob(name: str) -> bytes:
        return bytes(container.get_tensor(name).tobytes())

    with (
        _translate_errors(path),
        safetensors.safe_open(path, "numpy", backend="pread") as container,
    ):
        manifest = json.loads(read_blob("header"))
        # The checksum of archive.compute_digest, with one array in memory at a time.
        hasher = hashlib.sha256()
        for name in sorted(set(container.keys()) - {"checksum"}):
            array = container.get_tensor(name)
            hasher.update(f"{name} {array.dtype.str} {array.shape}".encode())
            hasher.update(array)
        if hasher.digest() != read_blob("checksum"):
            raise ValueError("checksum mismatch")
        yield ExportReader(path, manifest, read_blob)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        EOFError,
        LookupError,
        RuntimeError,  # zipfile's error for unsupported features
        TypeError,
        ValueError,
        safetensors.SafetensorError,
        zipfile.BadZipFile,
    ) as error:
        raise StoreError(f"{path} is damaged, or is not a streamverify export") from error
