"""The source of one element's step, which the numba and Triton kernels share.

The source calls the elementwise primitives and these functions, which each kernel defines:
`real`, the conversion to the dtype of the arithmetic, and `encode_D` and `decode_D`, which convert
float32 to and from each half-precision dtype `D`. A pass with sums also calls `accumulate`.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from optim_ref.compiler.hoisting import ElementProgram
from optim_ref.compiler.python_codegen import ScalarGenerator
from optim_ref.compiler.reductions import Pass
from optim_ref.jit import numba_library
from optim_ref.language.expressions import Call, Constant, Expression, build_call, map_expression
from optim_ref.training.state import HALF_DTYPES, promote_half_dtype

# As in torch, the sign of NaN is 0
MATH_SOURCES = numba_library.MATH_SOURCES | {
    "sign": "def sign(x): return where(x > 0, real(1), where(x < 0, real(-1), real(0)))",
}


class KernelSyntax(NamedTuple):
    generator: ScalarGenerator
    load: str  # a format string of a buffer's name
    store: str  # a format string of a buffer's name and a value


def get_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def get_buffer_dtypes(
    program: ElementProgram, dtype: torch.dtype, grad_dtype: torch.dtype
) -> dict[str, torch.dtype]:
    """Return the dtype of each buffer by name, in the order of a backend's arguments."""
    theta, *state = (x.name for x in program.inputs)
    state += ["master"] * (dtype in HALF_DTYPES)
    state_dtypes = dict.fromkeys(state, promote_half_dtype(dtype))
    return {program.gradient.name: grad_dtype, theta: dtype, **state_dtypes}


def generate_element_step(
    program: ElementProgram,
    current_pass: Pass,
    dtype: torch.dtype,
    grad_dtype: torch.dtype,
    syntax: KernelSyntax,
) -> list[str]:
    """Return the statements that load one element of each buffer, and then accumulate or store."""

    def round_constant(node: Expression) -> Expression:
        return build_call("real", float(node.value)) if isinstance(node, Constant) else node

    def generate(expression: Expression) -> str:
        return syntax.generator.generate_source(map_expression(expression, round_constant))

    load, gradient, theta = syntax.load.format, program.gradient.name, program.inputs[0].name
    decode_gradient = f"decode_{get_dtype_name(grad_dtype)}" * (grad_dtype in HALF_DTYPES)
    values = {x.name: load(x.name) for x in program.inputs}
    values[gradient] = f"real({decode_gradient}({load(gradient)}))"
    stores = {
        x.name: f"real({generate(output)})"
        for x, output in zip(program.inputs, program.outputs, strict=True)
        if x != output or x.name == theta
    }
    if dtype in HALF_DTYPES:  # the master copy holds theta, unless the weight was overwritten
        encode, decode = (f"{verb}_{get_dtype_name(dtype)}" for verb in ("encode", "decode"))
        values = {"weight": f"{decode}({load(theta)})", "master": load("master")} | values
        values[theta] = f"where({decode}({encode}(master)) == weight, master, weight)"
        stores |= {"master": stores[theta], theta: f"{encode}({stores[theta]})"}
    values |= {statement.target: generate(statement.value) for statement in current_pass.body}
    lines = [f"{target} = {value}" for target, value in values.items()]
    for statement in current_pass.new_sums:
        assert isinstance(statement.value, Call)
        total = f"{statement.target}_total"
        lines.append(f"{total} = accumulate({total}, {generate(*statement.value.arguments)})")
    if not current_pass.new_sums:
        lines += [syntax.store.format(*store) for store in stores.items()]
    return lines
