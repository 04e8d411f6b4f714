"""Fit a rule's values to the observed updates of an unknown optimizer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, logit

from optim_ref.compiler.resolution import resolve_variant
from optim_ref.compiler.step_function import StepFunction, compile_step_function
from optim_ref.language.primitives import Category, get_primitive_names
from optim_ref.language.variant import Variant
from optim_ref.verify.gradient_sequences import GradientSequence

FIT_TOLERANCE = 1e-7  # the largest residual of a successful fit

# These values are searched in logit space, and initialised within `_LOGIT_RANGE`
_DECAY_RATES = {"beta1", "beta2", "beta3", "rho", "momentum", "dampening", "eta_down"}
_LOGIT_RANGE = (-2, 7)
# These values are searched in log space, and initialised within their range
_INITIAL_RANGES = {
    "lr": (1e-4, 1),
    "eps": (1e-12, 1e-2),
    "eps_root": (1e-18, 1e-4),
    "s_init": (1e-4, 3),
    "psi": (1e-3, 3),
    "kappa": (1e-4, 1),
    "weight_decay": (1e-5, 1),
    "alpha": (1, 10),
    "eta_up": (1.05, 2),
    "delta_min": (1e-7, 1e-2),
    "delta_max": (1e-2, 50),
}
FITTABLE_VALUES = _DECAY_RATES | _INITIAL_RANGES.keys()

_FINITE_DIFFERENCE_STEP = 1e-6
_NON_FINITE_RESIDUAL = 9
_MAX_SIGNIFICANT_DIGITS = 10
_NUMPY_PRIMITIVES = {
    name: getattr(np, name)
    for name in get_primitive_names(Category.ELEMENTWISE)
    if hasattr(np, name)
}
_NUMPY_PRIMITIVES |= {"zeros": np.zeros_like, "ones": np.ones_like}
_NUMPY_PRIMITIVES |= {"mask_to_real": lambda x, _: 1.0 * x, "broadcast_scalar": lambda x, _: x}


@cache
def _bind_to_numpy(step_function: StepFunction) -> StepFunction:
    return step_function.override_primitives(**_NUMPY_PRIMITIVES)


def _simulate_updates(
    variant: Variant, sequence: GradientSequence, overrides: Mapping[str, Any]
) -> np.ndarray:
    """Return the update at each step of a sequence that resets its parameters.

    The result has shape (steps, elements). Overrides of shape (batch, 1) add a leading batch axis.
    """
    rule, values = resolve_variant(variant, matrix=False)
    values = values | {name: value for name, value in overrides.items() if name in values}
    step_function = _bind_to_numpy(compile_step_function(rule))
    shape = np.broadcast_shapes(sequence.flat_initial_params.shape, *map(np.shape, values.values()))
    theta = np.broadcast_to(sequence.flat_initial_params, shape)
    state = step_function.initialize(theta, **values)
    updates = []
    steps = zip(sequence.gradients[0], sequence.lr_factors, strict=True)
    for t, (gradient, factor) in enumerate(steps, 1):
        step_values = values | {"lr": values["lr"] * factor}
        next_theta, state = step_function.step(theta, gradient, t, **state, **step_values)
        updates.append(np.broadcast_to(next_theta - theta, shape))
    return np.stack(updates, axis=-2)


class Fit:
    """A nonlinear least-squares fit of the values `free_names` of `variant` to observed updates.

    A point is a vector in the search space: the logit of each decay rate, and the logarithm of
    each other value. `error` is the largest residual at the best point so far.
    """

    def __init__(
        self,
        variant: Variant,
        sequence: GradientSequence,
        observed_updates: np.ndarray,
        free_names: list[str],
    ) -> None:
        self.variant = variant
        self.sequence = sequence
        self.observed_updates = observed_updates
        self.free_names = free_names
        self.error = np.inf
        self._best_point = np.zeros(len(free_names))
        self._is_decay_rate = np.array([name in _DECAY_RATES for name in free_names])
        # Each element's residuals are relative to the root mean square of its updates
        rms_updates = np.sqrt((observed_updates**2).mean(axis=0))
        self._scales = rms_updates + 1e-7 * abs(sequence.flat_initial_params) + 1e-300

    def refine(self, sample_count: int, start_count: int, max_evaluations: int) -> Fit:
        """Run Levenberg-Marquardt from the best point so far and from new samples; return `self`.

        Args:
            sample_count: The number of random points to draw.
            start_count: How many of those, lowest cost first, to start from.
            max_evaluations: The limit on residual evaluations for each start.
        """
        with np.errstate(all="ignore"):
            points = self._sample_points(sample_count)
            costs = (self._compute_residuals(self._decode_points(points)) ** 2).sum(axis=1)
            starts = list(points[costs.argsort()[:start_count]])
            if self.error < np.inf:
                starts.insert(0, self._best_point)
            for start in starts:
                if self.error < FIT_TOLERANCE**2:
                    break
                solution = least_squares(
                    lambda point: self._compute_residuals(self._decode_points(point[None]))[0],
                    start,
                    self._compute_jacobian,
                    method="lm",
                    max_nfev=max_evaluations,
                    ftol=1e-3,
                    xtol=1e-14,
                    gtol=1e-15,
                )
                if (error := abs(solution.fun).max()) < self.error:
                    self.error, self._best_point = error, solution.x
        return self

    def build_variant(self) -> Variant:
        """Return the variant with the fitted values, each rounded to the fewest digits that fit."""
        with np.errstate(all="ignore"):
            values = self._decode_points(self._best_point)
            for index in range(len(self.free_names)):
                values = self._round_value(values, index)
        fitted_values = dict(zip(self.free_names, values.tolist(), strict=True))
        return replace(self.variant, values={**self.variant.values, **fitted_values})

    def _round_value(self, values: np.ndarray, index: int) -> np.ndarray:
        """Round `values[index]` to the fewest digits that at most double the error."""
        batch = np.tile(values, (_MAX_SIGNIFICANT_DIGITS + 1, 1))  # the last row stays unrounded
        batch[:-1, index] = [
            float(f"{values[index]:.{decimal_count}e}")
            for decimal_count in range(_MAX_SIGNIFICANT_DIGITS)
        ]
        errors = abs(self._compute_residuals(batch)).max(axis=1)
        return batch[np.argmax(errors <= max(2 * errors[-1], 1e-10))]

    def _sample_points(self, sample_count: int) -> np.ndarray:
        """Draw points uniformly from the initial ranges. The first is the variant's own values."""
        bounds = [
            _LOGIT_RANGE if name in _DECAY_RATES else np.log(_INITIAL_RANGES[name])
            for name in self.free_names
        ]
        low, high = np.array(bounds).T
        points = np.random.default_rng(sample_count).uniform(low, high, (sample_count, len(low)))
        defaults = np.array([self.variant.values.get(name, 0.5) for name in self.free_names])
        default_point = np.where(self._is_decay_rate, logit(defaults), np.log(defaults))
        points[0] = np.nan_to_num(default_point).clip(-40, 40)
        if "lr" in self.free_names:
            # Updates are nearly proportional to lr, so rescale it to match the observed size
            updates = self._simulate_batch(self._decode_points(points))
            ratios = np.median(self._scales / np.sqrt((updates**2).mean(axis=1)), axis=1)
            points[:, self.free_names.index("lr")] += np.nan_to_num(np.log(ratios)).clip(-20, 20)
        return points

    def _decode_points(self, points: np.ndarray) -> np.ndarray:
        return np.where(self._is_decay_rate, expit(points), np.exp(points))

    def _simulate_batch(self, batch: np.ndarray) -> np.ndarray:
        """Simulate the updates for each row of values in `batch`."""
        try:
            columns = {name: batch[:, [index]] for index, name in enumerate(self.free_names)}
            return _simulate_updates(self.variant, self.sequence, columns)
        except ValueError:  # the rule branches on a free value, so it cannot be vectorised
            rows = (dict(zip(self.free_names, row, strict=True)) for row in batch)
            return np.stack([_simulate_updates(self.variant, self.sequence, row) for row in rows])

    def _compute_residuals(self, batch: np.ndarray) -> np.ndarray:
        predicted = np.arcsinh(self._simulate_batch(batch) / self._scales)
        observed = np.arcsinh(self.observed_updates / self._scales)
        residuals = np.nan_to_num(
            predicted - observed,
            nan=_NON_FINITE_RESIDUAL,
            posinf=_NON_FINITE_RESIDUAL,
            neginf=-_NON_FINITE_RESIDUAL,
        )
        return residuals.reshape(len(batch), -1)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        # Row 0 is no offset, and row i + 1 is a step along axis i
        offsets = np.eye(len(point) + 1, len(point), k=-1) * _FINITE_DIFFERENCE_STEP
        residuals = self._compute_residuals(self._decode_points(point + offsets))
        return (residuals[1:] - residuals[0]).T / _FINITE_DIFFERENCE_STEP
