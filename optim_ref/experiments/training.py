"""One training run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from optim_ref.benchmarking.optimizers import OptimizerFactory, build_optimizer, resolve_optimizer
from optim_ref.definition import Algorithm
from optim_ref.experiments.tasks import Data, Task, accuracy
from optim_ref.experiments.trainer import Trainer
from optim_ref.torch_utils.rng import seed_generators
from optim_ref.training.optimizer import Optimizer


@dataclass(frozen=True)
class Run:
    """The measurements of one run, taken before training and after each epoch.

    They are taken inside `optimizer.averaged()`, at the point that the rule returns.

    Args:
        algorithm: The algorithm, or the optimizer factory, that trained the model.
        model: The trained model, in evaluation mode.
        train_loss: The loss on the training set at each measurement.
        validation_loss: The loss on the validation set. NaN is recorded as infinity.
        test_accuracy: The trained model's accuracy on the test set, or NaN for a regression.
        gradients: The cumulative gradient evaluations, in epochs.
        weights: The flattened parameters, with one row for each measurement.
        watched: The value that `watch` returned after each step.
        test_loss: The trained model's loss on the test set.
    """

    algorithm: OptimizerFactory
    model: nn.Module
    train_loss: np.ndarray
    validation_loss: np.ndarray
    test_accuracy: float
    gradients: np.ndarray
    weights: Tensor
    watched: list[Any]
    test_loss: float = math.nan


@contextmanager
def _use_evaluation_point(optimizer: Any) -> Iterator[None]:
    if isinstance(optimizer, Optimizer):
        with optimizer.averaged():
            yield
    elif hasattr(optimizer, "eval"):  # the interface of schedule-free optimizers
        optimizer.eval()
        yield
        optimizer.train()
    else:
        yield


def train(
    algorithm: str | OptimizerFactory,
    task: Task,
    *,
    epochs: int = 10,
    batch_size: int = 64,
    seed: int = 0,
    schedule: Callable[[float], float] | None = None,
    watch: Callable[[nn.Module, Any], Any] | None = None,
) -> Run:
    """Train the task's network.

    Args:
        algorithm: An algorithm, its name, a torch optimizer class, or a function from parameters
            to an optimizer.
        task: The data and the network.
        epochs: The number of passes over the training set.
        batch_size: The number of examples in each batch.
        seed: The seed of the initial weights, the order of the examples and the global generators.
        schedule: A function from the fraction of steps completed to a factor on the learning rate.
        watch: Called as `watch(model, optimizer)` after each step. `Run.watched` collects the
            results.
    """
    algorithm, model = resolve_optimizer(algorithm), task.model(seed)
    if isinstance(algorithm, Algorithm):
        # A rule gets the parameters, so that a matrix algorithm trains every layer. The CPU kernel
        # repays its compilation within a few runs, however small the model
        optimizer = algorithm.optimizer(model.parameters(), compile=True)
    else:
        optimizer = build_optimizer(algorithm, model)
    example_count = len(task.train[0])
    steps_per_epoch = math.ceil(example_count / batch_size)
    step_count = epochs * steps_per_epoch
    trainer, watched = Trainer(task, model, [optimizer]), []
    losses = trainer.run_steps(
        batch_size, seed, (lambda step: schedule(step / step_count)) if schedule else None
    )

    def compute_loss(data: Data) -> float:
        inputs, targets = data
        return float(task.loss(model(inputs), targets).nan_to_num(math.inf, math.inf))

    @torch.no_grad()
    def take_measurement() -> tuple[float, float, float, Tensor]:
        model.eval()
        with _use_evaluation_point(optimizer):
            weights = parameters_to_vector(model.parameters())
            passes = trainer.gradient_count / example_count
            measurement = compute_loss(task.train), compute_loss(task.validation), passes, weights
        model.train()
        return measurement

    with seed_generators(seed):
        measurements = [take_measurement()]
        for _ in range(epochs):
            for _ in islice(losses, steps_per_epoch):
                if watch:
                    watched.append(watch(model, optimizer))
            measurements.append(take_measurement())
    train_loss, validation_loss, gradients, weights = zip(*measurements, strict=True)
    nn.utils.vector_to_parameters(weights[-1].clone(), model.parameters())
    with torch.no_grad():
        outputs, labels = model.eval()(task.test[0]), task.test[1]
        has_accuracy = (
            task.is_classification and outputs.shape[:-1] == labels.shape and outputs.shape[-1] > 1
        )
        test_loss = compute_loss(task.test)
    return Run(
        algorithm,
        model,
        np.array(train_loss),
        np.array(validation_loss),
        float(accuracy(outputs, labels)) if has_accuracy else math.nan,
        np.array(gradients),
        torch.stack(weights),
        watched,
        test_loss,
    )
