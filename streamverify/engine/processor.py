"""The streaming protocol that Verifier, Identifier and Listener share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamverify.audio.decoder import AudioInput, Encoding, InputDecoder
from streamverify.common.arrays import Floats
from streamverify.decision.attempt import Attempt
from streamverify.decision.boundaries import Boundary, BoundarySearch
from streamverify.decision.calibration import Thresholds
from streamverify.decision.continuity import Continuity, Windows
from streamverify.engine.adaptation import Adaptation
from streamverify.errors import StreamVerifyError
from streamverify.events import END_OF_STREAM, Decision, Event, Gap
from streamverify.features.band import Band
from streamverify.features.blocks import Steps
from streamverify.features.grid import BLOCK_FRAMES, SAMPLE_RATE, STEP_BLOCKS, STEP_SAMPLES
from streamverify.features.spectrum import BAND_COUNT
from streamverify.model.model import Model
from streamverify.scoring.extractor import extract_features

PAUSE_S = 0.8  # ends an attempt at a microphone


class Snapshot(NamedTuple):
    """The state behind the current score, for a display or a log."""

    thresholds: Thresholds
    final_accept: float  # the accept threshold that applies if the speech ends now
    claimant_movement: Floats  # of each component's mean, in standard deviations
    background_movement: Floats
    quality_measures: dict[str, float]
    band: Band

    @classmethod
    def from_attempt(cls, attempt: Attempt) -> Snapshot:
        return cls(
            attempt.test.thresholds,
            attempt.test.compute_final_accept(attempt.score.block_count),
            attempt.claim.predictor.compute_movement(),
            attempt.pipeline.extractors[attempt.band].background.compute_movement(),
            attempt.claim.compute_quality_measures(),
            attempt.band,
        )


@lru_cache(maxsize=4)
def load_kernels(model: Model) -> None:
    """Run each kernel of a live stream once: loading one takes longer than audio can wait."""
    model.analyze([np.zeros(STEP_SAMPLES, np.float32)], SAMPLE_RATE)
    profile = model.create_decoy("decoy", 0)
    log_mel = np.zeros((STEP_BLOCKS, BLOCK_FRAMES, BAND_COUNT), np.float32)
    for band in profile.bands:
        claim = model.create_claim(band, profile)
        features = extract_features(claim.band_model, log_mel)
        Continuity.from_windows(claim, Windows.from_totals(claim.feed(features)))
        search = BoundarySearch(claim.band_model.plda, model.parameters.conversation)
        search.feed(features.block_stats)
        search.rescore(Boundary(0.0, 1, 1), features.block_stats)


class StreamProcessor(ABC):
    """Takes samples and returns events. It does no I/O and reads no clock."""

    def __init__(
        self, model: Model, sample_rate: int, false_accept: float, adapt: bool, encoding: Encoding
    ) -> None:
        model.check_rate(false_accept)
        self.model, self.sample_rate, self.encoding = model, sample_rate, encoding
        self.false_accept, self.adapt = false_accept, adapt
        self.reset()

    def reset(self) -> None:
        """Start a new stream."""
        self._front_end = self.model.create_front_end(self.sample_rate)
        self._decoder = InputDecoder(self.sample_rate, self.encoding)
        self._adaptations: list[Adaptation] = []
        self._is_finished = False

    @property
    def time_s(self) -> float:
        return self._front_end.time_s

    @property
    def is_done(self) -> bool:
        """Whether more audio is of no use."""
        return False

    def feed(self, samples: AudioInput) -> list[Event]:
        """Take any number of samples: an array, mono or channels last, or bytes in `encoding`."""
        self._require_open()
        return self._process_samples(self._decoder.decode(samples))

    def skip(self, n_samples: int) -> list[Event]:
        """Report lost audio, so that no frame spans the gap and stream time stays correct."""
        self._require_open()
        if n_samples == 0:
            return []
        self._decoder.skip()
        events = self._process_all(self._front_end.skip(n_samples))
        return [*events, Gap(self.time_s, None, n_samples / self.sample_rate)]

    def drain(self, reason: str = END_OF_STREAM) -> list[Event]:
        """End the stream, and return its last events.

        Any `reason` but the default says that the stream was cut short, so that the lower final
        threshold does not apply.
        """
        if self._is_finished:
            return []
        events = self._process_all(self._front_end.finish())
        self._is_finished = True
        return events + self._conclude(reason)

    def finish(self) -> Decision:
        """End the stream, and return its outcome."""
        self.drain()
        return self._summarize()

    def take_adaptations(self) -> list[Adaptation]:
        """With `adapt`, the adaptations of the acceptances that ended since the last call."""
        adaptations, self._adaptations = self._adaptations, []
        return adaptations

    @abstractmethod
    def get_snapshot(self) -> Snapshot | None:
        """None while no speech is being scored."""

    @abstractmethod
    def _process(self, steps: Steps) -> list[Event]: ...

    @abstractmethod
    def _conclude(self, reason: str) -> list[Event]:
        """The last events of the stream."""

    @abstractmethod
    def _summarize(self) -> Decision:
        """The outcome of the concluded stream."""

    def _process_samples(self, samples: Floats) -> list[Event]:
        return self._process_all(self._front_end.feed(samples))

    def _process_all(self, batches: Iterable[Steps]) -> list[Event]:
        return [event for steps in batches for event in self._process(steps)]

    def _require_open(self) -> None:
        if self._is_finished:
            raise StreamVerifyError("this stream has finished; call reset() to start another")
