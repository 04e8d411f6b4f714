"""`LinkedFigure`: declare the parameters, runs and views of a linked figure."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from matplotlib.axes import Axes

from optim_ref.catalogue import get
from optim_ref.definition import Algorithm
from optim_ref.figures.linked.drawing import draw_views
from optim_ref.figures.linked.formulas import NamedFormula, parse_named_formula
from optim_ref.figures.linked.model import (
    STEP_VARIABLES,
    Axis,
    Contours,
    Map,
    Measurement,
    Parameter,
    Run,
    RunSpec,
    Sweep,
    Trace,
    View,
)
from optim_ref.figures.linked.simulation import Simulator
from optim_ref.figures.linked.validation import (
    validate_choice,
    validate_names,
    validate_option_ranges,
    validate_step_count,
    validate_usage,
)
from optim_ref.live.metrics import METRICS
from optim_ref.plot_style import INTERACTIVE_STATES, PALETTE, fill_colours
from optim_ref.sweeps.problems import Point, Problem

METRIC_STEPS = 400


class LinkedFigure:
    """Several views of the same runs, which all follow the parameters that the reader drags.

    A parameter sets the option of its name in each algorithm, and any formula can read it. Add the
    views, and pass the result of `draw` to `show`.

    Args:
        loss: A formula in x, y and the parameters.
        runs: The algorithms, their names, or a `Run` for each.
        steps: The number of steps that the views draw.
        start: The initial point. Two numbers can be dragged, and formulas cannot.
        minimum: The point from which the metrics measure the distance, or None if it is not unique.
        noise: The standard deviation of the gradient noise, as a number or a formula.
        seed: The seed of the gradient noise.
        **parameters: A `Parameter` for each slider.
    """

    def __init__(
        self,
        loss: str,
        runs: Iterable[str | Algorithm | Run],
        *,
        steps: int = 50,
        start: tuple[float | str, float | str] = (1, 1),
        minimum: Point | None = (0, 0),
        noise: float | str = 0,
        seed: int = 0,
        **parameters: Parameter,
    ) -> None:
        from optim_ref.live.bundle import build_figure_state

        declarations = [run if isinstance(run, Run) else Run(run) for run in runs]
        validate_step_count(steps)
        validate_names(parameters, declarations)
        self._steps, self._parameters = steps, parameters
        self._values = {name: float(parameter.value) for name, parameter in parameters.items()}
        if not any(isinstance(coordinate, str) for coordinate in start):
            self._values["start_x"], self._values["start_y"] = map(float, start)
            start = "start_x", "start_y"
        self._views: list[View] = []
        self._presets: dict[str, dict[str, NamedFormula]] = {}
        algorithms = [get(run.algorithm) for run in declarations]
        algorithms_by_index = {str(index): item for index, item in enumerate(algorithms)}
        state = build_figure_state(Problem("0"), algorithms_by_index, steps, seed, "constant")
        self._rules = state.get("rules", {})
        self._simulator = Simulator([], algorithms, minimum, seed)
        for run, algorithm, entry in zip(declarations, algorithms, state["runs"], strict=True):
            names = self._values | run.values
            self._simulator.runs.append(
                RunSpec(
                    name=entry["name"],
                    label=run.label or algorithm.title,
                    colour=run.colour or entry["colour"],
                    options=entry["options"],
                    values=self._parse_values(run.values),
                    loss=parse_named_formula(loss, names, coordinates=("x", "y")),
                    start=[parse_named_formula(coordinate, names) for coordinate in start],
                    noise=parse_named_formula(noise, names),
                )
            )
        self._run_indices = {run.label: index for index, run in enumerate(self._simulator.runs)}
        if not 0 < len(self._run_indices) == len(declarations):
            labels = [run.label for run in self._simulator.runs]
            raise ValueError(f"runs must be one or more with distinct labels, got {labels}")
        validate_option_ranges(self._simulator, parameters, self._values)

    def add_trajectories(
        self, window: tuple[Point, Point], title: str = "", runs: Sequence[str] | None = None
    ) -> View:
        """Add each run's trajectory, over the contours of the first one's loss.

        Args:
            window: The ranges of x and y.
            title: The view's title.
            runs: The labels of the runs to draw. Defaults to all.
        """
        x_axis, y_axis = Axis("x", *window[0]), Axis("y", *window[1])
        view = self.add_curves("y", y_axis, title, runs, x="x", x_axis=x_axis)
        view.layers.insert(0, Contours(self._select_runs(runs)[0]))
        return view

    def add_curves(
        self,
        y: str | Mapping[str, str],
        y_axis: Axis,
        title: str = "",
        runs: Sequence[str] | None = None,
        *,
        x: str = "t",
        x_axis: Axis | None = None,
        total: str | None = None,
    ) -> View:
        """Add a curve for each run, with a point for each step.

        The formulas can read the step `t`, the iterate `x` and `y`, its `loss`, the last step `dx`
        and `dy`, and the exact gradient `gx` and `gy` at the previous iterate.

        Args:
            y: The formula of the vertical coordinate, or several formulas keyed by label.
            y_axis: The vertical axis.
            title: The view's title.
            runs: The labels of the runs to draw. Defaults to all.
            x: The formula of the horizontal coordinate.
            x_axis: The horizontal axis. Defaults to the range of the steps.
            total: If given, the label of one more curve, the sum of `y` over the runs.
        """
        run_indices, specs = self._select_runs(runs), self._simulator.runs
        curves: list[tuple[str, str | None, list[int], str]]  # label, colour, runs and formula
        if isinstance(y, str):
            curves = [(specs[i].label, specs[i].colour, [i], y) for i in run_indices]
            curves += [(total, PALETTE["grey"], run_indices, y)] if total else []
        elif total or len(run_indices) > 1:
            raise ValueError(
                f"several formulas in y take one run and no total, got {len(run_indices)} runs "
                f"and total={total!r}"
            )
        else:
            curves = [(label, None, run_indices, source) for label, source in y.items()]
        is_movable = "start_x" in self._values and x == "x"
        view = self._add_view(
            title,
            (x_axis or Axis("step", 0, self._steps), y_axis),
            (x if x in STEP_VARIABLES else None, "y" if y == "y" else None),
            ("start_x" if is_movable else None, "start_y" if is_movable and y == "y" else None),
        )
        colours = fill_colours([colour for _, colour, _, _ in curves])
        for (label, _, indices, source), colour in zip(curves, colours, strict=True):
            x_formula, y_formula = (self._parse_step_formula(text, indices) for text in (x, source))
            view.layers.append(Trace(label, colour, indices, x_formula, y_formula))
        return view

    def add_sweep(
        self,
        parameter: str,
        metric: str,
        y_axis: Axis,
        title: str = "",
        runs: Sequence[str] | None = None,
        *,
        steps: int | None = None,
    ) -> View:
        """Add a metric of each run against a parameter, which can be dragged along the curve.

        Args:
            parameter: The parameter's name.
            metric: `"rate"`, `"steps_per_digit"`, `"steps_to_converge"`, or a formula as in
                `add_curves`, which is averaged over the second half of the steps.
            y_axis: The metric's axis.
            title: The view's title.
            runs: The labels of the runs to measure. Defaults to all.
            steps: The length of each measured run: by default 400, or the figure's for a formula.
        """
        axes = self._get_axis(parameter), y_axis
        sweeps = [self._build_sweep(index, metric, steps) for index in self._select_runs(runs)]
        view = self._add_view(title, axes, (parameter, None), (parameter, None))
        view.layers.extend(sweeps)
        return view

    def add_map(
        self,
        x: str,
        y: str,
        metric: str,
        scale: Axis,
        title: str = "",
        run: str | None = None,
        *,
        steps: int | None = None,
    ) -> View:
        """Add the plane of two parameters, coloured by a metric, with a point that can be dragged.

        Args:
            x: The name of the horizontal parameter.
            y: The name of the vertical parameter.
            metric: As in `add_sweep`.
            scale: The range of the colours.
            title: The view's title.
            run: The label of the run to measure. Defaults to the first.
            steps: As in `add_sweep`.
        """
        if x == y:
            raise ValueError(f"x and y must be different parameters, got {x!r} twice")
        axes = self._get_axis(x), self._get_axis(y)
        run_index = self._select_runs([run] if run else None)[0]
        measurement = self._build_measurement(run_index, metric, steps)
        view = self._add_view(title, axes, (x, y), (x, y))
        label = "not converged" if metric == "steps_to_converge" else "diverges"
        view.layers.append(Map(scale, measurement, label))
        return view

    def add_spectrum(
        self, x_axis: Axis, y_axis: Axis, title: str = "", runs: Sequence[str] | None = None
    ) -> View:
        """Add each run's convergence rate on a parabola, against the parabola's curvature.

        For a linear rule, that is the rate of an eigencomponent against its eigenvalue. Guides can
        read the variable `eigenvalue`.

        Args:
            x_axis: The eigenvalue's axis.
            y_axis: The rate's axis.
            title: The view's title.
            runs: The labels of the runs to measure. Defaults to all.
        """
        simulator, zero = self._simulator, parse_named_formula(0, ())
        minimum_x, minimum_y = simulator.minimum or (0, 0)
        parabola = f"eigenvalue (x - ({minimum_x}))^2 / 2"
        loss = parse_named_formula(parabola, ["eigenvalue"], coordinates=["x"])
        start = [parse_named_formula(value, ()) for value in (minimum_x + 1, minimum_y)]
        sweeps = []
        for index in self._select_runs(runs):
            simulator.runs.append(
                replace(simulator.runs[index], loss=loss, start=start, noise=zero)
            )
            simulator.algorithms.append(simulator.algorithms[index])
            sweeps.append(self._build_sweep(len(simulator.runs) - 1, "rate", None))
        view = self._add_view(title, (x_axis, y_axis), ("eigenvalue", None), (None, None))
        view.layers.extend(sweeps)
        return view

    def add_preset(self, label: str, **values: float | str) -> None:
        """Add a button that sets parameters, within their ranges.

        Args:
            label: The button's text.
            **values: For each parameter to set, a number or a formula in the current parameters.
        """
        for name in values:
            self._get_axis(name)
        self._presets[label] = self._parse_values(values)

    def measure(self, metric: str, run: str | None = None, **values: Any) -> Any:
        """Return a metric as the views compute it, for use in a caption or an assertion.

        Args:
            metric: As in `add_sweep`.
            run: The run's label. Defaults to the first.
            **values: Parameters to change from their initial values. Arrays broadcast together.
        """
        for name in values:
            self._get_axis(name)
        run_index = self._select_runs([run] if run else None)[0]
        measurement = self._build_measurement(run_index, metric, None)
        return self._simulator.measure(measurement, self._values | values)[()]

    def draw(self, alt: str) -> Axes:
        """Draw the static image, and return a panel that `show` makes interactive.

        Args:
            alt: The alt text.
        """
        from optim_ref.live.bundle import STATE_FORMAT

        simulator = self._simulator
        if not self._views:
            raise ValueError("a linked figure needs at least one view, got none")
        validate_usage(self._parameters, simulator.runs, self._views)
        ax = draw_views(alt, self._views, simulator, self._values, self._steps)
        state = {
            "format": STATE_FORMAT,
            "alt": alt,
            "steps": self._steps,
            "seed": simulator.seed,
            "minimum": simulator.minimum,
            "values": self._values,
            "parameters": {name: parameter.axis for name, parameter in self._parameters.items()},
            "presets": self._presets,
            "runs": simulator.runs,
            "rules": self._rules,
            "views": self._views,
        }
        INTERACTIVE_STATES[ax] = "linked", json.dumps(state, default=_serialize_value)
        return ax

    def _get_axis(self, parameter: str) -> Axis:
        validate_choice("parameter", parameter, self._parameters)
        return self._parameters[parameter].axis

    def _select_runs(self, labels: Sequence[str] | None) -> list[int]:
        for label in labels or ():
            validate_choice("run", label, self._run_indices)
        return [self._run_indices[label] for label in labels or self._run_indices]

    def _add_view(self, title: str, axes: tuple[Axis, Axis], variables: Any, handle: Any) -> View:
        self._views.append(View(title, axes, variables, handle, list(self._parameters)))
        return self._views[-1]

    def _parse_values(self, values: Mapping[str, float | str]) -> dict[str, NamedFormula]:
        return {name: parse_named_formula(item, self._parameters) for name, item in values.items()}

    def _parse_step_formula(self, source: str, run_indices: Sequence[int]) -> NamedFormula:
        """Parse a formula in the names that all the runs have."""
        first_names, *other_names = (self._simulator.runs[index].values for index in run_indices)
        shared_names = [name for name in first_names if all(name in x for x in other_names)]
        return parse_named_formula(source, [*STEP_VARIABLES, *self._parameters, *shared_names])

    def _build_measurement(self, run_index: int, metric: str, steps: int | None) -> Measurement:
        if steps is not None:
            validate_step_count(steps, minimum=8)
        if metric in METRICS:
            if self._simulator.minimum is None:
                raise ValueError(f"the metric {metric!r} needs a minimum, got minimum=None")
            return Measurement(run_index, steps or METRIC_STEPS, metric, None)
        try:
            formula = self._parse_step_formula(metric, [run_index])
        except ValueError as error:
            raise ValueError(f"metric must be one of {[*METRICS]} or a formula: {error}") from None
        return Measurement(run_index, steps or self._steps, None, formula)

    def _build_sweep(self, run_index: int, metric: str, steps: int | None) -> Sweep:
        run = self._simulator.runs[run_index]
        return Sweep(run.label, run.colour, self._build_measurement(run_index, metric, steps))


def _serialize_value(value: Any) -> Any:
    """Convert a NumPy scalar or a dataclass for `json.dumps`."""
    return value.item() if hasattr(value, "item") else asdict(value)
