"""Running sessions: decoding, scoring, authorizing their decisions and saving their results."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from streamverify.audio.files import read_audio
from streamverify.engine.adaptation import AFTER_ACCEPT_S, Adaptation
from streamverify.errors import AudioError, StoreError
from streamverify.events import Adapted, Decision, Score, Turn
from streamverify.service.authorization import authorize_decision, create_stale_cache_error
from streamverify.service.history import DecisionRecorder
from streamverify.service.ledger import AttemptLedger
from streamverify.service.overload import OverloadController
from streamverify.service.profiles import ProfileCache
from streamverify.service.requests import (
    MAX_AUDIO_AGE_S,
    RequestError,
)
from streamverify.service.scheduler import Scheduler, Session
from streamverify.service.scoring import ScoringJob, run_scoring_jobs
from streamverify.service.settings import (
    ATTEMPT_TIMEOUT_S,
    MAX_CLIP_S,
)
from streamverify.service.stream import Samples, State, Stream
from streamverify.store import Store

_log = logging.getLogger(__name__)


class SessionRunner:
    """Blocking work runs in threads. Only scoring holds up the other gateways."""

    def __init__(
        self,
        store: Store,
        profiles: ProfileCache,
        ledger: AttemptLedger,
        scheduler: Scheduler,
        overload: OverloadController,
        recorder: DecisionRecorder | None,
        clock: Callable[[], float],
    ) -> None:
        self._store, self._profiles, self._ledger = store, profiles, ledger
        self._scheduler, self._overload = scheduler, overload
        self._recorder, self._clock = recorder, clock
        self._scoring_thread = ThreadPoolExecutor(1)
        self._decoding_thread = ThreadPoolExecutor(1)
        self._adaptation_thread = ThreadPoolExecutor(1)
        self.tasks: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        """Wait for the threads, and write the rest of the history."""
        for executor in (self._scoring_thread, self._decoding_thread, self._adaptation_thread):
            executor.shutdown(cancel_futures=True)
        if self._recorder:
            self._recorder.close()

    def close_session(self, session: Session) -> None:
        if session.stream.state is State.CLOSED:
            return
        self._scheduler.remove_session(session)
        if (decision := session.stream.close()) is not None and self._recorder:
            self._recorder.record_decision(session, decision, self._profiles.snapshot, None)

    async def run(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            jobs: dict[Session, ScoringJob] = {}
            for session in await self._scheduler.wait_for_batch():
                if session.clip is not None:
                    self._start_task(self._decode_clip(session))
                else:
                    jobs[session] = self._create_job(session)
            if jobs:
                await loop.run_in_executor(self._scoring_thread, run_scoring_jobs, [*jobs.values()])
                self._scheduler.record_batch(jobs)
                self._overload.update_limit()
            for session, job in jobs.items():
                if job.has_decision and not job.error:
                    self._start_task(self._authorize_and_complete_job(session, job))
                else:
                    self._complete_job(session, job)

    def _create_job(self, session: Session) -> ScoringJob:
        stream = session.stream
        if self._clock() - stream.queue[0].received_at > MAX_AUDIO_AGE_S:
            stream.abort("expired")
        segment = self._scheduler.dequeue_quantum(stream)
        return ScoringJob(session.scorer, segment, stream.sample_rate, self._profiles.snapshot)

    async def _decode_clip(self, session: Session) -> None:
        stream, data, session.clip = session.stream, session.clip or b"", None
        try:
            if stream.is_open:
                loop = asyncio.get_running_loop()
                samples, rate = await loop.run_in_executor(self._decoding_thread, _read_clip, data)
                if stream.is_open:
                    stream.sample_rate = rate
                    stream.queue_samples(samples)
                    stream.end()
        except AudioError as error:
            stream.fail(RequestError("bad_audio", str(error)))
        except Exception as error:
            self._fail_session(session, error)
        finally:
            self._scheduler.release_gateway(session.gateway)

    async def _authorize_and_complete_job(self, session: Session, job: ScoringJob) -> None:
        try:
            for event in job.events:
                if isinstance(event, Decision):
                    await authorize_decision(event, session, job, self._ledger, self._profiles)
        except Exception as error:
            job.error = error
        self._complete_job(session, job)

    def _complete_job(self, session: Session, job: ScoringJob) -> None:
        stream, received_at = session.stream, job.segment.received_at
        if self._clock() - received_at > MAX_AUDIO_AGE_S:
            stream.abort("expired")
        elif self._profiles.is_stale:
            stream.fail(create_stale_cache_error())
        if job.error:
            self._fail_session(session, job.error)
        else:
            for event in job.events:
                if isinstance(event, Decision):
                    event = stream.apply_abort(event)
                    if stream.send_event(event, received_at) and self._recorder:
                        self._recorder.record_decision(session, event, job.profiles, job.snapshot)
                elif not (stream.abort_reason and isinstance(event, Score | Turn)):
                    stream.send_event(event, received_at)
            stream.renew_accept(job.time_s, received_at)
            for adaptation in job.adaptations if not stream.was_overruled else ():
                self._start_task(self._save_adaptation(stream, adaptation, job.time_s))
        if job.is_drained or job.error:
            self.close_session(session)
        self._scheduler.release_gateway(session.gateway)

    def _fail_session(self, session: Session, error: Exception) -> None:
        if isinstance(error, AudioError):
            session.stream.fail(RequestError("bad_audio", str(error)))
            return
        _log.error("A request of %s failed: %r", session.gateway.address, error, exc_info=error)
        session.stream.fail(RequestError("internal", "the service failed on this request"))

    async def _save_adaptation(self, stream: Stream, adaptation: Adaptation, time_s: float) -> None:
        loop, name = asyncio.get_running_loop(), adaptation.profile.name
        try:
            if await loop.run_in_executor(self._adaptation_thread, self._store.adapt, adaptation):
                stream.send_event(Adapted(time_s, name, adaptation.speech_s), self._clock())
        except StoreError as error:
            _log.warning("Cannot save the adaptation of %s: %s", name, error)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self.tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self.tasks.discard)


def _read_clip(data: bytes) -> tuple[Samples, int]:
    samples, sample_rate = read_audio(data, max_s=MAX_CLIP_S)
    # The copy frees the audio that no attempt reaches.
    return samples[: round((ATTEMPT_TIMEOUT_S + AFTER_ACCEPT_S) * sample_rate)].copy(), sample_rate
