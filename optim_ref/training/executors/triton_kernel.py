"""The fused executor's CUDA backend: one Triton kernel that reads and writes each element once.

A launch steps up to `SLOT_COUNT` parameters. Their addresses and the scalars are all arguments of
the kernel, so a step copies nothing to the device and allocates nothing, and a CUDA graph records
it whole. Every operation rounds as IEEE 754 specifies, as in the CPU kernel.
"""

from __future__ import annotations

import linecache
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched, chain
from typing import Any

import torch
from torch import Tensor

from optim_ref.compiler.hoisting import ElementProgram
from optim_ref.compiler.python_codegen import ScalarGenerator, indent_lines
from optim_ref.compiler.reductions import split_passes
from optim_ref.training.executors import buffers, element_step
from optim_ref.training.executors.element_step import get_dtype_name
from optim_ref.training.state import promote_half_dtype

BLOCK_SIZE = 2048  # elements of one parameter that one thread block steps
THREAD_COUNT = 256  # of a block
SLOT_COUNT = 32
MIN_CAPABILITY = (8, 0)  # the oldest that Triton supports
# Neither contract a product and a sum, nor flush denormal numbers to zero
COMPILER_OPTIONS = {
    "num_warps": THREAD_COUNT // 32,
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
}

_SYNTAX = element_step.KernelSyntax(
    ScalarGenerator(("where", "divide", "negative")),
    load="tl.load({0}_data + index, mask)",
    store="tl.store({0}_data + index, {1}, mask)",
)
_PRELUDE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

inf = tl.constexpr(float("inf"))
"""
_HELPER_SOURCES = [
    # A Python constant takes the dtype of the tensor that it multiplies, with one rounding
    "def real(x): return (tl.full((), 1, REAL) * x).to(REAL)",
    "def where(condition, a, b): return tl.where(condition != 0, a, b)",
    "def negative(x): return real(-1) * x",
    "def mask_to_real(x): return real(x)",
    "def abs(x): return tl.abs(x)",
    "def exp(x): return libdevice.exp(x)",
    "def log(x): return libdevice.log(x)",
    "def power(x, p): return where(p == real(0.5), sqrt(x), libdevice.pow(x, p))",
    "def remainder(a, b): return match_sign(libdevice.fmod(a, b), b)",
    "def match_sign(r, b): return where((r != 0) & ((r < 0) != (b < 0)), r + b, r)",
    *(f"def encode_{x}(x): return x.to(tl.{x})" for x in ("bfloat16", "float16")),
    *(f"def decode_{x}(x): return x.to(tl.float32)" for x in ("bfloat16", "float16")),
    *element_step.MATH_SOURCES.values(),
]
# In float32, Triton's `/` and `sqrt` are approximate
_ROUNDED_SOURCES = {
    torch.float32: [
        "def divide(a, b): return tl.div_rn(a, b)",
        "def sqrt(x): return tl.sqrt_rn(x)",
    ],
    torch.float64: ["def divide(a, b): return a / b", "def sqrt(x): return tl.sqrt(x)"],
}


@cache
def is_available(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip:
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's C extension
    except Exception:  # Triton, a C compiler or Python's headers are missing
        return False
    return torch.cuda.get_device_capability(device) >= MIN_CAPABILITY


supports_parameter = buffers.has_flat_layout


def _generate_slot_selection(fields: Sequence[str]) -> list[str]:
    """Return the statements that assign `fields` from the slot that holds `block`."""
    lines = [f"{field} = {field}_0" for field in fields]
    for slot in range(1, SLOT_COUNT):
        lines += [f"{x} = tl.where(block >= first_block_{slot}, {x}_{slot}, {x})" for x in fields]
    return lines


def generate_kernel_source(
    program: ElementProgram, dtype: torch.dtype, grad_dtype: torch.dtype, has_device_scalars: bool
) -> str:
    """Return a module that defines `advance(*scalar_bits, *slots)`.

    A slot is a parameter's first block, its element count, and the address of each buffer. If
    `has_device_scalars`, it ends with the address of the scalars, and `scalar_bits` is empty.
    """
    real = promote_half_dtype(dtype)
    dtypes = element_step.get_buffer_dtypes(program, dtype, grad_dtype)
    addresses, scalars = [f"{name}_address" for name in dtypes], [x.name for x in program.scalars]
    fields = ["first_block", "size", *addresses, *["scalar_address"] * has_device_scalars]
    arguments = [] if has_device_scalars else [f"{name}_bits" for name in scalars]
    arguments += [f"{field}_{slot}" for slot in range(SLOT_COUNT) for field in fields]
    scalar_source = (
        "tl.load(scalar_address.to(tl.pointer_type(tl.float64)) + {0})"
        if has_device_scalars
        else "{1}_bits.to(tl.int64).to(tl.float64, bitcast=True)"
    )
    pointers = {
        f"{name}_address.to(tl.pointer_type(tl.{get_dtype_name(x)}))": x.itemsize
        for name, x in dtypes.items()
    }
    # Vectors of equal length in every buffer, or threads would exchange elements in shared memory
    vector_length = 16 // max(pointers.values())
    aligned_pointers = [f"tl.multiple_of({x}, {vector_length * n})" for x, n in pointers.items()]
    kernel = [
        "block = tl.program_id(0).to(tl.int64)",
        *_generate_slot_selection(fields),
        *(f"{x} = real({scalar_source.format(i, x)})" for i, x in enumerate(scalars)),
        f"start = (block - first_block) * {BLOCK_SIZE}",
        f"stop = start + {BLOCK_SIZE}",
        # Vector loads and stores need a whole block and a 16-byte alignment
        f"if (stop <= size) & (({' | '.join(addresses)}) & 15 == 0):",
        f"    block_index = start + tl.arange(0, {BLOCK_SIZE})",
        f"    step_elements(block_index, None, {', '.join([*aligned_pointers, *scalars])})",
        "else:",
        "    while start < tl.minimum(stop, size):",
        f"        index = start + tl.arange(0, {THREAD_COUNT})",
        f"        step_elements(index, index < size, {', '.join([*pointers, *scalars])})",
        f"        start += {THREAD_COUNT}",
    ]
    step_arguments = ["index", "mask", *(f"{name}_data" for name in dtypes), *scalars]
    (only_pass,) = split_passes(program)
    step = element_step.generate_element_step(program, only_pass, dtype, grad_dtype, _SYNTAX)
    return "\n".join(
        [
            _PRELUDE,
            f"REAL = tl.constexpr(tl.{get_dtype_name(real)})",
            *(f"@triton.jit\n{source}" for source in _HELPER_SOURCES + _ROUNDED_SOURCES[real]),
            f"@triton.jit\ndef step_elements({', '.join(step_arguments)}):",
            *indent_lines(step),
            f"@triton.jit(do_not_specialize={arguments})",
            f"def advance({', '.join(f'{name}: tl.int64' for name in arguments)}):",
            *indent_lines(kernel),
            "",
        ]
    )


@cache
def load_kernel(
    program: ElementProgram, dtype: torch.dtype, grad_dtype: torch.dtype, has_device_scalars: bool
) -> Callable[..., None]:
    """Return `launch(block_count, arguments)`. Triton compiles at the first call, and caches."""
    source = generate_kernel_source(program, dtype, grad_dtype, has_device_scalars)
    filename = f"optim_ref_kernel_{hash(source)}"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename  # for Triton
    scope: dict[str, Any] = {"__name__": "optim_ref_kernel"}
    exec(compile(source, filename, "exec", dont_inherit=True), scope)

    def launch(block_count: int, arguments: Sequence[int]) -> None:
        scope["advance"][block_count,](*arguments, **COMPILER_OPTIONS)

    return torch.compiler.disable(launch)  # Dynamo cannot see that the addresses are written to


def run_program(
    program: ElementProgram,
    scalars: Sequence[float] | Tensor,
    gradients: list[Tensor],
    params: list[Tensor],
    state: list[list[Tensor]],
) -> None:
    """Take the step. A tensor of `scalars` is float64, and has a row for each parameter."""
    launch = load_kernel(program, params[0].dtype, gradients[0].dtype, isinstance(scalars, Tensor))
    columns = [*map(buffers.get_addresses, (gradients, params, *state))]
    # Thread blocks of one launch would race on a duplicate
    slot_count = 1 if buffers.has_duplicate([*chain(*columns[1:])]) else SLOT_COUNT
    if isinstance(scalars, Tensor):
        scalar_bits = []
        columns.append([row.data_ptr() for row in scalars])
    else:
        scalar_bits = array("q", array("d", scalars).tobytes()).tolist()
    with torch.cuda.device_of(params[0]):
        for slots in batched(zip(map(Tensor.numel, params), *columns, strict=True), slot_count):
            arguments, block_count = [*scalar_bits], 0
            for slot in slots:
                arguments += block_count, *slot
                block_count += -(-slot[0] // BLOCK_SIZE)
            arguments += (block_count, *slot) * (SLOT_COUNT - len(slots))  # no block is in these
            launch(block_count, arguments)
    torch.autograd.graph.increment_version([*chain(params, *state)])
