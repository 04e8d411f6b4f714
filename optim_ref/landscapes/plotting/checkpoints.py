"""Draw checkpoint paths. A checkpoint may lie off the plane, so each shows its true loss."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patheffects import withStroke

from optim_ref.landscapes.surface_data import CheckpointPath
from optim_ref.plot_style import escape_mathtext, fill_colours, find_label_colour

Paths = Mapping[str, CheckpointPath]

WHITE_OUTLINE = [withStroke(linewidth=3, foreground="white")]
MAX_MARKERS = 12


def _iterate_styled_paths(paths: Paths) -> Iterator[tuple[CheckpointPath, str, str]]:
    """Yield each path, label and colour. A path named after an algorithm has its colour."""
    extent = max((float(abs(path.points).max()) for path in paths.values()), default=0)
    colours = fill_colours([*map(find_label_colour, paths)])
    for (name, path), colour in zip(paths.items(), colours, strict=True):
        label = escape_mathtext(name)
        max_distance = path.distance.max()
        if max_distance > 1e-3 * extent:
            qualifier = "up to " if len(path.loss) > 1 else ""
            label += f", {qualifier}{max_distance:.2g} off the plane"
        yield path, label, colour


def _annotate_point(ax: Axes, label: str, x: float, y: float) -> None:
    ax.annotate(label, (x, y), (5, 5), textcoords="offset points", path_effects=WHITE_OUTLINE)


def _select_marker_indices(points: np.ndarray) -> np.ndarray:
    """Return the indices of points evenly spaced by arc length, and of the last point."""
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    targets = np.linspace(0, arc_lengths[-1], MAX_MARKERS, endpoint=False)
    return np.unique([*np.searchsorted(arc_lengths, targets), len(points) - 1])


def draw_paths_on_contours(ax: Axes, paths: Paths, mappable: ScalarMappable | None) -> None:
    """Draw the paths, with each marker coloured by its checkpoint's loss through `mappable`."""
    for path, label, color in _iterate_styled_paths(paths):
        indices = _select_marker_indices(path.points)
        if len(indices) > 1:
            ax.plot(
                *path.points.T, color=color, label=label, linewidth=1.8, path_effects=WHITE_OUTLINE
            )
            ax.plot(*path.points[-1], "o", color=color, markeredgecolor="white", markersize=10)
            ax.legend()
        else:
            _annotate_point(ax, label, *path.points[0])
        fill = mappable.to_rgba(path.loss[indices]) if mappable else "black"
        x, y = path.points[indices].T
        ax.scatter(x, y, s=26, c=fill, edgecolors="white", linewidths=0.9, zorder=3)


def draw_paths_on_line(ax: Axes, paths: Paths, line_color: Any) -> None:
    for path, label, color in _iterate_styled_paths(paths):
        if len(path.loss) > 1:
            ax.plot(path.points[:, 0], path.loss, "o:", color=color, label=label, linewidth=1)
            ax.legend()
        else:
            ax.plot(path.points[0], path.loss, "o", color=line_color, markersize=6)
            _annotate_point(ax, label, path.points[0, 0], path.loss[0])


def draw_paths_in_3d(ax: Any, paths: Paths, norm: Normalize) -> None:
    end_marker = {"marker": "o", "markevery": [-1], "markeredgecolor": "white", "markersize": 6}
    for path, label, color in _iterate_styled_paths(paths):
        z = np.ma.filled(norm(path.loss), np.nan)
        style = {"color": color, "label": label, "zorder": 5, "path_effects": WHITE_OUTLINE}
        ax.plot(*path.points.T, z, **style, **end_marker)
        ax.legend(loc="upper left")


def draw_path_losses(ax: Axes, paths: Paths) -> None:
    """Plot the loss at each checkpoint and at its projection, against the checkpoint's index."""
    for path, label, color in _iterate_styled_paths(paths):
        loss_marker = "o" if len(path.loss) <= MAX_MARKERS else ""
        plane_marker = "_" if len(path.loss) == 1 else ""
        ax.plot(path.loss, color=color, label=label, marker=loss_marker)
        ax.plot(path.plane_loss, "--", color=color, linewidth=1.2, marker=plane_marker)
    ax.plot([], color="black", label="its own loss")
    ax.plot([], "--", color="black", linewidth=1.2, label="the loss on the plane")
    is_positive = all((x.loss > 0).all() and (x.plane_loss > 0).all() for x in paths.values())
    ax.set(xlabel=ax.get_xlabel() or "checkpoint", ylabel=ax.get_ylabel() or "loss")
    ax.locator_params("x", integer=True)
    ax.set_yscale("log" if is_positive else "linear")
    ax.legend()
