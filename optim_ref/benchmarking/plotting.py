"""A benchmark's figure: the final losses, and the search's losses against each option."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from optim_ref.benchmarking.results_file import format_stable_repr
from optim_ref.benchmarking.search_space import Choice, LogRange
from optim_ref.benchmarking.summary import OptimizerSummary
from optim_ref.plot_style import STYLE, escape_mathtext, fill_colours, find_label_colour

type Series = Sequence[tuple[OptimizerSummary, dict[str, Any]]]  # with each one's marker style

PANEL_SIZE = 3.8, 2.8
MAX_LOSS_RATIO = 10  # a loss this far above the median is drawn as a failure, off the scale
_MARKERS = "osD^v"


def _format_label(text: str) -> str:
    return escape_mathtext(textwrap.fill(text.strip(), 20, max_lines=2, placeholder="…"))


def _draw_final_losses(ax: Axes, series: Series) -> None:
    for row, (summary, style) in enumerate(series):
        mean, half_width = summary.intervals["loss"]
        if math.isnan(mean):
            position = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "center"}
            ax.text(1, row, "no result", position, color=style["color"], size=9)
            continue
        losses = summary.get_final_values("loss")
        ax.plot(losses, [row] * len(losses), "|", color=style["color"], markersize=9)
        ax.errorbar(mean, row, xerr=np.nan_to_num(half_width), markersize=6, **style)
    ax.set_yticks(range(len(series)), [_format_label(summary.label) for summary, _ in series])
    ax.set(xlabel="final loss: seeds, mean and 95% interval", ylim=(len(series) - 0.5, -0.5))
    ax.tick_params("y", length=0)
    ax.locator_params("x", nbins=4)


def _draw_search(ax: Axes, series: Series, name: str, loss_limit: float) -> None:
    series = [(summary, style) for summary, style in series if name in summary.tuned_names]
    dimensions = [summary.search_space[name] for summary, _ in series]
    choices = [value for x in dimensions if isinstance(x, Choice) for value in x.values]
    lower_bounds = [x.low for x in dimensions if isinstance(x, LogRange)]
    is_numeric = all(isinstance(value, int | float) for value in choices)
    categories = []
    if lower_bounds and is_numeric and min(choices, default=1) > 0:
        ax.set_xscale("log")
    elif lower_bounds and is_numeric:
        ax.set_xscale("symlog", linthresh=min(lower_bounds))
    else:
        values = choices + [x.options[name] for s, _ in series for x in s.search_trials]
        categories = list(dict.fromkeys(map(format_stable_repr, values)))
        ax.set_xticks(range(len(categories)), map(_format_label, categories))
        ax.set_xlim(-0.5, len(categories) - 0.5)
        ax.tick_params("x", rotation=45 if len("".join(categories)) > 32 else 0)
    for index, (summary, style) in enumerate(series):
        trials = summary.search_trials
        x = [trial.options[name] for trial in trials]
        if categories:
            offset = 0.5 * ((index + 0.5) / len(series) - 0.5)
            x = [categories.index(format_stable_repr(value)) + offset for value in x]
        points = np.array([x, [trial.loss for trial in trials]], dtype=float)
        is_shown = points[1] <= loss_limit
        ax.plot(*points[:, is_shown], linestyle="", alpha=0.75, markeredgewidth=0, **style)
        failed_x = points[0, ~is_shown]
        top_edge: dict[str, Any] = {
            "transform": ax.get_xaxis_transform(),
            "clip_on": False,
            "in_layout": False,
            "marker": "x",
        }
        ax.plot(failed_x, np.ones_like(failed_x), linestyle="", **style | top_edge)
        best_point = points[:, [trial is summary.best_trial for trial in trials]]
        ax.plot(*best_point, "o", color=style["color"], fillstyle="none", markersize=10)
    ax.set(xlabel=_format_label(name), ylabel="loss in the search")
    ax.margins(y=0.1)


def _choose_loss_axis(summaries: Sequence[OptimizerSummary]) -> tuple[float, str]:
    """Return the highest loss to draw, and the scale of the axis."""
    losses = np.array([x.loss for s in summaries for x in s.search_trials if x.status == "ok"])
    if not len(losses):
        return 0, "linear"
    best_losses = [summary.best_trial.loss for summary in summaries if summary.best_trial]
    limit = max(MAX_LOSS_RATIO * float(np.median(abs(losses))), *best_losses)
    return limit, "log" if 0 < 4 * losses.min() < losses[losses <= limit].max() else "linear"


def plot_benchmark(summaries: Sequence[OptimizerSummary]) -> Figure:
    colours = fill_colours([find_label_colour(summary.label) for summary in summaries])
    series = [
        (summary, {"color": color, "marker": marker})
        for summary, color, marker in zip(summaries, colours, cycle(_MARKERS))
    ]
    names = list(dict.fromkeys(name for summary in summaries for name in summary.tuned_names))
    loss_limit, loss_scale = _choose_loss_axis(summaries)

    column_count, row_count = min(2, 1 + len(names)), 1 + len(names) // 2
    height = row_count * max(PANEL_SIZE[1], 0.3 * len(summaries))
    with matplotlib.rc_context(STYLE):
        figure = pyplot.figure(figsize=(column_count * PANEL_SIZE[0], height + 0.6))
        _draw_final_losses(figure.add_subplot(row_count, column_count, 1), series)
        for index, name in enumerate(names, 2):
            shared_ax = figure.axes[1] if index > 2 else None
            ax = figure.add_subplot(row_count, column_count, index, sharey=shared_ax)
            ax.set_yscale(loss_scale)
            _draw_search(ax, series, name, loss_limit)
        entries: list[tuple[str, Any]] = [
            (_format_label(summary.label), style) for summary, style in series
        ]
        entries += [
            ("best setting", {"color": "grey", "marker": "o", "fillstyle": "none", "ms": 10}),
            ("failed or off the scale", {"color": "grey", "marker": "x"}),
        ]
        if names:
            handles = [Line2D([], [], linestyle="", **style) for _, style in entries]
            labels = [label for label, _ in entries]
            legend_column_count = 5 if len("".join(labels)) < 64 else 4
            figure.legend(handles, labels, loc="outside lower center", ncols=legend_column_count)
    return figure
