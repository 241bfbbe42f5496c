"""`speakers`: managing the store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from streamverify.cli import options, output, speaker_reports
from streamverify.cli.resources import open_model
from streamverify.cli.speaker_reports import convert_speaker, format_sites
from streamverify.errors import StoreError
from streamverify.store import (
    Speaker,
    SpeakerExistsError,
    Store,
    StoreNotFoundError,
    UnusableSpeakerError,
)

_MAX_PRINTED_NAMES = 20

app = Typer(help="Inspect, edit, back up and evaluate the enrolled speakers.", no_args_is_help=True)


@app.command("list")
def list_speakers(
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    json: options.Json = False,
) -> None:
    """List the enrolled speakers."""
    try:
        with Store(store, create=False) as opened:
            speakers, location = opened.speakers(), opened.location
            model_fields = _read_model_fields(opened, speakers, model)
    except StoreNotFoundError:
        if store or os.environ.get("STREAMVERIFY_STORE"):
            raise
        speakers, location, model_fields = [], "your data directory", {}
    rows: list[dict[str, Any]] = [
        convert_speaker(speaker) | {"should_reenroll": False} | model_fields.get(speaker.id, {})
        for speaker in speakers
    ]
    if json:
        for row in rows:
            output.print_json(row)
        return
    if not rows:
        output.print_text(
            f"Nobody is enrolled in {location}. Start with `streamverify enroll NAME`."
        )
        return
    output.print_table(
        ("name", "speech", "adapted", "audio", "sites", "enrolled"),
        (
            (
                row["name"],
                f"{row['speech_s']:.1f} s",
                f"{row['adapted_s']:.1f} s" if row["adapted_s"] else "-",
                "kept" if row["has_audio"] else "none",
                format_sites(row["sites"]),
                row["enrolled_at"][:10],
            )
            for row in rows
        ),
    )
    if names := [row["name"] for row in rows if row["should_reenroll"]]:
        output.print_text(
            f"Enrolling again would help {_format_names(names)}: without their audio, "
            "this model cannot build a complete profile."
        )


def _read_model_fields(
    store: Store, speakers: Sequence[Speaker], model_name: str | None
) -> dict[int, dict[str, Any]]:
    """The fields that depend on the model, which is slow to load and usually not needed."""
    dependent = [s for s in speakers if not s.has_audio or s.adapted_s != s.max_adapted_s]
    if not dependent:
        return {}
    model, model_fields = open_model(model_name), dict[int, dict[str, Any]]()
    for speaker in dependent:
        try:
            profile = store.load_profile(speaker, model)
        except UnusableSpeakerError:
            model_fields[speaker.id] = {"adapted_s": 0.0, "should_reenroll": True}
        else:
            model_fields[speaker.id] = {
                "adapted_s": profile.adapted_s,
                "should_reenroll": bool(model.get_missing_scorers(profile)),
            }
    return model_fields


app.command("show")(speaker_reports.show_speaker)
app.command("evaluate")(speaker_reports.evaluate_speakers)


@app.command("rename")
def rename_speaker(
    name: str, new_name: str, store: options.StoreLocation = None, json: options.Json = False
) -> None:
    """Rename a speaker, keeping their recordings, adaptation and history."""
    with Store(store, create=False) as opened:
        name = opened.get_speaker(name).name
        new_name = opened.rename(name, new_name).name
    output.print_result(json, {"renamed": name, "name": new_name}, f"Renamed {name} to {new_name}.")


@app.command("set-sites")
def set_sites(
    name: str,
    sites: Annotated[list[str], Argument(help="The complete list of sites, or `all`.")],
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Set the sites at which a speaker is known."""
    with Store(store, create=False) as opened:
        speaker = opened.set_sites(name, sites)
    text = f"{speaker.name} is known at: {format_sites(speaker.sites)}."
    output.print_result(json, {"name": speaker.name, "sites": speaker.sites}, text)


@app.command("delete")
def delete_speaker(
    name: str, store: options.StoreLocation = None, json: options.Json = False
) -> None:
    """Delete a speaker, with their recordings, profiles and history."""
    with Store(store, create=False) as opened:
        name = opened.delete(name).name
    output.print_result(json, {"deleted": name}, f"Deleted {name}.")


@app.command("rollback")
def roll_back_speaker(
    name: str, store: options.StoreLocation = None, json: options.Json = False
) -> None:
    """Undo all adaptation of a speaker."""
    with Store(store, create=False) as opened:
        before = opened.rollback(name)
    text = f"Removed {before.max_adapted_s:.1f} s of adaptation from {before.name}."
    output.print_result(json, {"rolled_back": before.name, "adapted_s": before.max_adapted_s}, text)


@app.command("export")
def export_speakers(
    file: Annotated[Path, Argument(help="A new file to write.")],
    names: Annotated[list[str] | None, Argument(help="Default: everyone.")] = None,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Write speakers to a file, for a backup or another store."""
    with Store(store, create=False) as opened:
        speakers = opened.export_to(file, names or ())
    exported = [speaker.name for speaker in speakers]
    has_audio = any(speaker.has_audio for speaker in speakers)
    text = f"Exported {_format_names(exported)} to {file}."
    if has_audio:
        text += " It contains recordings of their voices: keep it private."
    output.print_result(json, {"exported": exported, "has_audio": has_audio}, text)


@app.command("import")
def import_speakers(
    file: Path,
    replace: Annotated[bool, Option("--replace", help="Overwrite known names.")] = False,
    store: options.StoreLocation = None,
    json: options.Json = False,
) -> None:
    """Add the speakers of an export: all of them, or none."""
    if not file.is_file():  # checked first, so that no empty store is created
        raise StoreError(f"there is no file {file}")
    with Store(store) as opened:
        try:
            names = opened.import_from(file, replace=replace)
        except SpeakerExistsError as error:
            raise StoreError(f"{error}; use --replace") from error
    output.print_result(json, {"imported": names}, f"Imported {_format_names(names)}.")


def _format_names(names: Sequence[str]) -> str:
    if len(names) > _MAX_PRINTED_NAMES:
        return f"{len(names)} speakers"
    return ", ".join(names) or "nobody"
