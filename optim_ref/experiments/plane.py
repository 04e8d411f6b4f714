"""Two training runs on the plane through their shared initial weights and their final weights."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from optim_ref.experiments.tasks import Task
from optim_ref.experiments.training import Run
from optim_ref.figures.planes import path
from optim_ref.landscapes.evaluate import landscape
from optim_ref.landscapes.planes import through
from optim_ref.landscapes.plotting.surfaces import plot_surface
from optim_ref.landscapes.surface import Surface
from optim_ref.landscapes.weights import Direction, project_onto_plane, snapshot
from optim_ref.plot_style import CONTOUR_COLORMAP

RESOLUTION = 35
MARGIN_FRACTION = 0.18  # of the longer side of the trajectories' bounding box


def draw_plane(
    ax: Axes, task: Task, runs: Sequence[Run], styles: Sequence[dict[str, Any]]
) -> Surface:
    """Plot the loss contours, and each run's trajectory projected onto the plane."""
    model = copy.deepcopy(runs[0].model)

    def load_weights(weights: Tensor) -> Direction:
        vector_to_parameters(weights.clone(), model.parameters())
        return snapshot(model)

    checkpoints = [list(map(load_weights, run.weights)) for run in runs]
    load_weights(runs[0].weights[0])  # the plane's origin
    directions = through(model, checkpoints[0][-1], checkpoints[1][-1]).directions
    trajectories = [
        np.array([project_onto_plane(model, directions, weights)[0] for weights in run_checkpoints])
        for run_checkpoints in checkpoints
    ]
    points = np.vstack(trajectories)
    low, high = points.min(0), points.max(0)
    margin = MARGIN_FRACTION * (high - low).max()
    span = np.stack([low - margin, high + margin], axis=1).tolist()
    device = task.train[0].device  # so that the figure is the same with and without a GPU
    surface = landscape(model, task.loss, task.train, RESOLUTION, span, directions, device=device)
    ax.set(xlabel=f"along {styles[0]['label']}'s displacement", ylabel="orthogonal direction")
    plot_surface(surface, "contour", ax, CONTOUR_COLORMAP)
    for trajectory, style in zip(trajectories, styles, strict=True):
        path(ax, "sgd", trajectory, **style)  # the style replaces that name's label and colour
    return surface
