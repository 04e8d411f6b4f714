"""Small tasks, a training loop, and equal-budget optimizer comparisons for the book's pages."""

from optim_ref.experiments.comparison import Arm, Comparison, compare, grid, round_values
from optim_ref.experiments.tasks import (
    Task,
    accuracy,
    digits,
    filtered_digits,
    mnist1d,
    square_mnist1d,
)
from optim_ref.experiments.training import Run, train
from optim_ref.experiments.updates import compute_updates

__all__ = [
    "Arm",
    "Comparison",
    "Run",
    "Task",
    "accuracy",
    "compare",
    "compute_updates",
    "digits",
    "filtered_digits",
    "grid",
    "mnist1d",
    "round_values",
    "square_mnist1d",
    "train",
]
