"""The life cycle of one request: a stream, a clip or an utterance.

A stream is two coupled state machines, whose transitions are all in the tables below. `State`
follows the audio, and `Outcome` follows what the gateway has been told. The rules:

1. Audio is queued only while the state is OPEN.
2. Only `end` reaches ENDING, where the queued audio is scored and the final threshold applies.
3. `abort` discards the queued audio. From ABORTING on, no accept is sent.
4. An attempt sends exactly one decision. A continuous stream sends any number, and one lapse
   after each accept.
5. Closing sends whatever rule 4 still requires, so no fault leaves a gateway without an answer.

A trigger that a table does not list for the current state is ignored, because a gateway's audio
and the service's own aborts race each other.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from numpy.typing import NDArray

from streamverify.events import END_OF_STREAM, Adapted, Decision, Event, Lapse, Turn
from streamverify.features.grid import STEP_S
from streamverify.service.rate_limiter import RateLimiter
from streamverify.service.requests import VALID_FOR_S, Reply, Request, RequestError, Sink, is_accept


class State(Enum):
    OPEN = auto()
    ENDING = auto()
    ABORTING = auto()
    CLOSED = auto()


class Outcome(Enum):
    PENDING = auto()
    ACCEPTED = auto()  # a continuous stream's accept holds
    DECIDED = auto()  # an attempt has its decision; further audio only serves adaptation


_STATE_TRANSITIONS = {
    State.OPEN: {"end": State.ENDING, "abort": State.ABORTING, "close": State.CLOSED},
    State.ENDING: {"abort": State.ABORTING, "close": State.CLOSED},
    State.ABORTING: {"close": State.CLOSED},
    State.CLOSED: {},
}
_ATTEMPT_TRANSITIONS = {
    Outcome.PENDING: {"accept": Outcome.DECIDED, "failure": Outcome.DECIDED},
    Outcome.DECIDED: {},
}
_CONTINUOUS_TRANSITIONS = {
    Outcome.PENDING: {"accept": Outcome.ACCEPTED, "failure": Outcome.PENDING},
    Outcome.ACCEPTED: {"accept": Outcome.ACCEPTED, "lapse": Outcome.PENDING},
}

_RENEWAL_INTERVAL_S = 0.4 * VALID_FOR_S  # so that one lost renewal does not end an accept
_SEGMENT_S = 0.25  # a long chunk is split, so that the scheduler can interleave other streams

type Samples = NDArray[Any]


@dataclass(slots=True)
class Segment:
    """Consecutive audio that completes at least one scoring step, or precedes a gap or the end."""

    chunks: list[Samples] = field(default_factory=list)
    sample_count: int = 0
    lost_count: int = 0  # of samples, before the chunks
    received_at: float = 0.0
    end_reason: str | None = None  # set on the last segment


class Stream:
    """A transport calls `feed`, `skip`, `end`, `abort` and `wait_closed`; the service, the rest."""

    def __init__(
        self,
        request: Request,
        sample_rate: int,
        sink: Sink,
        rate_limiter: RateLimiter,
        clock: Callable[[], float],
        on_queued: Callable[[], None],
    ) -> None:
        self.request, self.sample_rate = request, sample_rate
        self._sink, self._rate_limiter, self._clock = sink, rate_limiter, clock
        self._on_queued = on_queued
        self.state, self.outcome = State.OPEN, Outcome.PENDING
        self.abort_reason: str | None = None
        self.error: RequestError | None = None
        self.accept: Decision | None = None  # while the outcome is ACCEPTED
        self.was_overruled = False  # rule 3 has replaced an accept
        self.opened_at = self.last_audio_at = clock()
        self.queue: deque[Segment] = deque()
        self._partial = Segment()
        self._step_offset = 0  # samples since the last step boundary
        self._closed = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self.state is State.OPEN

    def feed(self, samples: Samples, received_at: float | None = None) -> None:
        """Queue audio. All chunks of a stream have the same dtype and channel count.

        Raises RequestError if the gateway exceeds its rate limit; the chunk then counts as lost.
        """
        if self.state is not State.OPEN:
            return
        self.last_audio_at = self._clock() if received_at is None else received_at
        try:
            self._rate_limiter.consume_tokens(len(samples) / self.sample_rate, self.last_audio_at)
        except RequestError:
            self.skip(len(samples))
            raise
        self.queue_samples(samples)

    def queue_samples(self, samples: Samples) -> None:
        max_count = int(_SEGMENT_S * self.sample_rate)
        if len(samples) > max_count:
            for start in range(0, len(samples), max_count):
                self.queue_samples(samples[start : start + max_count])
            return
        self._partial.chunks.append(samples)
        self._partial.sample_count += len(samples)
        self._step_offset += len(samples)
        if self._step_offset >= (step_samples := round(STEP_S * self.sample_rate)):
            self._step_offset %= step_samples
            self.queue_segment()

    def skip(self, sample_count: int) -> None:
        """Report lost audio."""
        if self.state is State.OPEN and sample_count:
            if self._partial.chunks:
                self.queue_segment()
            self._partial.lost_count += sample_count
            self._step_offset += sample_count

    def end(self) -> None:
        """Report that the speech has ended."""
        if self._apply_trigger("end"):
            self.queue_segment(END_OF_STREAM)

    def abort(self, reason: str) -> None:
        """Cut the stream short. `reason` is a key of `events.REASONS`."""
        if self._apply_trigger("abort"):
            self.abort_reason, self.last_audio_at = reason, self._clock()
            self.queue.clear()
            self._partial = Segment()
            self.queue_segment(reason)

    def fail(self, error: RequestError, reason: str = "refused") -> None:
        """Send `error` and abort."""
        if self.state in (State.OPEN, State.ENDING):
            self.error = error
            self.send_event(error.to_event(), self._clock())
            self.abort(reason)

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def queue_segment(self, end_reason: str | None = None) -> None:
        segment, self._partial = self._partial, Segment()
        segment.received_at, segment.end_reason = self.last_audio_at, end_reason
        self.queue.append(segment)
        self._on_queued()

    def compute_queued_s(self) -> float:
        return sum(segment.sample_count for segment in self.queue) / self.sample_rate

    def dequeue_audio(self, max_s: float) -> Segment:
        """Remove and join queued segments, up to a gap or about `max_s` of audio."""
        joined, queue = self.queue.popleft(), self.queue
        while queue and not queue[0].lost_count and joined.sample_count < max_s * self.sample_rate:
            segment = queue.popleft()
            joined.chunks += segment.chunks
            joined.sample_count += segment.sample_count
            joined.end_reason = segment.end_reason
        return joined

    def apply_abort(self, decision: Decision) -> Decision:
        """Apply rule 3. A refusal also hides a reject, which would otherwise be a free attempt."""
        if not self.abort_reason:
            return decision
        self.was_overruled |= decision.verdict == "accept"
        speaker = None if self.request.is_continuous else self.request.name
        if self.error:
            return Decision(0.0, speaker, "undecided", 0.0, 0.0, self.abort_reason)
        return replace(decision, speaker=speaker, verdict="undecided", reason=self.abort_reason)

    def send_event(self, event: Event, received_at: float) -> bool:
        """Send `event` unless rule 4 forbids it, and return whether it was sent."""
        if isinstance(event, Decision | Lapse):
            table = _CONTINUOUS_TRANSITIONS if self.request.is_continuous else _ATTEMPT_TRANSITIONS
            trigger = "lapse" if isinstance(event, Lapse) else "failure"
            trigger = "accept" if is_accept(event) else trigger
            if trigger not in table[self.outcome]:
                return False
            assert not (is_accept(event) and self.abort_reason), "apply_abort was not called"
            self.outcome, self.accept = table[self.outcome][trigger], None
            if self.outcome is Outcome.ACCEPTED and isinstance(event, Decision):
                self.accept = event
        elif self.outcome is Outcome.DECIDED and not isinstance(event, Turn | Adapted):
            return False
        self._sink(Reply(self.request, event, received_at))
        return True

    def renew_accept(self, time_s: float, received_at: float) -> None:
        if self.accept is None or self.abort_reason:
            return
        if time_s - self.accept.time_s >= _RENEWAL_INTERVAL_S:
            self.accept = replace(self.accept, time_s=time_s)
            self._sink(Reply(self.request, self.accept, received_at, is_renewal=True))

    def suppress_decision(self) -> None:
        """Abort an attempt that another worker has already answered."""
        self.outcome = Outcome.DECIDED
        self.abort("expired")

    def close(self) -> Decision | None:
        """Apply rule 5, and return the decision if it sent one."""
        if not self._apply_trigger("close"):
            return None
        self.queue.clear()
        self._closed.set()
        reason, now = self.abort_reason or END_OF_STREAM, self._clock()
        if self.accept:
            self.send_event(Lapse(self.accept.time_s, self.accept.speaker, reason), now)
        if self.request.is_continuous:
            return None
        decision = Decision(0.0, self.request.name, "undecided", 0.0, 0.0, reason)
        return decision if self.send_event(decision, now) else None

    def _apply_trigger(self, trigger: str) -> bool:
        next_state = _STATE_TRANSITIONS[self.state].get(trigger)
        self.state = next_state or self.state
        return next_state is not None
