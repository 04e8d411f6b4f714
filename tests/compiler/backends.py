"""One function for each backend. No other module of this test uses optim_ref's internals.

Each function takes a `Task` and returns an array of shape (run_count, STEP_COUNT, *theta.shape):
the yielded point after each step. Run `i` has the option value `swept_values[i % 2]`.
"""

import atexit
import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch

from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.definition import Algorithm
from optim_ref.jit import kernel_cache
from optim_ref.live import description
from optim_ref.live.bundle import build_figure_state, bundle_script
from optim_ref.sweeps import runs
from optim_ref.sweeps.backends import gpu, numba, python, torch_optimizer
from optim_ref.sweeps.problems import Problem
from optim_ref.sweeps.scalar_runtime import draw_normal_pair
from optim_ref.training.executors import cpu_kernel, foreach, fused, triton_kernel
from tests.compiler.problem import (
    FORMULA,
    MATRIX_START,
    NOISE_SEED,
    SCHEDULE,
    SCHEDULE_FACTORS,
    STEP_COUNT,
    VECTOR_START,
    NoisyProblem,
)
from tests.compiler.rule_case import RuleCase
from tests.support import latex_reader
from tests.support.tools import find_program
from tests.support.triton_host import interpret_kernels


class DeclinedError(Exception):
    """The backend does not apply to the rule, or reports that it does not support it."""


@dataclass(frozen=True)
class Task:
    case: RuleCase
    algorithm: Algorithm
    problem: NoisyProblem

    @property
    def schedule(self):
        return SCHEDULE if self.case.settings.scheduled else "constant"

    @property
    def sweep_problem(self):
        return build_sweep_problem(self.case.settings.matrix, self.case.settings.noise)


@cache
def build_sweep_problem(matrix, noise):
    return Problem(FORMULA, MATRIX_START if matrix else VECTOR_START, noise=noise)


@cache
def build_noisy_problem(matrix, noise):
    """Return the problem with the gradient noise that the sweeps draw from NOISE_SEED."""
    start = np.array(MATRIX_START if matrix else VECTOR_START)
    samples = [
        np.transpose([draw_normal_pair(NOISE_SEED, t, i) for i in range(start.size // 2)])
        for t in range(1, STEP_COUNT + 1)
    ]
    return NoisyProblem(start, noise * np.reshape(samples, (STEP_COUNT, *start.shape)))


# Optimizer executors


def get_step_function(task):
    optimizer = task.algorithm.optimizer([torch.tensor(task.problem.start)])
    return optimizer._get_plans()[0][1].function


def require(condition, reason):
    if not condition:
        raise DeclinedError(reason)


def require_separable(task):
    """Decline a rule whose result changes if theta is split into two tensors."""
    pattern = r"tensor_| @ |\.T\b|_mean|_identity|rows|cols|normal|shrink_norm|project_ball"
    require(not re.search(pattern, task.case.source), "uses per-tensor operations")


def run_optimizer(task, tensor_count=1, sparse=False):
    problem = task.problem
    parameters = [
        torch.tensor(part, requires_grad=True) for part in np.split(problem.start, tensor_count)
    ]
    optimizer, points = task.algorithm.optimizer(parameters), []

    def get_point():
        return np.concatenate([parameter.detach().numpy() for parameter in parameters])

    def compute_gradients():
        point, t = get_point(), len(points) + 1
        gradients = np.split(problem.compute_gradient(point, t), tensor_count)
        for parameter, gradient in zip(parameters, map(torch.tensor, gradients), strict=True):
            if sparse:  # both rows, in reverse order
                gradient = torch.sparse_coo_tensor(
                    [[1, 0]], gradient.flip(0), gradient.shape, check_invariants=True
                )
            parameter.grad = gradient
        return problem.compute_loss(point, t)

    for factor in SCHEDULE_FACTORS:
        if task.case.settings.scheduled:
            optimizer.param_groups[0]["lr"] = task.algorithm.options["lr"] * factor
        optimizer.step(compute_gradients)
        with optimizer.averaged():
            points.append(get_point())
    return np.array([points])


def run_single_tensor(task):
    require(not get_step_function(task).is_coroutine, "is a coroutine")
    return run_optimizer(task)


def run_coroutine(task):
    require(get_step_function(task).is_coroutine, "is not a coroutine")
    return run_optimizer(task)


def run_split_coroutine(task):
    require(get_step_function(task).is_coroutine, "is not a coroutine")
    require_separable(task)
    return run_optimizer(task, tensor_count=2)


def run_sparse(task):
    try:
        return run_optimizer(task, sparse=True)
    except TypeError as error:
        require("has no sparse form" not in str(error), "has no sparse form")
        raise


@contextmanager
def use_temporary_kernel_cache():
    with (
        TemporaryDirectory() as directory,
        mock.patch.object(kernel_cache, "user_cache_path", return_value=Path(directory)),
    ):
        yield


def run_fused_backend(task, backend):
    """Run with a size threshold of 0, and decline unless `backend` really ran."""
    function = get_step_function(task)
    has_sums = not function.rule.is_elementwise
    require(not function.is_coroutine, "is a coroutine")
    require(not has_sums or backend is cpu_kernel, "is not elementwise")
    with (
        mock.patch.object(fused, "MIN_FUSED_ELEMENTS", 0),
        mock.patch.object(fused, "select_backend", return_value=backend),
        mock.patch.object(backend, "run_program", wraps=backend.run_program) as spy,
    ):
        points = run_optimizer(task, tensor_count=1 if has_sums else 2)
    require(spy.called, "fell back to another executor")
    return points


def run_fused(task):
    with use_temporary_kernel_cache():
        return run_fused_backend(task, cpu_kernel)


def run_foreach(task):
    return run_fused_backend(task, foreach)


def run_triton(task):
    with interpret_kernels():
        return run_fused_backend(task, triton_kernel)


# Sweep backends


def run_sweep(task, run_job, repeat_count=1, device="cpu"):
    """Sweep with `run_job(job)` in place of the automatic choice of backend."""
    settings = task.case.settings
    options = {settings.swept_option: list(settings.swept_values) * repeat_count}
    arguments = task.sweep_problem, None, STEP_COUNT, NOISE_SEED, task.schedule
    with mock.patch.object(runs, "_run_job", lambda job, _: run_job(job)):
        try:
            sweep = task.algorithm.sweep(*arguments, paths=True, device=device, **options)
        except UnsupportedRuleError as error:
            raise DeclinedError(str(error)) from error
    return sweep.paths[:, 1:]


def run_python_sweep(task):
    return run_sweep(task, python.run_job)


def run_batched_sweep(task):
    """`device` only makes the sweep group runs as it does for a GPU; the tensors are on the CPU."""
    return run_sweep(task, lambda job: gpu.run_job(job, "cpu"), device="cuda")


def run_numba_sweep(task):
    """17 runs for each option value cover both the vectorized loop and its remainder."""
    with use_temporary_kernel_cache():
        return run_sweep(task, numba.run_job, repeat_count=17)


def run_optimizer_sweep(task):
    return run_sweep(task, torch_optimizer.run_job)


# JavaScript

NODE_REQUEST_LOOP = """
for await (const line of (await import("node:readline")).createInterface(process.stdin)) {
  const [state, rule, options] = JSON.parse(line);
  try {
    const { error, path } = simulate(state, rule, options);
    console.log(JSON.stringify([error, [...path]]));
  } catch (error) {
    console.log(JSON.stringify([String(error), []]));
  }
}
"""


@cache
def start_node():
    """Start one Node.js process that answers each line of its standard input with one line."""
    directory = TemporaryDirectory()
    script = Path(directory.name) / "engine.mjs"
    script.write_text(bundle_script("engine") + NODE_REQUEST_LOOP, "utf-8")
    process = subprocess.Popen(
        [find_program("node"), script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    atexit.register(directory.cleanup)
    atexit.register(process.communicate)
    return process


def describe_figure(task, algorithm):
    """Return the figure's state. For speed, it omits the listings and the unused shape."""
    with (
        mock.patch.object(description, "PARAMETER_SHAPES", [task.problem.start.shape]),
        mock.patch.object(description, "_describe_listing", lambda _: []),
        mock.patch.object(description, "_describe_inputs", lambda *_: []),
    ):
        return build_figure_state(
            task.sweep_problem, {"": algorithm}, STEP_COUNT, NOISE_SEED, task.schedule
        )


def simulate_in_node(state, options):
    process, (rule,) = start_node(), state["rules"].values()
    request = [state, rule, state["runs"][0]["options"] | {k: float(v) for k, v in options.items()}]
    print(json.dumps(request), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def run_javascript(task):
    """Describe the rule at its defaults and change the option, as a slider does."""
    settings, trajectories = task.case.settings, []
    state = describe_figure(task, task.algorithm)
    for value in settings.swept_values:
        options = {settings.swept_option: value}
        message, points = simulate_in_node(state, options)
        if (
            message == "this combination of options is supported only in Python"
        ):  # the description lacks this branch
            state = describe_figure(task, task.algorithm.with_options(**options))
            message, points = simulate_in_node(state, options)
        if message:
            require("supported only in Python" not in message, message)
            raise RuntimeError(message)
        trajectories.append(np.array(points, float).reshape(-1, *task.problem.start.shape)[1:])
    return np.array(trajectories)


# LaTeX


def run_latex(task):
    """Interpret the listing, which has no schedule, once for each number of steps."""
    problem = task.problem
    listings = latex_reader.parse_listings(task.algorithm.pseudocode("algpseudocode"))
    listing = listings[0 if task.case.settings.matrix else -1]

    def evaluate_oracle(key, points):
        if key[0] == "f":
            return problem.compute_loss(points[0], key[-1])
        return [problem.compute_gradient(points[0], key[-1])]

    step_counts = range(1, STEP_COUNT + 1)
    return np.array([[listing.run([problem.start], n, evaluate_oracle)[0] for n in step_counts]])


BACKENDS = {
    "single_tensor": run_single_tensor,
    "coroutine": run_coroutine,
    "split_coroutine": run_split_coroutine,
    "sparse": run_sparse,
    "fused": run_fused,
    "foreach": run_foreach,
    "triton": run_triton,
    "python_sweep": run_python_sweep,
    "batched_sweep": run_batched_sweep,
    "numba_sweep": run_numba_sweep,
    "optimizer_sweep": run_optimizer_sweep,
    "javascript": run_javascript,
    "latex": run_latex,
}
