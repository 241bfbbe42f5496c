"""Which enrolled speaker is talking now, continuously."""

from streamverify.audio.decoder import Encoding
from streamverify.engine.budget import FalseAcceptBudget
from streamverify.engine.gallery import Profiles, convert_to_gallery
from streamverify.engine.processor import Snapshot, StreamProcessor
from streamverify.engine.turn import TurnScorer
from streamverify.events import END_OF_STREAM, Decision, Event, Lapse
from streamverify.features.blocks import Steps
from streamverify.features.grid import compute_step_end_s
from streamverify.model.model import Model

SILENCE_LAPSE_S = 5.0
GAP_LAPSE_S = 1.0  # of lost audio: long enough to hide a speaker change
_TURN_PAUSE_S = 1.5  # ends a turn in which nobody was accepted


class Listener(StreamProcessor):
    """Names whoever of `profiles` is talking. Acceptances begin and lapse; memory stays fixed.

    A stranger who talks for 30 s is accepted at no more than the rate `false_accept`.
    A `Turn` follows each speaker turn, with its most probable speaker, which is no acceptance.
    `finish()` returns the acceptance that held at the end, or else a decision for nobody.

    >>> import streamverify as sv
    >>> model = sv.load_model("default")
    >>> profile = model.enroll(*sv.read_audio(VOICES / "ada-enrol.opus"), name="ada")
    >>> samples, sample_rate = sv.read_audio(VOICES / "ada-test.opus")
    >>> listener = sv.Listener(model, [profile], sample_rate=sample_rate)
    >>> [event.speaker for event in listener.feed(samples) if isinstance(event, sv.Decision)]
    ['ada']
    >>> [event.speaker for event in listener.drain() if isinstance(event, sv.Turn)]
    ['ada']
    """

    def __init__(
        self,
        model: Model,
        profiles: Profiles,
        *,
        sample_rate: int,
        false_accept: float = 0.01,
        adapt: bool = False,
        encoding: Encoding = "pcm16",
    ) -> None:
        self.gallery = convert_to_gallery(model, profiles)
        super().__init__(model, sample_rate, false_accept, adapt, encoding)

    def reset(self) -> None:
        super().reset()
        self._budget = FalseAcceptBudget(self.false_accept)
        self._start_turn()
        self._last_speech_s = 0.0
        self._outcome: Decision | None = None  # of the last turn without an acceptance, or the end

    def update(self, profiles: Profiles) -> list[Event]:
        """Change who is known. The acceptance of someone deleted or enrolled anew lapses."""
        self.gallery, events = convert_to_gallery(self.model, profiles), list[Event]()
        if tracker := self._turn.tracker:
            if (tracker.profile.name, tracker.profile.enrollment_id) in self.gallery.enrollments:
                return []
            events.append(Lapse(self.time_s, tracker.profile.name, "removed"))
        elif self._turn.block_count and self._turn.gallery.enrollments <= self.gallery.enrollments:
            return []  # new speakers and adaptations apply from the next turn
        self._start_turn()
        return events

    def skip(self, n_samples: int) -> list[Event]:
        events = super().skip(n_samples)
        if n_samples >= GAP_LAPSE_S * self.sample_rate:
            events += self._end_turn(self.time_s, "gap")
        return events

    def get_snapshot(self) -> Snapshot | None:
        attempt = self._turn.best_attempt
        return Snapshot.from_attempt(attempt) if attempt else None

    def _process(self, steps: Steps) -> list[Event]:
        events: list[Event] = []
        for step in steps.split():
            turn, time_s = self._turn, compute_step_end_s(step.first_index)
            timeout_s = SILENCE_LAPSE_S if turn.tracker else _TURN_PAUSE_S
            if len(step.blocks):
                self._last_speech_s = time_s
                events += turn.feed(step)
                if turn.has_speaker_changed:
                    events += self._change_speaker(step.first_index)
                elif turn.is_search_exhausted:
                    events += turn.conclude(time_s) or self._end_turn(time_s, "timeout")
            elif turn.block_count and time_s - self._last_speech_s >= timeout_s:
                events += turn.conclude(time_s) or self._end_turn(time_s, "silence")
        return events

    def _start_turn(self) -> None:
        self._turn = TurnScorer(self.model, self.gallery, self._budget, adapt=self.adapt)

    def _change_speaker(self, step_index: int) -> list[Event]:
        """The turn gets no final decision: an acceptance would begin under another's speech."""
        speech = self._turn.next_speech
        events = self._end_turn(compute_step_end_s(step_index), "speaker_change")
        if speech:
            step = Steps(step_index, [len(speech.blocks)], speech.blocks)
            events += self._turn.feed(step, speech.start_s)
        return events

    def _end_turn(self, time_s: float, reason: str) -> list[Event]:
        """An accepted turn ends in a lapse; any other in a decision for nobody."""
        turn = self._turn
        self._start_turn()
        if turn.tracker:
            self._adaptations += turn.compute_adaptations()
            self._outcome = None
            return [Lapse(time_s, turn.tracker.profile.name, reason), turn.create_turn(time_s)]
        if not turn.block_count:
            return []
        self._outcome = turn.create_decision(time_s)
        if turn.candidates:
            self._budget.record_failure(turn.candidates[0].speaker, time_s)
        return [self._outcome, turn.create_turn(time_s)]

    def _conclude(self, reason: str) -> list[Event]:
        events = list[Event](self._turn.conclude(self.time_s) if reason == END_OF_STREAM else [])
        outcome = self._outcome
        if outcome is None or self._turn.block_count:
            outcome = self._turn.create_decision(self.time_s)
        events += self._end_turn(self.time_s, reason)
        self._outcome = outcome
        return events

    def _summarize(self) -> Decision:
        assert self._outcome is not None
        return self._outcome
