"""Run a rule on a stack of tensors, each with its own state, as if on one at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from optim_ref.compiler.step_function import StepFunction, apply_to_temporary
from optim_ref.language.value_types import Dependence
from optim_ref.training.matmul import create_matmul
from optim_ref.training.plans import Plan
from optim_ref.training.state import StepResult

# Vectorization saves the overhead of each operation, which only small tensors notice
MAX_VECTORIZED_ELEMENTS = 2**14  # of theta, and of each state tensor
MIN_VECTORIZED_COUNT = 4  # for fewer tensors, `vmap` costs more than it saves
MAX_CHUNK_ELEMENTS = 2**18  # of a vectorized operand, which bounds the temporary memory
STREAM_STRIDE = 1_000_003  # between the tensors of a stack; exceeds any model's tensor count


def get_chunk_size(function: StepFunction, theta: Tensor, state: Mapping[str, Any]) -> int:
    """Return how many tensors like `theta` one vectorized call may step, which is at least 1."""
    tensors = _filter_tensors(state)
    if function.control_dependence is Dependence.DATA or tensors.keys() - function.data_state:
        return 1  # the step may branch on a tensor's value
    if "random_normal" in function.rule.primitives:
        return 1  # each tensor has its own stream
    size = max(map(Tensor.numel, [theta, *tensors.values()]))
    return MAX_CHUNK_ELEMENTS // size if size <= MAX_VECTORIZED_ELEMENTS else 1


def stack_states(states: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Stack the states of several tensors. A number that all of them share stays a number."""
    result = {}
    for name in states[0]:
        values = [state[name] for state in states]
        is_shared = not any(isinstance(x, Tensor) or x != values[0] for x in values)
        result[name] = values[0] if is_shared else torch.stack([*map(torch.as_tensor, values)])
    return result


def select_state(state: Mapping[str, Any], index: int) -> dict[str, Any]:
    return {name: x[index] if isinstance(x, Tensor) else x for name, x in state.items()}


def step_stack(
    plan: Plan, theta: Tensor, gradient: Tensor, t: Any, state: Mapping[str, Any]
) -> StepResult:
    """Take one step for each index of axis 0 of `theta`, `gradient` and the tensors of `state`."""
    chunk_size = get_chunk_size(plan.function, theta[0], select_state(state, 0))
    if min(chunk_size, len(theta)) >= MIN_VECTORIZED_COUNT:
        return step_vectorized(plan, theta, gradient, t, state, chunk_size)
    plans = [plan.select_stream(plan.stream + i * STREAM_STRIDE) for i in range(len(theta))]
    results = [
        x.function.step(theta[i], gradient[i], t, **select_state(state, i), **plan.options)
        for i, x in enumerate(plans)
    ]
    return torch.stack([x for x, _ in results]), stack_states([x for _, x in results])


@cache
def _get_vectorizable_step(function: StepFunction, matmul_dtype: str | None) -> Callable[..., Any]:
    """`vmap` supports neither oneDNN's matrix product nor `out=`."""
    matmul = create_matmul(matmul_dtype, torch.matmul)
    return function.override_primitives(matmul=matmul, apply_to_temporary=apply_to_temporary).step


def step_vectorized(
    plan: Plan,
    theta: Tensor,
    gradient: Tensor,
    t: Any,
    state: Mapping[str, Any],
    chunk_size: int | None = None,
) -> StepResult:
    step = _get_vectorizable_step(plan.function, plan.matmul_dtype)
    new_state: dict[str, Any] = {}  # `vmap` returns only tensors, so numbers leave through this

    def step_one(theta: Tensor, gradient: Tensor, tensors: dict[str, Tensor]) -> StepResult:
        theta, result = step(theta, gradient, t, **{**state, **tensors}, **plan.options)
        new_state.update(result)
        return theta, _filter_tensors(result)

    step_all = torch.vmap(step_one, chunk_size=chunk_size)
    theta, tensors = step_all(theta, gradient, _filter_tensors(state))
    return theta, new_state | tensors


def _filter_tensors(state: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: x for name, x in state.items() if isinstance(x, Tensor)}
