import csv
import json
from collections import Counter, defaultdict

import pytest
import soundfile
from scipy.stats import binomtest

import streamverify as sv
from streamverify.evaluation import site
from streamverify.evaluation.site import Counts, compute_interval, cut_segments, evaluate_site
from tests.support import RATE, get_enrollment_audio, get_speech_directory, get_voice, run_cli


@pytest.mark.parametrize(("accept_count", "count"), [(0, 1), (3, 66), (12, 12)])
def test_the_interval_is_wilsons(accept_count, count):
    expected = binomtest(accept_count, count).proportion_ci(method="wilson")
    assert compute_interval(accept_count / count, count) == pytest.approx(expected, abs=1e-4)


def test_two_speakers_suffice_and_the_report_says_what_they_cannot_show(store):
    text = run_cli("speakers", "evaluate").stdout
    assert "Impostors accepted: 0 of 16" in text and "Claimants accepted: no trials" in text
    assert "within the requested 1%, but the interval includes" in text
    assert "2 speakers cannot show a rate below 79.3%" in text and "at least 29 speakers" in text


def test_no_recording_is_tested_against_itself(model, store):
    store.enroll("ada", model, [(get_voice("ada", 9), RATE)], mode="add")
    store.enroll("ben", model, [(get_enrollment_audio("ben"), RATE)], mode="add")  # a duplicate
    store.enroll("mixed", model, [(get_voice(who, 9), RATE) for who in ("cy", "di")], force=True)
    ada, ben, mixed = evaluate_site(store, model).speakers
    assert ada.claimant.trial_count == 11 and ada.claimant.accept_count >= 9
    assert ben.claimant == Counts(0, 0)
    assert mixed.claimant == Counts(0, 6)


def test_a_confused_pair_is_named_and_breaks_the_rate(model, store):
    store.enroll("twin", model, [(get_voice("ada", 20), RATE)], keep_audio=False, sites="annex")
    report = evaluate_site(store, model)
    worst = report.confused_pairs[0]
    assert (worst.test_speaker, worst.target_speaker) == ("ada", "twin")
    assert not report.keeps_rate and report.is_conclusive
    assert evaluate_site(store, model, site="hq").keeps_rate


def test_a_large_store_is_evaluated_in_groups(model, store, monkeypatch):
    monkeypatch.setattr(site, "MAX_GROUP_SIZE", 2)
    monkeypatch.setattr(site, "MAX_SEGMENTS_PER_SPEAKER", 2)
    for name in ("cy", "di"):
        store.enroll(name, model, [(get_voice(name, 9), RATE)])
    report = evaluate_site(store, model)
    assert [row.impostors.trial_count for row in report.speakers] == [2] * 4
    assert any("random groups" in limitation for limitation in report.limitations)


def test_too_little_data_is_refused(model, store):
    with pytest.raises(sv.DataError, match="no trials"):
        evaluate_site(store, model, segment_s=30)
    store.delete("ben")
    with pytest.raises(sv.DataError, match="at least 2 speakers, got 1"):
        evaluate_site(store, model)


def test_counts_equal_those_of_score_on_twelve_real_speakers(model, store_path, wav, tmp_path):
    speech_directory, paths = get_speech_directory(), defaultdict(list)
    with (speech_directory / "manifest.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["split"] == "dev" and float(row["seconds"]) > 12:
                paths[row["speaker"]].append(speech_directory / row["path"])
    names = [name for name in paths if len(paths[name]) > 1][:12]
    trials = []
    with sv.Store(store_path) as store:
        for name in names:
            excerpts = [soundfile.read(path, 12 * RATE) for path in paths[name][:2]]
            store.enroll(name, model, excerpts, force=True)
            stored = store.load_recordings(name)
            for index, audio in enumerate(stored):
                wav(audio.samples, f"enroll/{name}/{index}.wav", subtype="FLOAT")
            for number, (index, segment) in enumerate(cut_segments(stored, 3)):
                wav(segment.samples, test_id := f"test/{name}/{number}.wav", subtype="FLOAT")
                trials.append(f"enroll/{name}/{1 - index}.wav {test_id}")
                trials += [f"enroll/{other} {test_id}" for other in names if other != name]
    (tmp_path / "trials").write_text("\n".join(trials))
    arguments = "score trials --enroll . --test . --out scores --decisions decisions"
    run_cli(*arguments.split(), "--false-accept", 0.1, cwd=tmp_path)
    expected_accepts = Counter()
    for line in (tmp_path / "decisions").read_text().splitlines():
        target_id, test_id, verdict, _ = line.split()
        if verdict == "accept":
            expected_accepts[target_id.split("/")[1], test_id.split("/")[1]] += 1

    report = json.loads(run_cli("speakers", "evaluate", "--json", "--false-accept", 0.1).stdout)
    accepts = Counter({(r["name"],) * 2: r["claimant"]["accept_count"] for r in report["speakers"]})
    for pair in report["confused_pairs"]:
        accepts[pair["target_speaker"], pair["test_speaker"]] = pair["accept_count"]
    assert len(names) == 12 and report["impostors"]["accept_count"] > 0
    assert accepts == expected_accepts
    assert report["impostors"]["trial_count"] + report["claimants"]["trial_count"] == len(trials)
