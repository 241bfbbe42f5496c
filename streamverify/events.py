"""What a stream reports. The same events reach Python, `--json` and MQTT."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple

Verdict = Literal["accept", "reject", "undecided"]

END_OF_STREAM = "end_of_stream"  # the one way to end that does not cut a stream short
REASONS = {
    "match": "the evidence reached the accept threshold",
    "mismatch": "the evidence fell to the reject threshold",
    "no_speech": "no speech was heard",
    "too_little_speech": "there was too little speech to judge",
    "inconclusive": "the evidence stayed between the two thresholds",
    "ambiguous": "two enrolled speakers fit about equally well",
    "uncalibrated": "this model has no calibration, so it scores but does not decide",
    "out_of_range": "the recording conditions are outside the calibrated range",
    "speaker_change": "somebody else seems to be speaking",
    "silence": "nobody has spoken for a while",
    "gap": "too much audio was lost",
    END_OF_STREAM: "the stream ended",
    "timeout": "the attempt reached its time limit",
    "refused": "the service refused the request; an error event says why",
    "removed": "the speaker was deleted or enrolled anew",
    "expired": "the stream stopped arriving",
    "shed": "the service was overloaded and dropped the stream",
    "shutdown": "the service stopped before the stream ended",
}


class Candidate(NamedTuple):
    speaker: str
    log_bf: float


@dataclass(frozen=True, slots=True)
class Event:
    event: ClassVar[str]
    time_s: float  # position in the stream
    speaker: str | None  # None for nobody known

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        values: dict[str, Any] = {"event": self.event}
        values |= {field.name: getattr(self, field.name) for field in fields(self)}
        if "candidates" in values:
            values["candidates"] = [candidate._asdict() for candidate in values["candidates"]]
        return values


@dataclass(frozen=True, slots=True)
class Score(Event):
    """The evidence so far for `speaker`. It is no acceptance, however high."""

    event: ClassVar[str] = "score"
    log_bf: float  # calibrated, natural log; positive favours the speaker
    raw_log_bf: float  # the GMM's running sum
    speech_s: float
    candidates: tuple[Candidate, ...] = ()  # best first, when identifying


@dataclass(frozen=True, slots=True)
class Decision(Event):
    event: ClassVar[str] = "decision"
    verdict: Verdict
    log_bf: float
    speech_s: float
    reason: str  # a key of REASONS
    candidates: tuple[Candidate, ...] = ()

    def __bool__(self) -> bool:
        """True only for an accept, so that `if verifier.finish():` admits nobody else."""
        return self.verdict == "accept"


@dataclass(frozen=True, slots=True)
class Lapse(Event):
    """`speaker` was accepted, and no longer is."""

    event: ClassVar[str] = "lapse"
    reason: str


@dataclass(frozen=True, slots=True)
class Turn(Event):
    """One speaker's turn has ended. `speaker` is the most probable one, and is no acceptance."""

    event: ClassVar[str] = "turn"
    start_s: float
    end_s: float
    probability: float  # of `speaker`; if that is None, of a speaker who is not enrolled
    verified: bool  # whether `speaker` was accepted in this turn


@dataclass(frozen=True, slots=True)
class Adapted(Event):
    """`speech_s` of accepted speech went into the stored profile."""

    event: ClassVar[str] = "adapted"
    speech_s: float


@dataclass(frozen=True, slots=True)
class Gap(Event):
    """`lost_s` of audio, ending at `time_s`, never arrived."""

    event: ClassVar[str] = "gap"
    lost_s: float


@dataclass(frozen=True, slots=True)
class Error(Event):
    """A request failed."""

    event: ClassVar[str] = "error"
    reason: str
    message: str
