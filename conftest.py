"""Names that the examples in the package's docstrings use."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def add_doctest_names(doctest_namespace):
    doctest_namespace["VOICES"] = Path(__file__).parent / "streamverify" / "voices"
