"""Run a job in plain Python, one run at a time: no compilation, and support for histories."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from optim_ref.compiler.python_codegen import ScalarGenerator
from optim_ref.compiler.scalar_driver import build_run_function
from optim_ref.language import functions
from optim_ref.sweeps.job import CodeSignature, Job
from optim_ref.sweeps.scalar_library import get_math_functions, get_runtime_sources


@lru_cache(256)
def _compile_run_function(signature: CodeSignature) -> Callable[..., None]:
    program, bindings = signature.lower_rule(), signature.build_option_bindings()
    function = build_run_function(program, bindings, signature.option_names, signature.shape)
    source = ScalarGenerator(called_names=("divide",)).generate_function(function)
    scope: dict[str, Any] = get_math_functions(np) | {
        "divide": functions.divide,
        "real": signature.dtype.type,
        "float": np.float64,
        "inf": np.inf,
        "machine_epsilon": float(np.finfo(signature.dtype).eps),
    }
    exec("\n".join([*get_runtime_sources().values(), *signature.formula_sources, source]), scope)
    return scope[function.name]


def run_job(job: Job) -> np.ndarray:
    run_steps, points = _compile_run_function(job.signature), job.allocate_points()
    factors, dtype = job.compute_factors(), job.starts.dtype
    coefficients = list(np.array(job.problem.loss.coefficients, dtype))
    path = np.empty((job.step_count + 1, job.starts.shape[1]), dtype)
    for index, (start, seed) in enumerate(zip(job.starts, job.seeds.tolist(), strict=True)):
        options = [np.float64(x[index] if np.ndim(x) else x) for x in job.options.values()]
        path[0] = start
        with np.errstate(all="ignore"):
            run_steps(path.ravel(), options, coefficients, job.problem.noise, seed, factors, -1)
        points[index] = path[-points.shape[1] :]
    return points
