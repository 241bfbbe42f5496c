"""`models`: installing a pretrained encoder, and choosing among models."""

import os
import tarfile
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from streamverify.cli import options, output
from streamverify.errors import ModelError

if TYPE_CHECKING:
    from streamverify.calibration.pretrained_fitting import ErrorRates
    from streamverify.registry.downloads import Download

app = Typer(help="Install a pretrained encoder, and choose the model.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The model's name.")]
_FRONT_END = "Front end (default: from the file's metadata, else 3D-Speaker's)"


@app.command("install")
def install_model(
    name: Annotated[str, Argument(help="campplus, or a name of your own with --encoder.")],
    encoder: Annotated[
        Path | None, Option(help="An ONNX speaker encoder, in place of the download.")
    ] = None,
    speech: Annotated[
        Path | None, Option(help="A corpus as `calibrate` takes it, in place of the download.")
    ] = None,
    window: Annotated[
        Literal["povey", "hamming"] | None, Option(rich_help_panel=_FRONT_END)
    ] = None,
    sample_scale: Annotated[
        float | None,
        Option(help="A full-scale sample: 1, or 32768 for WeSpeaker.", rich_help_panel=_FRONT_END),
    ] = None,
    subtract_mean: Annotated[bool | None, Option(rich_help_panel=_FRONT_END)] = None,
    split: options.Splits = None,
    store: options.StoreLocation = None,
) -> None:
    """Calibrate a pretrained encoder on this machine, and make it the active model."""
    from streamverify.calibration.pretrained import calibrate_pretrained
    from streamverify.evaluation.corpus import read_corpus
    from streamverify.registry import installed
    from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder

    installed.validate_new_name(name)
    downloads = _plan_downloads(name, encoder, speech)
    with ExitStack() as stack:
        network = PretrainedEncoder(encoder or _fetch(downloads["encoder"]))
        front_end = {"window": window, "sample_scale": sample_scale, "subtract_mean": subtract_mean}
        if overrides := {key: value for key, value in front_end.items() if value is not None}:
            network = PretrainedEncoder(network.path, replace(network.filterbank, **overrides))  # type: ignore[arg-type]
        corpus = read_corpus(speech or _extract_speech(downloads["speech"], stack), split or ())
        result = calibrate_pretrained(installed.load_model("default"), network, corpus)
        installed.add_model(name, result.model)
    for download in downloads.values():
        download.path.unlink()
    _print_error_rates(result.error_rates)
    use_model(name, store)


@app.command("list")
def list_models(as_json: Annotated[bool, Option("--json")] = False) -> None:
    """List the models, and mark the active one."""
    from streamverify.registry import installed

    active_name = installed.get_active_name()
    paths = {name: str(installed.get_model_path(name)) for name in installed.list_names()}
    if as_json:
        for name, path in paths.items():
            output.print_json({"name": name, "active": name == active_name, "path": path})
        return
    rows = [(name, "yes" if name == active_name else "", path) for name, path in paths.items()]
    output.print_table(("name", "active", "file"), rows)
    _warn_of_override(active_name)


@app.command("use")
def use_model(name: Name, store: options.StoreLocation = None) -> None:
    """Make a model the active one, and rebuild the enrolled speakers' profiles for it."""
    from rich.progress import Progress

    from streamverify.registry import installed
    from streamverify.store import Store, StoreNotFoundError

    model = installed.load_named_model(name)
    installed.activate_model(name)
    output.print_text(f"The active model is {name}.")
    _warn_of_override(name)
    try:
        speakers = Store(store, create=False)
    except StoreNotFoundError as error:
        output.print_status(f"No profiles to rebuild: {error}.")
        return
    with speakers, Progress(console=output.stderr, transient=True) as progress:
        task = progress.add_task("Rebuilding profiles")
        names = speakers.rebuild_profiles(
            model, lambda done, total: progress.update(task, completed=done, total=total)
        )
    if names:
        output.print_warning(
            f"enrolled without audio, and so limited to the scorers that they have: "
            f"{', '.join(names)}; enrol them again to use all of {name}"
        )


@app.command("remove")
def remove_model(name: Name) -> None:
    """Delete an installed model. Enrolled speakers stay."""
    from streamverify.registry import installed

    installed.remove_model(name)
    output.print_text(f"Removed {name}. The active model is {installed.get_active_name()}.")


@app.command("export")
def export_model(name: Name, file: Annotated[Path, Argument(help="The file to write.")]) -> None:
    """Write a model and its encoder to one file, for another machine."""
    from streamverify.registry import bundles

    bundles.export_model(name, file)
    output.print_text(f"Wrote {file}.")


@app.command("import")
def import_model(
    file: Annotated[Path, Argument(help="A file from `models export`.")],
    name: Annotated[str | None, Option(help="Install it under this name.")] = None,
    store: options.StoreLocation = None,
) -> None:
    """Install an exported model, and make it the active one."""
    from streamverify.registry import bundles

    use_model(bundles.import_model(file, name), store)


def _plan_downloads(name: str, encoder: Path | None, speech: Path | None) -> dict[str, Download]:
    """Prints what will be fetched. With both files given, no network library is even imported."""
    if encoder and speech:
        return {}
    from streamverify.registry.downloads import ENCODERS, SPEECH

    if not encoder and name not in ENCODERS:
        raise ModelError(
            f"{name} has no download; install {' or '.join(ENCODERS)}, or give --encoder"
        )
    if encoder and name not in ENCODERS:
        raise ModelError("--encoder requires --speech, a corpus to calibrate on")
    downloads = {} if encoder else {"encoder": ENCODERS[name]}
    downloads |= {} if speech else {"speech": SPEECH}
    for download in downloads.values():
        output.print_text(
            f"Downloading {download.title} ({download.size_bytes / 1e6:.0f} MB, "
            f"{download.license}) from {download.url}"
        )
    return downloads


def _fetch(download: Download) -> Path:
    from streamverify.registry.downloads import fetch_file

    return fetch_file(download)


def _extract_speech(download: Download, stack: ExitStack) -> Path:
    from streamverify.registry.downloads import SPEECH_DIRECTORY

    with tarfile.open(_fetch(download)) as archive:
        # Beside the archive, because the system's temporary directory may be in memory.
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=download.path.parent))
        archive.extractall(directory, filter="data")
    return Path(directory, SPEECH_DIRECTORY)


def _print_error_rates(error_rates: list[ErrorRates]) -> None:
    output.print_text("Cross-validated by speaker, at a false-accept rate of 1%:")
    output.print_table(
        ("condition", "EER", "impostors accepted", "claimants accepted"),
        [
            (
                row.condition,
                f"{row.eer:.1%}",
                f"{row.impostors_accepted:.1%}",
                f"{row.claimants_accepted:.0%}",
            )
            for row in error_rates
        ],
    )


def _warn_of_override(name: str) -> None:
    if (override := os.environ.get("STREAMVERIFY_MODEL")) and override != name:
        output.print_warning(f"STREAMVERIFY_MODEL selects {override} in this shell")
