"""The stored results, as the book's pages load them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from optim_ref import archive
from optim_ref.catalogue import get
from optim_ref.experiments.study import landscapes
from optim_ref.experiments.study.protocol import compute_lr_factor
from optim_ref.experiments.study.records import TRIALS_FILE, Results, Trial, read_results
from optim_ref.experiments.study.storage import fetch_file
from optim_ref.experiments.study.tasks import build_image_model, normalize_examples
from optim_ref.experiments.tasks import build_seeded_model
from optim_ref.landscapes.weights import Direction, snapshot

_SHORT_TITLES = {"schedule_free": "Schedule-Free", "nesterov": "Nesterov", "ftrl": "FTRL"}


def get_short_title(name: str) -> str:
    """Return an algorithm's title, shortened for a legend or an axis.

    Args:
        name: The algorithm's name.
    """
    return _SHORT_TITLES.get(name) or get(name).title.split(" around")[0]


def load_results(task: str = "images") -> Results:
    """Load every stored trial of a task.

    Args:
        task: `"images"` or `"text"`.
    """
    return read_results(fetch_file(f"{task}/{TRIALS_FILE}"))


@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    """One algorithm's final trials on Fashion-MNIST, and the landscapes of the first.

    Args:
        name: The algorithm's name.
        results: Every trial on Fashion-MNIST, of all algorithms.
        trials: The algorithm's final trials, one for each seed.
        landscapes: The first trial's model, and its principal and random surfaces.
    """

    name: str
    results: Results
    trials: list[Trial]
    landscapes: landscapes.RunLandscapes

    @property
    def title(self) -> str:
        return get_short_title(self.name)

    @property
    def lr(self) -> float:
        return self.trials[0].lr

    @cached_property
    def weights(self) -> Direction:
        """The final weights, by parameter name."""
        return snapshot(self.landscapes.model)

    @cached_property
    def initial_weights(self) -> Direction:
        return snapshot(build_seeded_model(build_image_model, self.trials[0].seed))

    @cached_property
    def displacement(self) -> Direction:
        """The final weights minus the initial ones."""
        return {name: self.weights[name] - x for name, x in self.initial_weights.items()}

    @property
    def flat_displacement(self) -> np.ndarray:
        return parameters_to_vector(list(self.displacement.values())).double().numpy()

    @property
    def distance(self) -> float:
        """The Euclidean distance from the initial weights to the final ones."""
        return float(np.linalg.norm(self.flat_displacement))

    @property
    def lr_sum(self) -> float:
        """The sum over all steps of the scheduled learning rate."""
        schedule, step_count = self.trials[0].schedule, self.trials[0].step_counts[-1]
        return self.lr * sum(compute_lr_factor(schedule, step_count, x) for x in range(step_count))

    @property
    def relative_changes(self) -> np.ndarray:
        """For each weight matrix or filter bank, its displacement's norm over its initial norm."""
        matrices = {name: x for name, x in self.initial_weights.items() if x.ndim > 1}
        return np.array([self.displacement[name].norm() / x.norm() for name, x in matrices.items()])

    @property
    def update_stable_rank(self) -> float:
        """The stable rank, ‖A‖_F² / ‖A‖₂², of the largest weight matrix's displacement."""
        matrix = max(self.displacement.values(), key=Tensor.numel).double().numpy()
        return float(np.linalg.norm(matrix) / np.linalg.norm(matrix, 2)) ** 2

    @property
    def halfway_fraction(self) -> float:
        """The fraction of the steps after which the distance to the final weights has halved."""
        index = np.argmax(self.distances_to_end <= self.distance / 2)
        return self.trials[0].step_counts[index] / self.trials[0].step_counts[-1]

    def compute_angle(self, other: StoredRun) -> float:
        """Compute the angle in degrees between two runs' displacements.

        Args:
            other: A run with the same initial weights.
        """
        cosine = self.flat_displacement @ other.flat_displacement / self.distance / other.distance
        return float(np.degrees(np.arccos(cosine.clip(-1, 1))))

    @property
    def distances_to_end(self) -> np.ndarray:
        """The Euclidean distance from each checkpoint to the final weights."""
        trajectory = self.landscapes.principal.paths[self.name]
        return np.hypot(np.linalg.norm(trajectory.points, axis=1), trajectory.distance)


def load_run(name: str) -> StoredRun:
    """Load an algorithm's stored run on Fashion-MNIST.

    Args:
        name: The name of a published algorithm. Dialects have no stored run.
    """
    name, results = get(name).name, load_results("images")
    trials = results.get_final_trials(name)
    examples_path = fetch_file(f"images/{landscapes.EXAMPLES_FILE}")
    with archive.read_archive(
        examples_path, landscapes.FORMAT_VERSION, "a file of examples"
    ) as arrays:
        images, labels = normalize_examples(arrays["pixels"], arrays["labels"])
    # The network runs twice as fast on a CPU with the channels innermost
    data = images.to(memory_format=torch.channels_last), labels
    surfaces = landscapes.read_landscapes(fetch_file(f"images/{name}.npz"), data)
    (trajectory,), recorded_losses = surfaces.principal.paths.values(), trials[0].train_losses
    if not np.isclose(trajectory.loss[1], recorded_losses[1], rtol=1e-3):
        raise ValueError(f"{name}.npz is not from the trial with lr={trials[0].lr:g}")
    return StoredRun(name, results, trials, surfaces)
