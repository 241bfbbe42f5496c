"""The errors that streamverify raises on purpose. Each message says what to do next."""

from collections.abc import Sequence


class StreamVerifyError(Exception):
    """The root of every expected failure."""


class AudioError(StreamVerifyError):
    """Audio cannot be read or is outside the stated limits."""


class EnrollmentError(StreamVerifyError):
    """A recording is readable but holds too little speech to enrol."""


class ModelError(StreamVerifyError):
    """A model or profile is damaged, foreign, too new, or unfit for the request."""


class StoreError(StreamVerifyError):
    """The store or an export cannot be read or written."""


class UnknownSpeakerError(StoreError):
    """No speaker of that name is enrolled. The message itself gives away no other name."""

    def __init__(self, message: str, near_names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.near_names = near_names


class DataError(StreamVerifyError):
    """A corpus, manifest, trial list or score file is malformed or too small."""
