"""Run a job on the CPU with a numba kernel.

The innermost loop is over a block of runs whose state fits in the L1 cache. LLVM vectorizes that
loop, and hoists out of it whatever depends only on the step.
"""

from __future__ import annotations

import os
import sys
import threading
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import DTypeLike

from optim_ref.compiler import scalar_driver as driver
from optim_ref.compiler.python_codegen import ScalarGenerator, indent_lines
from optim_ref.jit import kernel_cache, numba_library
from optim_ref.jit.threads import get_thread_pool
from optim_ref.language.value_types import Dependence
from optim_ref.sweeps.job import STEPS_PER_CHUNK, CodeSignature, Job
from optim_ref.sweeps.scalar_library import MATH_FUNCTIONS, get_runtime_sources

BLOCK_SIZE = 512  # runs
ROW_STRIDE = BLOCK_SIZE + 16  # rows that are a multiple of 4 kB apart would share cache sets
MAX_BLOCKS_PER_CALL = 32
MAX_INTERLEAVED_STATE = 6  # with more state variables, two vectors per iteration spill registers


def _generate_kernel_body(signature: CodeSignature, coefficient_count: int) -> list[str]:
    """Each state variable is a row of a block's `elements`, or of its float64 `scalars`."""
    program, generate = signature.lower_rule(), ScalarGenerator(("where",)).generate_block
    cells, shared_cells = {}, {}
    for row, (variable, value_type) in enumerate(program.state):
        array = "elements" if value_type.shape else "scalars"
        # A scalar that all runs share is stored once: a float64 in the loop would halve its width
        if value_type.dependence < Dependence.DATA and not signature.swept_names:
            shared_cells[variable.name] = f"{array}[block + {row * ROW_STRIDE}]"
        else:
            cells[variable.name] = f"{array}[block + {row * ROW_STRIDE} + i]"
    load_shared = [f"{name} = shared_{name} = {cell}" for name, cell in shared_cells.items()]
    store_shared = [f"{cell} = {name}" for name, cell in shared_cells.items()]
    load_state = [f"{name} = {cell}" for name, cell in cells.items()]
    load_state += [f"{name} = shared_{name}" for name in shared_cells]
    store_state = [f"{cell} = {name}" for name, cell in cells.items()]
    bind_options = [
        f"{driver.get_option_variable(name).name} = swept[{row} * run_count + first_run + i]"
        for row, name in enumerate(signature.swept_names)
    ] + generate(signature.build_option_bindings())
    size = len(program.parameters)
    point = [f"points[((first_run + i) * point_count + slot) * {size} + {j}]" for j in range(size)]
    initialize = [
        *(f"{x.name} = {cell}" for x, cell in zip(program.parameters, point, strict=True)),
        *bind_options,
        *generate((*driver.build_noise(signature.shape, False), *program.start)),
        *store_state,
        *store_shared,
    ]
    advance = [
        *load_state,
        *bind_options,
        *["seed = seeds[first_run + i]"] * signature.is_noisy,
        *generate((*driver.build_noise(signature.shape, signature.is_noisy), *program.step)),
        *store_state,
    ]
    record = [f"{cell} = {cells[x.name]}" for cell, x in zip(point, program.outputs, strict=True)]
    step = [
        "factor = factors[step - first_step]",
        *generate((driver.build_step_count(),)),
        *load_shared,
        *("for i in range(count):", *indent_lines(advance)),
        *store_shared,
        "slot = min(step, point_count - 1)",
        "if slot or step == last_step:",
        *indent_lines(["for i in range(count):", *indent_lines(record)]),
    ]
    block = [
        f"block = first_run // {BLOCK_SIZE} * block_stride",
        f"count = min({BLOCK_SIZE}, run_count - first_run)",
        "slot, factor = 0, factors[0]",
        *("for i in range(count * (first_step == 1)):", *indent_lines(initialize)),
        *("for step in range(first_step, first_step + step_count):", *indent_lines(step)),
    ]
    inputs = [driver.NOISE, *map(driver.get_option_variable, signature.option_names)]
    return [
        *(f"{variable.name} = options[{index}]" for index, variable in enumerate(inputs)),
        f"c = ({''.join(f'coefficients[{index}], ' for index in range(coefficient_count))})",
        *(f"for first_run in range(0, run_count, {BLOCK_SIZE}):", *indent_lines(block)),
    ]


@lru_cache(256)
def generate_kernel_source(signature: CodeSignature, coefficient_count: int) -> str:
    dtype = signature.dtype.name
    parameters = dict.fromkeys(["elements", "points", "coefficients"], f"CPointer({dtype})")
    parameters |= dict.fromkeys(["scalars", "swept", "options", "factors"], "CPointer(float64)")
    parameters |= {"seeds": "CPointer(int64)"}
    integers = "run_count point_count first_step step_count last_step block_stride"
    parameters |= dict.fromkeys(integers.split(), "int64")
    flags = formula_flags = numba_library.COMPILER_FLAGS
    if dtype == "float32":  # float64 must round as Python does
        formula_flags += ', fastmath={"contract", "reassoc", "nsz"}'
        flags += ', fastmath={"contract"}'
    helpers = get_runtime_sources() | numba_library.MATH_SOURCES
    del helpers["where"]
    return "\n".join(
        [
            *numba_library.generate_prelude(dtype, MATH_FUNCTIONS),
            f"machine_epsilon = {float(np.finfo(signature.dtype).eps)!r}",
            *numba_library.generate_helpers(helpers.values(), flags),
            *numba_library.generate_helpers(signature.formula_sources, formula_flags),
            f'@cfunc("void({", ".join(parameters.values())})", {flags})',
            f"def {kernel_cache.ENTRY_POINT}({', '.join(parameters)}):",
            *indent_lines(_generate_kernel_body(signature, coefficient_count)),
        ]
    )


def _allocate_aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate an array at a cache line boundary, so that no vector load or store spans two."""
    buffer = np.empty(size + 16, dtype)
    return buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][:size]


def run_job(job: Job) -> np.ndarray:
    signature, dtype = job.signature, job.starts.dtype
    coefficients = np.array(job.problem.loss.coefficients, dtype)
    source, state_count = (
        generate_kernel_source(signature, len(coefficients)),
        len(signature.lower_rule().state),
    )
    kernel = kernel_cache.load_kernel(source, 2 if state_count <= MAX_INTERLEAVED_STATE else 1)
    points, state_size = job.allocate_points(), state_count * ROW_STRIDE
    fixed_options = [0.0 if np.ndim(value) else value for value in job.options.values()]
    options = np.array([job.problem.noise, *fixed_options], float)
    cached_chunks = list(job.iterate_factor_chunks()) if job.step_count <= 2**16 else None
    # Blocks that finish within one call reuse the same state buffer
    block_stride = state_size * (job.step_count > STEPS_PER_CHUNK)
    is_cancelled = threading.Event()

    def run_slice(rows: slice) -> None:
        output = points[rows]
        seeds = np.array(job.seeds[rows if signature.is_noisy else 0], np.int64)
        swept = np.array([job.options[name][rows] for name in signature.swept_names], float)
        size = len(output) // BLOCK_SIZE * block_stride + state_size
        elements, scalars = _allocate_aligned(size, dtype), _allocate_aligned(size, float)
        for first_step, factors in cached_chunks or job.iterate_factor_chunks():
            arrays = (elements, output, coefficients, scalars, swept, options, factors, seeds)
            kernel(
                *arrays, *output.shape[:2], first_step, len(factors), job.step_count, block_stride
            )
            if is_cancelled.is_set():
                break

    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    slice_count = core_count * ceil(len(points) / (core_count * MAX_BLOCKS_PER_CALL * BLOCK_SIZE))
    slice_size = BLOCK_SIZE * ceil(len(points) / (slice_count * BLOCK_SIZE))
    offsets = range(0, len(points), slice_size)
    queue = iter(offsets)

    def drain_queue() -> None:
        for offset in queue:
            if not is_cancelled.is_set():
                run_slice(slice(offset, offset + slice_size))

    pool = get_thread_pool(os.getpid(), core_count)
    try:
        futures = [pool.submit(drain_queue) for _ in offsets[1:core_count]]
        drain_queue()
        for future in futures:
            if not future.cancel():  # the pool may be busy with another thread's sweep
                future.result()
    finally:
        is_cancelled.set()
    return points
