import numpy as np

import streamverify as sv
from streamverify.evaluation.corpus import read_corpus
from streamverify.training.ubm import train_ubm
from tests.support import (
    RATE,
    create_silence,
    get_enrollment_audio,
    get_voice,
    run_cli,
    verify,
)


def test_em_recovers_a_known_mixture():
    rng, means = np.random.default_rng(0), np.array([[-4, 0], [0, 3], [5, -1]])
    frames = (
        means[rng.choice(3, 30_000, p=[0.2, 0.3, 0.5])] + rng.normal(0, 0.5, (30_000, 2))
    ).astype("f")
    ubm = train_ubm(frames, 3, 30, rng)
    order = ubm.means[:, 0].argsort()
    np.testing.assert_allclose(ubm.means[order], means, atol=0.05)
    np.testing.assert_allclose(ubm.weights[order], [0.2, 0.3, 0.5], atol=0.02)
    np.testing.assert_allclose(ubm.variances, 0.25, atol=0.03)


def test_training_is_seeded_and_its_model_scores_but_does_not_decide(corpus, tmp_path):
    for name in "ab":
        run_cli(
            "train",
            corpus,
            "--out",
            tmp_path / name,
            *"--recipe paper --components 32 --passes 2".split(),
        )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    model = sv.load_model(tmp_path / "a").configured(feature_mapping=True)
    target, impostor = (
        verify(model, model.enroll(get_enrollment_audio("ada"), RATE), get_voice(who))
        for who in ("ada", "ben")
    )
    assert target.log_bf > impostor.log_bf
    assert target.reason == "uncalibrated"


def test_directories_are_speaker_session_file(wav, tmp_path):
    for name in ("19/198/a.flac", "19/198/b.flac", "26/monday.wav"):
        wav(create_silence(0.1), name)
    assert [(r.speaker, r.session) for r in read_corpus(tmp_path)] == [("19", "198")] * 2 + [
        ("26", "monday")
    ]
