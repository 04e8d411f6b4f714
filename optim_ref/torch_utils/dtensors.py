"""Conversions and collectives for DTensors. Importing this module imports torch's DTensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed import ProcessGroup
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from optim_ref.torch_utils.compat import tree_leaves, tree_map_only


def get_shard_groups(tensor: Tensor) -> tuple[ProcessGroup, ...]:
    """Return the process group of each mesh dimension on which `tensor` is sharded."""
    if not isinstance(tensor, DTensor):
        return ()
    pairs = zip(tensor.device_mesh.get_all_groups(), tensor.placements, strict=True)
    return tuple(group for group, placement in pairs if not placement.is_replicate())


def all_reduce(tensor: Tensor, groups: Iterable[ProcessGroup], operation: str = "sum") -> Tensor:
    """Return the "sum", "min" or "max" of `tensor` over each of `groups` in turn."""
    result = tensor.clone()
    for group in groups:
        distributed.all_reduce(result, getattr(distributed.ReduceOp, operation.upper()), group)
    return result


def shard_like(full_tensor: Tensor, param: DTensor) -> DTensor:
    """Shard a tensor that every rank has, without communication.

    It takes the placements of `param`. If the shapes differ, it is sharded on axis 0 instead.
    """
    placements = param.placements
    if full_tensor.shape != param.shape:
        placements = tuple(x if x.is_replicate() else Shard(0) for x in placements)
    tensor = distribute_tensor(
        full_tensor.contiguous(), param.device_mesh, placements, src_data_rank=None
    )
    return wrap_shard(tensor.to_local().clone(), tensor)  # a view would retain the full storage


def wrap_shard(shard: Tensor, like: DTensor) -> DTensor:
    """Return the DTensor with the shape and placements of `like` whose local shard is `shard`."""
    return DTensor.from_local(
        shard, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
    )


def get_local_shard(tensor: Tensor, param: DTensor) -> Tensor:
    """Return the part of `tensor` that corresponds to this rank's shard of `param`."""
    if not isinstance(tensor, DTensor):
        return shard_like(tensor, param).to_local()
    if tensor.placements != param.placements:
        tensor = tensor.redistribute(param.device_mesh, param.placements)
    return tensor.to_local()


def gather_tensor(tensor: Tensor) -> Tensor:
    """Return the full value of a DTensor on every rank. Return a plain tensor unchanged."""
    if not isinstance(tensor, DTensor):
        return tensor
    full_tensor = tensor.full_tensor()
    return full_tensor.wait() if hasattr(full_tensor, "wait") else full_tensor


def broadcast_tree(tree: Any, mesh: DeviceMesh, source: Sequence[int]) -> Any:
    """Return, on every rank of `mesh`, the `tree` of the rank at the coordinate `source`.

    Tensors are sent on the mesh's device. The structure and other leaves are pickled.
    """
    routes = list(zip(mesh.get_all_groups(), source, strict=True))
    structure = [
        tree_map_only(Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), tree)
    ]
    for group, group_rank in routes:
        distributed.broadcast_object_list(structure, group=group, group_src=group_rank)
    if tuple(mesh.get_coordinate() or ()) == tuple(source):
        tree = tree_map_only(Tensor, lambda x: x.to(mesh.device_type).contiguous(), tree)
    else:
        tree = tree_map_only(
            Tensor, lambda x: torch.empty_like(x, device=mesh.device_type), structure[0]
        )
    for leaf in tree_leaves(tree):
        if isinstance(leaf, Tensor):
            for group, group_rank in routes:
                distributed.broadcast(leaf, group=group, group_src=group_rank)
    return tree
