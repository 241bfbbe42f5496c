import numpy as np
import pytest

import streamverify as sv
from tests.support import (
    RATE,
    create_silence,
    get_enrollment_audio,
    get_voice,
    read_real_session,
    verify,
)


def collect_adaptations(model, profile, *parts, adapt=True):
    verifier = sv.Verifier(model, profile, sample_rate=RATE, adapt=adapt)
    verifier.feed(np.concatenate(parts))
    verifier.finish()
    return verifier.take_adaptations()


def test_adaptation_raises_the_score_of_later_speech_and_rolls_back(model, store):
    store.enroll("ada", model, [(read_real_session(5536, 0)[: 25 * RATE], RATE)], mode="replace")
    before, session = store.profile("ada", model), read_real_session(5536, 1)
    earlier, later = session[: 15 * RATE], session[60 * RATE : 64 * RATE]
    assert collect_adaptations(model, before, earlier, adapt=False) == []
    (adaptation,) = collect_adaptations(model, before, earlier)
    store.adapt(adaptation)
    assert store.speakers()[0].adapted_s == pytest.approx(adaptation.speech_s)
    assert (
        verify(model, store.profile("ada", model), later).log_bf
        > verify(model, before, later).log_bf
    )
    store.rollback("ada")
    assert store.profile("ada", model).to_bytes() == before.to_bytes()


@pytest.mark.parametrize("impostor_s", [1, 3, 20])
def test_nothing_after_a_change_of_speaker_is_taken(model, profiles, impostor_s):
    own_s = verify(model, profiles["ada"], get_voice("ada", 15)).speech_s
    (adaptation,) = collect_adaptations(
        model, profiles["ada"], get_voice("ada", 15), get_voice("stranger", impostor_s, 1)
    )
    assert own_s / 2 < adaptation.speech_s <= own_s


def test_the_original_enrolment_must_agree(model, profiles):
    (foreign,) = collect_adaptations(model, profiles["ben"], get_voice("ben", 30))
    drifted = profiles["ada"].with_adaptation(foreign.increments)
    assert verify(model, drifted, get_voice("ben", 20)).verdict == "accept"
    assert collect_adaptations(model, drifted, get_voice("ben", 20)) == []


def test_more_of_the_same_speech_makes_nobody_easier_to_accept(model, profiles):
    enrolled = profiles["ada"]
    (adaptation,) = collect_adaptations(model, enrolled, get_enrollment_audio("ada"))
    adapted = enrolled.with_adaptation(adaptation.increments)
    assert adapted.speaker_models["wide"].adapted_fraction == pytest.approx(0.5, abs=0.1)
    for who in ("ben", "cy", "di", "stranger"):
        assert (
            verify(model, adapted, get_voice(who)).log_bf
            < verify(model, enrolled, get_voice(who)).log_bf
        )


def test_adaptation_is_capped_at_the_enrolments_length(model, profiles):
    profile = profiles["ada"]
    (adaptation,) = collect_adaptations(model, profile, get_voice("ada", 20))
    for _ in range(20):
        profile = profile.with_adaptation(adaptation.increments)
    assert profile.adapted_s == pytest.approx(profile.speech_s)


def test_a_speaker_enrolled_anew_takes_no_stale_adaptation(model, store):
    (adaptation,) = collect_adaptations(model, store.profile("ada", model), get_voice("ada", 15))
    store.enroll("ada", model, [(get_enrollment_audio("di"), RATE)], mode="replace")
    assert store.adapt(adaptation) is None
    assert store.profile("ada", model).adapted_s == 0


def test_a_listener_adapts_when_an_acceptance_ends(model, profiles):
    listener = sv.Listener(model, profiles, sample_rate=RATE, adapt=True)
    listener.feed(get_voice("ada", 15))
    assert listener.take_adaptations() == []
    listener.feed(create_silence(6))
    assert [adaptation.profile.name for adaptation in listener.take_adaptations()] == ["ada"]
