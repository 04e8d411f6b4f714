"""Run the torch optimizer, one run at a time: for any loss function, and for any rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from optim_ref.compiler.specialization import get_numeric_options, merge_numeric_values
from optim_ref.language.spec import TORCH_LR_KEY, AlgorithmSpec
from optim_ref.sweeps.job import Job
from optim_ref.sweeps.problems import Problem
from optim_ref.sweeps.scalar_runtime import draw_normal_pair
from optim_ref.torch_utils.rng import seed_generators
from optim_ref.training.hessian_diagonal import hutchinson
from optim_ref.training.optimizer import Optimizer


def compute_path(
    algorithm: AlgorithmSpec,
    problem: Problem | Callable[[Tensor], Tensor],
    start: np.ndarray,
    seed: int,
    factors: Iterable[float],
) -> np.ndarray:
    """Return `start`, and the point that the rule yields after each step."""
    theta = torch.tensor(start, requires_grad=True)
    optimizer, path = Optimizer([theta], algorithm), [theta.detach().clone()]
    (group,) = optimizer.param_groups
    base_lr = group.get(TORCH_LR_KEY)

    def compute_loss(point: Tensor = theta) -> Tensor:
        if not isinstance(problem, Problem):
            return problem(point)
        return torch.stack([problem.loss(x, y) for x, y in point.reshape(2, -1).T]).sum()

    def compute_gradient(noise: float = getattr(problem, "noise", 0.0)) -> Tensor:
        theta.grad, loss = None, compute_loss()
        if noise:
            columns = [draw_normal_pair(seed, len(path), j) for j in range(theta.numel() // 2)]
            loss = loss + (noise * theta.new_tensor(columns).T.view_as(theta) * theta).sum()
        loss.backward()
        return loss

    def compute_hessian_diagonal(_: object) -> list[Tensor]:
        hessian = torch.autograd.functional.hessian(compute_loss, theta)
        return [hessian.reshape(theta.numel(), -1).diagonal().view_as(theta)]

    curvature = (
        compute_hessian_diagonal if isinstance(problem, Problem) else hutchinson(compute_loss)
    )
    with seed_generators(seed):
        for factor in factors:
            if base_lr is not None:
                group[TORCH_LR_KEY] = base_lr * factor
            optimizer.step(compute_gradient, full=lambda: compute_gradient(0), curvature=curvature)
            with optimizer.averaged():
                path.append(theta.detach().clone())
    return torch.stack(path).numpy()


def run_job(job: Job) -> np.ndarray:
    points, factors = job.allocate_points(), job.compute_factors().tolist()
    types = {name: type(o.default) for name, o in get_numeric_options(job.algorithm).items()}
    for index, (start, seed) in enumerate(zip(job.starts, job.seeds.tolist(), strict=True)):
        values = {
            name: types[name](x[index] if np.ndim(x) else x) for name, x in job.options.items()
        }
        algorithm = job.algorithm.replace_options(merge_numeric_values(job.algorithm, values))
        path = compute_path(algorithm, job.problem, start.reshape(job.problem.shape), seed, factors)
        points[index] = path.reshape(len(path), -1)[-points.shape[1] :]
    return points
