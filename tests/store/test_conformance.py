"""The behaviour that every backend must have. The `any_store` fixture runs a test on each."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamverify as sv
from streamverify.store import (
    Budget,
    SpeakerExistsError,
    StoreNotFoundError,
    UnusableSpeakerError,
    changes,
    enrollment,
    schema,
    tables,
)
from tests.store.helpers import (
    corrupt_blobs,
    create_adaptation,
    execute_sql,
    get_names,
    get_short_recordings,
)
from tests.support import RATE, convert_to_pcm, create_silence, get_voice, verify


def test_only_create_makes_a_store(location, tmp_path):
    for _ in range(2):
        with pytest.raises(StoreNotFoundError, match="no store"):
            sv.Store(location, create=False)
    assert not any(tmp_path.iterdir())
    sv.Store(location).close()
    with sv.Store(create=False) as store:
        assert store.speakers() == []
    with pytest.raises(sv.StoreError, match="closed"):
        store.speakers()


def test_concurrent_creation_succeeds(location):
    with ThreadPoolExecutor(6) as pool:
        stores = list(pool.map(sv.Store, [location] * 6))
    assert len({store.get_changes().revision for store in stores}) == 1
    for store in stores:
        store.close()


def test_a_newer_format_is_refused(any_store, location):
    with any_store._database.begin(tables.SPEAKERS_LOCK) as transaction:
        any_store._database.backend.write_format_version(transaction, schema.FORMAT_VERSION + 1)
    for operation in (any_store.speakers, lambda: sv.Store(location)):
        with pytest.raises(sv.StoreError, match="newer"):
            operation()


def test_a_new_model_needs_no_new_enrollment(any_store, paper_model, monkeypatch):
    monkeypatch.setattr("streamverify.model.enrollment.MIN_SPEECH_S", 1_000)  # never refuses
    rebuilt = any_store.profile("ada", paper_model)
    assert verify(paper_model, rebuilt, get_voice("ada", 20)).log_bf > 0
    corrupt_blobs(any_store, "recordings", "ada")  # so the next profile must come from the cache
    assert any_store.profile("ada", paper_model).to_bytes() == rebuilt.to_bytes()


def test_audio_is_stored_losslessly(model, any_store):
    pcm, loud = convert_to_pcm(get_voice("cy", 6, 1)), get_voice("cy", 6, 9) * 8
    any_store.enroll("cy", model, [(pcm, RATE), (loud, RATE)])
    first, second = any_store.load_recordings("cy")
    np.testing.assert_array_equal(first.samples * 32768, pcm)
    np.testing.assert_allclose(second.samples, loud, atol=1e-6)


def test_a_known_name_needs_add_or_replace_and_a_failure_changes_nothing(model, any_store):
    recordings, before = [(get_voice("ada", 10, 30), RATE)], any_store.profile("ada", model)
    with pytest.raises(SpeakerExistsError, match="already"):
        any_store.enroll("ADA", model, recordings)
    for mode in ("add", "replace"):
        with pytest.raises(sv.EnrollmentError):
            any_store.enroll("ada", model, [(create_silence(5), RATE)], mode=mode)
    assert any_store.profile("ada", model).to_bytes() == before.to_bytes()
    assert any_store.enroll("ADA", model, recordings, mode="add").speech_s > before.speech_s + 5
    assert any_store.enroll("ada", model, recordings, mode="replace").speech_s < 10


def test_sites(model, any_store):
    def enroll(mode, sites):
        any_store.enroll("cy", model, get_short_recordings(), mode=mode, sites=sites)
        return any_store.get_speaker("cy").sites

    assert enroll("new", "hq") == ("hq",)
    assert enroll("add", ["annex"]) == ("hq", "annex")
    assert enroll("replace", None) == ("hq", "annex")
    assert enroll("replace", ["all"]) == ()
    assert enroll("add", ["annex"]) == ()
    assert any_store.set_sites("CY", ["b", "a", "b"]).sites == ("b", "a")
    for sites in (["all", "hq"], "hq/door", ""):
        with pytest.raises(sv.StreamVerifyError):
            any_store.set_sites("cy", sites)
    speaker = any_store.get_speaker("cy")
    assert speaker.is_known_at("a") and not speaker.is_known_at("hq")
    assert any_store.set_sites("cy", "All").is_known_at("hq")


def test_names_are_text_in_any_script(any_store):
    previous_name = "ada"
    for name in ("李明", "'; DROP TABLE speakers; --", "../a/#+", "%s ?", "علی\u200cرضا", "Zoë"):
        assert any_store.rename(previous_name, name).name == name
        previous_name = name
    assert any_store.get_speaker("ZOE\u0308").name == "Zoë"


def test_invisible_characters_make_no_new_name(model, any_store):
    for name in ("ada\u200b", "\ufeffada", "a\u200dda", "ada\u00a0", "a\u00adda", "ada\ufe0f"):
        with pytest.raises(SpeakerExistsError):
            any_store.enroll(name, model, [])
    for name in ("", " ", "\u200b", "\u200d\u3164", "a\x1b[2J", "a\nb", "x" * 65, "\u202eada"):
        with pytest.raises(sv.StreamVerifyError, match="name"):
            any_store.enroll(name, model, [])


def test_limits(model, any_store, monkeypatch):
    monkeypatch.setattr(enrollment, "MAX_SPEAKERS", 2)
    monkeypatch.setattr(enrollment, "MAX_STORED_AUDIO_S", 28)
    with pytest.raises(sv.StoreError, match="at most 2"):
        any_store.enroll("cy", model, [])
    with pytest.raises(sv.EnrollmentError, match="limit is 28 s"):
        any_store.enroll("ada", model, get_short_recordings("ada"), mode="add")


def test_rename_keeps_the_profile_and_its_adaptation(model, any_store):
    adapted = any_store.adapt(create_adaptation(model, any_store.profile("ada", model)))
    with pytest.raises(sv.StoreError, match="ben is already"):
        any_store.rename("ada", "BEN")
    any_store.rename("ada", "Ada")
    any_store.rename("ada", "Lovelace")
    assert get_names(any_store) == ["ben", "Lovelace"]
    renamed = any_store.profile("lovelace", model)
    assert (renamed.name, renamed.adapted_s) == ("Lovelace", adapted.adapted_s)
    assert renamed.enrollment_id == adapted.enrollment_id
    assert any_store.is_enrolled(renamed) and not any_store.is_enrolled(adapted)


def test_a_profile_is_enrolled_until_its_speaker_is_replaced_or_deleted(model, any_store):
    ada, ben = any_store.profiles(model)
    any_store.adapt(create_adaptation(model, ada))
    assert any_store.is_enrolled(ada) and any_store.is_enrolled(ben)
    any_store.enroll("ada", model, get_short_recordings(), mode="replace")
    any_store.delete("ben")
    for profile in (ada, ben):
        assert not any_store.is_enrolled(profile)
        assert any_store.adapt(create_adaptation(model, profile)) is None


def test_concurrent_adaptations_all_count(model, any_store, location):
    before = any_store.profile("ada", model)
    adaptation = create_adaptation(model, before)

    def adapt(_):
        with sv.Store(location) as store:
            store.adapt(adaptation)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(adapt, range(4)))
    assert any_store.rollback("ada").adapted_s == pytest.approx(4 * adaptation.speech_s, abs=0.05)
    assert any_store.profile("ada", model).to_bytes() == before.to_bytes()


def test_rebuild_reports_progress_and_names_speakers_without_audio(model, paper_model, any_store):
    any_store.enroll("cy", model, get_short_recordings(), keep_audio=False)
    progress = []
    assert any_store.rebuild_profiles(paper_model, lambda *counts: progress.append(counts)) == [
        "cy"
    ]
    assert progress == [(1, 3), (2, 3), (3, 3)]
    query = "SELECT count(*) FROM profiles WHERE model = ?"
    assert execute_sql(any_store, query, paper_model.digest) == [(2,)]
    with pytest.raises(UnusableSpeakerError, match="without audio"):
        any_store.profile("cy", paper_model)
    assert [profile.name for profile in any_store.profiles(paper_model)] == ["ada", "ben"]
    assert verify(model, any_store.profile("cy", model), get_voice("cy", 8, 10)).verdict == "accept"


def test_pruning_spares_adaptation_and_speakers_without_audio(
    model, paper_model, any_store, monkeypatch
):
    any_store.enroll("cy", model, get_short_recordings(), keep_audio=False)
    ada, ben, _ = any_store.profiles(model)
    adapted_s = any_store.adapt(create_adaptation(model, ada)).adapted_s
    monkeypatch.setattr(tables, "MAX_CACHED_PROFILES", 1)
    any_store.rebuild_profiles(paper_model)
    query = "SELECT name FROM speakers JOIN profiles ON speaker = id WHERE model = ? ORDER BY 1"
    assert execute_sql(any_store, query, ben.model_digest) == [("ada",), ("cy",)]
    speaker = any_store.get_speaker("ada")
    assert (speaker.adapted_s, speaker.max_adapted_s) == (0, adapted_s)
    assert any_store.profile("ada", model).adapted_s == adapted_s


def test_a_damaged_profile_is_rebuilt_or_its_speaker_is_left_out(model, any_store, caplog):
    any_store.enroll("cy", model, get_short_recordings(), keep_audio=False)
    expected = any_store.profile("ada", model).enrollment_id
    for name in ("ada", "cy"):
        corrupt_blobs(any_store, "profiles", name)
    ada, ben = any_store.profiles(model)
    assert (ada.enrollment_id, ben.name) == (expected, "ben")
    assert "profile of ada was damaged" in caplog.text
    assert "cy was enrolled without audio, and their profile is damaged" in caplog.text


def test_changes_list_only_the_changed_speakers(model, any_store):
    initial = any_store.get_changes()
    ada, ben = initial.speakers
    assert initial.is_complete
    with any_store.lock_budgets(["key"]) as budgets:
        budgets["key"] = Budget(1, 0, time.time() + 60)
    revision = initial.revision

    def poll():
        nonlocal revision
        result = any_store.get_changes(revision)
        revision = result.revision
        assert not result.is_complete
        return [speaker.name for speaker in result.speakers], result.deleted_ids

    assert poll() == ([], [])
    any_store.adapt(create_adaptation(model, any_store.profile("ada", model)))
    assert poll() == (["ada"], [])
    any_store.rollback("ada")
    assert poll() == (["ada"], [])
    any_store.set_sites("ben", "hq")
    assert poll() == (["ben"], [])
    any_store.rename("ben", "Benjamin")
    assert poll() == (["Benjamin"], [])
    any_store.enroll("ada", model, get_short_recordings(), mode="replace")
    any_store.delete("benjamin")
    assert poll() == (["ada"], [ada.id, ben.id])
    with pytest.raises(sv.UnknownSpeakerError):
        any_store.load_profile(ada, model)


def test_a_revision_older_than_the_log_gives_everyone(any_store, monkeypatch):
    monkeypatch.setattr(changes, "MAX_LOG_ENTRIES", 2)
    revision = any_store.get_changes().revision
    any_store.delete("ben")
    any_store.set_sites("ada", "hq")
    result = any_store.get_changes(revision)
    assert result.is_complete and result.speakers == any_store.speakers()


def test_budget_updates_are_atomic_across_workers(any_store, location):
    def increment(keys):
        with sv.Store(location) as store:
            for _ in range(15):
                with store.lock_budgets(keys) as budgets:
                    for key in keys:
                        count = budgets[key].count if key in budgets else 0
                        budgets[key] = Budget(count + 1, time.time(), time.time() + 60)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, [["a", "b"], ["b", "a"], ["a"], ["b", "c\0"]]))
    with any_store.lock_budgets(["a", "b", "c\0", "d"]) as budgets:
        assert {key: b.count for key, b in budgets.items()} == {"a": 45, "b": 45, "c\0": 15}


def test_budgets_expire_reset_and_roll_back(any_store, location):
    keys, budget = ["kept", "reset", "expired"], Budget(2.5, 1e9 + 0.125, time.time() + 60)
    with any_store.lock_budgets(keys) as budgets:
        budgets |= {"kept": budget, "reset": budget, "expired": Budget(1, 0, time.time() - 1)}
    with any_store.lock_budgets(keys) as budgets:
        assert budgets.keys() == {"kept", "reset"}
        del budgets["reset"]
    with pytest.raises(ZeroDivisionError), any_store.lock_budgets(keys) as budgets:
        budgets.clear()
        raise ZeroDivisionError
    with sv.Store(location) as restarted, restarted.lock_budgets(keys) as budgets:
        assert budgets == {"kept": budget}
    assert execute_sql(any_store, "SELECT count(*) FROM budgets") == [(1,)]


def test_a_lock_wait_ends_at_the_timeout_and_the_store_recovers(any_store, location):
    with sv.Store(location, timeout_s=0.3) as other:
        with (
            any_store._database.begin(tables.SPEAKERS_LOCK),
            pytest.raises(sv.StoreError, match=r"locked .* 0\.3 s"),
        ):
            other.delete("ada")
        other.delete("ada")
    assert get_names(any_store) == ["ben"]


def test_interrupt_ends_a_lock_wait_but_not_later_calls(any_store, location):
    with sv.Store(location, timeout_s=200) as other:
        with any_store._database.begin(tables.SPEAKERS_LOCK):
            threading.Timer(0.2, other.interrupt).start()
            with pytest.raises(sv.StoreError, match="interrupted"):
                other.delete("ada")
        assert other.delete("ben").name == "ben"
    assert get_names(any_store) == ["ada"]
