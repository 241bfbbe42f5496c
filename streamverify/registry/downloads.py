"""The only downloads that streamverify makes: pinned files, resumed and checked by their hash."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

# Read at import. The requests below also send neither a token nor the library's user agent.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import httpx2
import platformdirs
from huggingface_hub import hf_hub_url
from huggingface_hub.file_download import http_get

from streamverify.errors import ModelError


class Download(NamedTuple):
    title: str
    url: str
    size_bytes: int
    sha256: str
    license: str

    @property
    def path(self) -> Path:
        cache_directory = platformdirs.user_cache_path("streamverify")
        return cache_directory / "downloads" / self.sha256


ENCODERS = {
    "campplus": Download(
        "CAM++ speaker encoder, by 3D-Speaker",
        hf_hub_url(
            "csukuangfj/speaker-embedding-models",
            "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
            revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
        ),
        28_281_164,
        "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
        "Apache-2.0",
    )
}
SPEECH = Download(
    "LibriSpeech dev-clean, by Vassil Panayotov and others",
    "https://www.openslr.org/resources/12/dev-clean.tar.gz",
    337_926_286,
    "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "CC BY 4.0",
)
SPEECH_DIRECTORY = "LibriSpeech/dev-clean"  # in the archive


def fetch_file(download: Download) -> Path:
    """Download the missing part of the file into the cache, and verify all of it."""
    path = download.path
    path.parent.mkdir(parents=True, exist_ok=True)
    # Unlike hf_hub_download, http_get resumes a file that another process began.
    with path.open("ab") as file:
        try:
            if file.tell() < download.size_bytes:
                http_get(
                    download.url,
                    file,
                    resume_size=file.tell(),
                    expected_size=download.size_bytes,
                    displayed_filename=download.url.rpartition("/")[2],
                )
        except (httpx2.HTTPError, OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"cannot download {download.url}: {cause}; repeat to resume"
            ) from error
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if sha256 != download.sha256:
        path.unlink()
        raise ModelError(f"{download.url} has SHA-256 {sha256}, expected {download.sha256}")
    return path
