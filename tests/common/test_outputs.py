import os
import stat
import subprocess
import sys

import pytest

import streamverify as sv
from streamverify.common.archive import pack
from streamverify.common.outputs import open_output, open_text_output, validate_outputs


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_replacement_follows_links_and_keeps_the_mode(tmp_path):
    (tmp_path / "scores").write_text("old")
    (tmp_path / "scores").chmod(0o640)
    (tmp_path / "link").symlink_to("scores")
    with open_text_output(tmp_path / "link") as file:
        file.write("né\n")
        assert (tmp_path / "scores").read_text() == "old"
    assert (tmp_path / "scores").read_bytes() == "né\n".encode()
    assert stat.S_IMODE((tmp_path / "scores").stat().st_mode) == 0o640
    assert list_names(tmp_path) == ["link", "scores"]


@pytest.mark.parametrize("size", [2_000, 200_000])  # fails at the flush, or in a write
def test_failed_write_keeps_the_old_file(tmp_path, size):
    (tmp_path / "scores").write_text("old")
    script = f"""
import resource
from streamverify.common.outputs import open_text_output
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))
with open_text_output({str(tmp_path / "scores")!r}) as file:
    file.write("x" * {size})"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"cannot write {tmp_path / 'scores'}: File too large" in result.stderr
    assert (tmp_path / "scores").read_text() == "old"
    assert list_names(tmp_path) == ["scores"]


def test_interrupt_leaves_no_temporary_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_output(tmp_path / "model", "model"):
        raise KeyboardInterrupt
    assert list_names(tmp_path) == []


@pytest.mark.parametrize("kind", ["text", "image", "model"])
def test_only_a_file_of_the_same_kind_is_replaced(tmp_path, store, ada_wav, kind):
    contents = {
        "text": b"a b 1\n",
        "sphere": b"NIST_1A\n   1024\n".ljust(1_024) + b"\xff\x7e" * 4_000,
        "image": b"\x89PNG\r\n\x1a\n",
        "model": pack("model", 1, {}, {}),
        "export": pack("export", 1, {}, {}),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    validate_outputs([tmp_path / kind], kind)
    for path in [store.path, ada_wav, *(tmp_path / name for name in contents if name != kind)]:
        with pytest.raises(sv.StreamVerifyError, match=f"{path.name}: it exists and is no {kind}"):
            validate_outputs([path], kind)


def test_inputs_and_other_outputs_are_refused_under_any_name(tmp_path):
    (tmp_path / "trials").write_text("a b\n")
    (tmp_path / "hard").hardlink_to(tmp_path / "trials")
    (tmp_path / "soft").symlink_to("new")
    for names, message in (
        (["hard"], "also an input"),
        (["new", "soft"], "two outputs"),
        (["."], "is a directory"),
        (["missing/new"], "does not exist"),
    ):
        with pytest.raises(sv.StreamVerifyError, match=message):
            validate_outputs([tmp_path / n for n in names], "text", inputs=[tmp_path / "trials"])


def test_file_created_meanwhile_survives_without_overwrite(tmp_path):
    path = tmp_path / "backup"
    output = open_output(path, "export", overwrite=False, error_type=sv.StoreError)
    with pytest.raises(sv.StoreError, match="exists"), output:
        path.write_text("other")
    assert path.read_text() == "other"


def test_named_pipe_is_written_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with open_text_output(tmp_path / "pipe") as file:
        file.write("a b 1\n")
    assert os.read(reader, 100) == b"a b 1\n"
    os.close(reader)
