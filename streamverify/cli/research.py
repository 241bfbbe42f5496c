"""`score` and `evaluate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from streamverify.cli import options, output
from streamverify.cli.resources import exclude_scipy, open_model
from streamverify.common.extras import require_extra
from streamverify.errors import DataError, ModelError

if TYPE_CHECKING:
    from streamverify.model.model import Model


def score(
    trials: Annotated[Path, Argument(help="A trial list, Kaldi's, VoxCeleb's or CN-Celeb's.")],
    enroll: Annotated[Path, Option(help="The directory that enrolment ids are paths in.")],
    test: Annotated[Path, Option(help="The directory that test ids are paths in.")],
    out: Annotated[Path, Option(help="Where to write `enrol test score` lines.")],
    kind: Annotated[
        Literal["calibrated", "raw", "per-frame"] | None,
        Option("--output", help="Default: calibrated; per-frame for paper, or if uncalibrated."),
    ] = None,
    decisions: Annotated[
        Path | None, Option(help="Also write `enrol test verdict time_s` lines here.")
    ] = None,
    scoring: Literal["bayes", "ellr"] | None = None,
    enrollment: Literal["iterative", "single-pass"] | None = None,
    relevance: float | None = None,
    top_n: int | None = None,
    frame_weight: float | None = None,
    enroll_channel: Annotated[
        int | None, Option(min=1, help="The channel of enrolments (default: --channel).")
    ] = None,
    channel: options.Channel = None,
    false_accept: options.FalseAccept = 0.01,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
) -> None:
    """Score a trial list on all cores. Changing a setting of the method voids the calibration."""
    exclude_scipy()
    from streamverify.common.outputs import open_text_output, validate_outputs
    from streamverify.evaluation.batch import score_trials
    from streamverify.evaluation.trials import read_trials, write_rows

    validate_outputs([out, decisions], "text", inputs=[trials])
    settings = {"scoring": scoring, "enrollment": enrollment, "relevance": relevance}
    settings |= {"top_n": top_n, "frame_weight": frame_weight, "feature_mapping": feature_mapping}
    changes = {key: value for key, value in settings.items() if value is not None}
    unchanged_model = open_model(model)
    loaded_model = unchanged_model.configured(**changes)
    is_calibrated = all(map(loaded_model.get_calibration, loaded_model.band_models))
    if not is_calibrated and (kind == "calibrated" or decisions):
        raise ModelError("calibrated scores and decisions need a calibrated model, unchanged")
    if kind is None:
        kind = "calibrated" if is_calibrated and not _is_paper(unchanged_model) else "per-frame"

    trial_list = read_trials(trials)
    results = score_trials(
        loaded_model,
        trial_list,
        enroll,
        test,
        false_accept,
        enroll_channel=enroll_channel or channel,
        test_channel=channel,
    )
    pairs = list(zip(trial_list, results, strict=True))
    field = {"calibrated": "log_bf", "raw": "raw_log_bf", "per-frame": "per_frame"}[kind]
    with ExitStack() as stack:  # neither file is replaced until both are written
        file = stack.enter_context(open_text_output(out))
        write_rows(file, ((*t.key, f"{getattr(r, field):.6f}") for t, r in pairs))
        file.flush()
        if decisions:
            file = stack.enter_context(open_text_output(decisions))
            write_rows(file, ((*t.key, r.verdict, f"{r.time_s:.2f}") for t, r in pairs))
    output.print_status(f"Wrote {len(trial_list)} {kind} scores to {out}")


def _is_paper(model: Model) -> bool:
    """Whether this is the shipped `paper`, by whichever name or path it was selected."""
    paper = open_model("paper")
    return model.digest == paper.digest and all(
        (calibration := model.calibrations.get(key))
        and calibration.table.accept_thresholds.tolist() == other.table.accept_thresholds.tolist()
        for key, other in paper.calibrations.items()
    )


def evaluate(
    scores: Annotated[list[Path], Argument(help="A score or decision file for each system.")],
    trials: Annotated[Path, Option(help="The trial list, with labels.")],
    det: Annotated[Path | None, Option(help="Draw DET curves to this .png, .svg or .pdf.")] = None,
    histogram: Annotated[Path | None, Option(help="Draw score histograms to this file.")] = None,
    calibrated: Annotated[
        bool, Option("--calibrated", help="Report Cllr and the actual DCF of any scores.")
    ] = False,
    cost_miss: float = 10.0,
    cost_false_alarm: float = 1.0,
    target_prior: float = 0.01,
    resamples: Annotated[int, Option(min=0, help="For the 95% intervals; 0 for none.")] = 300,
    json: options.Json = False,
) -> None:
    """Report error rates, costs and calibration, with intervals over speakers."""
    from streamverify.common.outputs import validate_outputs
    from streamverify.evaluation import report
    from streamverify.evaluation.metrics import Costs, Detection
    from streamverify.evaluation.trials import read_trials

    validate_outputs([det, histogram], "image")
    for path in filter(None, (det, histogram)):
        with require_extra("evaluation", "plotting"):
            from streamverify.evaluation import plots
        plots.validate_plot_path(path)
    trial_list, costs = read_trials(trials), Costs(cost_miss, cost_false_alarm, target_prior)
    systems = report.read_systems(scores, trial_list)
    detections = {name: s for name, s in systems.items() if isinstance(s, Detection)}
    if (det or histogram) and not detections:
        raise DataError("--det and --histogram need a score file, but only decisions were given")

    counts = report.count_trials(trial_list)
    estimates = report.compare_systems(systems, trial_list, costs, resamples)
    for name, metrics in estimates.items():
        fields: dict[str, object] = {key: estimate._asdict() for key, estimate in metrics.items()}
        if report.is_uncalibrated(metrics) and not calibrated:
            output.print_status(
                f"{name}: the scores do not behave as log likelihood ratios, so the metrics that "
                "depend on their scale are omitted; --calibrated reports them"
            )
            for key in report.CALIBRATED_METRICS:
                fields[key] = dict.fromkeys(metrics.pop(key)._fields)
        if json:
            output.print_json({"system": name} | counts._asdict() | fields)
    if not json:
        output.print_text(
            f"{counts.target_trials} target and {counts.nontarget_trials} non-target trials, "
            f"{counts.speakers} speakers"
        )
        output.print_table(["", *estimates], report.format_rows(estimates))
    if det:
        plots.plot_det(detections, det, costs)
    if histogram:
        plots.plot_histograms(detections, histogram)
