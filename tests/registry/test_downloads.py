import hashlib
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import hf_hub_url

import streamverify as sv
from streamverify.registry.downloads import Download, fetch_file
from tests.support import require_resource

CONTENT = random.Random(0).randbytes(100_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        has_range = "Range" in self.headers and self.path != "/no-ranges"
        start = int(self.headers["Range"].strip("bytes=-")) if has_range else 0
        body = (CONTENT[::-1] if self.path == "/damaged" else CONTENT)[start:]
        body = b"Not found" if self.path == "/missing" else body
        self.send_response(404 if self.path == "/missing" else 206 if has_range else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def describe_download(server, name):
    url = f"http://127.0.0.1:{server.server_port}/{name}"
    return Download("test", url, len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), "MIT")


def test_a_file_is_fetched_once_and_without_identifying_headers(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    download = describe_download(server, "file")
    assert fetch_file(download).read_bytes() == fetch_file(download).read_bytes() == CONTENT
    (headers,) = server.requests
    assert "Authorization" not in headers and "Cookie" not in headers
    assert headers["User-Agent"].startswith("python-httpx")


@pytest.mark.parametrize("name", ["file", "no-ranges"])
def test_an_interrupted_download_resumes(server, name):
    download = describe_download(server, name)
    download.path.parent.mkdir(parents=True)
    download.path.write_bytes(CONTENT[:30_000])
    assert fetch_file(download).read_bytes() == CONTENT
    assert server.requests[0]["Range"] == "bytes=30000-"


def test_a_wrong_hash_deletes_the_file(server):
    download = describe_download(server, "damaged")
    with pytest.raises(sv.ModelError, match=f"expected {download.sha256}"):
        fetch_file(download)
    assert not download.path.exists()


def test_an_http_error_names_the_address(server):
    with pytest.raises(sv.ModelError, match=r"cannot download .*/missing: .*404"):
        fetch_file(describe_download(server, "missing"))


def test_a_file_is_fetched_from_the_hub():
    require_resource(os.environ.get("CI"), "CI set, which allows a request to the model hub")
    url = hf_hub_url("google-bert/bert-base-uncased", "vocab.txt")
    sha256 = "07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3"
    path = fetch_file(Download("test", url, 231_508, sha256, "Apache-2.0"))
    assert path.read_text().startswith("[PAD]\n")
