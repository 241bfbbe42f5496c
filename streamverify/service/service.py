"""The service's interface to transports: admission, timeouts and replies."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn, Self

from streamverify.engine.processor import load_kernels
from streamverify.features.grid import SAMPLE_RATE
from streamverify.model.model import Model
from streamverify.service.authorization import create_stale_cache_error
from streamverify.service.history import DecisionRecorder
from streamverify.service.ledger import AttemptLedger
from streamverify.service.overload import OverloadController
from streamverify.service.profiles import ProfileCache, ProfileSnapshot
from streamverify.service.rate_limiter import RateLimiter
from streamverify.service.requests import (
    Address,
    Reply,
    Request,
    RequestError,
    Sink,
)
from streamverify.service.runner import SessionRunner
from streamverify.service.scheduler import Gateway, Scheduler, Session
from streamverify.service.scoring import StreamScorer
from streamverify.service.settings import (
    ATTEMPT_TIMEOUT_S,
    IDLE_TIMEOUT_S,
    MAX_CLIP_BYTES,
    MAX_GATEWAYS,
    ServiceSettings,
)
from streamverify.service.stream import Stream
from streamverify.store import Store

_log = logging.getLogger(__name__)
_TIMER_INTERVAL_S, _SHUTDOWN_TIMEOUT_S = 0.25, 2.0
_MAX_ATTEMPT_AGE_S = ATTEMPT_TIMEOUT_S + IDLE_TIMEOUT_S  # for audio that arrives too slowly
_GATEWAY_RETENTION_S = 60.0  # its token bucket is full again by then
_ERROR_INTERVAL_S, _MAX_ERRORS_PER_INTERVAL = 1.0, 10
_STREAM_COST_S = 0.25  # of the gateway's rate limit, to open one
_CLIP_BYTES_PER_SECOND, _MIN_CLIP_COST_S = 32_000, 2.0
_MAX_CLIP_GATEWAYS, _MAX_QUEUED_CLIP_BYTES = 64, 256 << 20


class Service:
    """Use it as an async context manager. All methods and sinks run on the event loop."""

    def __init__(
        self,
        store: Store,
        model: Model,
        settings: ServiceSettings,
        *,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        for rate in settings.policies.false_accept_rates:
            model.check_rate(rate)
        load_kernels(model)
        self._store, self.model, self.settings, self.clock = store, model, settings, clock
        self.profiles = ProfileCache(store, model, clock)
        self.profiles.load_all()
        self.observers: list[Sink] = []  # they receive every reply without redaction
        self.health_checks: dict[str, Callable[[], bool]] = {
            "service": lambda: self._is_running,
            "store": lambda: self.profiles.is_reachable and not self.profiles.is_stale,
        }
        self._ledger = AttemptLedger(store, settings, wall_clock)
        self._scheduler = Scheduler(clock)
        self._overload = OverloadController(self._scheduler, settings.max_streams, clock)
        recorder = DecisionRecorder(store, model, settings) if settings.history_days else None
        self._runner = SessionRunner(
            store, self.profiles, self._ledger, self._scheduler, self._overload, recorder, clock
        )
        self._loops: list[asyncio.Task[NoReturn]] = []
        self._is_running = False

    async def __aenter__(self) -> Self:
        loops = [
            self._runner.run(),
            self._run_timers(),
            self._ledger.run(),
            self.profiles.run(self._apply_profile_changes),
        ]
        self._loops = [asyncio.create_task(loop) for loop in loops]
        self._is_running = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_running = False
        self._store.interrupt()
        self.abort_streams("shutdown")
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        while not self.is_idle and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        tasks = [*self._loops, *self._runner.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for session in list(self._scheduler.sessions):
            session.stream.close()
        await asyncio.to_thread(self._runner.close)

    async def wait_for_failure(self) -> None:
        """Raise the exception of a background loop. Only a bug ends one."""
        done, _ = await asyncio.wait(self._loops, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    @property
    def is_idle(self) -> bool:
        gateways = self._scheduler.gateways.values()
        return not (self._runner.tasks or any(gateway.is_scheduled for gateway in gateways))

    @property
    def stream_count(self) -> int:
        return len(self._scheduler.sessions) - len(self._scheduler.clips)

    @property
    def addresses(self) -> list[Address]:
        """The gateways that were active in the last minute."""
        return list(self._scheduler.gateways)

    def open_stream(self, request: Request, sample_rate: int, sink: Sink) -> Stream:
        """Start a request. If it is refused, the sink gets an error and the stream is closed.

        Raises RequestError, and sends nothing, only if the gateway exceeds its rate limit.
        """
        session = self._create_session(request, sample_rate, sink, _STREAM_COST_S)
        try:
            if self.stream_count > self._overload.stream_limit:
                raise RequestError("overloaded", "the service has no capacity for another stream")
            self._check_admission(session)
        except RequestError as error:
            self._refuse_session(session, error)
        return session.stream

    def submit_clip(
        self, request: Request, data: bytes, sink: Sink, received_at: float | None = None
    ) -> None:
        """Start an attempt on a whole audio file. It is refused as in `open_stream`."""
        cost_s = min(max(len(data) / _CLIP_BYTES_PER_SECOND, _MIN_CLIP_COST_S), ATTEMPT_TIMEOUT_S)
        session = self._create_session(request, SAMPLE_RATE, sink, cost_s, data)
        clips = self._scheduler.clips
        if received_at is not None:
            session.stream.last_audio_at = received_at
        try:
            if len(data) > MAX_CLIP_BYTES:
                limit = MAX_CLIP_BYTES >> 20
                raise RequestError("too_large", f"a clip may have at most {limit} MB")
            if (
                len({clip.gateway for clip in clips}) > _MAX_CLIP_GATEWAYS
                or sum(len(clip.clip or b"") for clip in clips) > _MAX_QUEUED_CLIP_BYTES
            ):
                raise RequestError("overloaded", "too many clips are queued")
            self._check_admission(session)
        except RequestError as error:
            self._refuse_session(session, error)
        else:
            self._scheduler.schedule_gateway(session.gateway)

    def report_error(self, address: Address, error: RequestError, sink: Sink) -> None:
        """Send an error that belongs to no request, throttled so that a flood is not echoed."""
        if not (gateway := self._get_gateway(address)):
            return
        now, key = self.clock(), f"{error.code}: {error}"
        recent = {k: at for k, at in gateway.errors_sent_at.items() if now - at < _ERROR_INTERVAL_S}
        if key not in recent and len(recent) < _MAX_ERRORS_PER_INTERVAL:
            gateway.errors_sent_at = recent | {key: now}
            self._send_reply(gateway, sink, Reply(Request(address), error.to_event(), now))

    def abort_streams(self, reason: str) -> None:
        for session in self._scheduler.sessions:
            session.stream.abort(reason)

    def process_timeouts(self) -> None:
        now = self.clock()
        for gateway in list(self._scheduler.gateways.values()):
            if (
                not gateway.sessions
                and now - gateway.rate_limiter.updated_at > _GATEWAY_RETENTION_S
            ):
                del self._scheduler.gateways[gateway.address]
            for stream in [session.stream for session in gateway.sessions]:
                if stream.is_open and now - stream.last_audio_at > IDLE_TIMEOUT_S:
                    stream.abort("expired")
                elif self.profiles.is_stale:
                    stream.fail(create_stale_cache_error())
                elif (
                    now - stream.opened_at > _MAX_ATTEMPT_AGE_S and not stream.request.is_continuous
                ):
                    stream.abort("timeout")

    def _get_gateway(self, address: Address) -> Gateway | None:
        gateways = self._scheduler.gateways
        if address not in gateways and len(gateways) < MAX_GATEWAYS:
            rate_limiter = RateLimiter(self.settings.max_audio_rate, self.clock())
            policy = self.settings.policies.get_policy(address)
            gateways[address] = Gateway(address, policy, rate_limiter)
        return gateways.get(address)

    def _create_session(
        self,
        request: Request,
        sample_rate: int,
        sink: Sink,
        cost_s: float,
        clip: bytes | None = None,
    ) -> Session:
        if not (gateway := self._get_gateway(request.address)):
            raise RequestError("rate_limited", f"more than {MAX_GATEWAYS} gateways are active")
        gateway.rate_limiter.consume_tokens(cost_s, self.clock())
        stream = Stream(
            request,
            sample_rate,
            partial(self._send_reply, gateway, sink),
            gateway.rate_limiter,
            self.clock,
            partial(self._scheduler.schedule_gateway, gateway),
        )
        scorer = StreamScorer(
            request, gateway.policy, self.profiles.snapshot, self.settings.scores_per_second
        )
        self._scheduler.add_session(session := Session(gateway, stream, scorer, clip))
        return session

    def _check_admission(self, session: Session) -> None:
        request = session.stream.request
        if not (request.name or session.gateway.policy.identify):
            raise RequestError("identification_off", "this gateway must claim a name")
        if not self._is_running:
            raise RequestError("unavailable", "the service is stopping")
        if self.profiles.is_stale:
            raise create_stale_cache_error()
        self._ledger.check_budget(request)

    def _refuse_session(self, session: Session, error: RequestError) -> None:
        session.stream.fail(error)
        # A resumed attempt goes through the ledger, in case another worker has decided it.
        if not session.stream.request.is_resumed:
            self._runner.close_session(session)

    def _send_reply(self, gateway: Gateway, sink: Sink, reply: Reply) -> None:
        try:
            if (event := gateway.policy.redact_event(reply.event, reply.request)) is not None:
                sink(Reply(reply.request, event, reply.received_at, reply.is_renewal))
            for observer in self.observers:
                observer(reply)
        except Exception as error:
            _log.error("Cannot send a reply to %s: %r", gateway.address, error, exc_info=error)

    def _apply_profile_changes(self, previous: ProfileSnapshot) -> None:
        for session in self._scheduler.sessions:
            stream, site = session.stream, session.gateway.address.site
            name = stream.request.name or (stream.accept.speaker if stream.accept else None)
            if name and not previous.has_same_enrollment(self.profiles.snapshot, name, site):
                if stream.request.name:
                    stream.abort("removed")
                elif stream.is_open:
                    stream.queue_segment()  # so that the accept lapses without further audio

    async def _run_timers(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TIMER_INTERVAL_S)
            self.process_timeouts()
