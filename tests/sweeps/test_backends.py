"""The Python, numba, batched torch and JavaScript backends match the torch optimizer."""

import runpy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import optim_ref
from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.jit import kernel_cache
from optim_ref.live.bundle import build_figure_state
from optim_ref.live.description import describe_algorithm, get_editable_source
from optim_ref.live.editor import load_edited_rule
from optim_ref.sweeps import problems, runs
from optim_ref.sweeps.backends import gpu, numba, python, torch_optimizer
from tests.support.settings import get_large_configuration
from tests.support.tools import call_in_node

STEP_COUNT, SEED = 50, 3
RUN_COUNT = 17  # fills the vector registers, and leaves one run for the remainder loop
VECTOR_PROBLEM = problems.Problem("x^2 + 2 (y - x/2)^2 + cos(x) / 2", (-1.8, 0.8), noise=0.3)
MATRIX_PROBLEM = replace(VECTOR_PROBLEM, start=((-1.8, -0.4), (0.3, -0.9)))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
NAMES_WITHOUT_HISTORY = [name for name in optim_ref.names() if "bfgs" not in name.lower()]


def get_cases(name):
    """Return (algorithm, problem): defaults and large options on a matrix, defaults on a vector."""
    default, large = optim_ref.get(name), get_large_configuration(name)
    if name == "torch.LBFGS":
        # With noise, rounding decides which tolerance ends a step; its line search is recursive
        return [(default, VECTOR_PROBLEM.noisy(0)), (default, MATRIX_PROBLEM.noisy(0))]
    if name == "polar_express":
        # Until it converges, its iteration is so steep that a run amplifies rounding errors
        default, large = (x.with_options(iterations=9) for x in (default, large))
    cases = [(default, MATRIX_PROBLEM), (large, MATRIX_PROBLEM), (default, VECTOR_PROBLEM)]
    return cases[: 1 + len(default.variant.matrix_cases)]


@cache
def compute_references(name):
    """Return (algorithm, problem, the torch optimizer's trajectory) for each case of `name`."""
    progress = (np.arange(STEP_COUNT) + 0.5) / STEP_COUNT
    lr_factors = problems.schedule("cosine")(progress, 0).tolist()
    references = []
    for algorithm, problem in get_cases(name):
        trajectory = torch_optimizer.compute_path(
            algorithm, problem, np.array(problem.start), SEED, lr_factors
        )
        references.append((algorithm, problem, trajectory))
    return references


def assert_trajectory_close(actual, expected):
    assert np.ptp(expected, axis=0).max() > 0
    tolerance = 1e-9 * max(1, abs(expected).max())
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=0, atol=tolerance)


def force_backend(run_job, monkeypatch):
    monkeypatch.setattr(runs, "_run_job", lambda job, _: run_job(job))


def sweep_trajectories(algorithm, problem):
    seeds = [SEED] * RUN_COUNT
    return algorithm.sweep(problem, None, STEP_COUNT, seeds, "cosine", paths=True).paths


@pytest.mark.slow
@pytest.mark.parametrize("name", optim_ref.names())
def test_python_backend(name, monkeypatch):
    force_backend(python.run_job, monkeypatch)
    for algorithm, problem, expected in compute_references(name):
        actual = algorithm.trajectory(problem, None, STEP_COUNT, SEED, "cosine")
        assert_trajectory_close(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES_WITHOUT_HISTORY)
def test_numba_backend(name, monkeypatch, tmp_path):
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda *_, **__: tmp_path)
    force_backend(numba.run_job, monkeypatch)
    for algorithm, problem, expected in compute_references(name)[1:]:
        trajectories = sweep_trajectories(algorithm, problem)
        assert_trajectory_close(trajectories[0], expected)  # the vectorized loop
        assert_trajectory_close(trajectories[-1], expected)  # the remainder loop


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES_WITHOUT_HISTORY)
def test_batched_torch_backend(name, device, monkeypatch):
    algorithm, problem, expected = compute_references(name)[1]
    force_backend(lambda job: gpu.run_job(job, device), monkeypatch)
    assert_trajectory_close(sweep_trajectories(algorithm, problem)[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_batched_torch_backend(device, monkeypatch):
    algorithm, problem, expected = compute_references("radam")[2]
    monkeypatch.setattr(gpu, "MIN_COMPILED_STEPS", 0)
    force_backend(lambda job: gpu.run_job(job, device), monkeypatch)
    assert_trajectory_close(sweep_trajectories(algorithm, problem)[0], expected)


@pytest.mark.slow
def test_javascript_backend():
    """The figures use the default options' description, so this also tests its case selection."""
    figures, expected_trajectories = [], []
    for name in optim_ref.names():
        rule = describe_algorithm(optim_ref.get(name))
        for algorithm, problem, expected in compute_references(name):
            state = build_figure_state(problem, {"": algorithm}, STEP_COUNT, SEED, "cosine")
            figures.append([state, next(iter(state.get("rules", {"": rule}).values()))])
            expected_trajectories.append(expected)
    simulate_figures = """(figures) => figures.map(([state, rule]) => {
        const result = simulate(state, rule, state.runs[0].options, 2);
        return [result.error, [...result.path], result.traceRecords.length];
    })"""
    results = call_in_node("engine", simulate_figures, figures)
    for (state, _), result, expected in zip(figures, results, expected_trajectories, strict=True):
        error, trajectory, record_count = result
        assert not error and record_count, (state["runs"], error)
        assert_trajectory_close(np.array(trajectory, float), expected)


@pytest.mark.parametrize("name", optim_ref.names())
def test_editable_source_defines_the_same_rule(name, tmp_path):
    algorithm = optim_ref.get(name)
    source = get_editable_source(algorithm)
    assert '"error"' not in load_edited_rule(source)[:12]
    path = tmp_path / "rule.py"
    path.write_text(source, "utf-8")
    *_, edited = (
        value for value in runpy.run_path(path).values() if type(value) is type(algorithm)
    )
    _, problem = get_cases(name)[-1]
    actual = edited.trajectory(problem, steps=9)
    assert np.array_equal(actual, algorithm.trajectory(problem, steps=9))


def test_rule_that_cannot_be_lowered_falls_back_to_the_optimizer(monkeypatch):
    algorithm = optim_ref.get("torch.LBFGS", line_search_fn="strong_wolfe")
    result = algorithm.sweep("rosenbrock", [(-1.5, 2), (0, 0)], 5, lr=[[1], [0.5]])
    np.testing.assert_allclose(result.final, np.ones((2, 2, 2)), atol=1e-3)
    force_backend(python.run_job, monkeypatch)
    with pytest.raises(UnsupportedRuleError, match="calls itself"):
        sweep_trajectories(algorithm, VECTOR_PROBLEM)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adam", "schedule_free", "storm", "torch.NAdam"])
def test_float32_kernel_is_close_to_float64(name, monkeypatch):
    algorithm, problem, expected = compute_references(name)[0]
    monkeypatch.setattr(runs, "MIN_KERNEL_STEPS", 0)
    seeds = [SEED] * RUN_COUNT
    result = algorithm.sweep(problem, None, STEP_COUNT, seeds, "cosine", dtype="float32")
    np.testing.assert_allclose(result.final[0], expected[-1], atol=STEP_COUNT * 2**-22)
