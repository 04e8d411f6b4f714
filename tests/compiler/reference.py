"""The reference trajectory of a case: its plain Python generator on float64 tensors."""

from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch

from tests.compiler.problem import SCHEDULE_FACTORS, STEP_COUNT
from tests.compiler.rule_case import HEADER
from tests.compiler.splicing import build_reference_source

MAX_MAGNITUDE = 1e6
PERTURBATION, PERTURBATION_COUNT, MAX_AMPLIFICATION = 1e-14, 12, 1e4


class DivergenceError(Exception):
    """A variable of the reference is non-finite or exceeds MAX_MAGNITUDE."""


@contextmanager
def use_float64_by_default():
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)


def has_diverged(value):
    is_numeric = isinstance(value, float | torch.Tensor)
    return is_numeric and not np.abs(np.asarray(value)).max() <= MAX_MAGNITUDE


def compute_error(actual, expected):
    """Return the largest error, relative where `abs(expected) > 1`. NaN counts as infinite."""
    errors = np.abs(actual - expected) / np.maximum(1, np.abs(expected))
    return float(np.where(np.isnan(errors), np.inf, errors).max())


class Reference:
    """`source` with the given `options`. `trajectory` holds the point after each step."""

    def __init__(self, source, problem, options, scheduled):
        namespace = {}
        factors = SCHEDULE_FACTORS if scheduled else None
        exec(HEADER + build_reference_source(source, factors), namespace)
        self.function, self.problem = namespace["rule"], problem
        self.options = self.function.__kwdefaults__ | options
        self.trajectory = self.compute_trajectory(lambda value: value)

    def compute_trajectory(self, perturb):
        """Run the generator, with `perturb` applied to the start, options, gradients and losses."""
        problem, points = self.problem, []

        def compute_gradient(point):
            return torch.tensor(perturb(problem.compute_gradient(point.numpy(), len(points) + 1)))

        def compute_loss(point):
            return perturb(problem.compute_loss(point.numpy(), len(points) + 1))

        oracles = [compute_gradient, compute_loss][: self.function.__code__.co_argcount - 1]
        options = {k: perturb(v) if type(v) is float else v for k, v in self.options.items()}
        with use_float64_by_default():
            generator = self.function(torch.tensor(perturb(problem.start)), *oracles, **options)
            for _ in range(STEP_COUNT):
                try:
                    point = next(generator)
                except OverflowError as error:
                    raise DivergenceError from error
                if any(map(has_diverged, generator.gi_frame.f_locals.values())):
                    raise DivergenceError
                points.append(point.numpy().reshape(problem.start.shape))
        return np.array(points)

    @cached_property
    def is_ill_conditioned(self):
        """Whether relative input errors of PERTURBATION grow by over MAX_AMPLIFICATION."""
        rng = np.random.default_rng(0)

        def perturb(value):
            return value * (1 + rng.uniform(-PERTURBATION, PERTURBATION, np.shape(value) or None))

        try:
            trajectories = [self.compute_trajectory(perturb) for _ in range(PERTURBATION_COUNT)]
        except DivergenceError:
            return True
        error = compute_error(np.array(trajectories), self.trajectory)
        return error > PERTURBATION * MAX_AMPLIFICATION
