"""Dividing a stream's false-accept rate among its names and its turns."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

_WINDOW_S = 30.0


class _Failure(NamedTuple):
    time_s: float
    speaker: str


class FalseAcceptBudget:
    """Each turn is another attempt, so a name's rate falls with its recent failures."""

    def __init__(self, false_accept: float) -> None:
        self.false_accept = false_accept
        self._failures: deque[_Failure] = deque()

    def record_failure(self, speaker: str, time_s: float) -> None:
        """A turn in which `speaker` was the best candidate has ended without an acceptance."""
        self._failures.append(_Failure(time_s, speaker))

    def expire_failures(self, time_s: float) -> None:
        while self._failures and self._failures[0].time_s <= time_s - _WINDOW_S:
            self._failures.popleft()

    def allocate_rates(self, gallery_size: int) -> Callable[[str], float]:
        """Each name's rate for a new turn. First attempts leave a fraction for later ones."""
        first_rate = self.false_accept / (gallery_size + 1)
        failure_counts = Counter(failure.speaker for failure in self._failures)
        return lambda speaker: first_rate / (1 + failure_counts[speaker])
