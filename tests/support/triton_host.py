"""Run and compile Triton kernels without a GPU."""

from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from optim_ref.training.executors import fused, triton_kernel
from tests.support.tools import skip_or_fail


@contextmanager
def select_triton_backend():
    """Step tensors of any size and device with Triton, in kernels that are loaded afresh."""
    if not find_spec("triton"):
        skip_or_fail("needs Triton")
    with (
        mock.patch.multiple(fused, MIN_FUSED_ELEMENTS=0, select_backend=lambda _: triton_kernel),
        mock.patch.object(
            triton_kernel, "load_kernel", cache(triton_kernel.load_kernel.__wrapped__)
        ),
    ):
        yield


@contextmanager
def interpret_kernels():
    """Run the kernels on CPU tensors in Triton's interpreter.

    The interpreter has no libdevice, and it truncates to bfloat16 where a GPU rounds. NumPy and
    torch supply those operations.
    """
    with select_triton_backend(), ExitStack() as patches, np.errstate(all="ignore"):
        import triton
        from triton.language.extra import libdevice
        from triton.runtime import interpreter

        def apply_function(function, *operands):
            values = function(*(x.handle.data for x in operands))
            block = max(operands, key=lambda x: len(x.shape))
            return triton.language.tensor(interpreter.TensorHandle(values, block.dtype), block.type)

        def convert_bfloat16(values, source_type, *_):
            if source_type.is_bf16():
                return (values.astype(np.uint32) << 16).view(np.float32)
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()

        functions = {"exp": np.exp, "log": np.log, "pow": np.power, "fmod": np.fmod}
        functions = {name: partial(apply_function, x) for name, x in functions.items()}
        patches.enter_context(mock.patch.multiple(libdevice, **functions))
        patches.enter_context(mock.patch.object(interpreter, "_convert_float", convert_bfloat16))
        patches.enter_context(triton.knobs.runtime.scope())
        triton.knobs.runtime.interpret = True
        yield


def select_triton_device(device):
    return interpret_kernels() if device == "cpu" else select_triton_backend()


@contextmanager
def compile_kernels(capability=90):
    """Compile the kernels to a GPU's machine code, and yield a list that records each launch.

    Only Triton's driver, which loads and launches that code, is replaced.
    """
    with select_triton_backend():
        from triton.backends.compiler import GPUTarget
        from triton.compiler import CompiledKernel
        from triton.runtime.driver import driver

        launches = []

        def record_launch(kernel, block_count, *arguments):
            arguments = arguments[-len(kernel.src.signature) :]
            launches.append(SimpleNamespace(kernel=kernel, blocks=block_count, arguments=arguments))

        fake_driver = SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        with (
            mock.patch.object(driver, "_active", fake_driver),
            mock.patch.multiple(CompiledKernel, run=record_launch, _init_handles=lambda _: None),
        ):
            yield launches
