import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamverify import DataError
from streamverify.evaluation.corpus import read_corpus
from streamverify.evaluation.trials import (
    Trial,
    has_decisions,
    read_decisions,
    read_scores,
    read_trials,
    write_rows,
)


@pytest.mark.parametrize(
    "text",
    [
        "a x target\nb é nontarget\n",
        "\ufeffa x TARGET\r\n\r\nb é NonTarget",
        "# a comment\n a\tx\ttarget\t\nb \t e\u0301  nontarget \n",
        '"a" "x" "target"\rb é nontarget\r',
        "1 a x\n0 b é\n",
        "a x 1\nb é 0\n",
        "a x\ttarget\n0\tb é\n",
    ],
)
def test_trial_lists_read_alike_however_saved(tmp_path, text):
    (tmp_path / "trials").write_bytes(text.encode())
    assert [trial[:3] for trial in read_trials(tmp_path / "trials")] == [
        ("a", "x", True),
        ("b", "é", False),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a x target\n\na x maybe\n", "trials:3"),
        ("a x target".encode("utf-16"), "UTF-8"),
        (b"\n", "no trials"),
        (b"a x target\na x target\n0 a x\n", "trials:3: .*trials:1 gives this pair the opposite"),
        pytest.param(b'"' + b"x" * 200_000, "too long", id="long"),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, data, message):
    (tmp_path / "trials").write_bytes(data)
    with pytest.raises(DataError, match=message):
        read_trials(tmp_path / "trials")


def test_scores_must_cover_the_trials(tmp_path):
    (tmp_path / "trials").write_text("my voice\tx\ttarget\n")
    trials, path = read_trials(tmp_path / "trials"), tmp_path / "scores"
    path.write_text('"my voice" x 1.5')
    assert read_scores(path, trials).tolist() == [1.5]
    for text, message in {
        "a b 1": "trials:1",
        "a b nan": "finite",
        "a b 1,5": "scores:1",
        "a b 1\na b 2": "scores:2",
    }.items():
        path.write_text(text)
        with pytest.raises(DataError, match=message):
            read_scores(path, trials)


@pytest.mark.parametrize(
    "text",
    [
        "path\tspeaker\tsex\na.wav\tAl\tm\n",
        "\ufeffSpeaker\tPATH\tSex\t\r\n\r\nAl\t a.wav\tMale\t\r\n",
        "path  speaker sex\na.wav Al  M\n",
    ],
)
def test_manifests_read_alike_however_saved(tmp_path, text):
    (tmp_path / "a.wav").touch()
    (tmp_path / "m.tsv").write_bytes(text.encode())
    assert [(r.path.name, r.speaker, r.sex) for r in read_corpus(tmp_path / "m.tsv")] == [
        ("a.wav", "Al", "m")
    ]


@given(
    st.lists(
        st.sampled_from(
            ["path", "speaker", "target", "1", "\t", " ", "\n", '"', "\0", "é", "x" * 1_000]
        ),
        max_size=12,
    )
)
def test_any_text_gives_rows_or_a_data_error(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "generated"
    for read, header in ((read_trials, ""), (read_corpus, ""), (read_corpus, "path\tspeaker\n")):
        path.write_text(header + "".join(parts))
        try:
            assert read(path)
        except DataError as error:
            assert "generated" in str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ada Lovelace\tvoice memo 1", ("Ada Lovelace", "voice memo 1", None)),
        ("ada\tmemo 1", ("ada", "memo 1", None)),
        ("1 a 0", ("a", "0", True)),
        ("1 a 0\n2 a 1", ("1", "a", False)),
    ],
)
def test_ambiguous_separators_and_digits(tmp_path, text, expected):
    (tmp_path / "trials").write_text(text)
    assert read_trials(tmp_path / "trials")[0][:3] == expected


@given(ids=st.lists(st.text("#a1 \"',\\é\u00a0\u3000\ufeff", min_size=1), min_size=2, max_size=2))
def test_any_id_round_trips(tmp_path_factory, ids):
    path, trials = tmp_path_factory.getbasetemp() / "results", [Trial(*ids, True, "")]
    with path.open("w") as file:
        write_rows(file, [(*ids, "1.5")])
    assert not has_decisions(path)
    assert read_scores(path, trials).tolist() == [1.5]
    with path.open("w") as file:
        write_rows(file, [(*ids, "accept", "2.00")])
    assert has_decisions(path)
    assert read_decisions(path, trials) == [("accept", 2.0)]
