"""A group of runs that share one resolved rule, which is the input of every backend."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from optim_ref.compiler.scalar_driver import build_option_bindings
from optim_ref.compiler.scalar_lowering import ScalarProgram, lower_rule
from optim_ref.compiler.specialization import Bindings
from optim_ref.language.expressions import get_variable_names
from optim_ref.language.ir import Block, Rule
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.language.value_types import Shape
from optim_ref.sweeps.problems import Formula, Problem

STEPS_PER_CHUNK = 2048


def compute_schedule_factors(
    schedule: Formula, step_count: int, start: int = 0, stop: float = np.inf
) -> np.ndarray:
    """Return the learning rate's factor at the middle of each step in `range(start, stop)`."""
    factors = schedule((np.arange(start, min(stop, step_count)) + 0.5) / step_count, 0)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError("a schedule must be finite and not negative, for x from 0 to 1")
    return factors


class CodeSignature(NamedTuple):
    """Everything about a job that determines its generated code."""

    rule: Rule
    bindings: Bindings
    scheduled_option: str | None
    option_names: tuple[str, ...]
    swept_names: tuple[str, ...]
    shape: Shape
    dtype: np.dtype
    is_noisy: bool
    formula_sources: tuple[str, ...]

    def lower_rule(self, is_branchless: bool = False) -> ScalarProgram:
        # A power of a swept option would be most of a step's cost
        product_options = frozenset(
            name
            for name, value in self.bindings
            if not (inputs := get_variable_names(value)).isdisjoint(self.swept_names)
            and self.scheduled_option not in inputs
        )
        return lower_rule(
            self.rule,
            self.shape,
            is_float32=self.dtype == np.float32,
            is_branchless=is_branchless,
            product_options=product_options,
        )

    def build_option_bindings(self) -> Block:
        return build_option_bindings(self.bindings, self.scheduled_option)


@dataclass(frozen=True)
class Job:
    algorithm: AlgorithmSpec
    rule: Rule
    bindings: Bindings
    problem: Problem
    schedule: Formula | None
    step_count: int
    starts: np.ndarray  # a flat row for each run, in the dtype of the parameters
    seeds: np.ndarray
    options: dict[str, Any]  # each numeric option: a number, or an array with one for each run
    keeps_paths: bool

    @property
    def swept_names(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.options.items() if isinstance(value, np.ndarray))

    @property
    def signature(self) -> CodeSignature:
        return CodeSignature(
            self.rule,
            self.bindings,
            self.algorithm.learning_rate_option,
            tuple(self.options),
            self.swept_names,
            self.problem.shape,
            self.starts.dtype,
            self.problem.noise > 0,
            self.problem.loss.sources,
        )

    def compute_factors(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = min(stop or self.step_count, self.step_count)
        if self.schedule is None:
            return np.ones(stop - start)
        return compute_schedule_factors(self.schedule, self.step_count, start, stop)

    def iterate_factor_chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the first step of each chunk of steps, and its schedule factors."""
        for start in range(0, self.step_count, STEPS_PER_CHUNK):
            yield start + 1, self.compute_factors(start, start + STEPS_PER_CHUNK)

    def allocate_points(self) -> np.ndarray:
        return allocate_points(self.starts, self.step_count, self.keeps_paths)


def allocate_points(starts: np.ndarray, step_count: int, keeps_paths: bool) -> np.ndarray:
    """Allocate each run's path, or only its last point, filled with its initial point."""
    return np.repeat(starts[:, None], step_count + 1, 1) if keeps_paths else starts[:, None].copy()
