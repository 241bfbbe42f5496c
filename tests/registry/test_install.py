"""`models install campplus` with the real network and real speech, served on loopback."""

import hashlib
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from typer.testing import CliRunner

import streamverify as sv
from streamverify.augmentation.effects.codecs import transcode
from streamverify.calibration import pretrained
from streamverify.cli.main import app
from streamverify.evaluation.corpus import group_by, read_corpus
from streamverify.registry import downloads
from tests.pretrained_encoder import ENCODER_PATH
from tests.support import RATE, get_speech_directory, require_resource


@pytest.fixture
def served_downloads(tmp_path, monkeypatch):
    require_resource(ENCODER_PATH.exists(), "`python -m tests.pretrained_encoder`")
    (directory := tmp_path / "served").mkdir()
    shutil.copy(ENCODER_PATH, directory / "encoder.onnx")
    with tarfile.open(directory / "speech.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(get_speech_directory() / "dev", downloads.SPEECH_DIRECTORY)
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def redirect(download, name):
            data, url = (
                (directory / name).read_bytes(),
                f"http://127.0.0.1:{server.server_port}/{name}",
            )
            return download._replace(
                url=url, size_bytes=len(data), sha256=hashlib.sha256(data).hexdigest()
            )

        encoder = redirect(downloads.ENCODERS["campplus"], "encoder.onnx")
        monkeypatch.setitem(downloads.ENCODERS, "campplus", encoder)
        monkeypatch.setattr(downloads, "SPEECH", redirect(downloads.SPEECH, "speech.tar.gz"))
        yield
        server.shutdown()


def count_accepts(model, speakers, process):
    """Target and impostor accepts, with 15 s of each speaker enrolled and 3 s tested."""
    profiles = [model.enroll(process(samples[: 15 * RATE]), RATE) for samples in speakers]
    tests = [model.analyze([process(samples[-3 * RATE :])], RATE) for samples in speakers]
    accepts = np.array(
        [[model.score_recording(t, p).verdict == "accept" for t in tests] for p in profiles]
    )
    return accepts.trace(), accepts.sum() - accepts.trace()


@pytest.mark.timeout(900)
def test_the_installed_model_is_active_and_keeps_the_rate(served_downloads, store, monkeypatch):
    quick = partial(pretrained.calibrate_pretrained, scale=0.15)
    monkeypatch.setattr(pretrained, "calibrate_pretrained", quick)
    result = CliRunner().invoke(app, ["models", "install", "campplus"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "Apache-2.0" in result.output and "CC BY 4.0" in result.output
    assert "impostors accepted" in result.output
    assert list(downloads.SPEECH.path.parent.iterdir()) == []
    model = sv.load_model()
    assert model.pretrained and [model.get_missing_scorers(p) for p in store.profiles(model)] == [
        [],
        [],
    ]

    # Actors on one microphone, who are not in the corpus that it was calibrated on.
    recordings = read_corpus(get_speech_directory() / "manifest.tsv", ["studio"])
    enrollments = [each for each in recordings if each.session == "enrolment"]
    speakers = [each.read() for each in group_by(enrollments, lambda each: each.sex)["f"][:15]]
    for min_target_count, process in (
        (8, np.asarray),
        (3, lambda samples: transcode(samples, "libmp3lame", RATE, 24_000)),
    ):
        target_count, impostor_count = count_accepts(model, speakers, process)
        assert target_count >= min_target_count
        assert impostor_count <= 0.01 * len(speakers) * (len(speakers) - 1)
