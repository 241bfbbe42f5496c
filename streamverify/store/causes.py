"""Causes of a refusal that an operator can remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from streamverify.model.model import Model
    from streamverify.model.profile import Profile

CAUSES = {
    "unknown_name": "the claimed name is not enrolled; check its spelling at the gateway",
    "wrong_site": "the speaker is enrolled, but not at this gateway's site",
    "unusable_profile": "the speaker has no usable profile for this model; enrol them again",
    "backoff": "too many attempts failed, so this one was refused without being scored",
    "identification_off": "no name was claimed, and the gateway's policy forbids identification",
    "overloaded": "the worker was overloaded; add workers, or divide the sites among them",
    "unavailable": "the worker could not reach the store",
    "internal": "the worker failed on this request; its log has the error",
    "bad_audio": "the audio could not be decoded; check the gateway's format",
    "too_large": "the message exceeded the size or duration limit",
    "all_zero": "every sample is zero; the microphone is muted or not permitted",
    "silent": "the audio is silent; check the gateway's microphone",
    "byte_swapped": "the samples are byte-swapped; send 16-bit samples in little-endian order",
    "clipping": "the audio is clipped; lower the gateway's gain",
    "wrong_sample_rate": "the audio's real sample rate differs from the one in its header",
    "quiet": "the audio is too quiet; raise the gateway's gain",
    "noisy": "the audio is too noisy; move the gateway closer to the speaker",
}

_STANDARD_RATES = (16_000, 8_000, 48_000, 44_100, 22_050, 32_000, 24_000, 11_025)
_MIN_RATE_RATIO = 1.2  # to the declared rate; closer rates are not tried
# The result only labels a refusal, so it needs less evidence than an accept.
_MIN_LOG_BF = 0.3
_MIN_LOG_BF_GAIN = 3.0


def find_true_sample_rate(
    model: Model, profile: Profile, samples: ArrayLike, declared_rate: int
) -> int | None:
    """Return another standard rate at which the samples match the profile better, if any."""

    def compute_log_bf(rate: int) -> float:
        return model.score_recording(model.analyze([samples], rate), profile).log_bf

    min_log_bf = max(_MIN_LOG_BF, compute_log_bf(declared_rate) + _MIN_LOG_BF_GAIN)
    for rate in _STANDARD_RATES:
        ratio = max(rate / declared_rate, declared_rate / rate)
        if ratio >= _MIN_RATE_RATIO and compute_log_bf(rate) >= min_log_bf:
            return rate
    return None
