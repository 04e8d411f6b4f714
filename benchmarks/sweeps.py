"""Time `sweep` against optax under jit, vmap and scan: `python -m benchmarks.sweeps [RULE ...]`.

Both compute 60,000 runs of 400 steps on the Rosenbrock function in float32, after a warm-up. optax
is timed with a point stored as one array and as two scalars, and the shorter time is reported.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from operator import attrgetter
from timeit import repeat

import jax
import numpy as np
import optax

import optim_ref

RUN_COUNT, STEP_COUNT = 60_000, 400
LEARNING_RATE = 1e-4
STARTS = np.random.default_rng(0).uniform(-1.5, 1.5, (RUN_COUNT, 2)).astype("float32")
# Every elementwise optax dialect. label: (name in optax, options)
DIALECTS = {
    "sgd": ("sgd", {}),
    "momentum": ("sgd", {"momentum": 0.9}),
    "nesterov": ("sgd", {"momentum": 0.9, "nesterov": True}),
    **{name: (name, {}) for name in ("adagrad", "rmsprop", "adadelta", "rprop", "lion")},
    **{name: (name, {}) for name in ("adam", "adamw", "amsgrad", "adamax", "nadam", "radam")},
}
# Algorithms that optax implements as published. name: name in optax
PUBLISHED_ALGORITHMS = {
    "adabelief": "adabelief",
    "adopt": "contrib.adopt",
    "ademamix": "contrib.ademamix",
    "signsgd": "sign_sgd",
    "schedule_free": "contrib.schedule_free_adamw",
}


def rosenbrock(point):
    return (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2


def make_optax_sweep(optimizer, step_count=STEP_COUNT):
    """Return a compiled function from a batch of initial points to the final points."""

    def take_step(carry, _):
        point, state = carry
        updates, state = optimizer.update(jax.grad(rosenbrock)(point), state, point)
        return (optax.apply_updates(point, updates), state), None

    def optimize_point(point):
        return jax.lax.scan(take_step, (point, optimizer.init(point)), length=step_count)[0][0]

    return jax.jit(jax.vmap(optimize_point))


def measure_minimum_times(*functions):
    """Return each function's minimum time. Rounds interleave them, as the CPU's speed drifts."""
    rounds = [
        [min(repeat(function, number=1, repeat=5)) for function in functions] for _ in range(6)
    ]
    return np.min(rounds, axis=0)


def benchmark_first_call():
    """Print the time of a new process's imports and first sweep, with a cold and a warm cache."""
    code = (
        "import time; start_time = time.perf_counter(); import numpy, optim_ref;"
        f"optim_ref.get('adam').sweep('rosenbrock', numpy.zeros(({RUN_COUNT}, 2)), {STEP_COUNT},"
        "dtype='float32'); print(time.perf_counter() - start_time)"
    )
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"XDG_CACHE_HOME": cache_directory}
        command = [sys.executable, "-c", code]
        cold_time, *warm_times = (
            float(subprocess.check_output(command, env=environment)) for _ in range(4)
        )
    print(f"\nFirst call: {cold_time:.2f} s, and from the cache {min(warm_times):.2f} s")


def benchmark_rule(label, device):
    """Print the table's row for `label`."""
    if label in DIALECTS:
        name, options = DIALECTS[label]
        algorithm = optim_ref.get(f"optax.{name}", learning_rate=LEARNING_RATE, **options)
        optax_optimizer = getattr(optax, name)(LEARNING_RATE, **options)
        expected = make_optax_sweep(optax_optimizer, 20)(STARTS)
        actual = algorithm.sweep("rosenbrock", STARTS, 20, dtype="float32").final
        error = np.quantile(abs(actual - expected), 0.999)
        assert error < 1e-5, f"{label} differs from optax by {error:.3g}, expected less than 1e-5"
    else:
        algorithm = optim_ref.get(label, lr=LEARNING_RATE)
        optax_optimizer = attrgetter(PUBLISHED_ALGORITHMS[label])(optax)(LEARNING_RATE)
    optax_sweep = make_optax_sweep(optax_optimizer)
    layouts = jax.device_put([STARTS, tuple(STARTS.T)])
    sweep_time, *optax_times = measure_minimum_times(
        lambda: algorithm.sweep("rosenbrock", STARTS, STEP_COUNT, dtype="float32", device=device),
        *(lambda starts=starts: jax.block_until_ready(optax_sweep(starts)) for starts in layouts),
    )
    optax_time = min(optax_times)
    speedup = optax_time / sweep_time
    row = f"| {label} | {1e3 * optax_time:.3g} | {1e3 * sweep_time:.3g} | {speedup:.1f}× |"
    print(row, flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*reproduces a defect")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=[*DIALECTS, *PUBLISHED_ALGORITHMS])
    parser.add_argument("--device", default="cuda" if jax.default_backend() == "gpu" else "cpu")
    arguments = parser.parse_args()
    print(f"optax runs on {jax.default_backend()}, and sweep on {arguments.device}.\n")
    print("| rule | optax, ms | `sweep`, ms | gain |\n|---|--:|--:|--:|")
    for label in arguments.rules:
        benchmark_rule(label, arguments.device)
    benchmark_first_call()
