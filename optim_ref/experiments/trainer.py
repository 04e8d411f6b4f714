"""The training loop that every experiment shares."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from optim_ref.experiments.cuda_graphs import capture_backward
from optim_ref.experiments.tasks import Data, Task
from optim_ref.training.hessian_diagonal import gauss_newton, hutchinson
from optim_ref.training.optimizer import Optimizer

DIVERGED_LOSS = 100.0  # stored results record this in place of NaN or any larger loss
FULL_BATCH_ALGORITHMS = ("lbfgs", "rprop")  # their batch is the whole training set


def clamp_loss(loss: Tensor) -> Tensor:
    return loss.nan_to_num(math.inf).clamp(max=DIVERGED_LOSS)


@cache
def _requires_closure(step_function: Callable[..., Any]) -> bool:
    closure = inspect.signature(step_function).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


class BudgetExceededError(Exception):
    """The next gradient evaluation would exceed `Trainer.budget`."""


@dataclass
class Trainer:
    """Supplies every oracle that a rule may call, and counts per-example gradient evaluations.

    The first of `optimizers` receives the closures. The others reuse the resulting `.grad`.
    """

    task: Task
    model: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    budget: float = math.inf
    gradient_count: int = 0
    _graphs: dict[int, Callable[..., Tensor]] = field(default_factory=dict)  # by batch size

    def __post_init__(self) -> None:
        self._params = list(self.model.parameters())

    def run_steps(
        self, batch_size: int, seed: int, schedule: Callable[[int], float] | None = None
    ) -> Iterator[Tensor]:
        """Train indefinitely, and yield each step's batch loss.

        `seed` fixes the order of the examples. `schedule` maps the zero-based step index to a
        factor on the learning rate. A step that would exceed the budget changes nothing, and
        raises `BudgetExceededError`.
        """
        main_optimizer, *other_optimizers = self.optimizers
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        base_rates = [group["lr"] for group in groups] if schedule else []
        for step, (inputs, targets) in enumerate(self._generate_batches(batch_size, seed)):
            if schedule:
                for group, base_rate in zip(groups, base_rates, strict=True):
                    group["lr"] = base_rate * schedule(step)
            loss = self._take_step(main_optimizer, inputs, targets)
            for optimizer in other_optimizers:
                optimizer.step()
            yield loss

    def _take_step(self, optimizer: Any, inputs: Tensor, targets: Tensor) -> Tensor:
        closure = partial(self._compute_gradient, inputs, targets)
        if isinstance(optimizer, Optimizer):
            compute_outputs = partial(self._compute_outputs, inputs)
            curvature = (
                gauss_newton(compute_outputs)
                if self.task.is_classification
                else hutchinson(lambda: self.task.loss(compute_outputs(), targets))
            )
            full = partial(self._compute_gradient, *self.task.train)
            return optimizer.step(closure, full=full, curvature=curvature)
        if _requires_closure(type(optimizer).step):
            return optimizer.step(closure)
        loss = closure()  # many optimizers accept a closure, and never call it
        optimizer.step()
        return loss

    def _generate_batches(self, batch_size: int, seed: int) -> Iterator[Data]:
        inputs, targets = self.task.train
        generator = torch.Generator().manual_seed(seed)
        while True:
            permutation = torch.randperm(len(inputs), generator=generator).to(inputs.device)
            for indices in permutation.split(batch_size):
                yield inputs[indices], targets[indices]

    def _count_gradients(self, example_count: int) -> None:
        if self.gradient_count + example_count > self.budget:
            raise BudgetExceededError(
                f"gradient_count {self.gradient_count} + {example_count} > budget {self.budget}"
            )
        self.gradient_count += example_count

    def _compute_outputs(self, inputs: Tensor) -> Any:
        self._count_gradients(len(inputs))
        return self.model(inputs)

    def _compute_gradient(self, inputs: Tensor, targets: Tensor) -> Tensor:
        batch_size = len(inputs)
        self._count_gradients(batch_size)
        is_chunked = batch_size > (self.task.chunk_size or batch_size)
        if is_chunked or not (self.task.capturable and inputs.is_cuda):
            return self._run_backward(inputs, targets)
        if batch_size not in self._graphs:
            graph = capture_backward(self._run_backward, self._params, inputs, targets)
            self._graphs[batch_size] = graph
        return self._graphs[batch_size](inputs, targets)

    def _run_backward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Replace each parameter's `.grad` by that of the mean loss, and return the loss."""
        for param in self._params:
            param.grad = None
        size, losses = self.task.chunk_size, []
        chunks = (
            zip(inputs.split(size), targets.split(size), strict=True)
            if size
            else [(inputs, targets)]
        )
        for x, y in chunks:
            loss = self.task.loss(self.model(x), y)
            loss = loss if len(x) == len(inputs) else loss * (len(x) / len(inputs))
            loss.backward()
            losses.append(loss.detach())
        if self.task.max_grad_norm:
            nn.utils.clip_grad_norm_(self._params, self.task.max_grad_norm)
        return sum(losses[1:], losses[0])
