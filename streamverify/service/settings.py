"""The service's options and stated limits."""

from dataclasses import dataclass, field

from streamverify.service.policy import Policies

ATTEMPT_TIMEOUT_S = 30.0
IDLE_TIMEOUT_S = 5.0
STORE_TIMEOUT_S = 5.0  # the `timeout_s` to open the service's store with
MAX_CLIP_BYTES = 8 << 20
MAX_CLIP_S = 150.0
MAX_GATEWAYS = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceSettings:
    worker: str = "main"
    policies: Policies = field(default_factory=Policies)
    scores_per_second: float = 4.0
    max_streams: int = 1_000
    max_audio_rate: float = 4.0  # per gateway, in multiples of real time
    max_tries: int = 5
    backoff_s: float = 30.0  # 0 turns off back-off and the hourly budgets
    history_days: float = 30.0  # 0 turns off the history
