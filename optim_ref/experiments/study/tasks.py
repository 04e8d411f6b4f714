"""The study's data sets and networks, in float32."""

from __future__ import annotations

import gzip
import importlib.metadata
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optim_ref.experiments.tasks import Data, Task, compute_token_loss

FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's package
PIXEL_MEAN, PIXEL_STD = 0.286, 0.353
CONTEXT_LENGTH, VOCABULARY_SIZE, HEAD_WIDTH = 256, 256, 64


def build_image_model() -> nn.Module:
    """Build three convolutions, each with max pooling and a ReLU, and then two linear layers."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in (1, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    head = nn.Flatten(), nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers, *head).float()


def read_fashion_mnist(directory: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """Read the pixels and labels, as bytes, of the split whose file names start with `prefix`."""
    arrays = []
    for kind, header_size in ("images-idx3", 16), ("labels-idx1", 8):
        path = directory / f"{prefix}-{kind}-ubyte.gz"
        try:
            arrays.append(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header_size:])
        except (OSError, EOFError) as error:
            raise ValueError(
                f"cannot read Fashion-MNIST's {path} ({error}); install Debian's "
                "dataset-fashion-mnist, or pass the directory of its four .gz files as --data"
            ) from None
    pixels, labels = arrays
    return pixels.reshape(len(labels), 28, 28), labels


def normalize_examples(pixels: np.ndarray, labels: np.ndarray) -> Data:
    images = (torch.tensor(pixels).unsqueeze(1) / 255 - PIXEL_MEAN) / PIXEL_STD
    return images, torch.tensor(labels).long()


def load_image_task(directory: Path, device: torch.device) -> Task:
    """Load Fashion-MNIST. The last twelfth of its training file is the validation split."""
    (x, y), (test_x, test_y) = (
        [tensor.to(device) for tensor in normalize_examples(*read_fashion_mnist(directory, prefix))]
        for prefix in ("train", "t10k")
    )
    train_count = len(x) - len(x) // 12
    # A CPU is fastest with the channels innermost, and with chunks that fit its cache
    is_cpu = device.type == "cpu"
    layout = torch.channels_last if is_cpu else torch.contiguous_format
    return Task(
        "Fashion-MNIST",
        (x[:train_count], y[:train_count]),
        (x[train_count:], y[train_count:]),
        (test_x, test_y),
        lambda: build_image_model().to(device, memory_format=layout),  # type: ignore[call-overload]
        "a convolutional network",
        chunk_size=256 if is_cpu else 5000,
        capturable=True,
    )


class TransformerBlock(nn.Module):
    """Causal self-attention and an MLP, each after a LayerNorm and with a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # One product for all three projections, which stay separate matrices for the optimizer
        weight = torch.cat([self.query.weight, self.key.weight, self.value.weight])
        projections = F.linear(self.attention_norm(x), weight).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in projections)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class ByteTransformer(nn.Module):
    """Predicts each next byte. On a GPU it runs under bfloat16 autocast."""

    def __init__(self, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(VOCABULARY_SIZE, width)
        self.position_embedding = nn.Parameter(torch.empty(CONTEXT_LENGTH, width))
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(depth)))
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY_SIZE, bias=False)
        for param in self.parameters():
            if param.ndim == 2:
                nn.init.normal_(param, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16, tokens.is_cuda, False):
            x = self.blocks(self.token_embedding(tokens) + self.position_embedding)
            return self.head(self.final_norm(x)).float()


def load_text_task(device: torch.device) -> Task:
    """Load the bytes of SymPy's Python files, which torch installs. No file spans two splits."""
    paths = sorted(
        (path for path in importlib.metadata.files("sympy") or [] if path.suffix == ".py"), key=str
    )
    paths = [path for path in paths if path.parts[0] == "sympy"]

    def read_split(remainders: range, sequence_count: int | None = None) -> Data:
        text = b"".join(path.read_binary() for i, path in enumerate(paths) if i % 20 in remainders)
        tokens = torch.tensor(np.frombuffer(text, np.uint8))
        sequences = tokens.unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH)
        if sequence_count:
            sequences = sequences[torch.arange(sequence_count) * len(sequences) // sequence_count]
        sequences = sequences.to(device).long()
        return sequences[:, :-1].contiguous(), sequences[:, 1:].contiguous()

    return Task(
        f"the source of SymPy {importlib.metadata.version('sympy')}",
        read_split(range(2, 20)),
        read_split(range(1), 512),
        read_split(range(1, 2), 2048),
        lambda: ByteTransformer().float().to(device),
        "a byte-level transformer",
        compute_token_loss,
        max_grad_norm=1.0,
        chunk_size=128,
        capturable=True,
    )
