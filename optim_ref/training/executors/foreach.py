"""The fused executor's backend for a device without Triton: torch's multi-tensor operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from optim_ref.compiler.foreach_codegen import generate_foreach_source
from optim_ref.compiler.hoisting import ElementProgram
from optim_ref.compiler.python_codegen import create_tensor_scope
from optim_ref.language.primitives import PRIMITIVES
from optim_ref.torch_utils.compat import get_foreach_function
from optim_ref.training.state import HALF_DTYPES

_FOREACH_NAMES = {x: x for x in ("add", "sqrt", "exp", "log", "sign", "abs", "reciprocal")}
_FOREACH_NAMES |= {"multiply": "mul", "divide": "div", "maximum": "clamp_min"}
_FOREACH_NAMES |= {"minimum": "clamp_max"}
_COMBINATION_NAMES = {"combine": "add", "combine_multiply": "addcmul", "combine_divide": "addcdiv"}


def supports_parameter(param: Tensor, grad: Tensor) -> bool:
    """Reject mixed dtypes: their conversions would make float32 copies of the whole model."""
    return param.dtype not in HALF_DTYPES and grad.dtype is param.dtype


def _call_foreach(name: str, in_place: bool, x: list[Tensor], *args: Any, **kwargs: Any) -> Any:
    result = get_foreach_function(name, in_place)(x, *args, **kwargs)
    return x if in_place else list(result)


def _apply_operation(params: list[Tensor], name: str, in_place: bool, *operands: Any) -> Any:
    if name in _FOREACH_NAMES:
        return _call_foreach(_FOREACH_NAMES[name], in_place, *operands)
    if name in _COMBINATION_NAMES:
        x, a, b, *others = operands
        if name == "combine" and a + b == 1:
            return _call_foreach("lerp", in_place, x, *others, b)
        if a != 1:
            x, in_place = _call_foreach("mul", in_place, x, a), True
        factor = {"alpha" if name == "combine" else "value": b}
        return _call_foreach(_COMBINATION_NAMES[name], in_place, x, *others, **factor)
    if name == "mask_to_real":
        operands = (*operands, params)
    function: Any = PRIMITIVES[name].implementation
    columns = (x if isinstance(x, list) else [x] * len(params) for x in operands)
    results = map(function, *columns)
    if name != "where":
        return list(results)
    # On a scalar condition `where` returns an operand, which a later operation must not overwrite
    return [
        x.to(param.dtype, copy=not isinstance(operands[0], list))
        if isinstance(x, Tensor)
        else param.new_full(param.shape, x)
        for x, param in zip(results, params, strict=True)
    ]


@cache
def _compile_program(program: ElementProgram) -> Callable[..., list[Any]]:
    scope = create_tensor_scope()
    exec(generate_foreach_source(program), scope)
    return scope["run"]


@torch.no_grad()
def run_program(
    program: ElementProgram,
    scalars: Sequence[float],
    gradients: list[Tensor],
    params: list[Tensor],
    state: list[list[Tensor]],
) -> None:
    buffers = [params, *state]
    apply = partial(_apply_operation, params)
    outputs = _compile_program(program)(apply, *map(float, scalars), gradients, *buffers)
    # An output that is stored in another buffer is cloned before any buffer is overwritten
    copies = [
        (buffer, [x.clone() for x in output] if any(output is x for x in buffers) else output)
        for buffer, output in zip(buffers, outputs, strict=True)
        if output is not buffer
    ]
    for buffer, output in copies:
        if isinstance(output, list):
            _call_foreach("copy", True, buffer, output)
        else:
            for tensor in buffer:
                tensor.fill_(output)
