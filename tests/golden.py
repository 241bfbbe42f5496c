"""The results that stored speakers give, computed through the documented API alone.

`python -m tests.golden` rewrites the expected values, for a commit that says why users gain.
"""

import json
import shutil
import tempfile
from pathlib import Path

import streamverify as sv

FIXTURES = Path(__file__).parent / "fixtures" / "released"
EXPECTED_PATH = FIXTURES / "expected.json"
VOICES = Path(sv.__file__).parent / "voices"
MODELS = {"default": "default", "paper": "paper", "calibrated": FIXTURES / "calibrated.svm"}
CLIPS = ("ada-test", "ben-enrol", "stranger-test")


def summarize_events(processor, samples):
    """Every decision and lapse, and every tenth score."""
    events = processor.feed(samples) + processor.drain()
    scores = [event for event in events if isinstance(event, sv.Score)][::10]
    others = [event for event in events if isinstance(event, sv.Decision | sv.Lapse)]
    return [
        " ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in row)
        for row in (
            *(("score", e.time_s, e.speaker, e.log_bf, e.speech_s) for e in scores),
            *((getattr(e, "verdict", "lapse"), e.time_s, e.speaker, e.reason) for e in others),
        )
    ]


def compute_results(store, model_name):
    model, results = sv.load_model(MODELS[model_name]), {}
    profiles = store.profiles(model)
    for profile in profiles:
        for clip in CLIPS:
            samples, sample_rate = sv.read_audio(VOICES / f"{clip}.opus")
            verifier = sv.Verifier(model, profile, sample_rate=sample_rate)
            results[f"{profile.name} on {clip}"] = summarize_events(verifier, samples)
    samples, sample_rate = sv.read_audio(VOICES / "conversation.opus")
    listener = sv.Listener(model, profiles, sample_rate=sample_rate)
    return results | {"conversation": summarize_events(listener, samples)}


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        sv.Store(shutil.copy(FIXTURES / "speakers.db", directory)) as store,
    ):
        expected = {name: compute_results(store, name) for name in MODELS}
    EXPECTED_PATH.write_text(json.dumps(expected, indent=1) + "\n")
