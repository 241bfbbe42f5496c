"""Round-robin scheduling among gateways, so that a backlog delays only its own gateway."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from streamverify.service.policy import Policy
from streamverify.service.rate_limiter import RateLimiter
from streamverify.service.requests import Address
from streamverify.service.scoring import StreamScorer
from streamverify.service.stream import Segment, Stream

_QUANTUM_S = 0.5  # of audio, per gateway and round
_MAX_BATCH_SIZE = 64
# With this many gateways, a short delay fills the batches, which lowers the cost per stream.
_MIN_GATEWAYS_TO_DELAY, _BATCH_DELAY_S = 30, 0.015


@dataclass(slots=True, eq=False)
class Session:
    """The service's own state for one stream."""

    gateway: Gateway
    stream: Stream
    scorer: StreamScorer
    clip: bytes | None = None  # until it is decoded
    covered_s: float = 0.0  # further talk that the failures counted so far cover
    diagnosed_at: float | None = None


@dataclass(slots=True, eq=False)
class Gateway:
    address: Address
    policy: Policy
    rate_limiter: RateLimiter
    sessions: list[Session] = field(default_factory=list)  # oldest first
    is_scheduled: bool = False  # in the ready queue, or being served
    ready_at: float = 0.0
    errors_sent_at: dict[str, float] = field(default_factory=dict)

    def find_ready_session(self) -> Session | None:
        for session in self.sessions:
            if session.stream.queue or session.clip is not None:
                return session
        return None


@dataclass(slots=True)
class SchedulerStats:
    delays_s: list[float] = field(default_factory=list)  # from becoming ready to being scored
    served_s: float = 0.0  # of audio
    busy_s: float = 0.0


class Scheduler:
    """Serves one session of a gateway at a time, which also keeps its replies in order."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.gateways: dict[Address, Gateway] = {}
        self.sessions: set[Session] = set()
        self.clips: set[Session] = set()  # a subset of `sessions`
        self.stats = SchedulerStats()  # the overload controller reads and replaces it
        self._batch_started_at = 0.0
        self._ready: deque[Gateway] = deque()
        self._has_ready = asyncio.Event()

    def add_session(self, session: Session) -> None:
        session.gateway.sessions.append(session)
        self.sessions.add(session)
        if session.clip is not None:
            self.clips.add(session)

    def remove_session(self, session: Session) -> None:
        session.gateway.sessions.remove(session)
        self.sessions.remove(session)
        self.clips.discard(session)

    def dequeue_quantum(self, stream: Stream) -> Segment:
        segment = stream.dequeue_audio(_QUANTUM_S)
        self.stats.served_s += segment.sample_count / stream.sample_rate
        return segment

    def schedule_gateway(self, gateway: Gateway) -> None:
        if not gateway.is_scheduled:
            gateway.is_scheduled, gateway.ready_at = True, self._clock()
            self._ready.append(gateway)
            self._has_ready.set()

    def release_gateway(self, gateway: Gateway) -> None:
        """Call this when a session from `wait_for_batch` has been served."""
        gateway.is_scheduled = False
        if gateway.find_ready_session():
            self.schedule_gateway(gateway)

    async def wait_for_batch(self) -> list[Session]:
        while not self._ready:
            self._has_ready.clear()
            await self._has_ready.wait()
        if len(self.gateways) >= _MIN_GATEWAYS_TO_DELAY and len(self._ready) < _MAX_BATCH_SIZE:
            await asyncio.sleep(_BATCH_DELAY_S - (self._clock() - self._ready[0].ready_at))
        return self.take_batch()

    def take_batch(self) -> list[Session]:
        batch, self._batch_started_at = [], self._clock()
        for _ in range(min(len(self._ready), _MAX_BATCH_SIZE)):
            gateway = self._ready.popleft()
            if session := gateway.find_ready_session():
                batch.append(session)
            else:
                gateway.is_scheduled = False
        return batch

    def record_batch(self, batch: Iterable[Session]) -> None:
        """Call this when the batch is scored, before its gateways are released."""
        now = self._clock()
        self.stats.busy_s += now - self._batch_started_at
        self.stats.delays_s += [now - session.gateway.ready_at for session in batch]
