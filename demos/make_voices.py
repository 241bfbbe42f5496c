"""Synthesise the clips of `streamverify demo` or of the tests: make_voices.py demo|tests

Needs `pip install piper-tts huggingface_hub soundfile soxr`. Piper is under the GPL: it is a
tool here, and no dependency of streamverify.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice

ROOT = Path(__file__).parents[1]
RATE = 16_000
ADA, BEN, STRANGER = "en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"

ENROLMENT = (
    "The kettle had just begun to sing when the post arrived. There was a parcel of seeds, a bill "
    "for the roof, and a postcard of a volcano. I put the seeds on the window sill, hid the bill "
    "under a cushion, and read the postcard twice. Outside, the wind was pushing the washing "
    "around the yard, and a thrush was busy in the hedge. It seemed a good day to do very little."
)
DEMO_CLIPS = {
    "ada-enrol": [(ADA, ENROLMENT)],
    "ben-enrol": [(BEN, ENROLMENT)],
    "ada-test": [(ADA, "Good evening, it's only me. Would you turn on the lights in the kitchen?")],
    "stranger-test": [(STRANGER, "Hello, I live here, honestly. Please open up and let me in.")],
    "conversation": [
        (ADA, "Shall we take the early train tomorrow? I would like to see the market open."),
        (BEN, "Only if there is coffee on the way. Last time we stood on that platform for an "
              "hour, and nothing was open, and I could not feel my feet until lunch."),
        (STRANGER, "Excuse me, I could not help overhearing. The early train has been cancelled "
                   "all week, but there is a bus from the square at seven."),
    ],
}  # fmt: skip

# Each test speaker's voice, and the number of sentences in their test recording.
TEST_SPEAKERS = {
    "ada": (ADA, 22),
    "ben": (BEN, 16),
    "cy": ("en_US-norman-medium", 16),
    "di": ("en_US-kristin-medium", 8),
    "stranger": (STRANGER, 10),
}
SENTENCE_PARTS = (
    "The young baker|Our neighbour's cousin|A thoughtful judge|My oldest friend|The ship's cook|"
    "Her music teacher|That cheerful plumber",
    "measured|quickly painted|forgot about|was searching for|photographed|shouted at|brought back",
    "five yellow chairs|a huge jar of honey|the broken engine|some fresh oysters|three wool coats|"
    "an unusual map|the village clock",
    "before the storm began|on Thursday evening|behind the old church|while the children slept|"
    "during the long voyage|as soon as it grew light|without asking anyone",
)


def generate_sentences(count, rng):
    parts = [part.split("|") for part in SENTENCE_PARTS]
    return " ".join(" ".join(map(rng.choice, parts)) + "." for _ in range(count))


def generate_test_clips():
    rng = np.random.default_rng(0)
    return {
        f"{name}-{session}": [(voice, generate_sentences(count, rng))]
        for name, (voice, test_count) in TEST_SPEAKERS.items()
        for session, count in enumerate((7, test_count))
    }


@cache
def load_voice(voice):
    locale, name, quality = voice.split("-")
    stem = f"en/{locale}/{name}/{quality}/{voice}.onnx"
    return PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", stem + e) for e in ("", ".json"))
    )


def synthesize_text(voice, text):
    for sentence in load_voice(voice).synthesize(text):
        # Piper peaks at full scale, which would read as clipping.
        yield 0.5 * soxr.resample(sentence.audio_float_array, sentence.sample_rate, RATE)
        yield np.zeros(RATE // 4)


directory, clips = {
    "demo": (ROOT / "streamverify" / "voices", DEMO_CLIPS),
    "tests": (ROOT / "tests" / "voices", generate_test_clips()),
}[sys.argv[1]]
for clip, script in clips.items():
    samples = np.concatenate([part for line in script for part in synthesize_text(*line)])
    soundfile.write(directory / f"{clip}.opus", samples, RATE, "OPUS", format="OGG")
