"""Fairness among gateways, and load shedding."""

import heapq
import random
from functools import partial

import numpy as np
import pytest

from streamverify.service.overload import OverloadController
from streamverify.service.policy import Policy
from streamverify.service.rate_limiter import RateLimiter
from streamverify.service.requests import Address, Request
from streamverify.service.scheduler import Gateway, Scheduler, Session
from streamverify.service.stream import Stream
from tests.support import RATE, create_silence, get_voice


def test_a_burst_delays_other_gateways_by_at_most_a_quantum_per_round(harness):
    burst = harness.open_stream(gateway="home/burst", is_continuous=True)
    harness.feed_stream(burst, np.tile(get_voice("ben", 23), 10))
    for _ in range(40):
        harness.submit_clip(get_voice("ben", 3), "ben", "home/clips")
    backlogs = []

    def record_backlog(reply):
        backlogs.append((round(burst.compute_queued_s()), len(harness.service._scheduler.clips)))

    request = Request(Address("home", "door"))
    harness.feed_stream(
        harness.service.open_stream(request, RATE, record_backlog), create_silence(1)
    ).end()
    harness.run_until(lambda: backlogs)
    assert backlogs in ([(228, 40)], [(229, 40)])


class Simulation:
    """The scheduler and the overload controller in simulated time, with a model of scoring's cost.

    `capacity` real-time streams saturate it. `overhead` is the fraction of that cost that is per
    job rather than per sample, and so shrinks under load.
    """

    PERIOD_S = 0.08

    def __init__(self, speeds, capacity, overhead):
        self.now, self._speeds, self._random = 0.0, speeds, random.Random(0)
        self.capacity, self._overhead = capacity, overhead
        self._scheduler = Scheduler(lambda: self.now)
        self._controller = OverloadController(self._scheduler, 1_000, lambda: self.now)
        self._sessions, self._retry_at = {}, {}
        self._arrivals = [(4 * index / len(speeds), index) for index in range(len(speeds))]
        self.shed_indices = []

    def run(self, duration_s):
        """Return the mean number of real-time streams that were scored within 150 ms."""
        end, on_time_s = self.now + duration_s, 0.0
        while self.now < end:
            batch = self._scheduler.take_batch()
            segments = [self._scheduler.dequeue_quantum(session.stream) for session in batch]
            audio_s = sum(segment.sample_count for segment in segments) / RATE
            work_s = self._overhead * self.PERIOD_S * len(batch) + (1 - self._overhead) * audio_s
            self._advance_time(work_s / self.capacity if batch else 0.005)
            if batch:
                self._scheduler.record_batch(batch)
                self._controller.update_limit()
            for session, segment in zip(batch, segments, strict=True):
                if self.now - segment.received_at <= 0.15:
                    on_time_s += segment.sample_count / RATE
                if segment.end_reason:
                    self._close_session(session)
                self._scheduler.release_gateway(session.gateway)
        return on_time_s / duration_s

    def _advance_time(self, seconds):
        end, samples = self.now + seconds, np.zeros(round(self.PERIOD_S * RATE), np.int16)
        while self._arrivals[0][0] <= end:
            self.now, index = self._arrivals[0]
            heapq.heapreplace(
                self._arrivals, (self.now + self.PERIOD_S / self._speeds[index], index)
            )
            if index not in self._sessions and self.now >= self._retry_at.get(index, 0):
                self._retry_at[index] = self.now + self._random.uniform(5, 15)
                if len(self._sessions) < self._controller.stream_limit:
                    self._open_session(index)
            if index in self._sessions:
                self._sessions[index].stream.feed(samples)
        self.now = end

    def _open_session(self, index):
        address = Address("site", index)
        gateway = self._scheduler.gateways[address] = Gateway(
            address, Policy(), RateLimiter(4, self.now)
        )
        on_queued = partial(self._scheduler.schedule_gateway, gateway)
        stream = Stream(
            Request(address), RATE, id, gateway.rate_limiter, lambda: self.now, on_queued
        )
        self._sessions[index] = Session(gateway, stream, scorer=None)
        self._scheduler.add_session(self._sessions[index])

    def _close_session(self, session):
        index = session.gateway.address.gateway
        self._scheduler.remove_session(session)
        del self._sessions[index]
        self._retry_at[index] = self.now + self._random.uniform(5, 15)
        self.shed_indices.append(index)


@pytest.mark.parametrize("overhead", [0.0, 0.3, 0.7])
@pytest.mark.parametrize("capacity", [40, 150])
def test_twice_the_capacity_is_shed_down_to_the_capacity(capacity, overhead):
    simulation = Simulation([1] * 2 * capacity, capacity, overhead)
    simulation.run(20)
    assert simulation.run(40) >= 0.85 * capacity


def test_a_load_within_the_capacity_and_a_short_stall_shed_nothing():
    simulation = Simulation([1] * 90, capacity=100, overhead=0.3)
    simulation.run(10)
    simulation.capacity = 10
    simulation.run(0.5)
    simulation.capacity = 100
    simulation.run(10)
    assert simulation.shed_indices == []


def test_gateways_that_cause_the_overload_are_shed_first_and_the_limit_recovers():
    simulation = Simulation([3.5] * 15 + [1] * 80, capacity=100, overhead=0.0)
    simulation.run(15)
    assert simulation.shed_indices
    assert max(simulation.shed_indices) < 15
    simulation.capacity = 200
    simulation.run(50)
    assert simulation.run(5) == pytest.approx(3.5 * 15 + 80, rel=0.02)
