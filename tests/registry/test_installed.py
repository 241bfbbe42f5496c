import pytest

import streamverify as sv
from streamverify.model import files
from streamverify.registry import installed
from tests.support import RATE, get_enrollment_audio, parse_json_lines, run_cli
from tests.tiny_encoder import add_tiny_encoder, write_encoder


@pytest.fixture
def tiny(model, tmp_path):
    installed.add_model("tiny", tiny := add_tiny_encoder(model, tmp_path))
    return tiny


def test_the_argument_beats_the_variable_which_beats_the_active_model(model, tiny, monkeypatch):
    assert sv.load_model() is model
    installed.activate_model("tiny")
    assert sv.load_model().digest == tiny.digest != model.digest
    monkeypatch.setenv("STREAMVERIFY_MODEL", "paper")
    assert sv.load_model() is sv.load_model("paper")
    assert sv.load_model("tiny").digest == tiny.digest


def test_use_rebuilds_profiles_and_names_speakers_without_audio(model, tiny, store, ada_wav):
    store.enroll("cy", model, [(get_enrollment_audio("cy"), RATE)], keep_audio=False)
    assert "they have: cy;" in run_cli("models", "use", "tiny").stderr
    assert [tiny.get_missing_scorers(p) for p in store.profiles(tiny)] == [
        [],
        [],
        ["pretrained_encoder"],
    ]
    rows = parse_json_lines(run_cli("models", "list", "--json").stdout)
    assert [row["name"] for row in rows if row["active"]] == ["tiny"]
    run_cli("verify", "ada", ada_wav)


def test_a_model_moves_in_one_file_and_removal_restores_the_default(model, tiny, tmp_path):
    run_cli("models", "export", "tiny", path := tmp_path / "tiny.bundle")
    installed.activate_model("tiny")
    run_cli("models", "remove", "tiny")
    assert sv.load_model() is model
    assert not (installed.get_models_directory() / "tiny").exists()
    run_cli("models", "import", path)
    assert sv.load_model().digest == tiny.digest
    path.write_bytes(path.read_bytes()[:-9])
    assert "damaged" in run_cli("models", "import", path, "--name", "copy", code=2).stderr


def test_an_interrupted_install_leaves_no_model(model, monkeypatch):
    def interrupt(model, path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "save_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        installed.add_model("half", model)
    assert list(installed.get_models_directory().iterdir()) == []


@pytest.mark.parametrize("name", ["default", "tiny", "../escape", "", "Upper", "a" * 65])
def test_invalid_and_existing_names_are_refused(model, tiny, name):
    with pytest.raises(sv.ModelError, match="name"):
        installed.add_model(name, model)


def test_shipped_and_unknown_models_cannot_be_removed():
    with pytest.raises(sv.ModelError, match="part of the package"):
        installed.remove_model("default")
    with pytest.raises(sv.ModelError, match="no model"):
        installed.remove_model("..")


def test_install_refuses_unsuitable_files_with_the_cause(tmp_path, wav, ada_wav):
    corpus = wav(get_enrollment_audio("ada"), "corpus/ada/session.wav").parents[1]
    command = "models", "install", "mine", "--speech", corpus, "--encoder"
    assert "ONNX graph" in run_cli(*command, ada_wav, code=2).stderr
    assert "20 speakers" in run_cli(*command, write_encoder(tmp_path / "e.onnx"), code=2).stderr
    assert "no download" in run_cli("models", "install", "mine", code=2).stderr
    assert installed.list_names() == ["default", "paper"]
