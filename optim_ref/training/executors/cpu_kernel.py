"""The fused executor's CPU backend: one numba loop that reads and writes each element once.

The kernel's only argument is a job, an int64 array. It holds the index of the next unclaimed chunk,
the parameter count and the address of the scalars, followed by lists with an entry for each
parameter: the element counts, and the addresses of the gradients, the parameters and each state
variable. Every thread runs the kernel on the same job.

A step with sums over each tensor has a kernel for each pass. The scalars are then followed by each
chunk's partial sums, in float64. Only the additions within a chunk are reordered, and nothing is
contracted, so the thread count changes no result.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import chain

import torch
from torch import Tensor

from optim_ref.compiler.hoisting import ElementProgram
from optim_ref.compiler.python_codegen import ScalarGenerator, indent_lines
from optim_ref.compiler.reductions import Pass, split_passes
from optim_ref.jit import kernel_cache, numba_library
from optim_ref.jit.threads import run_in_parallel
from optim_ref.language.expressions import is_call_to
from optim_ref.training.executors import buffers, element_step
from optim_ref.training.executors.element_step import get_dtype_name
from optim_ref.training.state import HALF_DTYPES, promote_half_dtype

CHUNK_BITS = 14  # a thread claims 2**14 elements of one tensor at a time
MIN_ELEMENTS_PER_THREAD = 2**15
_HEADER_LENGTH = 3

# numba has no half-precision types on the CPU, so such values are loaded and stored as uint16
_INTRINSICS_SOURCE = """
from llvmlite import ir
from numba.types import CPointer, float32, float64, int64, uint16

I16, I32, F16, F32 = ir.IntType(16), ir.IntType(32), ir.HalfType(), ir.FloatType()

def define_intrinsic(signature, emit):
    def generate(context, builder, _, values):
        return emit(builder, values[0], context.get_value_type(signature.return_type))
    return intrinsic(lambda typing_context, x: (signature, generate))

def emit_bfloat16_rounding(b, x, _):
    bits = b.bitcast(x, I32)
    bias = b.add(b.and_(b.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))  # ties go to even
    rounded = b.lshr(b.add(bits, bias), I32(16))
    return b.trunc(b.select(b.fcmp_unordered("uno", x, x), I32(0x7FC0), rounded), I16)

point_to_uint16, point_to_float32, point_to_float64 = (
    define_intrinsic(CPointer(x)(int64), ir.IRBuilder.inttoptr) for x in (uint16, float32, float64)
)
claim_chunk = define_intrinsic(
    int64(CPointer(int64)), lambda b, job, i64: b.atomic_rmw("add", job, i64(1), "monotonic")
)
encode_bfloat16 = define_intrinsic(uint16(float32), emit_bfloat16_rounding)
decode_bfloat16 = define_intrinsic(
    float32(uint16), lambda b, x, _: b.bitcast(b.shl(b.zext(x, I32), I32(16)), F32)
)
encode_float16 = define_intrinsic(
    uint16(float32), lambda b, x, _: b.bitcast(b.fptrunc(x, F16), I16)
)
decode_float16 = define_intrinsic(float32(uint16), lambda b, x, _: b.fpext(b.bitcast(x, F16), F32))
accumulate = intrinsic(lambda typing_context, total, x: (
    float64(float64, float64), lambda _, b, __, values: b.fadd(*values, flags=["reassoc"])
))
mask_to_real, general_power = real, power
"""
# As in torch, the exponent 0.5 takes a square root
_POWER_SOURCE = "def power(x, p): return sqrt(x) if p == real(0.5) else general_power(x, p)"
_SYNTAX = element_step.KernelSyntax(
    ScalarGenerator(("where",)), load="{0}_data[i]", store="{0}_data[i] = {1}"
)


def supports_parameter(param: Tensor, grad: Tensor) -> bool:
    if torch.float16 in (param.dtype, grad.dtype) and not kernel_cache.has_float16_instructions():
        return False
    return buffers.has_flat_layout(param, grad)


def generate_kernel_source(
    program: ElementProgram, current_pass: Pass, dtype: torch.dtype, grad_dtype: torch.dtype
) -> str:
    real = get_dtype_name(promote_half_dtype(dtype))
    storage_types = {
        name: "uint16" if x in HALF_DTYPES else get_dtype_name(x)
        for name, x in element_step.get_buffer_dtypes(program, dtype, grad_dtype).items()
    }
    sums = split_passes(program)[-1].known_sums
    partial_sums = {
        x.target: f"scalars[{len(program.scalars) + index} + {len(sums)} * {{}}]"
        for index, x in enumerate(sums)
    }
    new_names = [x.target for x in current_pass.new_sums]
    step = element_step.generate_element_step(program, current_pass, dtype, grad_dtype, _SYNTAX)
    chunk = [
        f"start = (chunk - first_chunk) << {CHUNK_BITS}",
        f"stop = start + {2**CHUNK_BITS}",
        *(f"{name}_total = 0.0" for name in new_names),
        "for i in range(start, where(stop < job[row], stop, job[row])):",
        *indent_lines(step),
        *(f"{partial_sums[name].format('chunk')} = {name}_total" for name in new_names),
        "chunk = claim_chunk(job)",
    ]
    totals = []
    for statement in current_pass.known_sums:
        divisor = "job[row]" if is_call_to(statement.value, "tensor_mean") else "1"
        totals += [
            "total = 0.0",
            "for index in range(first_chunk, end_chunk):",
            f"    total += {partial_sums[statement.target].format('index')}",
            f"{statement.target} = real(total / {divisor})",
        ]
    tensor = [
        *(
            f"{name}_data = point_to_{storage_type}(job[row + {column} * job[1]])"
            for column, (name, storage_type) in enumerate(storage_types.items(), start=1)
        ),
        f"end_chunk = first_chunk + ((job[row] + {2**CHUNK_BITS - 1}) >> {CHUNK_BITS})",
        *totals,
        *("while chunk < end_chunk:", *indent_lines(chunk)),
        "first_chunk = end_chunk",
        "row += 1",
    ]
    body = [
        "scalars = point_to_float64(job[2])",
        *(f"{x.name} = real(scalars[{index}])" for index, x in enumerate(program.scalars)),
        f"row, first_chunk, chunk = {_HEADER_LENGTH}, 0, claim_chunk(job)",
        *(f"while row < {_HEADER_LENGTH} + job[1]:", *indent_lines(tensor)),
    ]
    return "\n".join(
        [
            *numba_library.generate_prelude(real),
            _INTRINSICS_SOURCE,
            *numba_library.generate_helpers([*element_step.MATH_SOURCES.values(), _POWER_SOURCE]),
            f'@cfunc("void(CPointer(int64))", {numba_library.COMPILER_FLAGS})',
            f"def {kernel_cache.ENTRY_POINT}(job):",
            *indent_lines(body),
        ]
    )


@cache
def _load_kernels(
    program: ElementProgram, dtype: torch.dtype, grad_dtype: torch.dtype
) -> list[kernel_cache.Kernel]:
    sources = (generate_kernel_source(program, x, dtype, grad_dtype) for x in split_passes(program))
    return [*map(kernel_cache.load_kernel, sources)]


def run_program(
    program: ElementProgram,
    scalars: Sequence[float],
    gradients: list[Tensor],
    params: list[Tensor],
    state: list[list[Tensor]],
) -> None:
    kernels = _load_kernels(program, params[0].dtype, gradients[0].dtype)
    outputs, sizes = [*chain(params, *state)], [*map(Tensor.numel, params)]
    addresses = buffers.get_addresses(gradients + outputs)
    scalar_array = array("d", scalars)
    if sums := split_passes(program)[-1].known_sums:
        chunk_count = sum(-(-size >> CHUNK_BITS) for size in sizes)
        scalar_array += array("d", [0]) * (len(sums) * chunk_count)
    job = array("q", [0, len(params), scalar_array.buffer_info()[0], *sizes, *addresses])
    thread_count = min(torch.get_num_threads(), sum(sizes) // MIN_ELEMENTS_PER_THREAD)
    if buffers.has_duplicate(addresses[len(params) :]):  # threads would race on a duplicate
        thread_count = 1
    for kernel in kernels:
        job[0] = 0
        run_in_parallel(kernel, job.buffer_info()[0], thread_count)
    torch.autograd.graph.increment_version(outputs)
