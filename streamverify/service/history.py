"""Turning decisions into history records, with the cause that only the operator may learn."""

import time

from streamverify.engine.processor import Snapshot
from streamverify.events import Decision
from streamverify.model.model import Model
from streamverify.service.profiles import ProfileSnapshot
from streamverify.service.scheduler import Session
from streamverify.service.settings import ServiceSettings
from streamverify.store import HistoryRecord, HistoryWriter, Store

_DIAGNOSIS_INTERVAL_S = 60.0  # per continuous stream, whose equipment does not change


class DecisionRecorder:
    def __init__(self, store: Store, model: Model, settings: ServiceSettings) -> None:
        self._writer = HistoryWriter(store, model, settings.history_days)
        self._worker = settings.worker

    def close(self) -> None:
        self._writer.close()

    def record_decision(
        self,
        session: Session,
        decision: Decision,
        profiles: ProfileSnapshot,
        snapshot: Snapshot | None,
    ) -> None:
        stream, request, now = session.stream, session.stream.request, time.time()
        is_accepted = decision.verdict == "accept"
        name = decision.speaker if is_accepted else request.name
        entry = profiles.get_entry(name) if name else None
        cause: str | None = stream.error.code if stream.error else None
        if name and not (is_accepted or cause):
            if not entry:
                cause = "unknown_name"
            elif not entry.speaker.is_known_at(request.address.site):
                cause = "wrong_site"
            elif not entry.profile:
                cause = "unusable_profile"
        record = HistoryRecord(
            time=now,
            gateway=str(request.address),
            claimed_name=request.name,
            speaker=entry.speaker.name if entry else None,
            verdict=decision.verdict,
            reason=decision.reason,
            cause=cause,
            log_bf=decision.log_bf,
            threshold=_get_threshold(snapshot, decision, session) if snapshot else None,
            false_accept=session.gateway.policy.false_accept,
            speech_s=decision.speech_s,
            model=profiles.model.digest,
            quality=snapshot.quality_measures if snapshot else {},
            worker=self._worker,
            request=request.id,
        )
        is_due = not session.diagnosed_at or now - session.diagnosed_at > _DIAGNOSIS_INTERVAL_S
        if is_accepted or cause or not is_due:
            self._writer.submit(record)
            return
        session.diagnosed_at = now
        excerpt = session.scorer.get_excerpt()
        self._writer.submit(record, samples=excerpt, sample_rate=stream.sample_rate)


def _get_threshold(snapshot: Snapshot, decision: Decision, session: Session) -> float:
    """Return the accept threshold that applied, which is lower at the end of the speech."""
    is_early = decision.verdict == "reject" or decision.log_bf >= snapshot.thresholds.accept
    is_cut_short = session.stream.abort_reason or decision.reason == "timeout"
    return snapshot.thresholds.accept if is_early or is_cut_short else snapshot.final_accept
