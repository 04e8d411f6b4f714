"""`trajectory` and `sweep`: validate the arguments, group the runs, and choose their backend."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.compiler.python_codegen import VECTORIZED_GENERATOR, compile_expression
from optim_ref.compiler.scalar_lowering import lower_option_expression
from optim_ref.compiler.specialization import (
    Specialization,
    get_numeric_options,
    specialize_algorithm,
)
from optim_ref.language.expressions import Expression, Variable, build_call, get_variable_names
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.language.value_types import Shape
from optim_ref.sweeps import problems
from optim_ref.sweeps.backends import numba, python
from optim_ref.sweeps.job import Job, allocate_points, compute_schedule_factors
from optim_ref.sweeps.problems import DIVERGENCE_THRESHOLD, Formula, Problem
from optim_ref.sweeps.scalar_library import get_math_functions

MAX_RUNS, MAX_STEPS = 10**8, 10**8
# Limits on runs × steps: for a kernel, with paths kept, in plain Python, and in the torch optimizer
MAX_TOTAL_STEPS, MAX_PATH_STEPS, MAX_PYTHON_STEPS, MAX_OPTIMIZER_STEPS = 10**13, 10**8, 10**9, 10**8
MIN_KERNEL_STEPS = 20_000  # plain Python finishes fewer before numba has loaded
_LOSS_CHUNK_SIZE = 6144  # points whose intermediate values fit in the cache
_GUARD_SCOPE = get_math_functions(np) | {
    "divide": np.divide,
    "where": np.where,
    "logical_and": lambda a, b: np.where(a, b, a),
    "logical_or": lambda a, b: np.where(a, a, b),
    "logical_not": np.logical_not,
    "real": np.float64,
    "inf": np.inf,
}


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """The result of a sweep. Each array starts with the axes over which its inputs broadcast.

    Attributes:
        final: The last point.
        loss: The loss there, without noise; infinite for a run that diverged.
        diverged: Whether that point is NaN, or has a coordinate above 1e8 in magnitude.
        paths: Every point, the initial one included, or None unless `paths=True`.
    """

    final: np.ndarray
    loss: np.ndarray
    diverged: np.ndarray
    paths: np.ndarray | None

    def __repr__(self) -> str:
        return f"<{self.loss.size:,} runs, of which {self.diverged.sum():,} diverged>"


def compute_trajectory(
    algorithm: AlgorithmSpec, problem: Any, start: Any, steps: int, seed: int, schedule: str
) -> np.ndarray:
    if callable(problem) and not isinstance(problem, Formula):
        from optim_ref.sweeps.backends.torch_optimizer import compute_path

        if start is None:
            raise ValueError("a loss function needs an initial point: trajectory(loss, start=...)")
        _validate_size(1, steps, keeps_paths=True)
        formula = _parse_schedule(algorithm, schedule)
        factors = compute_schedule_factors(formula, steps).tolist() if formula else [1.0] * steps
        return compute_path(algorithm, problem, np.array(start, float), seed, factors)
    shape = problems.problem(problem).shape
    if start is not None and np.shape(start) != shape:
        raise ValueError(
            f"start must have shape {shape}, got {np.shape(start)}; `sweep` takes many"
        )
    runs = run_sweep(algorithm, problem, start, steps, seed, schedule, "float64", True, "cpu", {})
    return np.asarray(runs.paths)


def run_sweep(
    algorithm: AlgorithmSpec,
    problem: Any,
    start: Any,
    steps: int,
    seed: Any,
    schedule: str,
    dtype: Any,
    paths: bool,
    device: str,
    options: Mapping[str, Any],
) -> Runs:
    problem, formula = problems.problem(problem), _parse_schedule(algorithm, schedule)
    point_shape, starts, seeds = (
        problem.shape,
        _parse_starts(problem, start, dtype),
        _parse_seeds(seed),
    )
    algorithm, swept_options = _split_options(algorithm, options)
    shapes = {"start": starts.shape[: -len(point_shape)], "seed": seeds.shape}
    shapes |= {name: array.shape for name, array in swept_options.items()}
    try:
        grid_shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"these shapes do not broadcast together: {shapes}") from None
    _validate_size(math.prod(grid_shape), steps, paths)
    starts = np.broadcast_to(starts, grid_shape + point_shape).reshape(-1, math.prod(point_shape))
    seeds = np.broadcast_to(seeds, grid_shape).reshape(-1)
    values = {name: option.default for name, option in get_numeric_options(algorithm).items()}
    values |= {
        k: np.broadcast_to(array, grid_shape).reshape(-1) for k, array in swept_options.items()
    }
    results = []
    groups = _group_runs(
        algorithm, values, len(starts), point_shape, bool(formula), device != "cpu"
    )
    for rows, specialization, group_values in groups if steps else ():
        if specialization.rule is None:
            raise ValueError(specialization.error)
        code = (algorithm, specialization.rule, specialization.bindings)
        job = Job(*code, problem, formula, steps, starts[rows], seeds[rows], group_values, paths)
        results.append(
            (rows, _run_job(job, device) if specialization.is_lowerable else _run_in_optimizer(job))
        )
    if len(results) == 1:
        points = results[0][1]
    else:
        points = allocate_points(starts, steps, paths)
        for rows, group_points in results:
            points[rows] = group_points
    final = points[:, -1].copy() if paths else points[:, 0]
    loss = _compute_losses(problem, final).reshape(grid_shape)
    all_points = points.reshape(*grid_shape, steps + 1, *point_shape) if paths else None
    return Runs(final.reshape(grid_shape + point_shape), loss, np.isinf(loss), all_points)


def _parse_schedule(algorithm: AlgorithmSpec, schedule: str) -> Formula | None:
    """Return the schedule's formula, or None for the constant schedule."""
    formula = problems.schedule(schedule)
    if formula.text == "1":
        return None
    if algorithm.learning_rate_option is None:
        raise ValueError(
            f"{algorithm.name} has no learning rate for a schedule to scale: give one option the "
            "type Rate, or name it in @algorithm(..., learning_rate=...)"
        )
    return formula


def _parse_starts(problem: Problem, start: Any, dtype: Any) -> np.ndarray:
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    shape, starts = problem.shape, np.asarray(problem.start if start is None else start, dtype)
    if starts.shape[-len(shape) :] != shape or not np.isfinite(starts).all():
        raise ValueError(
            f"start must be finite, with a shape that ends in {shape}, got {starts.shape}"
        )
    return starts


def _parse_seeds(seed: Any) -> np.ndarray:
    seeds = np.asarray(seed)
    if seeds.dtype.kind not in "iu" or (seeds < 0).any() or (seeds >= 2**32).any():
        raise ValueError(f"seed must be an integer in [0, 2**32), got {seeds}")
    return seeds.astype(np.int64)


def _validate_size(run_count: int, steps: Any, keeps_paths: bool) -> None:
    if not isinstance(steps, numbers.Integral) or not 0 <= int(steps) <= MAX_STEPS:
        raise ValueError(f"steps must be an integer from 0 to {MAX_STEPS:,}, got {steps!r}")
    limit = MAX_PATH_STEPS if keeps_paths else MAX_TOTAL_STEPS
    if run_count > MAX_RUNS or run_count * int(steps) > limit:
        raise ValueError(
            f"{run_count:,} runs of {steps:,} steps exceed the limit: {MAX_RUNS:,} runs, "
            f"{MAX_TOTAL_STEPS:.0e} steps in total, and {MAX_PATH_STEPS:,} with paths=True"
        )


def _split_options(
    algorithm: AlgorithmSpec, options: Mapping[str, Any]
) -> tuple[AlgorithmSpec, dict[str, np.ndarray]]:
    """Return the algorithm with the first value of each option, and the validated arrays."""
    arrays: dict[str, np.ndarray] = {}

    def extract_array(name: str, value: Any) -> Any:
        if isinstance(algorithm.options.get(name), tuple) and isinstance(value, tuple | list):
            return tuple(extract_array(f"{name}_{i}", item) for i, item in enumerate(value))
        if not np.ndim(value):
            return value
        arrays[name] = np.asarray(value)
        if not arrays[name].size or arrays[name].dtype.kind not in "biuf":
            raise ValueError(f"{name} must be a number, or an array of at least one number")
        return arrays[name].flat[0]

    if options:
        algorithm = algorithm.replace_options({k: extract_array(k, v) for k, v in options.items()})
    for name, array in arrays.items():
        option = get_numeric_options(algorithm)[name]
        is_real = isinstance(option.default, float)
        for value in (array.min(), array.max()) if is_real else np.unique(array):
            option.validate(value)
    return algorithm, {name: array.astype(float) for name, array in arrays.items()}


def _evaluate_guard(guard: Expression, values: Mapping[str, Any]) -> np.ndarray:
    code = compile_expression(lower_option_expression(guard), VECTORIZED_GENERATOR)
    with np.errstate(all="ignore"):
        return eval(code, dict(_GUARD_SCOPE), values) != 0


def _group_runs(
    algorithm: AlgorithmSpec,
    values: Mapping[str, Any],
    run_count: int,
    shape: Shape,
    is_scheduled: bool,
    splits_integers: bool,
) -> Iterator[tuple[Any, Specialization, dict[str, Any]]]:
    """Yield the rows of each group of runs that share a rule, that rule, and their option values.

    With `splits_integers`, a group also shares every integer option, since one may be a loop count.
    """
    swept_names = [name for name, value in values.items() if isinstance(value, np.ndarray)]
    options = get_numeric_options(algorithm)
    split_names = [x for x in swept_names if splits_integers and type(options[x].default) is int]
    is_pending = np.ones(run_count, bool)
    while is_pending.any():
        index = is_pending.argmax()
        first_values = {k: float(v[index] if k in swept_names else v) for k, v in values.items()}
        specialization = specialize_algorithm(algorithm, first_values, shape, is_scheduled)
        guards = specialization.guards | {
            build_call("equal", Variable(name), first_values[name]): True for name in split_names
        }
        is_member = is_pending.copy()
        for guard, outcome in guards.items():
            if not get_variable_names(guard).isdisjoint(swept_names):
                is_member &= _evaluate_guard(guard, values) == outcome
        is_member[index] = True  # NumPy may round a guard's arithmetic differently from Python
        is_pending &= ~is_member
        rows = slice(None) if is_member.all() else is_member
        arrays = {name: values[name][rows] for name in swept_names if name not in split_names}
        yield rows, specialization, first_values | arrays


def _validate_total_steps(job: Job, limit: int, backend: str) -> None:
    if len(job.starts) * job.step_count > limit:
        raise ValueError(
            f"{len(job.starts):,} runs of {job.step_count:,} steps exceed the limit of "
            f"{limit:.0e} steps in total for {backend}"
        )


def _run_job(job: Job, device: str) -> np.ndarray:
    if isinstance(job.problem.loss, Formula):
        with suppress(UnsupportedRuleError):
            if "history" in job.rule.primitives:
                _validate_total_steps(job, MAX_PYTHON_STEPS, "a rule with a history")
                return python.run_job(job)
            if device != "cpu":
                from optim_ref.sweeps.backends import gpu

                return gpu.run_job(job, device)
            is_small = len(job.starts) * job.step_count < MIN_KERNEL_STEPS
            return (python if is_small else numba).run_job(job)
    return _run_in_optimizer(job)


def _run_in_optimizer(job: Job) -> np.ndarray:
    _validate_total_steps(job, MAX_OPTIMIZER_STEPS, "a rule or loss that needs the torch optimizer")
    from optim_ref.sweeps.backends import torch_optimizer

    return torch_optimizer.run_job(job)


def _compute_losses(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Return the loss at each flat point, or infinity if its run has diverged."""
    losses = np.empty(len(points), points.dtype)
    for offset in range(0, len(points), _LOSS_CHUNK_SIZE):
        rows = slice(offset, offset + _LOSS_CHUNK_SIZE)
        coordinates = points[rows].T.astype(float, order="C")  # NumPy is slow on a short last axis
        with np.errstate(all="ignore"):
            losses[rows] = reduce(
                add, problem.heights(*coordinates.reshape(2, -1, len(coordinates[0])))
            )
    if (
        not -DIVERGENCE_THRESHOLD
        <= points.min(initial=0)
        <= points.max(initial=0)
        <= DIVERGENCE_THRESHOLD
    ):
        is_bounded = abs(points) <= DIVERGENCE_THRESHOLD
        losses[np.flatnonzero(~is_bounded) // points.shape[1]] = np.inf
    losses[~np.isfinite(losses)] = np.inf
    return losses
