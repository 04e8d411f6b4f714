"""Run a kernel on several threads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from optim_ref.jit.kernel_cache import Kernel


@cache
def get_thread_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Starting a thread takes as long as a short kernel. A forked process needs its own pool."""
    return ThreadPoolExecutor(thread_count)


@cache
def find_openmp_launcher() -> Callable[..., None] | None:
    """Return `GOMP_parallel` if an OpenMP runtime is loaded, as torch's is on Linux."""
    try:
        launcher = ctypes.CDLL(None).GOMP_parallel
    except (AttributeError, OSError, TypeError):
        return None
    launcher.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    launcher.restype = None
    return launcher


def run_in_parallel(kernel: Kernel, argument: int, thread_count: int) -> None:
    """Call `kernel(argument)` on up to `thread_count` threads, and wait for all of them.

    OpenMP's threads are preferred: they spin after each torch operation, so they start within
    microseconds, and would take cores from any other pool.
    """
    if thread_count <= 1:
        kernel(argument)
    elif launcher := find_openmp_launcher():
        launcher(kernel.address, argument, thread_count, 0)
    else:
        pool = get_thread_pool(os.getpid(), thread_count)
        futures = []
        try:
            for _ in range(thread_count - 1):
                futures.append(pool.submit(kernel, argument))
            kernel(argument)
        finally:  # even after an interrupt, the caller's memory must outlive the calls
            wait(futures)
