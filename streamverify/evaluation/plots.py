"""DET curves and score histograms."""

from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from streamverify.common.arrays import Doubles
from streamverify.common.outputs import open_output
from streamverify.errors import DataError
from streamverify.evaluation.metrics import Costs, Detection

_TICKS_PERCENT = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 40, 60])
_MARKERS = {"EER": "o", "minDCF": "D"}


def validate_plot_path(path: Path) -> None:
    if path.suffix[1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise DataError(f"{path}: a plot needs a suffix such as .png, .svg or .pdf")


def plot_det(systems: Mapping[str, Detection], path: Path, costs: Costs | None = None) -> None:
    _save_figure(draw_det(systems, costs or Costs()), path)


def draw_det(systems: Mapping[str, Detection], costs: Costs) -> Figure:
    """An operating point outside the axes is marked on their edge."""
    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes = figure.subplots()
    ticks, curves = _compute_probit(_TICKS_PERCENT / 100), []
    for index, system in enumerate(systems.values()):
        masses, color = system.compute_distributions(), f"C{index // 2}"
        rates = np.stack([masses.false_alarm_rates, masses.miss_rates])
        curves += axes.plot(*_compute_probit(rates), color=color, linestyle=("-", "--")[index % 2])
        dcfs = costs.compute_dcf(masses.miss_rates, masses.false_alarm_rates)
        points = {
            "EER": np.full(2, system.compute_metrics()["eer"]),
            "minDCF": rates[:, dcfs.argmin()],
        }
        for label, point in points.items():
            x, y = _compute_probit(point).clip(ticks[0], ticks[-1])
            axes.plot(x, y, _MARKERS[label], color=color, clip_on=False, label=label)
    tick_labels = [f"{tick:g}" for tick in _TICKS_PERCENT]
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]], xlabel="False accepts (%)")
    axes.set(ylabel="False rejects (%)", xticks=ticks, yticks=ticks)
    axes.set(xticklabels=tick_labels, yticklabels=tick_labels)
    axes.grid(alpha=0.3)
    keys = [Line2D([], [], color="gray", marker=m, linestyle="") for m in _MARKERS.values()]
    axes.legend([*curves, *keys], [*map(_escape_mathtext, systems), *_MARKERS], loc="upper right")
    return figure


def plot_histograms(systems: Mapping[str, Detection], path: Path) -> None:
    figure = Figure(figsize=(6.5, 2.6 * len(systems)), layout="constrained")
    rows = figure.subplots(len(systems), squeeze=False)[:, 0]
    for axes, (name, system) in zip(rows, systems.items(), strict=True):
        for label, mask in (("non-target", ~system.is_target), ("target", system.is_target)):
            axes.hist(system.scores[mask], 60, density=True, alpha=0.6, label=label)
        axes.set(title=_escape_mathtext(name), xlabel="Score", ylabel="Density")
        axes.legend()
    _save_figure(figure, path)


def _compute_probit(rates: ArrayLike) -> Doubles:
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(np.clip(rates, 1e-6, 1 - 1e-6)))


def _escape_mathtext(name: str) -> str:
    return name.replace("$", r"\$")


def _save_figure(figure: Figure, path: Path) -> None:
    validate_plot_path(path)
    with open_output(path, "image") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
