"""A model: what turns speech into profiles, and profiles into attempts."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamverify.common.arrays import Floats
from streamverify.common.names import validate_name
from streamverify.decision.attempt import Attempt, TrialResult
from streamverify.decision.calibration import (
    MAX_FALSE_ACCEPT,
    Calibration,
    Thresholds,
    ThresholdTable,
)
from streamverify.decision.claim import Claim
from streamverify.decision.parameters import TunedParameters
from streamverify.decision.pretrained import EmbeddingFusion, PretrainedModel
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS, SequentialTest, explain_unscored
from streamverify.errors import AudioError, ModelError
from streamverify.events import Decision
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks, Steps
from streamverify.features.frontend import FrontEnd
from streamverify.features.grid import convert_blocks_to_seconds
from streamverify.features.vad import VadWeights
from streamverify.features.warmup import WARMUP_BLOCKS
from streamverify.model import decoys, digests, speakers
from streamverify.model.enrollment import Audio, EnrollmentRecorder
from streamverify.model.enrollment_checks import select_speech
from streamverify.model.profile import Profile
from streamverify.scoring.band_model import BandModel, Settings
from streamverify.scoring.pipeline import AnalyzedRecording, FeaturePipeline
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import normalize_length

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    """Scorers and their calibration. It is immutable, so threads can share it.

    >>> import streamverify as sv
    >>> model = sv.load_model("default")
    >>> enrollment, visitor = (sv.read_audio(VOICES / f"ada-{n}.opus") for n in ("enrol", "test"))
    >>> model.compare_recordings(enrollment, visitor).verdict
    'accept'
    """

    detector: VadWeights = field(repr=False)
    band_models: Mapping[Band, BandModel] = field(repr=False)  # "narrow", and optionally "wide"
    # By band, and by whether features are mapped.
    calibrations: Mapping[tuple[Band, bool], Calibration] = field(default_factory=dict, repr=False)
    parameters: TunedParameters = field(default_factory=TunedParameters, repr=False)
    pretrained: PretrainedModel | None = field(default=None, repr=False)
    # The scorer digests that the single digest of a format 1 profile stands for.
    legacy_digests: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)

    @property
    def settings(self) -> Settings:
        return self.band_models["narrow"].settings

    @property
    def pretrained_encoder(self) -> PretrainedEncoder | None:
        return self.pretrained.encoder if self.pretrained else None

    @cached_property
    def scorer_digests(self) -> dict[str, str]:
        return digests.compute_scorer_digests(self.band_models, self.pretrained_encoder)

    @cached_property
    def digest(self) -> str:
        """Equal for models that build the same profiles."""
        return digests.compute_digest(self.scorer_digests, {})

    def configured(self, **changes: Any) -> Model:
        """A copy with other Settings. Any change but feature mapping voids the calibration."""
        settings = replace(self.settings, **changes)
        if settings.feature_mapping and not all(m.contexts for m in self.band_models.values()):
            raise ModelError("this model has no contexts for feature mapping; `paper` has")
        band_models = {band: replace(m, settings=settings) for band, m in self.band_models.items()}
        model = replace(self, band_models=band_models)
        if replace(settings, feature_mapping=self.settings.feature_mapping) == self.settings:
            return model
        return replace(model, calibrations={}, pretrained=None)

    def get_calibration(self, band: Band) -> Calibration | None:
        return self.calibrations.get((band, self.settings.feature_mapping))

    def check_rate(self, false_accept: float) -> None:
        tables = [c.table for c in map(self.get_calibration, self.band_models) if c]
        min_rate = max((float(table.rates[0]) for table in tables), default=1e-9)
        if not min_rate <= false_accept <= MAX_FALSE_ACCEPT:
            raise ModelError(
                f"this model's calibration supports false-accept rates from {min_rate:g} to "
                f"{MAX_FALSE_ACCEPT:g}, not {false_accept:g} (0.01 means 1%)"
            )

    def get_missing_scorers(self, profile: Profile) -> list[str]:
        """The model's scorers for which `profile` has no statistics."""
        present = profile.scorer_digests or self.legacy_digests.get(profile.model_digest, {})
        return [name for name, digest in self.scorer_digests.items() if present.get(name) != digest]

    def check_profile(self, profile: Profile) -> None:
        missing = set(self.get_missing_scorers(profile))
        encoder = None if missing else self.pretrained_encoder
        if missing - {digests.PRETRAINED_ENCODER} or not all(
            (band_model := self.band_models.get(band))
            and part.posterior.means.shape == band_model.ubm.means.shape
            and part.stats.size == EMBEDDING + band_model.plda.size
            and (encoder is None or part.embedding.size == encoder.embedding_size)
            for band, part in profile.enrolled.items()
        ):
            raise ModelError(
                f"{profile.name}'s profile is for another model; get it from the store"
            )

    def is_in_range(self, profile: Profile) -> bool:
        """False if the enrolment is outside the calibrated range, so it is never accepted."""
        return self.create_claim(profile.bands[0], profile).is_enrollment_in_range()

    # Scoring

    def create_front_end(self, sample_rate: int) -> FrontEnd:
        return FrontEnd(self.detector, sample_rate, keep_waveforms=self.pretrained is not None)

    def create_pipeline(self) -> FeaturePipeline:
        return FeaturePipeline(self.band_models, self.pretrained_encoder)

    def create_claim(self, band: Band, profile: Profile) -> Claim:
        calibration, speaker_model = self.get_calibration(band), profile.speaker_models[band]
        return Claim(self.band_models[band], speaker_model, calibration, self.parameters)

    def create_embedding_fusion(self, band: Band, profile: Profile) -> EmbeddingFusion | None:
        """None where the built-in scorers decide alone, with their own thresholds."""
        pretrained = self.pretrained
        if not (pretrained and band in pretrained.calibrations) or self.get_missing_scorers(
            profile
        ):
            return None
        return EmbeddingFusion(pretrained, band, profile.speaker_models[band])

    def create_attempt(
        self, profile: Profile, pipeline: FeaturePipeline, false_accept: float
    ) -> Attempt:
        """`pipeline` has passed its warm-up."""
        assert pipeline.warmup.band
        band = profile.select_band(pipeline.warmup.band)
        claim, fusion = (
            self.create_claim(band, profile),
            self.create_embedding_fusion(band, profile),
        )
        table: ThresholdTable | None = claim.calibration.table if claim.calibration else None
        table = fusion.calibration.table if fusion else table
        thresholds = table.compute_thresholds(false_accept) if table else Thresholds()
        # A pretrained encoder's thresholds are fitted without a final offset.
        parameters = replace(self.parameters, final_offset_max=0.0) if fusion else self.parameters
        return Attempt(claim, SequentialTest(thresholds, parameters), pipeline, fusion)

    def analyze(self, chunks: Iterable[ArrayLike], sample_rate: int) -> AnalyzedRecording:
        front_end = self.create_front_end(sample_rate)
        recording = AnalyzedRecording(self.create_pipeline(), front_end.process_all(chunks))
        recording.length_s = front_end.time_s
        return recording

    def score_recording(
        self, recording: AnalyzedRecording, profile: Profile, false_accept: float = 0.01
    ) -> TrialResult:
        """The result that a Verifier gives for the same audio."""
        if not recording.band:
            verdict, reason = explain_unscored(recording.pipeline.warmup.has_speech)
            return TrialResult(0.0, 0.0, 0.0, verdict, recording.length_s, reason)
        return self.create_attempt(profile, recording.pipeline, false_accept).run(recording)

    def compare_recordings(
        self,
        first: tuple[ArrayLike, int],
        second: tuple[ArrayLike, int],
        false_accept: float = 0.01,
    ) -> Decision:
        """Whether two (samples, sample_rate) recordings are of one person.

        The one with more speech is enrolled, so the order does not matter.
        """
        self.check_rate(false_accept)
        audios = [self.trim(*recording) for recording in (first, second)]
        (test_audio, _), (_, enrollment) = sorted(
            ((audio, self.find_speech(audio).blocks) for audio in audios),
            key=lambda pair: (len(pair[1]), float(np.abs(pair[0].samples).sum())),
        )
        recording = self.analyze([test_audio.samples], test_audio.sample_rate)
        speech_s = convert_blocks_to_seconds(len(recording.blocks))
        if len(recording.blocks) < MIN_ACCEPT_BLOCKS:
            verdict, reason = explain_unscored(recording.pipeline.warmup.has_speech)
            return Decision(recording.length_s, None, verdict, 0.0, speech_s, reason)
        profile = self.enroll_speech([enrollment], "reference")
        result = self.score_recording(recording, profile, false_accept)
        return Decision(result.time_s, None, result.verdict, result.log_bf, speech_s, result.reason)

    def compute_embedding(self, samples: ArrayLike, sample_rate: int) -> Floats:
        """The unit-length embedding of the model's best encoder, for cosine similarity."""
        if not (self.pretrained or self.band_models["narrow"].encoder):
            raise ModelError("this model has no encoder, so it gives no embedding; `default` has")
        blocks = self.find_speech(self.trim(samples, sample_rate)).blocks
        if len(blocks) < WARMUP_BLOCKS:
            raise AudioError(
                f"an embedding requires {convert_blocks_to_seconds(WARMUP_BLOCKS):g} s of speech, "
                f"got {convert_blocks_to_seconds(len(blocks)):g} s"
            )
        return normalize_length(speakers.compute_embedding(self, blocks).astype(np.float32))

    # Enrolment

    def enroll(
        self, samples: ArrayLike, sample_rate: int, *, name: str = "claimant", force: bool = False
    ) -> Profile:
        """A profile from one recording, of which the first 120 s of speech count."""
        return self.enroll_recordings([self.trim(samples, sample_rate)], name=name, force=force)

    def trim(self, samples: ArrayLike, sample_rate: int) -> Audio:
        """The part of a recording that enrolment uses."""
        recorder = EnrollmentRecorder(self.detector, sample_rate)
        recorder.feed(samples)
        return recorder.get_audio()

    def find_speech(self, audio: Audio) -> Steps:
        front_end = self.create_front_end(audio.sample_rate)
        return Steps.concatenate(list(front_end.process_all([audio.samples])))

    def enroll_recordings(
        self,
        recordings: Sequence[Audio],
        *,
        name: str,
        accepted_before: Sequence[Audio] = (),
        force: bool = False,
    ) -> Profile:
        """A profile from trimmed recordings. Those `accepted_before` are never refused.

        `force` takes recordings that do not seem to be of one speaker.
        """
        name = validate_name(name)
        profile = self.enroll_speech(select_speech(self, recordings, accepted_before, force), name)
        if recordings and not self.is_in_range(profile):
            _log.warning(
                "the recording conditions are outside the calibrated range, so %s cannot be "
                "accepted; record again without heavy processing or compression",
                name,
            )
        return profile

    def enroll_speech(self, parts: Sequence[Blocks], name: str) -> Profile:
        """A profile from the speech of each recording, without any check."""
        return speakers.build_profile(self, parts, name)

    def resolve_profile(
        self, name: str, stored: Sequence[Profile], load_recordings: Callable[[], Sequence[Audio]]
    ) -> Profile:
        """A profile for this model from the `stored` ones, newest first, and the audio."""
        return speakers.resolve_profile(self, name, stored, load_recordings)

    def create_decoy(self, name: str, seed: int) -> Profile:
        """A random speaker, so that a claim to an unknown name fails as an impostor's does."""
        return decoys.create_decoy(self, name, seed)
