"""Optimizer trajectories over the contours of a two-dimensional problem."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from optim_ref.catalogue import get
from optim_ref.definition import Algorithm
from optim_ref.plot_style import CONTOUR_BAND_COLOURS, CONTOUR_LINE_COLOUR, line
from optim_ref.sweeps import problems


def draw_level_sets(ax: Axes, x: np.ndarray, y: np.ndarray, heights: ArrayLike) -> None:
    """Draw filled contours of `heights` on the grid (`x`, `y`)."""
    values = np.ma.masked_invalid(heights)
    quantiles = np.linspace(0, 1, len(CONTOUR_BAND_COLOURS) + 1) ** 2
    levels = np.unique(np.quantile(values.compressed(), quantiles))
    ax.contourf(x, y, values, levels, colors=CONTOUR_BAND_COLOURS)
    ax.contour(
        x, y, values, levels[1:-1], colors=CONTOUR_LINE_COLOUR, linewidths=0.4, linestyles="solid"
    )


def contours(ax: Axes, problem: str | problems.Problem) -> None:
    """Draw the problem's level sets, with a cross at each minimum.

    Args:
        ax: The Axes to draw on.
        problem: A two-dimensional test problem or its name.
    """
    problem = problems.problem(problem)
    x, y = np.meshgrid(*(np.linspace(*bounds, 241) for bounds in problem.window))
    draw_level_sets(ax, x, y, problem.heights(x, y))
    for minimum in problem.minima:
        ax.plot(*minimum, "+", color="black", markersize=9, markeredgewidth=1.2, zorder=5)
    ax.locator_params(nbins=6)
    ax.set(xlim=problem.window[0], ylim=problem.window[1])
    ax.set(xlabel=ax.get_xlabel() or "$x$", ylabel=ax.get_ylabel() or "$y$")


def path(ax: Axes, algorithm: str | Algorithm, points: ArrayLike, **style: Any) -> None:
    """Draw one trajectory, with a hollow marker at its start and a filled marker at its end.

    Args:
        ax: The Axes to draw on.
        algorithm: The algorithm, or its name, that sets the label and the colour.
        points: The iterates, of shape `(n, 2)`.
        **style: Passed to `Axes.plot`.
    """
    x, y = np.asarray(points).T
    line(ax, algorithm, x, y, **{"linewidth": 1.6, **style})
    line_colour = ax.lines[-1].get_color()
    ax.plot(x[0], y[0], "o", color="black", markerfacecolor="white", markersize=5, zorder=4)
    ax.plot(x[-1], y[-1], "o", color=line_colour, markeredgecolor="white", markersize=7, zorder=3)


def paths(
    ax: Axes,
    problem: str | problems.Problem,
    algorithms: Iterable[str | Algorithm],
    steps: int,
    start: ArrayLike | None = None,
    seed: int = 0,
) -> list[np.ndarray]:
    """Run each algorithm on the problem, and draw its trajectory over the contours.

    Args:
        ax: The Axes to draw on.
        problem: A two-dimensional test problem or its name.
        algorithms: The algorithms or their names.
        steps: The number of steps per run.
        start: The initial point. Defaults to the problem's.
        seed: The seed of the gradient noise.

    Returns:
        Each algorithm's trajectory.
    """
    contours(ax, problem)
    trajectories = []
    for algorithm in map(get, algorithms):
        trajectories.append(algorithm.trajectory(problem, start, steps, seed))
        path(ax, algorithm, trajectories[-1])
    return trajectories
