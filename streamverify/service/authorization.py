"""The checks between a processor's decision and its reply."""

from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.events import Decision
from streamverify.features.grid import convert_blocks_to_seconds
from streamverify.service.ledger import AttemptLedger
from streamverify.service.profiles import MAX_CACHE_AGE_S, ProfileCache
from streamverify.service.requests import RequestError
from streamverify.service.scheduler import Session
from streamverify.service.scoring import ScoringJob
from streamverify.service.settings import ATTEMPT_TIMEOUT_S

_MIN_ACCEPT_SPEECH_S = convert_blocks_to_seconds(MIN_ACCEPT_BLOCKS)
# Each turn restarts the test, and gaps could cut speech into more turns than pauses can.
_MIN_TURN_S = 2.5


def create_stale_cache_error() -> RequestError:
    message = f"the service has been unable to read its store for over {MAX_CACHE_AGE_S:g} s"
    return RequestError("unavailable", message)


async def authorize_decision(
    decision: Decision,
    session: Session,
    job: ScoringJob,
    ledger: AttemptLedger,
    profiles: ProfileCache,
) -> None:
    """Count the decision against its budgets, and abort the stream if it may not be sent."""
    stream = session.stream
    name = decision.speaker if decision.verdict == "accept" else None
    entry = job.profiles.get_entry(name) if name else None
    commit = await ledger.commit_decision(
        stream.request,
        accepted_speaker=entry.speaker if entry and not stream.abort_reason else None,
        is_failure=not (name or stream.error) and _count_failure(session, decision),
    )
    site = stream.request.address.site
    is_outdated = name and not job.profiles.has_same_enrollment(profiles.snapshot, name, site)
    if commit.is_duplicate:
        stream.suppress_decision()
    elif commit.error:
        stream.fail(commit.error)
    elif commit.is_removed or is_outdated or (name and not entry):
        stream.abort("removed")


def _count_failure(session: Session, decision: Decision) -> bool:
    """Return whether a failed decision counts as an attempt.

    It does not if it had too little speech for an accept. A continuous stream keeps the
    false-accept rate over 30 s of talk, however many turns that is, so it counts once per 30 s.
    """
    if decision.speech_s < _MIN_ACCEPT_SPEECH_S:
        return False
    session.covered_s -= max(decision.speech_s, _MIN_TURN_S)
    if session.covered_s >= 0:
        return False
    session.covered_s += ATTEMPT_TIMEOUT_S
    return True
