"""How a Listener uses a pretrained encoder, with a stand-in whose verdict each test sets."""

import numpy as np
import pytest

import streamverify as sv
from tests.conversation import replace_conversation
from tests.support import RATE, filter_events, flatten_event, get_enrollment_audio, get_voice
from tests.tiny_encoder import add_tiny_encoder


def run_listener(model, names, samples, chunk_count=1):
    profiles = [model.enroll(get_enrollment_audio(name), RATE, name=name) for name in names]
    listener = sv.Listener(model, profiles, sample_rate=RATE)
    events = [e for chunk in np.array_split(samples, chunk_count) for e in listener.feed(chunk)]
    return events + listener.drain()


@pytest.fixture(scope="module")
def two_voices():
    return np.concatenate([get_voice("cy", 5), get_voice("ben", 4)])


@pytest.mark.parametrize("accept", [6.0, 999.0])
@pytest.mark.parametrize(("bias", "turn_count"), [(0, 2), (99, 1)])
def test_the_encoder_confirms_or_vetoes_a_change(
    model, tmp_path, two_voices, accept, bias, turn_count
):
    model = add_tiny_encoder(model, tmp_path, accept, bias=bias, score=0)
    turns = filter_events(sv.Turn, run_listener(model, ["cy"], two_voices))
    assert len(turns) == turn_count
    assert turns[0].verified == (accept == 6)


def test_the_encoder_ends_an_acceptance_that_no_boundary_ends(model, tmp_path):
    model = replace_conversation(model, min_change_score=99)
    samples = np.concatenate([get_voice("cy", 6), get_voice("ben", 10)])
    events = run_listener(add_tiny_encoder(model, tmp_path), ["cy"], samples)
    (lapse,) = filter_events(sv.Lapse, events)
    assert lapse.reason == "speaker_change" and 6 < lapse.time_s < 11


def test_a_turn_is_named_by_an_embedding_of_exactly_its_speech(model, tmp_path, two_voices):
    model = add_tiny_encoder(model, tmp_path, accept=999.0)
    events = run_listener(model, ["ben", "cy"], two_voices)
    end_s = filter_events(sv.Turn, events)[0].end_s
    alone = run_listener(model, ["ben", "cy"], two_voices[: round(end_s * RATE)])
    first, expected = (filter_events(sv.Decision, each)[0] for each in (events, alone))
    assert dict(first.candidates) == pytest.approx(dict(expected.candidates), abs=0.01)


def test_chunking_changes_nothing(model, tmp_path, two_voices):
    model, names = add_tiny_encoder(model, tmp_path), ["ada", "ben", "cy", "di"]
    whole, chunked = (run_listener(model, names, two_voices, count) for count in (1, 333))
    assert [turn.speaker for turn in filter_events(sv.Turn, whole)] == ["cy", "ben"]
    for event, expected in zip(chunked, whole, strict=True):
        assert flatten_event(event) == pytest.approx(flatten_event(expected), abs=1e-3)
