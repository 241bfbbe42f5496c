"""One speaker's enrolment and recent results, and what would improve them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streamverify.audio.quality import Quality, measure_quality
from streamverify.features.band import Band
from streamverify.model.enrollment import GOOD_SPEECH_S
from streamverify.model.model import Model
from streamverify.store import CAUSES, HistoryRecord, Speaker, Store, UnusableSpeakerError

HISTORY_RECORD_COUNT = 100
_MIN_ATTEMPTS_FOR_ADVICE = 3  # at one gateway
_SHORT_ATTEMPT_S = 1.5
_UNSCORED_REASONS = ("refused", "shed", "expired", "removed", "shutdown")


@dataclass(frozen=True, slots=True)
class SpeakerInspection:
    speaker: Speaker
    band: Band | None  # None if the model has no profile of the speaker
    adapted_s: float  # under this model
    recordings: list[Quality]
    history: list[HistoryRecord]  # oldest first
    advice: list[str]


def inspect_speaker(store: Store, speaker: Speaker, model: Model) -> SpeakerInspection:
    band: Band | None = None
    adapted_s, recordings, advice = 0.0, [], []
    try:
        profile = store.load_profile(speaker, model)
        band, adapted_s = "wide" if "wide" in profile.bands else "narrow", profile.adapted_s
        if model.get_missing_scorers(profile):
            advice.append("Enrol again: without audio, this model's best encoder cannot be used.")
        recordings = [
            measure_quality(audio.samples, audio.sample_rate)
            for audio in store.load_recordings(speaker.name)
        ]
    except UnusableSpeakerError as error:
        advice.append(f"The enrolment must be replaced: {error}.")

    if speaker.speech_s < GOOD_SPEECH_S:
        advice.append(f"Add more speech: {GOOD_SPEECH_S:g} s or more works much better.")
    advice += [
        f"Replace the enrolment, because recording {number} is {quality.advice}."
        for number, quality in enumerate(recordings, 1)
        if quality.advice
    ]
    if band == "narrow" and "wide" in model.band_models:
        advice.append("Unless they only speak by telephone, add a recording at 16 kHz or more.")
    if len(recordings) == 1:
        advice.append("Add a recording from another day: one session misses how a voice varies.")
    history = list(store.read_history(speaker=speaker.name, limit=HISTORY_RECORD_COUNT))
    advice = [*_advise_on_history(history), *advice]
    return SpeakerInspection(speaker, band, adapted_s, recordings, history, advice)


def _advise_on_history(history: Sequence[HistoryRecord]) -> Iterator[str]:
    attempts_by_gateway: defaultdict[str | None, list[HistoryRecord]] = defaultdict(list)
    for record in history:
        if record.cause or record.reason not in _UNSCORED_REASONS:
            attempts_by_gateway[record.gateway].append(record)
    for gateway, attempts in attempts_by_gateway.items():
        failures = [record for record in attempts if record.verdict != "accept"]
        if 2 * len(failures) <= len(attempts):
            continue
        prefix = f"At {gateway}, {len(failures)} of {len(attempts)} attempts failed"
        [(cause, _)] = Counter(record.cause for record in failures).most_common(1)
        short_count = sum((record.speech_s or 0) < _SHORT_ATTEMPT_S for record in failures)
        undecided_count = sum(record.verdict == "undecided" for record in failures)
        if cause:
            yield f"{prefix}: {CAUSES.get(cause, cause)}."
        elif len(failures) < _MIN_ATTEMPTS_FOR_ADVICE:
            continue
        elif 2 * min(short_count, undecided_count) > len(failures):
            yield f"{prefix}, most with under {_SHORT_ATTEMPT_S:g} s of speech: speak for longer."
        else:
            yield f"{prefix}. If they were this speaker's, add a recording made at that gateway."
