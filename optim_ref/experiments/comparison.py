"""Optimizers compared on one task, each tuned with the same budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from optim_ref import figures
from optim_ref.benchmarking.optimizers import (
    OptimizerFactory,
    bind_options,
    get_title,
    resolve_optimizer,
)
from optim_ref.benchmarking.runner import Failure, run_trials
from optim_ref.definition import Algorithm
from optim_ref.experiments.plane import draw_plane
from optim_ref.experiments.tasks import Task
from optim_ref.experiments.training import Run, train
from optim_ref.landscapes.surface import Surface
from optim_ref.plot_style import fill_colours
from optim_ref.printers.expressions import write_number
from optim_ref.printers.notation import TEX

type TrialKey = tuple[int, int, int]  # the indices of an arm and of a value, and a seed


@dataclass(frozen=True)
class Arm:
    """One optimizer with a grid of values for one of its options. `grid` creates it.

    Args:
        algorithm: The algorithm or the optimizer factory, with its untuned options set.
        option: The name of the tuned option.
        values: The values of `option` to try.
        label: The name in legends and tables.
        style: Matplotlib line properties.
        schedule: The learning-rate schedule, as in `train`.
        all_runs: The runs, indexed by value and then by seed. `compare` fills it.
    """

    algorithm: OptimizerFactory
    option: str
    values: tuple[float, ...]
    label: str
    style: dict[str, Any]
    schedule: Callable[[float], float] | None
    all_runs: list[list[Run]] = field(default_factory=list)

    @property
    def validation_losses(self) -> np.ndarray:
        """The final validation loss for each value, averaged over the seeds."""
        final_losses = [[run.validation_loss[-1] for run in runs] for runs in self.all_runs]
        return np.mean(final_losses, axis=1)

    @property
    def best(self) -> float:
        return self.values[self.validation_losses.argmin()]

    @property
    def at_edge(self) -> bool:
        return self.best in (self.values[0], self.values[-1])

    @property
    def runs(self) -> list[Run]:
        """The runs at the best value, one for each seed."""
        return self.all_runs[self.values.index(self.best)]

    @property
    def train_loss(self) -> float:
        return float(np.mean([run.train_loss[-1] for run in self.runs]))

    @property
    def validation_loss(self) -> float:
        return float(self.validation_losses.min())

    @property
    def test_accuracy(self) -> float:
        return float(np.mean([run.test_accuracy for run in self.runs]))


def grid(
    algorithm: str | OptimizerFactory,
    *,
    label: str = "",
    style: dict[str, Any] | None = None,
    schedule: Callable[[float], float] | None = None,
    **tuned: Iterable[float],
) -> Arm:
    """Create an arm for `compare`, such as `grid("sgd", lr=[0.01, 0.1, 1])`.

    Args:
        algorithm: An algorithm, its name, a torch optimizer class, or a function
            `(params, **options)` that builds an optimizer.
        label: The name in legends and tables. Defaults to the algorithm's title.
        style: Matplotlib line properties. The colour defaults to the algorithm's.
        schedule: The learning-rate schedule, as in `train`.
        **tuned: Exactly one option, with the values to try.
    """
    if len(tuned) != 1:
        raise ValueError(
            f"grid takes exactly one option to tune, got {list(tuned)}; "
            "set the others with optim_ref.get(name, ...) or functools.partial"
        )
    ((option, values),) = tuned.items()
    algorithm = resolve_optimizer(algorithm)
    # An algorithm converts a whole number to its option's type. Other optimizers need an int
    keeps_integers = not isinstance(algorithm, Algorithm)
    values = tuple(
        int(x) if keeps_integers and isinstance(x, Integral) else float(x) for x in values
    )
    default_style = {"color": figures.colour(algorithm)} if isinstance(algorithm, Algorithm) else {}
    style, label = default_style | (style or {}), label or get_title(algorithm)
    return Arm(algorithm, option, values, label, style, schedule)


def round_values(values: Iterable[float], digit_count: int = 3) -> list[float]:
    """Round a computed grid, such as `np.logspace(-3, -1, 5)`, to values that are short to print.

    Args:
        values: The values to round.
        digit_count: The number of significant digits to keep.
    """
    return [float(f"{value:.{digit_count}g}") for value in values]


def _choose_loss_format(losses: Sequence[float]) -> str:
    """Return the format with the fewest digits, from 2 to 4, that best tells `losses` apart."""
    return max(("#.2g", "#.3g", "#.4g"), key=lambda spec: len({format(x, spec) for x in losses}))


def _format_losses(losses: Sequence[float]) -> list[str]:
    return [format(loss, _choose_loss_format(losses)) for loss in losses]


def _format_test_results(arms: Sequence[Arm]) -> list[str]:
    """Format each arm's mean test accuracy, or else its test loss, with the seeds' range."""
    if np.isnan(arms[0].test_accuracy):
        scores = np.array([[run.test_loss for run in arm.runs] for arm in arms])
        spec, unit = _choose_loss_format(scores.mean(1).tolist()), ""
    else:
        scores = 100 * np.array([[run.test_accuracy for run in arm.runs] for arm in arms])
        spec, unit = ".1f", "%"
    return [f"{x.mean():{spec}}{unit} ({x.min():{spec}}–{x.max():{spec}})" for x in scores]


def _format_tuned_value(arm: Arm) -> str:
    return f"`{arm.option}`\xa0${write_number(TEX, arm.best).text}${'†' * arm.at_edge}"


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Index it by an arm's label or position, or unpack it.

    Args:
        task: The task on which the arms were trained.
        arms: The arms with their runs, in the order passed to `compare`.
        protocol: A description of the training and tuning protocol.
    """

    task: Task
    arms: tuple[Arm, ...]
    protocol: str

    def __getitem__(self, key: str | int) -> Arm:
        if isinstance(key, int):
            return self.arms[key]
        return {arm.label: arm for arm in self.arms}[key]

    def table(self) -> None:
        """Show each arm at its best value, and the protocol."""
        from IPython.display import display

        test_title = "Test loss" if np.isnan(self.arms[0].test_accuracy) else "Test accuracy"
        columns = {
            "Optimizer": [arm.label for arm in self.arms],
            "Tuned value": [_format_tuned_value(arm) for arm in self.arms],
            "Training loss": _format_losses([arm.train_loss for arm in self.arms]),
            "Validation loss": _format_losses([arm.validation_loss for arm in self.arms]),
            test_title: _format_test_results(self.arms),
        }
        figures.table(list(columns), zip(*columns.values(), strict=True))
        footnote = " † At the boundary of the grid." * any(arm.at_edge for arm in self.arms)
        display({"text/markdown": f"**Protocol.** {self.protocol}{footnote}"}, raw=True)

    def curves(self, ax: Axes, loss: str = "train") -> None:
        """Plot each arm's mean loss against gradient evaluations, and shade the seeds' range.

        Args:
            ax: The axes to draw on.
            loss: `"train"` or `"validation"`.
        """
        for arm in self.arms:
            losses = np.array([getattr(run, f"{loss}_loss") for run in arm.runs])
            epochs = np.mean([run.gradients for run in arm.runs], axis=0)
            ax.plot(epochs, losses.mean(0), label=arm.label, **arm.style)
            ax.fill_between(
                epochs, losses.min(0), losses.max(0), color=arm.style["color"], alpha=0.2, lw=0
            )
        ax.locator_params("x", integer=True, nbins=6)
        ylabel = "training loss" if loss == "train" else "validation loss"
        ax.set(xlabel="gradient evaluations, in epochs", ylabel=ylabel, yscale="log")

    def sensitivity(self, ax: Axes) -> None:
        """Plot the final validation loss against the value of the tuned option.

        A cross marks a value that reduces the initial loss by at most 10%.

        Args:
            ax: The axes to draw on.
        """
        initial_loss = np.mean([run.validation_loss[0] for run in self.arms[0].runs])
        for arm in self.arms:
            values, losses = np.array(arm.values), np.minimum(arm.validation_losses, initial_loss)
            failed = losses >= 0.9 * initial_loss
            losses[failed] = initial_loss
            ax.plot(
                values, losses, label=arm.label, marker="o", markevery=list(~failed), **arm.style
            )
            ax.plot(values[failed], losses[failed], "x", color=arm.style["color"], markersize=6)
        options = dict.fromkeys(arm.option for arm in self.arms)
        xlabel = " or ".join("learning rate" if name == "lr" else name for name in options)
        ax.set(xlabel=xlabel, ylabel="final validation loss", xscale="log", yscale="log")

    def landscape(self, ax: Axes, first: str | int = 0, second: str | int = 1) -> Surface:
        """Plot the training loss on the plane through the initial and two arms' final weights.

        The runs are those of seed 0, at each arm's best value.

        Args:
            ax: The axes to draw on.
            first: The label or index of the arm whose final weights define the x axis.
            second: The label or index of the other arm.
        """
        arms = self[first], self[second]
        styles = [{"label": arm.label, **arm.style} for arm in arms]
        return draw_plane(ax, self.task, [arm.runs[0] for arm in arms], styles)


def compare(
    task: Task, *arms: Arm, epochs: int = 10, batch_size: int = 64, seeds: int = 3
) -> Comparison:
    """Train every arm at each of its values, and select the value by validation loss.

    Args:
        task: The data and the network.
        *arms: The results of `grid`. All must have the same number of values.
        epochs: The number of epochs in each run.
        batch_size: The number of examples in each batch.
        seeds: The number of runs at each value, with seeds `0` to `seeds - 1`.
    """
    value_counts = [len(arm.values) for arm in arms]
    if len(set(value_counts)) != 1:
        raise ValueError(f"arms must all have the same number of values, got {value_counts}")
    sizes = [f"{len(inputs):,}" for inputs, _ in (task.train, task.validation, task.test)]
    network_name = task.network_name[0].upper() + task.network_name[1:]
    duration = "1 epoch" if epochs == 1 else f"{epochs} epochs"
    protocol = (
        f"{network_name} on {task.name} ({sizes[0]} training, {sizes[1]} validation and {sizes[2]} "
        f"test examples), {duration} in batches of {batch_size:,}. One hyperparameter "
        f"per optimizer is tuned over {value_counts[0]} values, with the same {seeds} seeds, by "
        "mean validation loss. Parentheses give the range over the seeds."
    )
    trained_arms = _train_arms(task, arms, seeds, epochs=epochs, batch_size=batch_size)
    return Comparison(task, trained_arms, protocol)


def _train_arms(
    task: Task, arms: Sequence[Arm], seed_count: int, **options: Any
) -> tuple[Arm, ...]:
    """Return the arms with their runs and colours. An exception in any run is raised."""
    factories = [[bind_options(x.algorithm, {x.option: value}) for value in x.values] for x in arms]
    colours = fill_colours([arm.style.get("color") for arm in arms])
    arms = [
        replace(arm, style=arm.style | {"color": colour}, all_runs=[[] for _ in arm.values])
        for arm, colour in zip(arms, colours, strict=True)
    ]

    def run_trial(key: TrialKey) -> Run:
        arm_index, value_index, seed = key
        factory, schedule = factories[arm_index][value_index], arms[arm_index].schedule
        return train(factory, task, seed=seed, schedule=schedule, **options)

    def record_outcome(key: TrialKey, outcome: Run | Failure) -> None:
        if isinstance(outcome, Failure):
            raise outcome.exception or RuntimeError(outcome.message)
        arms[key[0]].all_runs[key[1]].append(outcome)

    keys = product(range(len(arms)), range(len(arms[0].values)), range(seed_count))
    run_trials(run_trial, keys, record_outcome)
    return tuple(arms)
