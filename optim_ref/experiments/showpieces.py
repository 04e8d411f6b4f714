"""The book's stored landscapes: shallow and deep networks, with skip connections and without.

`python -m optim_ref.experiments.showpieces` recomputes them from the stored weights.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from optim_ref.catalogue import get
from optim_ref.experiments.tasks import Data, Task, digits
from optim_ref.experiments.training import train
from optim_ref.landscapes.distributed import get_launcher_variable
from optim_ref.landscapes.evaluate import landscape
from optim_ref.landscapes.surface import Surface, load_surface

STORED_DIRECTORY = Path(__file__).with_name("stored")
NAMES = ("plain-8", "residual-8", "plain-56", "residual-56")  # the suffix is the depth in layers
WIDTH, EXAMPLE_COUNT, EPOCHS = 8, 512, 80
DEFAULT_RESOLUTION = 51


def build_convolution(in_channels: int = WIDTH, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, WIDTH, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH))


class Block(nn.Module):
    """Two convolutions. A residual block adds its input to their output."""

    def __init__(self, is_residual: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(build_convolution(), nn.ReLU(), build_convolution())
        self.is_residual = is_residual

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.layers(x) if self.is_residual else self.layers(x))


def build_network(name: str) -> nn.Module:
    """Build an untrained network. `name` is "plain" or "residual", a hyphen, and an even depth."""
    architecture, depth = name.split("-")
    is_residual = {"plain": False, "residual": True}[architecture]
    blocks = [Block(is_residual) for _ in range(int(depth) // 2 - 1)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, 10)
    return nn.Sequential(build_convolution(1, stride=2), nn.ReLU(), *blocks, *head).float()


def task(name: str) -> Task:
    """Return the digits as float32 images, with one of the networks.

    Args:
        name: `"plain"` or `"residual"`, a hyphen, and an even depth, such as `"plain-8"`.
    """
    flat_task = digits()
    (images, labels), validation, test = (
        (inputs.view(-1, 1, 8, 8).float(), targets)
        for inputs, targets in (flat_task.train, flat_task.validation, flat_task.test)
    )
    train_data = images[:EXAMPLE_COUNT], labels[:EXAMPLE_COUNT]
    image_task = replace(flat_task, train=train_data, validation=validation, test=test)
    return image_task.using(lambda: build_network(name), name)


def train_model(name: str, seed: int = 0) -> nn.Module:
    """Train from scratch. Rounding errors grow, so the weights differ between processors."""
    sgd = get("torch.SGD", lr=0.05, momentum=0.9, nesterov=True, weight_decay=5e-4)
    run = train(sgd, task(name), epochs=EPOCHS, seed=seed, schedule=lambda progress: 1 - progress)
    return run.model


def load_model(name: str, directory: Path = STORED_DIRECTORY) -> nn.Module:
    """Load the weights in `directory`, or else the package's, into a model in evaluation mode."""
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(NAMES)}, got {name!r}")
    model, path = task(name).model().eval(), directory / f"{name}.weights.npz"
    with np.load(path if path.exists() else STORED_DIRECTORY / path.name) as arrays:
        model.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
    return model


def load(name: str, directory: Path = STORED_DIRECTORY) -> tuple[nn.Module, Data, Surface]:
    """Load a trained network, its training set, and its surface.

    Args:
        name: One of `NAMES`.
        directory: The directory of the surface and the weights. Defaults to the package's.
    """
    return load_model(name, directory), task(name).train, load_surface(directory / f"{name}.npz")


def compute_surface(
    name: str, resolution: int = DEFAULT_RESOLUTION, directory: Path = STORED_DIRECTORY
) -> Surface:
    """Compute the trained network's surface on the default device, and save it in `directory`."""
    model, image_task = load_model(name, directory), task(name)
    surface = landscape(model, image_task.loss, image_task.train, resolution, batch_norm="batch")
    if not get_launcher_variable("RANK"):
        surface.save(directory / f"{name}.npz")
    return surface


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Recompute the book's stored landscapes.")
    add_argument = parser.add_argument
    add_argument("names", nargs="*", default=NAMES, help="default: all")
    add_argument("--train", action="store_true", help="first train the networks from scratch")
    add_argument("--resolution", type=int, default=DEFAULT_RESOLUTION, help="points on each axis")
    add_argument(
        "--folder",
        dest="output_directory",
        type=Path,
        default=STORED_DIRECTORY,
        help="default: the package's directory of stored results",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.train and (world_size := get_launcher_variable("WORLD_SIZE", 1)) > 1:
        parser.error(f"--train requires a single process, got WORLD_SIZE={world_size}")
    output_directory = arguments.output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        if arguments.train:
            state_dict = train_model(name).state_dict()
            arrays = {key: tensor.numpy() for key, tensor in state_dict.items()}
            np.savez(output_directory / f"{name}.weights.npz", allow_pickle=False, **arrays)
        surface = compute_surface(name, arguments.resolution, output_directory)
        print(f"{name}: {surface} on {surface.about['device']}")


if __name__ == "__main__":
    main()
