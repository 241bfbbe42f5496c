"""The limit on how much audio one gateway may send."""

from streamverify.service.requests import RequestError

_BURST_S = 240.0
_MIN_COST_S = 0.02  # bounds the number of messages, however short they are


class RateLimiter:
    """A token bucket, in seconds of audio."""

    def __init__(self, refill_per_second: float, now: float) -> None:
        self._refill_per_second = refill_per_second
        self._tokens_s = _BURST_S
        self.consumed_s = 0.0
        self.updated_at = now

    def consume_tokens(self, audio_s: float, now: float) -> None:
        if now > self.updated_at:
            refill_s = (now - self.updated_at) * self._refill_per_second
            self._tokens_s, self.updated_at = min(self._tokens_s + refill_s, _BURST_S), now
        if self._tokens_s <= 0:
            raise RequestError("rate_limited", "this gateway is sending too fast; audio is dropped")
        self._tokens_s -= max(audio_s, _MIN_COST_S)
        self.consumed_s += audio_s
