"""The tournament's three tasks: a perceptron, a convolutional network and a transformer."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from string import ascii_lowercase

import torch
from torch import Tensor, nn

from optim_ref.experiments.tasks import Task, compute_token_loss, digits, mnist1d

ALPHABET = " ,." + ascii_lowercase
CONTEXT_LENGTH = 12


class StridedConvolution(nn.Linear):
    """A channels-last convolution of width 4 and stride 2. In float64, Conv1d is twice as slow."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(4 * in_channels, out_channels)
        nn.init.kaiming_normal_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        windows = nn.functional.pad(x, (0, 0, 1, 1)).unfold(1, 4, 2)
        return super().forward(windows.flatten(2))


def build_convolutional_network() -> nn.Module:
    """Build three convolutions, which map 40 values to 5 in each of 16 channels, and a head."""
    layers: list[nn.Module] = []
    for in_channels in 1, 16, 16:
        layers += [StridedConvolution(in_channels, 16), nn.ReLU()]
    return nn.Sequential(nn.Unflatten(1, (40, 1)), *layers, nn.Flatten(), nn.Linear(80, 10))


class Transformer(nn.Module):
    """One pre-norm causal transformer block without biases."""

    def __init__(self, width: int = 24, head_count: int = 2) -> None:
        super().__init__()
        self.head_count = head_count
        self.letters = nn.Parameter(0.1 * torch.randn(len(ALPHABET), width))
        self.places = nn.Parameter(0.1 * torch.randn(CONTEXT_LENGTH, width))
        self.attend = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.head = nn.Linear(width, len(ALPHABET), bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = nn.functional.embedding(tokens, self.letters) + self.places
        projections = self.attend(self.norm(x)).unflatten(-1, (3, self.head_count, -1))
        q, k, v = projections.permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        x = x + self.down(self.up(self.norm(x)).relu())
        return self.head(self.norm(x))


def load_english_text() -> str:
    """Join the distinct lines of prose in scikit-learn's data set descriptions."""
    paths = sorted(files("sklearn.datasets.descr").iterdir(), key=lambda path: path.name)
    text = "\n".join(path.read_text("utf-8") for path in paths if path.name.endswith(".rst"))
    lines = dict.fromkeys(line.strip() for line in text.lower().splitlines())
    prose = (line for line in lines if re.search("([a-z]+ ){3}", line) and ">>>" not in line)
    return " ".join(re.sub(f"[^{ALPHABET}]", " ", " ".join(prose)).split())


@cache
def characters() -> Task:
    """Return the task of next-character prediction, on windows whose targets do not overlap."""
    tokens = torch.tensor([ALPHABET.index(character) for character in load_english_text()])
    windows = tokens.unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH)
    permutation = torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))
    splits = windows[permutation].tensor_split([-400, -200])
    train, validation, test = ((split[:, :-1], split[:, 1:]) for split in splits)
    name, network_name = "scikit-learn's English", "a one-block transformer"
    return Task(name, train, validation, test, Transformer, network_name, compute_token_loss)


@cache
def load_convolution_task() -> Task:
    return mnist1d().using(build_convolutional_network, "a three-layer convolutional network")


@dataclass(frozen=True)
class Event:
    """A task, with the training and tuning budget of each optimizer."""

    task: Callable[[], Task]
    passes: int  # the budget of gradient evaluations, in epochs
    batch_size: int
    tuning_seeds: int = 1  # the number of runs at each learning rate of the search


EVENTS = {
    "perceptron": Event(digits, passes=8, batch_size=32, tuning_seeds=2),
    "convolution": Event(load_convolution_task, passes=3, batch_size=48),
    "transformer": Event(characters, passes=2, batch_size=16),
}
