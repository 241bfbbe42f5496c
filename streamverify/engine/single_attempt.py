"""The life cycle of a stream that gets exactly one decision.

The decision comes at the first of these:
- the sequential test decides;
- a pause of `pause_s`, or the end of the stream: the final decision, at the lower threshold;
- `timeout_s`, or a stream that is cut short: `undecided`, with that reason.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from streamverify.audio.decoder import Encoding
from streamverify.common.arrays import Floats
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.engine.adaptation import AFTER_ACCEPT_S, Adaptation
from streamverify.engine.processor import StreamProcessor
from streamverify.errors import StreamVerifyError
from streamverify.events import END_OF_STREAM, Decision, Event
from streamverify.features.blocks import Steps
from streamverify.features.grid import compute_step_end_s
from streamverify.model.model import Model

_SHORT_SPEECH_PAUSE_FACTOR = 3  # speech too short to decide on is more likely to be continued


class SingleAttemptProcessor(StreamProcessor):
    def __init__(
        self,
        model: Model,
        sample_rate: int,
        false_accept: float,
        adapt: bool,
        encoding: Encoding,
        timeout_s: float | None,
        pause_s: float | None,
    ) -> None:
        for name, value in {"timeout_s": timeout_s, "pause_s": pause_s}.items():
            if value is not None and not value > 0:
                raise StreamVerifyError(f"{name} must be positive or None, got {value!r}")
        self.timeout_s, self.pause_s = timeout_s, pause_s
        super().__init__(model, sample_rate, false_accept, adapt, encoding)

    def reset(self) -> None:
        super().reset()
        self.decision: Decision | None = None
        self._last_speech_s = 0.0
        self._has_paused = self._has_timed_out = False

    @property
    def is_done(self) -> bool:
        if self.decision is None:
            return False
        is_adapting = self.adapt and self.decision.verdict == "accept" and not self._has_paused
        return not is_adapting or self.time_s >= self.decision.time_s + AFTER_ACCEPT_S

    def skip(self, n_samples: int) -> list[Event]:
        # Feeding nothing applies the timeout.
        return [] if self._has_timed_out else super().skip(n_samples) + self.feed(b"")

    @property
    @abstractmethod
    def _block_count(self) -> int:
        """Of the speech scored so far."""

    @abstractmethod
    def _decide(self, time_s: float, is_final: bool) -> list[Event]:
        """Set `decision`, and return it with any other last event."""

    @abstractmethod
    def _compute_adaptations(self) -> list[Adaptation]: ...

    def _process_samples(self, samples: Floats) -> list[Event]:
        if self.timeout_s in (None, math.inf) or (
            self.decision is not None and not self._has_timed_out
        ):
            return super()._process_samples(samples)
        return self._process_until_timeout(samples)

    def _process_until_timeout(self, samples: Floats) -> list[Event]:
        if self._has_timed_out or self.timeout_s is None:
            return []
        limit = round(self.timeout_s * self.sample_rate)
        remaining_count = max(limit - self._front_end.sample_count, 0)
        events = super()._process_samples(samples[:remaining_count])
        if samples.size < remaining_count:
            return events
        if self.decision is not None:
            return events + super()._process_samples(samples[remaining_count:])
        self._has_timed_out = True
        events += self._process_all(self._front_end.finish())
        return events + self._end_attempt(self.time_s, "timeout")

    def _process_all(self, batches: Iterable[Steps]) -> list[Event]:
        if self.pause_s is None:
            return super()._process_all(batches)
        return self._process_until_pause(batches, self.pause_s)

    def _process_until_pause(self, batches: Iterable[Steps], pause_s: float) -> list[Event]:
        events = []
        for step in (step for steps in batches for step in steps.split()):
            events += self._process(step)
            time_s = compute_step_end_s(step.first_index)
            if len(step.blocks):
                self._last_speech_s = time_s
            factor = _SHORT_SPEECH_PAUSE_FACTOR if self._block_count < MIN_ACCEPT_BLOCKS else 1
            if self._block_count and round(time_s - self._last_speech_s, 6) >= factor * pause_s:
                self._has_paused = True
                events += self._end_attempt(time_s, END_OF_STREAM)
        return events

    def _end_attempt(self, time_s: float, reason: str) -> list[Event]:
        if self.decision is not None:
            return []
        events = self._decide(time_s, is_final=reason == END_OF_STREAM)
        decision = next(event for event in events if isinstance(event, Decision))
        if reason != END_OF_STREAM and decision.verdict == "undecided":
            self.decision = events[events.index(decision)] = replace(decision, reason=reason)
        return events

    def _conclude(self, reason: str) -> list[Event]:
        events = self._end_attempt(self.time_s, reason)
        if self.adapt and self.decision:
            self._adaptations += self._compute_adaptations()
        return events
