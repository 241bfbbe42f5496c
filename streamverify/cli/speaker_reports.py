"""`speakers show` and `speakers evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from rich.progress import Progress
from typer import Option

from streamverify.cli import options, output
from streamverify.cli.history import convert_record, print_records
from streamverify.cli.resources import open_model
from streamverify.store import Speaker, Store
from streamverify.store.enrollment import ALL_SITES

if TYPE_CHECKING:
    from streamverify.evaluation.site import AcceptRate, SiteReport

_RECENT_ROWS = 10
_MAX_PAIR_ROWS = 10


def convert_speaker(speaker: Speaker) -> dict[str, Any]:
    names = ("name", "enrolled_at", "speech_s", "adapted_s", "has_audio", "sites")
    return {name: getattr(speaker, name) for name in names}


def format_sites(sites: Sequence[str]) -> str:
    # Format 1 allowed a site that is called "all".
    names = [f'the site "{site}"' if site == ALL_SITES else site for site in sites]
    return ", ".join(names) or ALL_SITES


def show_speaker(
    name: str,
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    json: options.Json = False,
) -> None:
    """Show a speaker's enrolment and recent results, and what would improve them."""
    from streamverify.evaluation.inspection import inspect_speaker

    with Store(store, create=False) as opened:
        report = inspect_speaker(opened, opened.get_speaker(name), open_model(model))
    speaker, recent = report.speaker, report.history[-_RECENT_ROWS:]
    verdict_counts = Counter(record.verdict for record in report.history)
    if json:
        output.print_json(
            convert_speaker(speaker)
            | {
                "adapted_s": report.adapted_s,
                "band": report.band,
                "recordings": [
                    quality.to_dict() | {"causes": quality.causes} for quality in report.recordings
                ],
                "verdict_counts": verdict_counts,
                "recent": [convert_record(record) for record in recent],
                "advice": report.advice,
            }
        )
        return
    rows = {
        "enrolled": speaker.enrolled_at,
        "speech": f"{speaker.speech_s:.1f} s",
        "band": {"wide": "wide", "narrow": "narrow (telephone)", None: "-"}[report.band],
        "adapted": f"{report.adapted_s:.1f} s" if report.adapted_s else "-",
        "sites": format_sites(speaker.sites),
        "audio": "kept" if speaker.has_audio else "none",
    }
    for number, quality in enumerate(report.recordings, 1):
        rows[f"recording {number}"] = (
            f"{quality.duration_s:.1f} s, {quality.level_dbfs:.0f} dBFS, "
            f"SNR {quality.snr_db:.0f} dB, {quality.clipped_fraction:.1%} clipped"
        )
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts.most_common())
    rows["recent results"] = counts or "none recorded"
    output.print_table(("name", speaker.name), rows.items())
    if recent:
        output.print_text("")
        print_records(recent)
    output.print_text("")
    for advice in report.advice or ["Nothing needs improvement."]:
        output.print_text(advice)


def evaluate_speakers(
    site: Annotated[str | None, Option(help="Only the speakers known at this site.")] = None,
    seconds: Annotated[float, Option(min=1, max=30, help="The length of each trial.")] = 3.0,
    false_accept: options.FalseAccept = 0.01,
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    json: options.Json = False,
) -> None:
    """Measure error rates by testing the enrolled recordings against each other."""
    from streamverify.evaluation.site import evaluate_site

    with (
        Store(store, create=False) as opened,
        Progress(
            console=output.stderr, transient=True, disable=not output.stderr.is_terminal
        ) as progress,
    ):
        task = progress.add_task("Scoring", total=None)
        report = evaluate_site(
            opened,
            open_model(model),
            false_accept=false_accept,
            site=site,
            segment_s=seconds,
            on_progress=lambda done, total: progress.update(task, completed=done, total=total),
        )
    if json:
        output.print_json(asdict(report))
    else:
        _print_site_report(report)


def _print_site_report(report: SiteReport) -> None:
    output.print_table(
        ("speaker", "recordings", "own accepted", "others accepted", "accepted as others"),
        (
            (
                row.name,
                str(row.recording_count),
                *(
                    f"{counts.accept_count}/{counts.trial_count}" if counts.trial_count else "-"
                    for counts in (row.claimant, row.impostors, row.as_impostor)
                ),
            )
            for row in report.speakers
        ),
    )
    if report.confused_pairs:
        output.print_text("")
        output.print_table(
            ("easily confused", "accepted as", "trials"),
            (
                (pair.test_speaker, pair.target_speaker, f"{pair.accept_count}/{pair.trial_count}")
                for pair in report.confused_pairs[:_MAX_PAIR_ROWS]
            ),
        )
    comparison = "within" if report.keeps_rate else "above"
    certainty = "" if report.is_conclusive else ", but the interval includes that rate"
    for line in (
        "",
        f"Impostors accepted: {_format_rate(report.impostors)}",
        f"Claimants accepted: {_format_rate(report.claimants)}",
        f"The measured rate is {comparison} the requested {100 * report.false_accept:g}%"
        f"{certainty}.",
        *report.limitations,
    ):
        output.print_text(line)


def _format_rate(rate: AcceptRate | None) -> str:
    if rate is None:
        return "no trials"
    return (
        f"{rate.accept_count} of {rate.trial_count}, {rate.rate:.1%} "
        f"(95% interval {rate.low:.1%} to {rate.high:.1%})"
    )
