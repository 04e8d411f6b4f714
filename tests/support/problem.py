"""A small stochastic non-convex loss that accepts NumPy arrays and torch tensors."""

from functools import cache
from math import prod

import numpy as np
import torch

DEFAULT_STEP_COUNT = 12


def get_step_count(algorithm):
    """Return fewer steps for PyTorch's L-BFGS, whose inner iterations amplify rounding errors."""
    return 2 if "torch.LBFGS" in algorithm.identity else DEFAULT_STEP_COUNT


def make_initial_point(shape, seed=0):
    return np.random.default_rng([seed, *shape, 7]).normal(size=shape)


@cache
def draw_coefficients(shape, t, tensor_type):
    """Return two arrays, or two tensors if `tensor_type` is a (dtype, device) pair."""
    rng = np.random.default_rng([prod(shape), t])
    a, b = rng.uniform(0.2, 2, shape), rng.normal(size=shape)
    if tensor_type:
        dtype, device = tensor_type
        a, b = (torch.tensor(term).to(device, dtype) for term in (a, b))
    return a - 0.5, b


class Problem:
    """Each element has its own loss a x²/2 + b x + x⁴/40 - x²/4, with new a and b at each step.

    Step `t=0` is the full dataset. `scale` multiplies the loss. With `zero_first_batch`, the loss
    and gradient of the first batch are zero.
    """

    def __init__(self, scale=1.0, zero_first_batch=False):
        self.scale, self.zero_first_batch = scale, zero_first_batch

    def get_coefficients(self, x, t):
        """Return the quadratic and linear coefficients and the scale of batch `t`."""
        tensor_type = (x.dtype, x.device) if isinstance(x, torch.Tensor) else None
        a, b = draw_coefficients(x.shape, t, tensor_type)
        return a, b, 0.0 if self.zero_first_batch and t == 1 else self.scale

    def loss(self, x, t):
        a, b, scale = self.get_coefficients(x, t)
        return scale * (a * x**2 / 2 + b * x + x**4 / 40).sum()

    def grad(self, x, t):
        a, b, scale = self.get_coefficients(x, t)
        return scale * (a * x + b + x**3 / 10)

    def curvature(self, x, t):
        a, _, scale = self.get_coefficients(x, t)
        return scale * (a + 0.3 * x**2)

    def step(self, optimizer, t):
        """Step an optim_ref optimizer on batch `t`, passing every oracle that a rule can need."""
        params = [p for group in optimizer.param_groups for p in group["params"]]
        return optimizer.step(
            self.closure(params, t),
            full=self.closure(params, 0),
            curvature=lambda tensors: [self.curvature(p.detach(), t) for p in tensors],
        )

    def closure(self, params, t):
        @torch.no_grad()
        def closure():
            for p in params:
                p.grad = self.grad(p, t) if p.requires_grad else None
            return sum(self.loss(p, t) for p in params)

        return closure

    def run(self, algorithm, shapes, steps=None, **tensor_options):
        """Optimize parameters of `shapes`, and return them at the rule's evaluation point."""
        params = make_parameters(shapes, **tensor_options)
        optimizer = algorithm.optimizer(params)
        for t in range(1, (steps or get_step_count(algorithm)) + 1):
            self.step(optimizer, t)
        with optimizer.averaged():
            return [p.detach().clone() for p in params]


def make_parameters(shapes, **tensor_options):
    return [
        torch.tensor(make_initial_point(shape), requires_grad=True, **tensor_options)
        for shape in shapes
    ]


class DeadUnitProblem(Problem):
    """The first row and column of a matrix, and the first element of a vector, have no gradient."""

    def grad(self, x, t):
        gradient = super().grad(x, t).reshape(len(x), -1)
        gradient[0] = 0
        if x.ndim > 1:
            gradient[:, 0] = 0
        return gradient.reshape(x.shape)


class RippledProblem(Problem):
    """Adds a smoothed |sin 2x|, whose sharp minima force a line search to iterate."""

    def loss(self, x, t):
        ripples = (get_array_module(x).sin(2 * x) ** 2 + 1e-4) ** 0.5
        return super().loss(x, t) + 3 * ripples.sum()

    def grad(self, x, t):
        ripples = (get_array_module(x).sin(2 * x) ** 2 + 1e-4) ** 0.5
        return super().grad(x, t) + 3 * get_array_module(x).sin(4 * x) / ripples


def get_array_module(x):
    return torch if torch.is_tensor(x) else np
