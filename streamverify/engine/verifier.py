"""One attempt to verify a claimed identity."""

from dataclasses import replace

from streamverify.audio.decoder import Encoding
from streamverify.decision.attempt import Attempt
from streamverify.decision.sequential import Outcome, explain_unscored
from streamverify.engine.adaptation import Adaptation, AdaptationBuffer
from streamverify.engine.processor import Snapshot
from streamverify.engine.single_attempt import SingleAttemptProcessor
from streamverify.events import Decision, Event, Score
from streamverify.features.blocks import Steps
from streamverify.features.grid import compute_step_end_s, convert_blocks_to_seconds
from streamverify.model.model import Model
from streamverify.model.profile import Profile


class Verifier(SingleAttemptProcessor):
    """Scores a stream against one profile, and decides once, as soon as the evidence suffices.

    At most `false_accept` of impostors' attempts are accepted, however long they talk. Scores
    continue after the decision, which never changes. `finish()` returns that verdict with the
    whole stream's `log_bf` and `speech_s`. For a live source, `pause_s` of silence after speech
    ends the attempt, and so does `timeout_s` of stream time.

    >>> import streamverify as sv
    >>> model = sv.load_model("default")
    >>> profile = model.enroll(*sv.read_audio(VOICES / "ada-enrol.opus"), name="ada")
    >>> samples, sample_rate = sv.read_audio(VOICES / "ada-test.opus")
    >>> verifier = sv.Verifier(model, profile, sample_rate=sample_rate)
    >>> events = verifier.feed(samples)
    >>> verifier.finish().verdict
    'accept'
    """

    def __init__(
        self,
        model: Model,
        profile: Profile,
        *,
        sample_rate: int,
        false_accept: float = 0.01,
        adapt: bool = False,
        timeout_s: float | None = None,
        pause_s: float | None = None,
        encoding: Encoding = "pcm16",
    ) -> None:
        model.check_profile(profile)
        self.profile = profile
        super().__init__(model, sample_rate, false_accept, adapt, encoding, timeout_s, pause_s)

    def reset(self) -> None:
        super().reset()
        self._pipeline, self._buffer = self.model.create_pipeline(), AdaptationBuffer()
        self._attempt: Attempt | None = None

    def get_snapshot(self) -> Snapshot | None:
        return Snapshot.from_attempt(self._attempt) if self._attempt else None

    @property
    def _block_count(self) -> int:
        return self._pipeline.block_count

    def _process(self, steps: Steps) -> list[Event]:
        steps = self._pipeline.admit(steps)
        if not len(steps.blocks):
            return []
        if self._attempt is None:
            self._attempt = self.model.create_attempt(
                self.profile, self._pipeline, self.false_accept
            )
        if self.adapt:
            self._buffer.feed(steps.blocks)
        attempt, name = self._attempt, self.profile.name
        times_s, block_counts, block_count = [], [], attempt.score.block_count
        for index, count in enumerate(steps.block_counts, steps.first_index):
            if count:
                block_count += count
                block_counts.append(block_count)
                times_s.append(compute_step_end_s(index))
        features = self._pipeline.extract(attempt.band, steps.blocks.log_mel)
        events: list[Event] = []
        for time_s, score in zip(times_s, attempt.feed(features, block_counts), strict=True):
            speech_s = convert_blocks_to_seconds(score.block_count)
            events.append(Score(time_s, name, score.log_bf, score.raw_log_bf, speech_s))
            is_deciding = score.block_count == attempt.deciding_block_count
            if self.decision is None and attempt.outcome and is_deciding:
                events.append(self._record(time_s, attempt.outcome, score.log_bf, speech_s))
        return events

    def _decide(self, time_s: float, is_final: bool) -> list[Event]:
        if (attempt := self._attempt) is None:
            return [self._record(time_s, explain_unscored(self._pipeline.warmup.has_speech), 0, 0)]
        outcome = attempt.conclude() if is_final else attempt.explain_undecided()
        speech_s = convert_blocks_to_seconds(attempt.score.block_count)
        return [self._record(time_s, outcome, attempt.score.log_bf, speech_s)]

    def _record(self, time_s: float, outcome: Outcome, log_bf: float, speech_s: float) -> Decision:
        self.decision = Decision(
            time_s,
            self.profile.name,
            outcome.verdict,
            float(log_bf),
            float(speech_s),
            outcome.reason,
        )
        return self.decision

    def _compute_adaptations(self) -> list[Adaptation]:
        assert self._attempt
        band = self._attempt.band
        return self._buffer.compute_adaptations(self.model, self.profile, band, self.false_accept)

    def _summarize(self) -> Decision:
        assert self.decision is not None
        if self._attempt is None:
            return self.decision
        self._attempt.embed_all()
        score = self._attempt.score
        speech_s = convert_blocks_to_seconds(score.block_count)
        return replace(self.decision, log_bf=score.log_bf, speech_s=speech_s)
