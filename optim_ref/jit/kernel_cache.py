"""Compile a kernel's source with numba, and cache its machine code on disk.

The code links only to the C library, so a later process loads it without importing numba, which
would be most of the time of a first sweep or step.
"""

from __future__ import annotations

import ctypes
import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import __version__, binding
from platformdirs import user_cache_path

from optim_ref.archive import open_atomic
from optim_ref.compiler.passes import UnsupportedRuleError

ENTRY_POINT = "advance"


@dataclass(frozen=True)
class Kernel:
    """A loaded cfunc, callable on arrays and integers. A call releases the GIL."""

    address: int
    function: Any
    engine: Any  # which owns the code's memory

    def __call__(self, *arguments: np.ndarray | int) -> None:
        self.function(*[_to_ctypes(x) for x in arguments])


def _create_target_machine() -> tuple[Any, str]:
    """Return LLVM's target machine for this processor, and a description of it."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = binding.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # on some systems LLVM knows only the name
        features = binding.get_host_cpu_features().flatten()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(name, features, opt=3, jit=True)
    return machine, f"{target.triple} {name} {features}"


@cache
def has_float16_instructions() -> bool:
    """Return whether the processor converts float16. If not, LLVM calls an absent library."""
    host = _create_target_machine()[1]
    return "+f16c" in host or host.startswith(("aarch64", "arm64"))


@cache
def _define_helpers(source: str) -> dict[str, Any]:
    """Return the names that `source` defines. Kernels that share them compile each one once."""
    scope: dict[str, Any] = {}
    exec(source, scope)
    return scope


def _compile_object_code(source: str, interleave_count: int, machine: Any) -> bytes:
    from numba.core.compiler_lock import global_compiler_lock

    helper_source, decorator, entry_source = source.rpartition("@cfunc")
    with global_compiler_lock:  # LLVM's options are global, and other threads may use numba
        scope = dict(_define_helpers(helper_source))
        try:
            binding.set_option("optim_ref", f"-force-vector-interleave={interleave_count}")
            exec(decorator + entry_source, scope)
        finally:
            binding.set_option("optim_ref", "-force-vector-interleave=0")
    # Instruction selection turns a plain store of a select into a masked store, which takes AMD
    # processors as long as the rest of a step. It leaves a volatile store alone.
    module = binding.parse_assembly(
        scope[ENTRY_POINT].inspect_llvm().replace("store <", "store volatile <")
    )
    module.get_function(scope[ENTRY_POINT].native_name).name = ENTRY_POINT
    if any(x.name.startswith(("numba", "NRT")) for x in module.functions if x.is_declaration):
        raise UnsupportedRuleError("its kernel would link to numba's runtime")
    return machine.emit_object(module)


@cache
def load_kernel(source: str, interleave_count: int = 1) -> Kernel:
    """Return the source's entry point, which is a cfunc.

    `interleave_count` is the number of vectors that each iteration of a vectorized loop processes.
    """
    machine, host = _create_target_machine()
    inputs = f"{__version__} {host} {interleave_count} {source}"
    key = hashlib.sha256(inputs.encode()).hexdigest()[:24]
    path = user_cache_path("optim_ref") / f"{key}.kernel"
    try:
        object_code = zlib.decompress(path.read_bytes())  # which verifies a checksum
    except (OSError, zlib.error):
        object_code = _compile_object_code(source, interleave_count, machine)
        with suppress(OSError):  # a full disk or a read-only home directory only disables the cache
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(path) as file:
                file.write(zlib.compress(object_code))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY_POINT)
    return Kernel(address, ctypes.CFUNCTYPE(None)(address), engine)


def _to_ctypes(x: np.ndarray | int) -> ctypes.c_void_p | ctypes.c_int64:
    return ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else ctypes.c_int64(x)
