"""Enrolment from chunks of audio, with progress and advice while the person is still talking."""

from typing import NamedTuple

import numpy as np

from streamverify.audio.decoder import AudioInput, Encoding, InputDecoder
from streamverify.audio.quality import ADVICE, measure_quality
from streamverify.common.arrays import Floats
from streamverify.common.names import validate_name
from streamverify.errors import EnrollmentError
from streamverify.features.grid import BLOCK_S
from streamverify.model.enrollment import MAX_SPEECH_S, MIN_SPEECH_S, Audio, EnrollmentRecorder
from streamverify.model.model import Model
from streamverify.model.profile import Profile
from streamverify.model.repetition import remove_repetitions

_QUALITY_WINDOW_S, _QUALITY_INTERVAL_S = 3.0, 0.5
_LEVEL_CAUSES = ("quiet", "noisy")  # a partial window may hold no speech yet


class EnrollmentProgress(NamedTuple):
    speech_s: float
    fraction: float  # of `target_s`, at most 1
    is_complete: bool  # `target_s` or the recording's limit has been reached
    advice: str  # the worst fault of the last few seconds and its remedy, or an empty string


class EnrollmentStream:
    """Gathers `target_s` of speech. More may be fed, and `finish` also takes less.

    >>> import streamverify as sv
    >>> samples, sample_rate = sv.read_audio(VOICES / "ada-enrol.opus")
    >>> model = sv.load_model("default")
    >>> enrollment = sv.EnrollmentStream(model, sample_rate=sample_rate, target_s=10)
    >>> for chunk in np.array_split(samples, 100):
    ...     if enrollment.feed(chunk).is_complete:
    ...         break
    >>> round(enrollment.finish().speech_s)
    10
    """

    def __init__(
        self,
        model: Model,
        *,
        sample_rate: int,
        name: str = "claimant",
        target_s: float = 20.0,
        encoding: Encoding = "pcm16",
    ) -> None:
        if not MIN_SPEECH_S <= target_s <= MAX_SPEECH_S:
            raise EnrollmentError(
                f"target_s must be {MIN_SPEECH_S:g} to {MAX_SPEECH_S:g}, got {target_s!r}"
            )
        self.model, self.name, self.target_s = model, validate_name(name), target_s
        self.sample_rate, self.encoding = sample_rate, encoding
        self.reset()

    def reset(self) -> None:
        """Discard the recording."""
        self._recorder = EnrollmentRecorder(self.model.detector, self.sample_rate)
        self._decoder = InputDecoder(self.sample_rate, self.encoding)
        self._recent = np.empty(0, np.float32)
        self._unmeasured_count = 0
        self._repeated_s = 0.0
        self.progress = EnrollmentProgress(0.0, 0.0, False, "")

    def feed(self, samples: AudioInput) -> EnrollmentProgress:
        """Take any number of samples: an array, mono or channels last, or bytes in `encoding`."""
        mono = self._decoder.decode(samples)
        self._recorder.feed(mono)
        # Repetition is costly to find, so it is subtracted only when the target seems reached.
        if not self.progress.is_complete and self._speech_s >= self.target_s:
            self._repeated_s = self._measure_repeated_s()
        fraction = min(self._speech_s / self.target_s, 1.0)
        is_complete = fraction == 1 or self._recorder.is_full
        advice = self._update_advice(mono)
        self.progress = EnrollmentProgress(self._speech_s, fraction, is_complete, advice)
        return self.progress

    def get_audio(self) -> Audio:
        """The recording so far, as `Store.enroll` takes it."""
        return self._recorder.get_audio()

    def finish(self, *, force: bool = False) -> Profile:
        """The profile. After an EnrollmentError the recording is kept, so more can be fed.

        `force` takes a recording that does not seem to be of one speaker.
        """
        return self.model.enroll_recordings([self.get_audio()], name=self.name, force=force)

    @property
    def _speech_s(self) -> float:
        return round(self._recorder.speech_s - self._repeated_s, 2)

    def _measure_repeated_s(self) -> float:
        audio = self.get_audio()
        speech = self.model.find_speech(audio)
        (distinct,) = remove_repetitions([audio], [speech])
        return BLOCK_S * (len(speech.blocks) - len(distinct.blocks))

    def _update_advice(self, samples: Floats) -> str:
        window_size = round(_QUALITY_WINDOW_S * self.sample_rate)
        self._recent = np.concatenate([self._recent, samples[-window_size:]])[-window_size:]
        self._unmeasured_count += samples.size
        if self._unmeasured_count < _QUALITY_INTERVAL_S * self.sample_rate:
            return self.progress.advice
        self._unmeasured_count = 0
        causes = measure_quality(self._recent, self.sample_rate).causes
        is_partial = self._recent.size < window_size
        return next((ADVICE[c] for c in causes if not (is_partial and c in _LEVEL_CAUSES)), "")
