"""One attempt to identify a speaker who claims no name."""

from streamverify.audio.decoder import Encoding
from streamverify.engine.adaptation import Adaptation
from streamverify.engine.budget import FalseAcceptBudget
from streamverify.engine.gallery import Profiles, convert_to_gallery
from streamverify.engine.processor import Snapshot
from streamverify.engine.single_attempt import SingleAttemptProcessor
from streamverify.engine.turn import TurnScorer
from streamverify.events import Decision, Event, Turn
from streamverify.features.blocks import Steps
from streamverify.features.grid import compute_step_end_s
from streamverify.model.model import Model


class Identifier(SingleAttemptProcessor):
    """A Verifier for a gallery: it scores one turn, and decides once."""

    def __init__(
        self,
        model: Model,
        profiles: Profiles,
        *,
        sample_rate: int,
        false_accept: float = 0.01,
        adapt: bool = False,
        timeout_s: float | None = None,
        pause_s: float | None = None,
        encoding: Encoding = "pcm16",
    ) -> None:
        self.gallery = convert_to_gallery(model, profiles)
        super().__init__(model, sample_rate, false_accept, adapt, encoding, timeout_s, pause_s)

    def reset(self) -> None:
        super().reset()
        self.turn: Turn | None = None
        self._start_turn()

    def update(self, profiles: Profiles) -> list[Event]:
        """Change who is known. An open attempt restarts if it could name someone who is not."""
        self.gallery = convert_to_gallery(self.model, profiles)
        is_current = self._turn.gallery.enrollments <= self.gallery.enrollments
        if self.decision is None and not (self._turn.block_count and is_current):
            self._start_turn()
        return []

    def get_snapshot(self) -> Snapshot | None:
        attempt = self._turn.best_attempt
        return Snapshot.from_attempt(attempt) if attempt else None

    @property
    def _block_count(self) -> int:
        return self._turn.block_count

    def _start_turn(self) -> None:
        budget = FalseAcceptBudget(self.false_accept)
        self._turn = TurnScorer(
            self.model, self.gallery, budget, adapt=self.adapt, segment_search=False
        )

    def _process(self, steps: Steps) -> list[Event]:
        events: list[Event] = []
        for step in steps.split():
            if not len(step.blocks):
                continue
            step_events = self._turn.feed(step)
            if not self._turn.may_accept:  # the speech still counts for the turn's probability
                continue
            events += step_events
            if step_events and isinstance(step_events[-1], Decision):
                self.decision = step_events[-1]
            elif self._turn.is_search_exhausted:
                events += self._decide(compute_step_end_s(step.first_index), is_final=True)
        return events

    def _decide(self, time_s: float, is_final: bool) -> list[Event]:
        accepts = self._turn.conclude(time_s) if is_final else []
        self.decision = accepts[0] if accepts else self._turn.create_decision(time_s)
        self._turn.may_accept = bool(self.decision)
        return [self.decision]

    def _conclude(self, reason: str) -> list[Event]:
        events = super()._conclude(reason)
        if self._turn.block_count:
            self.turn = self._turn.create_turn(self.time_s)
            events.append(self.turn)
        return events

    def _compute_adaptations(self) -> list[Adaptation]:
        return self._turn.compute_adaptations()

    def _summarize(self) -> Decision:
        assert self.decision is not None
        return self.decision
