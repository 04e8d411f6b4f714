"""Run everything that needs a GPU, without Jupyter or a network: `python -m benchmarks.gpu`.

It runs the GPU tests, computes the book's showpiece surfaces at 201×201, and times landscapes,
sweeps and steps. The surfaces replace the stored ones, and the report is written to gpu.md.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from optim_ref.experiments import showpieces

TEST_DIRECTORIES = ["tests/training", "tests/landscapes", "tests/sweeps", "tests/experiments"]
MAX_OUTPUT_LENGTH = 6000  # characters of each command's output in the report


def run_module(arguments, deadline):
    """Run `python -m ARGUMENTS`. Return its section of the report, and whether it succeeded."""
    start_time = time.monotonic()
    try:
        process = subprocess.run(
            [sys.executable, "-u", "-m", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=max(1, deadline - start_time),
        )
        output, passed = process.stdout, process.returncode == 0
    except subprocess.TimeoutExpired as error:
        output, passed = (error.stdout or b"") + b"\nTimed out.", False
    status, seconds = "passed" if passed else "FAILED", time.monotonic() - start_time
    heading = f"## `python -m {' '.join(arguments)}`: {status}, {seconds:.0f} s"
    section = f"{heading}\n\n{output.decode()[-MAX_OUTPUT_LENGTH:]}\n"
    print(section, flush=True)
    return section, passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=470, help="the overall timeout")
    timeout = parser.parse_args().seconds
    if not torch.cuda.is_available():
        sys.exit("A CUDA device is required, but torch.cuda.is_available() is False.")
    deadline = time.monotonic() + timeout

    # These are not benchmarks, so they can share the GPU. They get half of the timeout
    commands = [["pytest", "-qn6", "--tb=short", "-m", "gpu", *TEST_DIRECTORIES]]
    commands += [[showpieces.__name__, name, "--resolution", "201"] for name in showpieces.NAMES]
    with ThreadPoolExecutor(len(commands)) as pool:
        results = list(pool.map(partial(run_module, deadline=deadline - timeout / 2), commands))

    results.append(run_module(["benchmarks.landscapes", "--repeats", "1"], deadline))
    command = ["benchmarks.steps", "Adam", "Muon-bfloat16", "--models", "ResNet-18"]
    results.append(run_module(command, deadline))
    if importlib.util.find_spec("optax"):
        command = ["benchmarks.sweeps", "momentum", "adam", "--device", "cuda"]
        results.append(run_module(command, deadline))
    else:
        results.append(("## Sweeps: skipped, because the baseline optax is not installed\n", True))
    title = f"# {torch.cuda.get_device_name()}, torch {torch.__version__}\n"
    Path("gpu.md").write_text("\n".join([title, *(section for section, _ in results)]), "utf-8")
    sys.exit(not all(passed for _, passed in results))


if __name__ == "__main__":
    main()
