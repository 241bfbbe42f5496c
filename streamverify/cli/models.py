"""`train` and `calibrate`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from streamverify.cli import options, output
from streamverify.cli.resources import open_model

if TYPE_CHECKING:
    from streamverify.augmentation.augmenter import Augmenter

Corpus = Annotated[Path, Argument(help="A directory of speaker/session/file, or a TSV manifest.")]
Out = Annotated[Path, Option("--out", help="The model file to write.")]
Music = Annotated[Path | None, Option("--music", help="A directory of instrumental music.")]


def train(
    corpus: Corpus,
    out: Out,
    recipe: Annotated[
        Literal["default", "paper"], Option(help="Whose features and settings to use.")
    ] = "default",
    components: Annotated[int, Option(min=1, max=4096, help="Gaussians in the UBM.")] = 512,
    passes: Annotated[int, Option(min=1, help="EM passes over the whole corpus.")] = 10,
    encoder_steps: Annotated[
        int, Option(min=0, help="Train a speaker encoder too, for this long. Needs PyTorch.")
    ] = 0,
    detector: Annotated[
        bool, Option("--detector", help="Train a new voice activity detector too. Needs PyTorch.")
    ] = False,
    work: Annotated[
        Path | None, Option(help="Keep checkpoints here, to resume (default: OUT.work).")
    ] = None,
    split: options.Splits = None,
    rooms: options.Rooms = None,
    noise: options.Noise = None,
    music: Music = None,
    hold_out: options.HoldOut = None,
    seed: options.Seed = 0,
) -> None:
    """Build a model from a corpus. It scores, and decides once it is calibrated."""
    from streamverify.common.outputs import validate_outputs
    from streamverify.evaluation.corpus import read_corpus
    from streamverify.model.files import save_model
    from streamverify.training.build import build_model
    from streamverify.training.recipes import RECIPES

    validate_outputs([out], "model", inputs=[corpus, hold_out])
    recordings = read_corpus(corpus, split or ())
    configuration = replace(
        RECIPES[recipe],
        component_count=components,
        pass_count=passes,
        encoder_steps=encoder_steps,
        trains_detector=detector,
        seed=seed,
    )
    augmenter = _read_augmenter(rooms, noise, music, hold_out, seed)
    with tempfile.TemporaryDirectory(dir=out.parent) as temporary_directory:
        work = work or Path(f"{out}.work" if encoder_steps or detector else temporary_directory)
        work.mkdir(parents=True, exist_ok=True)
        model = build_model(recordings, configuration, augmenter, work)
    save_model(model, out)
    output.print_text(
        f"Wrote {out}. To make it decide, run `streamverify calibrate` on other speakers."
    )


def calibrate(
    corpus: Corpus,
    out: Out,
    rounds: Annotated[int, Option(min=1, help="Times to draw each simulated condition.")] = 10,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    split: options.Splits = None,
    rooms: options.Rooms = None,
    noise: options.Noise = None,
    music: Music = None,
    hold_out: options.HoldOut = None,
    seed: options.Seed = 0,
) -> None:
    """Write a copy of a model, refitted on your own speakers."""
    from streamverify.calibration import fitting
    from streamverify.common.outputs import validate_outputs
    from streamverify.evaluation.corpus import read_corpus
    from streamverify.model.files import save_model

    validate_outputs([out], "model", inputs=[corpus, hold_out])  # `out` may be the model itself
    original, recordings = open_model(model, feature_mapping), read_corpus(corpus, split or ())
    augmenter = _read_augmenter(rooms, noise, music, hold_out, seed)
    refitted = fitting.calibrate(original, recordings, augmenter, rounds, seed)
    save_model(refitted.configured(feature_mapping=False), out)
    for band in refitted.band_models:
        calibration = refitted.get_calibration(band)
        if calibration and calibration is not original.get_calibration(band):
            min_rate = calibration.table.rates[0]
            output.print_text(f"Refitted the {band} band, for rates from {min_rate:g}.")
    if original.pretrained:
        output.print_warning("the copy has no pretrained encoder; `models install` calibrates one")
    output.print_text(f"Wrote {out}. Use it with --model {out}.")


def _read_augmenter(
    rooms: Path | None, noise: Path | None, music: Path | None, hold_out: Path | None, seed: int
) -> Augmenter:
    from streamverify.augmentation.files import read_augmenter
    from streamverify.common.textfiles import read_lines

    patterns = [line.strip() for _, line in read_lines(hold_out)] if hold_out else []
    return read_augmenter(rooms, noise, music, patterns, seed)
