"""Content hashes, to compare inputs between runs and between ranks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def compute_digest(values: Iterable[Any]) -> str:
    """Return a device-independent SHA-256 of tensors and of objects with a stable repr."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, Tensor):
            hasher.update(f"{value.dtype}{tuple(value.shape)}".encode())
            flattened = value.detach().cpu().to_dense().contiguous().view(-1)
            hasher.update(flattened.view(torch.uint8).numpy().data)
        else:
            hasher.update(repr(value).encode())
    return hasher.hexdigest()
