"""Deciding whether recordings are fit to enrol: enough distinct speech, all of one speaker."""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamverify.audio.quality import measure_quality
from streamverify.common.arrays import Bools
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.errors import EnrollmentError
from streamverify.features.blocks import Blocks, Steps
from streamverify.features.grid import BLOCK_S, STEP_S
from streamverify.model import enrollment
from streamverify.model.enrollment import GOOD_SPEECH_S, Audio, TrimmedAudio
from streamverify.model.mismatch import (
    SecondSpeaker,
    detect_mismatch,
    find_mismatched_recordings,
    find_second_speaker,
)
from streamverify.model.repetition import remove_repetitions

if TYPE_CHECKING:
    from streamverify.model.model import Model

_SYLLABLE_STEPS = 3
_MIN_REPORTED_REPETITION_S = 1.0
_MAX_LISTED_SPANS = 6

_log = logging.getLogger(__name__)


class Span(NamedTuple):
    recording_index: int
    start_s: float
    end_s: float


class SpeakerMismatchError(EnrollmentError):
    """The recordings are not all of one speaker. `spans` are where the other one speaks."""

    def __init__(self, cause: str, spans: Sequence[Span], labels: Sequence[str]) -> None:
        super().__init__(cause, spans, labels)
        self.cause, self.spans, self.labels = cause, spans, labels

    def relocate(
        self, recordings: Sequence[Audio], labels: Sequence[str] = ()
    ) -> SpeakerMismatchError:
        """The same error, with its times moved to the originals of the trimmed `recordings`."""
        offsets_s = [a.start_s if isinstance(a, TrimmedAudio) else 0.0 for a in recordings]
        spans = [Span(i, start + offsets_s[i], end + offsets_s[i]) for i, start, end in self.spans]
        return SpeakerMismatchError(self.cause, spans, labels or self.labels)

    def __str__(self) -> str:
        locations = [
            f"{self.labels[index]} at "
            + ", ".join(f"{s.start_s:.1f}-{s.end_s:.1f} s" for s in spans)
            for index, spans in groupby(self.spans[:_MAX_LISTED_SPANS], lambda s: s.recording_index)
        ]
        omitted_count = len(self.spans) - _MAX_LISTED_SPANS
        suffix = f", and {omitted_count} more times" if omitted_count > 0 else ""
        return f"{self.cause} in {'; '.join(locations)}{suffix}"


def select_speech(
    model: Model, recordings: Sequence[Audio], accepted_before: Sequence[Audio], force: bool
) -> list[Blocks]:
    """The speech to enrol from each recording, or an EnrollmentError.

    What is left out depends on the audio alone, so that a rebuild gives the same profile.
    """
    old, new = (list(map(model.find_speech, group)) for group in (accepted_before, recordings))
    speech, first_new = remove_repetitions([*accepted_before, *recordings], old + new), len(old)
    repeated_s = _measure_speech_s(new) - _measure_speech_s(speech[first_new:])
    if recordings or not accepted_before:
        # A copy of the stored audio is harmless, so it is no reason to refuse.
        distinct = remove_repetitions(recordings, new) if old else speech
        _require_speech(recordings, distinct, repeated_s)
    suspects = [find_second_speaker(model, steps.blocks) for steps in speech]
    if not force:
        _require_one_speaker(model, recordings, speech[first_new:], suspects[first_new:], old)
    parts = [
        _remove_doubtful_speech(model, s.blocks, x) for s, x in zip(speech, suspects, strict=True)
    ]
    if repeated_s >= _MIN_REPORTED_REPETITION_S:
        _log.warning("%.1f s of the speech copies earlier audio, and is not used", repeated_s)
    if doubtful_count := sum(len(s.blocks) for s in speech[first_new:]) - sum(
        map(len, parts[first_new:])
    ):
        _log.info(
            "%.1f s of the speech may be another voice, and is not used", doubtful_count * BLOCK_S
        )
    return parts


def _measure_speech_s(speech: Sequence[Steps]) -> float:
    return BLOCK_S * sum(len(steps.blocks) for steps in speech)


def _require_speech(
    recordings: Sequence[Audio], speech: Sequence[Steps], repeated_s: float
) -> None:
    """Refuse an enrolment without MIN_SPEECH_S of speech in runs of a syllable or more."""
    runs = (list(run) for steps in speech for on, run in groupby(steps.block_counts, bool) if on)
    speech_s = BLOCK_S * sum(sum(run) for run in runs if len(run) >= _SYLLABLE_STEPS)
    if speech_s >= enrollment.MIN_SPEECH_S:
        return
    if all(measure_quality(*audio).is_silent for audio in recordings):
        raise EnrollmentError("the recording is silent; check the microphone or the file")
    is_looped = repeated_s >= _MIN_REPORTED_REPETITION_S
    if speech_s < 0.5 and not is_looped:
        raise EnrollmentError("the recording has sound but no speech; record someone talking")
    copies = f" and {repeated_s:.1f} s of copies of it" if is_looped else ""
    raise EnrollmentError(
        f"the recording has only {speech_s:.1f} s of speech{copies}; enrolment needs "
        f"{enrollment.MIN_SPEECH_S:g} s, and works well from {GOOD_SPEECH_S:g} s"
    )


def _require_one_speaker(
    model: Model,
    recordings: Sequence[Audio],
    speech: Sequence[Steps],
    suspects: Sequence[SecondSpeaker],
    enrolled: Sequence[Steps],
) -> None:
    def create_error(cause: str, masks: dict[int, Bools]) -> SpeakerMismatchError:
        spans = [span for i, mask in masks.items() for span in _find_spans(i, speech[i], mask)]
        labels = [f"recording {index + 1}" for index in range(len(recordings))]
        error = SpeakerMismatchError(cause, spans, labels if labels[1:] else ["the recording"])
        return error.relocate(recordings)

    for index, suspect in enumerate(suspects):
        if suspect.score >= model.parameters.conversation.second_voice_threshold:
            raise create_error("a second voice speaks", {index: suspect.mask})
    parts = {i: s.blocks for i, s in enumerate(speech) if len(s.blocks) >= MIN_ACCEPT_BLOCKS}
    masks = {index: np.ones(len(blocks), bool) for index, blocks in parts.items()}
    if indices := find_mismatched_recordings(model, parts):
        cause = "the recordings are of different speakers, and the second speaks"
        raise create_error(cause, {index: masks[index] for index in indices})
    reference = [steps.blocks for steps in enrolled]
    if reference and parts and detect_mismatch(model, reference, list(parts.values())):
        raise create_error("a voice that does not match the enrolled speaker speaks", masks)


def _remove_doubtful_speech(model: Model, blocks: Blocks, suspect: SecondSpeaker) -> Blocks:
    """Speech past the threshold for a refusal stays, because only `force` gets it this far."""
    parameters, remainder = model.parameters.conversation, blocks[~suspect.mask]
    is_doubtful = (
        parameters.doubtful_voice_threshold <= suspect.score < parameters.second_voice_threshold
    )
    is_enough = len(remainder) * BLOCK_S >= enrollment.MIN_SPEECH_S
    return remainder if is_doubtful and is_enough else blocks


def _find_spans(index: int, speech: Steps, mask: Bools) -> list[Span]:
    """Each run of `mask`, which has a flag for each block."""
    starts_s = STEP_S * np.arange(len(speech.block_counts)).repeat(speech.block_counts)
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [Span(index, float(starts_s[a]), float(starts_s[b - 1] + STEP_S)) for a, b in edges]
