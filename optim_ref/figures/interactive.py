"""Panels that are interactive in a browser, and static images elsewhere."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from optim_ref.catalogue import get
from optim_ref.definition import Algorithm
from optim_ref.figures.planes import contours, path
from optim_ref.plot_style import INTERACTIVE_STATES
from optim_ref.sweeps import problems

_LIVE_ALGORITHMS: WeakKeyDictionary[Axes, list[Algorithm]] = WeakKeyDictionary()


def live(
    ax: Axes,
    problem: str | problems.Problem,
    algorithms: Iterable[str | Algorithm] | Mapping[str, str | Algorithm],
    steps: int = 200,
    start: ArrayLike | None = None,
    seed: int = 0,
    schedule: str = "constant",
) -> list[np.ndarray]:
    """Draw each algorithm's trajectory on a panel that `show` then makes interactive.

    The reader can step through the first algorithm's listing.

    Args:
        ax: The Axes to draw on.
        problem: A two-dimensional test problem or its name.
        algorithms: The algorithms or their names, or a dict of them keyed by legend label.
        steps: The number of steps per run.
        start: The initial point. Defaults to the problem's.
        seed: The seed of the gradient noise.
        schedule: The name of the learning-rate schedule.

    Returns:
        Each algorithm's trajectory.
    """
    from optim_ref.live.bundle import build_figure_state

    problem = problems.problem(problem)
    if start is not None:
        problem = replace(problem, start=np.asarray(start).tolist())
    runs = _label_algorithms(algorithms)
    state = build_figure_state(problem, runs, steps, seed, schedule)
    contours(ax, problem)
    trajectories = []
    for run_index, (label, algorithm) in enumerate(runs.items()):
        trajectory = algorithm.trajectory(problem, None, steps, seed, schedule)
        trajectories.append(trajectory)
        zorder = 2 + 1 / (2 + run_index)  # the first run is on top
        style = {"color": state["runs"][run_index]["colour"], "zorder": zorder}
        # A matrix problem has one path per column, and only the first gets a legend entry
        columns = trajectory.reshape(steps + 1, 2, -1).transpose(2, 0, 1)
        for column_index, points in enumerate(columns):
            path(ax, algorithm, points, label="_" if column_index else label, **style)
    INTERACTIVE_STATES[ax] = "live", json.dumps(state)
    _LIVE_ALGORITHMS[ax] = list(runs.values())
    return trajectories


def _label_algorithms(
    algorithms: Iterable[str | Algorithm] | Mapping[str, str | Algorithm],
) -> dict[str, Algorithm]:
    if isinstance(algorithms, Mapping):
        return {label: get(algorithm) for label, algorithm in algorithms.items()}
    runs: dict[str, Algorithm] = {}
    for algorithm in map(get, algorithms):
        if algorithm.title in runs:
            raise ValueError(
                f"algorithms contains {algorithm.title!r} twice; "
                "label each run by passing {label: algorithm}"
            )
        runs[algorithm.title] = algorithm
    return runs


def build_interactive_output(ax: Axes, image_html: str) -> dict[str, Any]:
    """Return the MIME bundle of an interactive panel, whose static fallback is `image_html`."""
    from optim_ref.live.bundle import render_notebook_html
    from optim_ref.live.linked_bundle import render_linked_html

    kind, state_json = INTERACTIVE_STATES[ax]
    if kind == "plotly":
        return {"application/vnd.plotly.v1+json": json.loads(state_json)}
    if kind == "linked":
        return {"text/html": render_linked_html(state_json, image_html)}
    html = render_notebook_html(json.loads(state_json), _LIVE_ALGORITHMS[ax], image_html)
    return {"text/html": html}
