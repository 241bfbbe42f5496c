import tracemalloc

import pytest

import streamverify as sv
from streamverify.engine.processor import load_kernels
from streamverify.evaluation.batch import build_profile
from streamverify.model.files import SHIPPED
from tests.support import (
    create_silence,
    get_enrollment_audio,
    get_voice,
    parse_json_lines,
    run_cli,
    verify,
)


@pytest.fixture
def trials(wav, tmp_path):
    wav(get_enrollment_audio("ada"), "enroll/ada/1.flac")
    wav(get_enrollment_audio("ben"), "enroll/ben.wav")
    for name, samples in {
        "ada": get_voice("ada"),
        "ben": get_voice("ben"),
        "none": create_silence(2),
    }.items():
        wav(samples, f"test/{name}.wav")
    labels = ("nontarget", "target")
    lines = [
        f"{e} {t} {labels[t.startswith(e)]}\n"
        for e in ("ada", "ben")
        for t in ("ada", "ben.wav", "none")
    ]
    (tmp_path / "trials").write_text("".join(lines))
    return tmp_path


def run_score(directory, *options, code=0):
    return run_cli(
        *"score trials --enroll enroll --test test".split(), *options, cwd=directory, code=code
    )


def read_rows(path):
    return [line.split() for line in path.read_text().splitlines()]


def test_scores_and_decisions_are_the_streamed_ones(model, trials):
    assert "no usable speech" in run_score(trials, "--out", "s", "--decisions", "d").stderr
    enrollments = {"ada": "enroll/ada/1.flac", "ben": "enroll/ben.wav"}
    for (name, test, value), (*_, verdict, time_s) in zip(
        read_rows(trials / "s"), read_rows(trials / "d"), strict=True
    ):
        profile = model.enroll(*sv.read_audio(trials / enrollments[name]))
        streamed = verify(
            model, profile, *sv.read_audio((trials / "test" / test).with_suffix(".wav"))
        )
        assert (float(value), verdict, float(time_s)) == pytest.approx(
            (streamed.log_bf, streamed.verdict, streamed.time_s), abs=2e-3
        )
    arguments = "evaluate s d --trials trials --calibrated --json".split()
    scores, decisions = parse_json_lines(run_cli(*arguments, cwd=trials).stdout)
    assert scores["cllr"]["value"] < 0.5
    assert decisions["target_accept_rate"]["value"] == 1
    assert decisions["nontarget_accept_rate"]["value"] == 0


def test_research_settings_and_evaluation(trials):
    run_score(trials, "--model", SHIPPED["paper"], "--out", "bayes")
    run_score(
        trials,
        *"--model paper --out ellr --scoring ellr --top-n 5 --enrollment single-pass".split(),
    )
    assert read_rows(trials / "bayes") != read_rows(trials / "ellr")
    assert all(abs(float(row[2])) < 3 for row in read_rows(trials / "bayes"))  # per frame
    assert (
        "calibrated"
        in run_score(trials, *"--out x --relevance 4 --decisions d".split(), code=2).stderr
    )
    arguments = "evaluate ellr bayes --trials trials --det det.png --histogram h.svg --json".split()
    systems = parse_json_lines(run_cli(*arguments, cwd=trials).stdout)
    assert [(system["system"], system["eer"]["value"]) for system in systems] == [
        ("ellr", 0),
        ("bayes", 0),
    ]
    assert (trials / "det.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (trials / "h.svg").read_text()
    assert systems[0]["cllr"]["value"] is None
    table = run_cli(*"evaluate bayes --trials trials --resamples 0".split(), cwd=trials).stdout
    assert table.startswith("2 target and 4 non-target trials, 3 speakers")
    assert ("minCllr" in table, "\nCllr" in table, "actual DCF" in table) == (True, False, False)


def test_a_missing_recording_names_its_line(trials):
    (trials / "test" / "none.wav").unlink()
    assert "trials:3" in run_score(trials, "--out", "s", code=2).stderr


def test_outputs_never_replace_other_data(trials, store):
    contents = {path: path.read_bytes() for path in trials.rglob("*") if path.is_file()}
    for outputs in (
        ["--out", store.path],
        ["--out", "test/ada.wav"],
        ["--out", "trials"],
        ["--out", "x", "--decisions", "./x"],
    ):
        assert "cannot write" in run_score(trials, *outputs, code=2).stderr
    assert {path: path.read_bytes() for path in trials.rglob("*") if path.is_file()} == contents


def test_cn_celeb_list_and_an_id_that_starts_with_a_hash(trials, wav):
    wav(get_enrollment_audio("ben"), "enroll/#2.flac")
    (trials / "trials").write_text('ada/1.wav ada.wav 1\n"#2" ada.wav 0\n')
    run_score(trials, "--out", "s")
    arguments = "evaluate s --trials trials --json".split()
    (system,) = parse_json_lines(run_cli(*arguments, cwd=trials).stdout)
    assert (system["nontarget_trials"], system["eer"]["value"]) == (1, 0)


def test_enrollment_memory_does_not_grow_with_silence(model, wav):
    path = wav(create_silence(600), "silence.flac")  # 38 MB of samples
    load_kernels(model)
    tracemalloc.start()
    assert build_profile(model, [path]) is None
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 << 20
