"""Run a linked figure's algorithms with the sweep backends, for its static image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optim_ref.compiler.specialization import merge_numeric_values
from optim_ref.definition import Algorithm
from optim_ref.figures.linked.formulas import NamedFormula
from optim_ref.figures.linked.model import Measurement, RunSpec
from optim_ref.live.metrics import METRICS, average_second_half, compute_distance_floor
from optim_ref.sweeps.problems import Point, Problem

_MAX_BATCH_STEPS = 4_200_000  # limits the memory of the paths


@dataclass(frozen=True)
class Simulator:
    runs: list[RunSpec]
    algorithms: list[Algorithm]  # one for each run
    minimum: Point | None
    seed: int

    def resolve_values(self, run_index: int, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the figure's `values`, overridden by those of the run."""
        overrides = self.runs[run_index].values
        return {**values, **{name: formula.evaluate(values) for name, formula in overrides.items()}}

    def compute_paths(self, run_index: int, values: Mapping[str, Any], steps: int) -> np.ndarray:
        """Return the iterates, of shape `(2, steps + 1, n)`, for `values` that are scalars or
        arrays of length n."""
        run, algorithm = self.runs[run_index], self.algorithms[run_index]
        scope = self.resolve_values(run_index, values)
        *arrays, start_x, start_y, noise = np.broadcast_arrays(
            *map(np.atleast_1d, scope.values()),
            *(formula.evaluate(scope) for formula in (*run.start, run.noise)),
        )
        columns, starts = dict(zip(scope, arrays, strict=True)), np.column_stack([start_x, start_y])
        paths = np.empty((len(starts), steps + 1, 2))
        # A sweep has one problem, so there is one sweep for each distinct loss and noise level
        problem_keys = np.column_stack([noise, *(columns[name] for name in run.loss.names)])
        _, first_rows, group_indices = np.unique(
            problem_keys, return_index=True, return_inverse=True, axis=0
        )
        for group_index, first_row in enumerate(first_rows):
            rows = group_indices == group_index
            loss = run.loss.bind({name: float(columns[name][first_row]) for name in run.loss.names})
            options = {name: columns[name][rows] for name in run.options if name in columns}
            paths[rows] = algorithm.sweep(
                Problem(loss, noise=float(noise[first_row])),
                starts[rows],
                steps,
                self.seed,
                paths=True,
                **merge_numeric_values(algorithm, options),
            ).paths
        return paths.T

    def evaluate_steps(
        self, run_index: int, formula: NamedFormula, values: Mapping[str, Any], paths: np.ndarray
    ) -> np.ndarray:
        """Return `formula` at each step of the `paths` from `compute_paths`."""
        scope = self.resolve_values(run_index, values)
        loss, (x, y) = self.runs[run_index].loss.bind(scope), paths
        previous_x, previous_y = np.insert(paths[:, :-1], 0, np.nan, axis=1)
        gx, gy = loss.gradient(previous_x, previous_y)
        with np.errstate(all="ignore"):
            scope |= {"t": np.arange(len(x))[:, None], "x": x, "y": y, "loss": loss(x, y)}
            scope |= {"dx": x - previous_x, "dy": y - previous_y, "gx": gx, "gy": gy}
        return np.broadcast_to(formula.evaluate(scope), x.shape)

    def measure(self, measurement: Measurement, values: Mapping[str, Any]) -> np.ndarray:
        """Return the measurement for `values`, whose arrays broadcast together."""
        arrays = np.broadcast_arrays(*values.values())
        batch_size = _MAX_BATCH_STEPS // measurement.steps
        results = []
        for offset in range(0, arrays[0].size, batch_size):
            batch = (array.flat[offset : offset + batch_size] for array in arrays)
            results.append(self._measure_batch(measurement, dict(zip(values, batch, strict=True))))
        return np.concatenate(results).reshape(arrays[0].shape)

    def _measure_batch(self, measurement: Measurement, values: Mapping[str, Any]) -> Any:
        run_index, formula = measurement.run, measurement.formula
        paths = self.compute_paths(run_index, values, measurement.steps)
        with np.errstate(all="ignore"):
            if formula:
                return average_second_half(self.evaluate_steps(run_index, formula, values, paths))
            assert measurement.metric and self.minimum
            squared_distances = (paths[0] - self.minimum[0]) ** 2 + (
                paths[1] - self.minimum[1]
            ) ** 2
            metric = METRICS[measurement.metric]
            return metric(squared_distances, compute_distance_floor(*self.minimum))
