"""Diagnosing and recording decisions on a background thread, off the scoring path."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from streamverify.errors import StoreError, StreamVerifyError
from streamverify.store.causes import CAUSES, find_true_sample_rate
from streamverify.store.history import HistoryRecord

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from streamverify.model.model import Model
    from streamverify.store.store import Store

_log = logging.getLogger(__name__)

FLUSH_INTERVAL_S = 1.0
MAX_QUEUED_RECORDS = 100_000
_MAX_QUEUED_EXCERPTS = 256
_PRUNE_INTERVAL_S = 3_600.0
_LOG_INTERVAL_S = 60.0  # for the same gateway and cause
# Rescoring at other sample rates draws on a token bucket of CPU time.
_RESCORING_CPU_FRACTION = 0.01
_RESCORING_BURST_S = 3.0


@dataclass(frozen=True, slots=True)
class _Submission:
    record: HistoryRecord
    samples: NDArray[Any] | None
    sample_rate: int


class HistoryWriter:
    """Writes the submitted records once per second, and deletes those past the retention period."""

    def __init__(self, store: Store, model: Model, retention_days: float = 30.0) -> None:
        self._store, self._model, self._retention_s = store, model, retention_days * 86_400
        self._submissions: deque[_Submission] = deque(maxlen=MAX_QUEUED_RECORDS)
        self._unwritten_records: deque[HistoryRecord] = deque(maxlen=MAX_QUEUED_RECORDS)
        self._logged_causes: set[tuple[str | None, str]] = set()
        self._rescoring_budget_s = _RESCORING_BURST_S
        self._next_prune_time = self._next_log_reset_time = time.monotonic()
        self._is_failing = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(
        self, record: HistoryRecord, *, samples: NDArray[Any] | None = None, sample_rate: int = 0
    ) -> None:
        """Queue a record. `samples`, the start of a refused attempt, are measured and discarded."""
        if len(self._submissions) >= _MAX_QUEUED_EXCERPTS:
            samples = None
        self._submissions.append(_Submission(record, samples, sample_rate))

    def close(self) -> None:
        """Write the queued records, and stop the thread."""
        self._stop_event.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop_event.wait(FLUSH_INTERVAL_S):
            refill_s = _RESCORING_CPU_FRACTION * FLUSH_INTERVAL_S
            self._rescoring_budget_s = min(self._rescoring_budget_s + refill_s, _RESCORING_BURST_S)
            self._flush()
        self._flush()
        if self._unwritten_records:
            _log.warning("%d decisions are missing from the history", len(self._unwritten_records))

    def _flush(self) -> None:
        for _ in range(len(self._submissions)):
            submission = self._submissions.popleft()
            try:
                record = self._diagnose(submission)
            except Exception:  # a failed diagnosis must not cost the record, or the thread
                _log.exception("Cannot diagnose a refusal at %s", submission.record.gateway)
                record = submission.record
            self._log_cause(record)
            self._unwritten_records.append(record)
        try:
            if self._unwritten_records:
                self._store.record_history(list(self._unwritten_records))
                self._unwritten_records.clear()
            if time.monotonic() >= self._next_prune_time:
                self._store.prune_history(time.time() - self._retention_s)
                self._next_prune_time = time.monotonic() + _PRUNE_INTERVAL_S
        except StoreError as error:
            if not self._is_failing:
                _log.warning("Cannot write the history, and will retry: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False

    def _diagnose(self, submission: _Submission) -> HistoryRecord:
        from streamverify.audio.quality import measure_quality

        record, samples = submission.record, submission.samples
        if samples is None or not samples.size:
            return record
        quality = measure_quality(samples, submission.sample_rate)
        measures = quality.to_dict() | dict(record.quality)
        cause = record.cause or next(iter(quality.causes), None)
        # Audio at a wrong rate may also measure as noisy or quiet.
        if cause in (None, "quiet", "noisy") and (true_rate := self._find_true_rate(submission)):
            cause = "wrong_sample_rate"
            measures |= {"declared_rate": submission.sample_rate, "matching_rate": true_rate}
        return replace(record, cause=cause, quality=measures)

    def _find_true_rate(self, submission: _Submission) -> int | None:
        name, samples = submission.record.speaker, submission.samples
        if not name or samples is None or self._rescoring_budget_s <= 0:
            return None
        start_s = time.thread_time()
        try:
            profile = self._store.profile(name, self._model)
            return find_true_sample_rate(self._model, profile, samples, submission.sample_rate)
        except StreamVerifyError:
            return None
        finally:
            self._rescoring_budget_s -= time.thread_time() - start_s

    def _log_cause(self, record: HistoryRecord) -> None:
        if time.monotonic() >= self._next_log_reset_time:
            self._next_log_reset_time = time.monotonic() + _LOG_INTERVAL_S
            self._logged_causes.clear()
        if record.cause and (record.gateway, record.cause) not in self._logged_causes:
            self._logged_causes.add((record.gateway, record.cause))
            _log.info(
                "%s did not accept %s (%s): %s",
                record.gateway,
                record.claimed_name or "anyone",
                record.cause,
                CAUSES.get(record.cause, record.reason),
            )
