import os
from importlib.util import find_spec

import pytest

from tests.support import ROOT

# PyTorch takes 3 GB, so `make test` leaves it out. In CI, its absence is an import error.
collect_ignore = [] if find_spec("torch") or os.environ.get("CI") else ["test_networks.py"]


@pytest.fixture
def corpus(tmp_path):
    """Four speakers, as a manifest with two contexts."""
    files = sorted(ROOT.glob("tests/voices/*-0.opus"))[1:]
    rows = [f"{file}\t{i}\t{'ab'[i % 2]}\n" for i, file in enumerate(files)]
    (tmp_path / "corpus.tsv").write_text("path\tspeaker\tcontext\n" + "".join(rows))
    return tmp_path / "corpus.tsv"
