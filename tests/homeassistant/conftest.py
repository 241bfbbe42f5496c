"""These tests are collected only under `run`, which `make test-home-assistant` calls."""

import os
import tempfile
from pathlib import Path

import pytest

collect_ignore_glob = ["launcher.py" if "STREAMVERIFY_HOME_ASSISTANT" in os.environ else "*.py"]


@pytest.fixture(scope="session")
def home():
    from tests.homeassistant.installation import Installation  # noqa: PLC0415

    # A short path, because it contains Unix sockets.
    with tempfile.TemporaryDirectory() as directory, Installation(Path(directory)) as installation:
        try:
            installation.start()
            yield installation
        finally:
            for path in Path(directory).glob("*.log"):
                print(f"--- {path.name}\n{path.read_text()[-6_000:]}")
