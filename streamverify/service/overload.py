"""Admission control and load shedding.

The service is overloaded if the scoring thread is saturated and the median gateway waits long for
its turn. One gateway's backlog does not raise that delay, so a burst alone sheds nothing. The audio
served during an overload measures the capacity. The controller sheds the excess over it, and then
admits only as many streams as remain. That limit rises again while the thread has idle time.
"""

import logging
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from streamverify.service.requests import MAX_AUDIO_AGE_S, RequestError
from streamverify.service.scheduler import Gateway, Scheduler, SchedulerStats, Session

_log = logging.getLogger(__name__)
_INTERVAL_S = 0.5
_MAX_UTILIZATION = 0.93
_HIGH_DELAY_S = 0.2  # starts the shedding
_TARGET_DELAY_S = 0.08  # while the number of streams is limited
_MIN_OVERLOAD_INTERVALS = 3
_HEADROOM = 0.1  # of the capacity, to work off the backlog
_MAX_SHED_FRACTION = 0.6
_GROWTH_FRACTION = 0.02
_LIMIT_RETENTION_S = 30.0  # after the scoring thread was last saturated
_MIN_STREAM_LIMIT = 20  # so few streams are delayed by a slow step, not by their number


@dataclass(slots=True)
class _Overload:
    """Totals over consecutive intervals with a high delay."""

    interval_count: int = 0
    duration_s: float = 0.0
    served_s: float = 0.0


class OverloadController:
    def __init__(self, scheduler: Scheduler, max_streams: int, clock: Callable[[], float]) -> None:
        self._scheduler, self._max_streams, self._clock = scheduler, max_streams, clock
        self.stream_limit = max_streams
        self._overload = _Overload()
        self._updated_at, self._limited_until = clock(), -math.inf

    def update_limit(self) -> None:
        """Call this after each batch."""
        now, scheduler = self._clock(), self._scheduler
        if (elapsed_s := now - self._updated_at) < _INTERVAL_S:
            return
        stats, scheduler.stats, self._updated_at = scheduler.stats, SchedulerStats(), now
        sessions = [s for s in scheduler.sessions if not s.stream.abort_reason]
        is_saturated = stats.busy_s > _MAX_UTILIZATION * elapsed_s
        max_delay_s = _TARGET_DELAY_S if now < self._limited_until else _HIGH_DELAY_S
        if is_saturated and statistics.median(stats.delays_s) > max_delay_s:
            self._overload.duration_s += elapsed_s
            self._overload.served_s += stats.served_s
            self._overload.interval_count += 1
            if self._overload.interval_count >= _MIN_OVERLOAD_INTERVALS:
                capacity = self._overload.served_s / self._overload.duration_s
                self._shed_excess(sessions, capacity, elapsed_s)
                self._overload = _Overload()
        else:
            self._overload = _Overload()
            self._relax_limit(len(sessions), is_saturated)
        for gateway in scheduler.gateways.values():
            gateway.rate_limiter.consumed_s = 0.0

    def _relax_limit(self, session_count: int, is_saturated: bool) -> None:
        if self._updated_at >= self._limited_until:
            self.stream_limit = self._max_streams
        elif is_saturated:
            self._limited_until = self._updated_at + _LIMIT_RETENTION_S
        else:
            growth = math.ceil(_GROWTH_FRACTION * self.stream_limit)
            limit = max(self.stream_limit, session_count + growth)
            self.stream_limit = min(limit, self._max_streams)

    def _shed_excess(self, sessions: list[Session], capacity: float, elapsed_s: float) -> None:
        """Shed the streams of the heaviest gateways first, and among equals the newest.

        `capacity` and loads are in multiples of real time.
        """
        loads = {s.gateway: _compute_load(s.gateway, elapsed_s) for s in sessions}
        total_load = sum(loads.values())
        if total_load <= (1 - _HEADROOM / 2) * capacity:  # the backlog is already shrinking
            return
        excess = min(total_load - (1 - _HEADROOM) * capacity, _MAX_SHED_FRACTION * total_load)
        median_load = statistics.median(loads.values()) or 1.0

        def compute_priority(session: Session) -> tuple[int, float]:
            return max(int(loads[session.gateway] / median_load), 1), session.stream.opened_at

        remaining_count = len(sessions)
        for session in sorted(sessions, key=compute_priority, reverse=True):
            if excess <= 0 or remaining_count <= _MIN_STREAM_LIMIT:
                break
            excess -= loads[session.gateway] / len(session.gateway.sessions)
            remaining_count -= 1
            error = RequestError("overloaded", "the service is overloaded and dropped this stream")
            session.stream.fail(error, "shed")
        if shed_count := len(sessions) - remaining_count:
            _log.warning("Overloaded: shedding %d of %d streams", shed_count, len(sessions))
            self.stream_limit = min(remaining_count, self._max_streams)
            self._limited_until = self._updated_at + _LIMIT_RETENTION_S


def _compute_load(gateway: Gateway, elapsed_s: float) -> float:
    """Return the rate at which the gateway competes for the scoring thread."""
    queued_s = sum(session.stream.compute_queued_s() for session in gateway.sessions)
    # A backlog counts as the rate that would score it before it expires.
    return max(gateway.rate_limiter.consumed_s / elapsed_s, queued_s / MAX_AUDIO_AGE_S)
