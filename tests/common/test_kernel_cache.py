"""The kernel cache, on a copy of the package with one small kernel added."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

KERNEL_SOURCE = """
from streamverify.common.kernels import kernel
from streamverify.constants import FACTOR

@kernel
def multiply(x):
    return FACTOR * x
"""
SCRIPT = """
from streamverify.probe import multiply
print(multiply(2), "cached" if multiply.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "streamverify"
    ignored = shutil.ignore_patterns("__pycache__", "*.svm")
    shutil.copytree(ROOT / "streamverify", directory, ignore=ignored)
    (directory / "probe.py").write_text(KERNEL_SOURCE)
    (directory / "constants.py").write_text("from streamverify.values import FACTOR\n")
    (directory / "values.py").write_text("FACTOR = 3\n")
    return directory


def run_kernel(package, **options):
    environment = {"HOME": str(package.parent / "home"), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-B", "-c", SCRIPT]
    output = subprocess.check_output(command, cwd=package.parent, env=environment, **options)
    return output.decode().strip()


def test_an_edit_to_an_indirectly_imported_module_recompiles(package):
    assert [run_kernel(package), run_kernel(package)] == ["6 compiled", "6 cached"]
    (package / "values.py").write_text("FACTOR = 4\n")
    assert run_kernel(package) == "8 compiled"


def test_a_damaged_entry_is_rebuilt(package):
    run_kernel(package)
    (entry,) = package.glob("__pycache__/*.kernel")
    data = entry.read_bytes()
    for damaged in (b"", data[:500] + bytes(100) + data[600:]):
        entry.write_bytes(damaged)
        assert run_kernel(package) == "6 compiled"
    assert run_kernel(package) == "6 cached"


def test_a_failed_write_leaves_no_file_and_the_right_result(package):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert run_kernel(package, preexec_fn=limit_file_size) == "6 compiled"
    assert list(package.glob("__pycache__/*")) == []


def test_a_read_only_install_compiles_once_into_the_users_cache_directory(package):
    (package / "__pycache__").touch()  # a file in its place stops even root
    assert [run_kernel(package), run_kernel(package)] == ["6 compiled", "6 cached"]
    assert list((package.parent / "home").rglob("*.kernel"))
