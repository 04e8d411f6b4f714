"""Restore module buffers after extra forward passes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def preserve_buffers() -> Iterator[None]:
    """Restore the buffers, such as BatchNorm statistics, of every module called in the block."""
    originals: dict[tuple[nn.Module, str], tuple[Tensor, Tensor]] = {}

    def save_buffers(module: nn.Module, _: object) -> None:
        for name, buffer in module.named_buffers(recurse=False):
            if (module, name) not in originals:
                originals[module, name] = buffer, buffer.clone()

    try:
        with nn.modules.module.register_module_forward_pre_hook(save_buffers):
            yield
    finally:
        for (module, name), (buffer, value) in originals.items():
            setattr(module, name, buffer.copy_(value))
