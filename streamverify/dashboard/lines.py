"""Events as single lines of text."""

from rich.text import Text

from streamverify.common.names import sanitize_text
from streamverify.events import REASONS, Adapted, Decision, Error, Event, Gap, Lapse, Score, Turn

VERDICT_STYLES = {"accept": "green", "reject": "red", "undecided": "yellow"}
_COMPARISON_RESULTS = {"accept": "the same speaker", "reject": "different speakers"}


def format_speaker(speaker: str | None) -> str:
    return sanitize_text(speaker) if speaker else "nobody known"


def format_summary(event: Event) -> Text:
    """The verdict or the event's type, and its speaker."""
    word = event.verdict if isinstance(event, Decision) else event.event
    text = Text.assemble((word, f"bold {VERDICT_STYLES.get(word, 'cyan')}"))
    if not isinstance(event, Gap | Error):
        text.append(f" {format_speaker(event.speaker)}")
    return text


def format_detail(event: Event) -> str:
    match event:
        case Score():
            return _format_evidence(event)
        case Decision():
            return f"{REASONS.get(event.reason, event.reason)} ({_format_evidence(event)})"
        case Lapse():
            return REASONS.get(event.reason, event.reason)
        case Turn():
            status = "verified" if event.verified else "not verified"
            times = f"{event.start_s:.1f} to {event.end_s:.1f} s"
            return f"{times}, probability {event.probability:.2f}, {status}"
        case Adapted():
            return f"{event.speech_s:.1f} s of speech added to the profile"
        case Gap():
            return f"{event.lost_s:.2f} s of audio lost"
        case Error():
            return event.message
    return ""


def format_event(event: Event) -> Text:
    detail = sanitize_text(format_detail(event))
    return Text.assemble(f"{event.time_s:7.2f} s  ", format_summary(event), f": {detail}")


def format_comparison(decision: Decision) -> Text:
    result = _COMPARISON_RESULTS.get(decision.verdict) or REASONS[decision.reason]
    verdict = (decision.verdict, f"bold {VERDICT_STYLES[decision.verdict]}")
    return Text.assemble(verdict, f": {result} ({_format_evidence(decision)})")


def _format_evidence(event: Score | Decision) -> str:
    return f"log BF {event.log_bf:+.1f} on {event.speech_s:.1f} s of speech"
