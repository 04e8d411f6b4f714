"""A process that imports the notebooks' dependencies once, and forks a kernel for each request.

A request is a line of JSON on stdin: the kernel's working directory and its `sys.argv`. The reply
is the kernel's pid on stdout. The server exits when stdin closes, and its kernels exit with it.
"""

import atexit
import gc
import json
import os
import signal
import sys
from importlib import import_module

# Third-party modules only, so that each page imports optim_ref as a reader's kernel does
PRELOADED_MODULES = (
    "ipykernel.kernelapp",
    "matplotlib.pyplot",
    "mnist1d.data",
    "numba",
    "scipy.optimize",
    "sklearn.datasets",
    "torch._dynamo",
)


def preload_modules() -> None:
    """Import `PRELOADED_MODULES`, and exclude their objects from garbage collection."""
    # ipykernel and matplotlib read these variables when they are imported
    os.environ["JPY_PARENT_PID"] = str(os.getpid())
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    gc.disable()
    for name in PRELOADED_MODULES:
        import_module(name)
    gc.freeze()
    gc.set_threshold(100_000)  # at the default, collection takes a tenth of a page's run time
    gc.enable()


def run_kernel(directory: str, argv: list[str]) -> None:
    """Detach this forked process from the server's pipes and session, and run a kernel in it."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    with open(os.devnull, "r+") as null:
        os.dup2(null.fileno(), sys.stdin.fileno())
        os.dup2(null.fileno(), sys.stdout.fileno())
    os.chdir(directory)
    sys.argv = argv
    import_module("ipykernel.kernelapp").launch_new_instance()


def main() -> None:
    """Serve requests until stdin closes."""
    del sys.path[0]  # the server's working directory
    # Runs after the other handlers, and skips finalization, where frozen objects appear as leaks
    atexit.register(os._exit, 0)
    preload_modules()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps the kernels
    for request in sys.stdin:
        if not (pid := os.fork()):
            return run_kernel(*json.loads(request))
        print(pid, flush=True)


if __name__ == "__main__":
    main()
