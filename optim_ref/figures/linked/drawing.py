"""Draw a linked figure's static image, at its initial values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from optim_ref.figures.display import simplify_log_ticks
from optim_ref.figures.linked.model import Contours, Guide, Map, Sweep, Trace, View
from optim_ref.figures.linked.simulation import Simulator
from optim_ref.figures.planes import contours
from optim_ref.plot_style import escape_mathtext, panel
from optim_ref.sweeps.problems import Problem

_MAP_RESOLUTION = 64
_CURVE_FRACTIONS = np.linspace(0, 1, 81)
_ROW_SIZE = 8.6, 3.3  # in inches
_CLIP_MARGIN = 5  # in lengths of the axis; matplotlib overflows on the values of a divergent run
_MAX_MARKED_STEPS = 60


def draw_views(
    alt: str, views: Sequence[View], simulator: Simulator, values: Mapping[str, float], steps: int
) -> Axes:
    """Draw `views` in two columns, and return the first Axes. An odd last view spans both."""
    figure = panel(alt, wide=True).figure
    assert isinstance(figure, Figure)
    figure.clear()
    row_count = math.ceil(len(views) / 2)
    figure.set_size_inches(_ROW_SIZE[0], _ROW_SIZE[1] * row_count)
    all_axes = []
    for index, view in enumerate(views, 1):
        last_index = 2 * row_count if index == len(views) else index
        all_axes.append(figure.add_subplot(row_count, 2, (index, last_index)))
        _ViewPainter(all_axes[-1], view, simulator, values, steps).draw()
    return all_axes[0]


@dataclass(frozen=True)
class _ViewPainter:
    ax: Axes
    view: View
    simulator: Simulator
    values: Mapping[str, float]
    steps: int

    def draw(self) -> None:
        ax, (x_axis, y_axis) = self.ax, self.view.axes
        ax.set(xscale="log" if x_axis.log else "linear", yscale="log" if y_axis.log else "linear")
        patches = []
        for layer in self.view.layers:
            getattr(self, f"_draw_{layer.kind}")(layer)
            if isinstance(layer, Map):
                patches.append(Patch(color=layer.non_finite_colour, label=layer.non_finite_label))
        ax.set(
            title=escape_mathtext(self.view.title),
            xlabel=escape_mathtext(x_axis.label),
            ylabel=escape_mathtext(y_axis.label),
            xlim=(x_axis.low, x_axis.high),
            ylim=(y_axis.low, y_axis.high),
        )
        simplify_log_ticks(ax)
        handles = [*ax.get_legend_handles_labels()[0], *patches]
        ax.legend(handles=handles, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.25))

    def _plot(self, label: str, x: Any, y: Any, **style: Any) -> None:
        x_axis, y_axis = self.view.axes
        points = np.broadcast_arrays(x_axis.clip(x, _CLIP_MARGIN), y_axis.clip(y, _CLIP_MARGIN))
        self.ax.plot(*points, label=escape_mathtext(label), **style)

    def _mark_point(self, x: float, y: float, colour: str = "black") -> None:
        self._plot("_", x, y, marker="o", markersize=7, color=colour, mfc="white", zorder=5)

    def _draw_contours(self, layer: Contours) -> None:
        scope = self.simulator.resolve_values(layer.run, self.values)
        x_limits, y_limits = ((axis.low, axis.high) for axis in self.view.axes)
        loss, minimum = self.simulator.runs[layer.run].loss.bind(scope), self.simulator.minimum
        minima = (minimum,) if minimum else ()
        contours(self.ax, Problem(loss, window=(x_limits, y_limits), minima=minima))

    def _draw_trace(self, layer: Trace) -> None:
        y: Any = 0
        for run in layer.runs:
            paths = self.simulator.compute_paths(run, self.values, self.steps)
            x = self.simulator.evaluate_steps(run, layer.x, self.values, paths)
            with np.errstate(all="ignore"):
                y = y + self.simulator.evaluate_steps(run, layer.y, self.values, paths)
        marker = "." if self.steps <= _MAX_MARKED_STEPS else ""
        zorder = 2 + 1 / (2 + len(self.ax.lines))  # the first curve is on top
        self._plot(layer.label, x, y, color=layer.colour, lw=1.4, marker=marker, zorder=zorder)

    def _draw_sweep(self, layer: Sweep) -> None:
        name, x = str(self.view.variables[0]), self.view.axes[0].interpolate(_CURVE_FRACTIONS)
        y = self.simulator.measure(layer.measurement, {**self.values, name: x})
        self._plot(layer.label, x, y, color=layer.colour)
        if self.view.handle[0]:
            current_y = self.simulator.measure(layer.measurement, self.values)
            self._mark_point(self.values[name], float(current_y), layer.colour)

    def _draw_map(self, layer: Map) -> None:
        fractions = np.linspace(0, 1, 2 * _MAP_RESOLUTION + 1)  # alternate edges and centres
        x, y = (axis.interpolate(fractions) for axis in self.view.axes)
        x_name, y_name = map(str, self.view.variables)
        grid = {x_name: x[1::2], y_name: y[1::2, None]}
        results = self.simulator.measure(layer.measurement, {**self.values, **grid})
        scale = layer.scale
        mesh = self.ax.pcolormesh(
            x[::2],
            y[::2],
            np.ma.masked_array(scale.clip(results), ~np.isfinite(results)),
            norm=(LogNorm if scale.log else Normalize)(scale.low, scale.high),
            cmap=ListedColormap(layer.colours),
        )
        self.ax.set_facecolor(layer.non_finite_colour)
        colorbar = self.ax.figure.colorbar(mesh, label=escape_mathtext(scale.label), pad=0.02)
        simplify_log_ticks(colorbar.ax)
        self._mark_point(self.values[x_name], self.values[y_name])

    def _draw_guide(self, layer: Guide) -> None:
        scope, coordinates = dict(self.values), []
        formulas = layer.x, layer.y
        for axis, name, formula in zip(self.view.axes, self.view.variables, formulas, strict=True):
            coordinates.append(axis.interpolate(_CURVE_FRACTIONS))
            if name and not formula:
                scope[name] = coordinates[-1]
        x, y = (
            formula.evaluate(scope) if formula else samples
            for formula, samples in zip(formulas, coordinates, strict=True)
        )
        style: dict[str, Any] = {"linestyle": (0, layer.dashes) if layer.dashes else "-"}
        if layer.x and layer.y:
            style = {"linestyle": "", "marker": "*", "markersize": 10, "markerfacecolor": "white"}
        self._plot(layer.label, x, y, color=layer.colour, linewidth=1.1, **style)
