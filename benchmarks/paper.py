"""The paper's Tables 1-3 and Figures 1-2, on our trial sets (built by `accuracy`)."""

import numpy as np

import streamverify as sv
from benchmarks.common import ROOT, WORK, print_table
from streamverify.evaluation.batch import score_trials
from streamverify.evaluation.metrics import Costs, Detection
from streamverify.evaluation.plots import plot_det
from streamverify.evaluation.report import compare_systems, format_estimate
from streamverify.evaluation.trials import read_trials

LEVELS = ("same-chapter", "other-chapter", "other-handset")
SYSTEMS = {
    "ELLR": {"scoring": "ellr"},
    "Bayes": {},
    "Mapped Bayes": {"feature_mapping": True},
    "Single-pass Bayes": {"enrollment": "single-pass"},
}


def score_set(name):
    directory, systems = WORK / name, {}
    trials = read_trials(directory / "trials")
    for system, settings in SYSTEMS.items():
        model = sv.load_model("paper").configured(**settings)
        results = score_trials(model, trials, directory / "enroll", directory / "test")
        is_target = np.array([trial.is_target for trial in trials])
        systems[system] = Detection(np.array([r.per_frame for r in results]), is_target)
    return systems, compare_systems(systems, trials, Costs(), 500)


def main():
    sets = {name: score_set(name) for name in (*LEVELS, "phone", "paper") if (WORK / name).exists()}
    for metric, scale, digits in (("min_dcf", 1, 4), ("eer", 100, 1)):
        rows = [
            (
                name,
                *(f"{scale * figures[system][metric].value:.{digits}f}" for system in SYSTEMS),
                format_estimate(f"{metric}_change", figures["Bayes"].get(f"{metric}_change")),
            )
            for name, (_, figures) in sets.items()
        ]
        print_table((metric, *SYSTEMS, "Bayes against ELLR, %"), rows)
    rows = []
    for name, (_, figures) in sets.items():
        pair = figures["ELLR"], figures["Bayes"]
        negentropies = (
            " / ".join(f"{100 * f[f'{kind}target_negentropy'].value:.1f}" for kind in ("", "non"))
            for f in pair
        )
        rows.append((name, *negentropies, *(f"{f['sigma_ratio'].value:.2f}" for f in pair)))
    print_table(
        ("", "J x 100, ELLR", "J x 100, Bayes", "Sigma ratio, ELLR", "Sigma ratio, Bayes"), rows
    )
    for file, pair in (("bayes", ("Bayes", "ELLR")), ("mapping", ("Mapped Bayes", "Bayes"))):
        curves = {
            f"{level}, {system}": sets[level][0][system] for level in LEVELS for system in pair
        }
        plot_det(curves, ROOT / "docs" / "images" / f"det-{file}.png")


if __name__ == "__main__":
    main()
