"""Shard a grid across the processes that torchrun started.

The ranks form a separate gloo group, which is independent of the user's process group.
"""

from __future__ import annotations

import os
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import Tensor

distributed: Any = torch.distributed  # its stores have no type annotations
RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
COLLECTIVE_TIMEOUT = timedelta(days=7)
_group_ids = count()


@cache
def _connect_store() -> Any:
    return next(distributed.rendezvous("env://"))[0]


def get_launcher_variable(name: str, default: int = 0) -> int:
    """Return torchrun's environment variable `name`, or `default` when not under torchrun."""
    return int(os.environ[name]) if "TORCHELASTIC_RUN_ID" in os.environ else default


def get_rank_path(path: str | os.PathLike[str]) -> str:
    """Return this rank's progress path. With a file per rank, no shared file system is needed."""
    rank = get_launcher_variable("RANK")
    return f"{os.fspath(path)}.{rank}" if rank else os.fspath(path)


class RankGroup:
    """The ranks that evaluate one grid. Without torchrun or `share`, it is this process alone."""

    def __init__(self, share: bool) -> None:
        self.local_rank = get_launcher_variable("LOCAL_RANK")
        self.rank = get_launcher_variable("RANK") if share else 0
        self.world_size = get_launcher_variable("WORLD_SIZE", 1) if share else 1
        if self.world_size > 1:
            self._process_group = self._create_process_group()

    def _create_process_group(self) -> Any:
        prefix = f"optim_ref {os.environ['TORCHELASTIC_RESTART_COUNT']} {next(_group_ids)}"
        store = distributed.PrefixStore(prefix, _connect_store())
        store.set(f"ready {self.rank}", "")
        try:
            store.wait([f"ready {rank}" for rank in range(self.world_size)], RENDEZVOUS_TIMEOUT)
        except distributed.DistError:
            raise RuntimeError(
                f"all {self.world_size} ranks must call landscape within {RENDEZVOUS_TIMEOUT}; "
                "to call it on one rank only, pass share=False"
            ) from None
        return distributed.ProcessGroupGloo(store, self.rank, self.world_size, COLLECTIVE_TIMEOUT)

    @property
    def shard(self) -> slice:
        """The indices that this rank evaluates."""
        return slice(self.rank, None, self.world_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` across the ranks in place, and return it."""
        if self.world_size > 1:
            self._process_group.allreduce([tensor]).wait()
        return tensor

    def check_equal(self, digest: str, error_message: str) -> None:
        """Raise ValueError on every rank unless all of them pass the same `digest`."""
        if self.world_size > 1:
            local_bytes = torch.tensor(list(bytes.fromhex(digest)))
            all_bytes = local_bytes.new_zeros(self.world_size, len(local_bytes))
            all_bytes[self.rank] = local_bytes
            if (self.all_reduce(all_bytes) != local_bytes).any():
                raise ValueError(error_message)
