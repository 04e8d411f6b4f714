"""The memory of the tensors that a generated kernel indexes as flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from torch import Tensor


def has_same_layout(param: Tensor, other: Tensor) -> bool:
    """Return whether two tensors of equal shape store their elements in the same order."""
    if param.is_contiguous():
        return other.is_contiguous()
    strides = param.stride()
    return strides == other.stride() or all(
        a == b or size == 1 for a, b, size in zip(strides, other.stride(), param.shape, strict=True)
    )


@lru_cache(1024)
def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Return whether the layout is a permutation of a contiguous one."""
    expected_stride = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != expected_stride:
            return False
        expected_stride *= size
    return True


def has_flat_layout(param: Tensor, grad: Tensor) -> bool:
    """Return whether both are dense, and store their elements in the same order."""
    is_dense = param.is_contiguous() or _is_dense(param.shape, param.stride())
    return is_dense and has_same_layout(param, grad)


def get_addresses(tensors: Sequence[Tensor]) -> list[int]:
    addresses = [*map(Tensor.data_ptr, tensors)]
    if not all(addresses):
        raise RuntimeError("the storage of a parameter, a gradient or a state tensor was freed")
    return addresses


def has_duplicate(addresses: Sequence[int]) -> bool:
    return len(set(addresses)) < len(addresses)
