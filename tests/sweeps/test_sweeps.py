"""The behaviour of `Algorithm.sweep` that is the same in every backend."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import stats

import optim_ref
from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.jit import kernel_cache
from optim_ref.sweeps import runs
from optim_ref.sweeps.problems import PROBLEMS, SCHEDULES, Problem, quadratic, schedule
from optim_ref.sweeps.scalar_runtime import draw_normal_pair

ADAM, SGD = optim_ref.get("adam", lr=0.05), optim_ref.get("sgd")


@pytest.fixture(params=["plain", "kernel"])
def backend(request, monkeypatch):
    monkeypatch.setattr(runs, "MIN_KERNEL_STEPS", 0 if request.param == "kernel" else np.inf)


def test_starts_seeds_and_options_broadcast(backend):
    starts, betas, seeds = np.array([[[(-1, 2)]], [[(0.5, 0)]]]), [[0.5], [0.9], [0.99]], [0, 7]
    problem = PROBLEMS["himmelblau"].noisy(2)
    result = ADAM.sweep(problem, starts, 30, seeds, paths=True, beta1=betas)
    assert result.paths.shape == (2, 3, 2, 31, 2) and result.loss.shape == (2, 3, 2)
    for i, j, k in np.ndindex(result.loss.shape):
        algorithm = optim_ref.get(ADAM, beta1=betas[j][0])
        path = algorithm.trajectory(
            Problem(problem.loss.__call__, noise=2), starts[i, 0, 0], 30, seeds[k]
        )
        np.testing.assert_allclose(result.paths[i, j, k], path, atol=1e-9)
        assert result.loss[i, j, k] == pytest.approx(problem.loss(*path[-1]))
    assert np.array_equal(result.final, result.paths[..., -1, :])


def test_option_that_selects_a_branch_can_be_swept(backend):
    """torch.SGD ignores `dampening` if and only if `momentum` is 0."""
    momenta, dialect = [0.5, 0, 1e-9, 0], optim_ref.get("torch.SGD", lr=0.01, dampening=0.5)
    actual = dialect.sweep("quadratic", steps=20, momentum=momenta).final
    expected = [
        optim_ref.get(dialect, momentum=m).trajectory("quadratic", steps=20)[-1] for m in momenta
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert abs(actual[1] - actual[2]).max() > 0.01


def test_tuple_element_can_be_swept(backend):
    result = optim_ref.get("torch.Adam").sweep("beale", steps=20, betas=([0.1, 0.8], 0.9))
    expected = optim_ref.get(ADAM, lr=1e-3, beta1=0.8, beta2=0.9).trajectory("beale", steps=20)
    assert result.final[1] == pytest.approx(expected[-1])


def test_integer_option_can_be_swept(backend):
    result = optim_ref.get("muon").sweep("matrix", steps=9, iterations=[1, 4])
    expected = optim_ref.get("muon", iterations=4).trajectory("matrix", steps=9)
    assert result.final[1] == pytest.approx(expected[-1])


def test_diverged_run_is_flagged_and_does_not_affect_others(backend):
    learning_rates = np.linspace(0.005, 0.195, 20)
    result = SGD.sweep(quadratic(25), steps=1000, lr=learning_rates)
    assert np.array_equal(result.diverged, learning_rates > 2 / 25)
    assert np.isinf(result.loss[8:]).all()
    assert np.array_equal(
        result.final[:8], SGD.sweep(quadratic(25), steps=1000, lr=learning_rates[:8]).final
    )


def test_float32_result_keeps_dtype_and_is_close_to_float64():
    starts = np.random.default_rng(0).uniform(-1, 1, (1100, 2))
    single, double = (
        ADAM.sweep("quadratic", starts, 20, dtype=dtype) for dtype in ("float32", "float64")
    )
    assert single.final.dtype == single.loss.dtype == np.float32
    assert 0 < abs(single.final - double.final).max() < 1e-4
    assert double.final[-1] == pytest.approx(ADAM.trajectory("quadratic", starts[-1], 20)[-1], 1e-9)


def test_long_trajectory_is_continuous_across_chunks(backend):
    paths = optim_ref.get("sgd", lr=1e-3).sweep("x", (0, 0), 5000, schedule="x", paths=True).paths
    np.testing.assert_allclose(paths[:, 0], -1e-3 * np.arange(5001) ** 2 / 1e4, atol=1e-12)


@pytest.mark.parametrize("steps", [30, 2100])
@pytest.mark.parametrize("sweep_lr", [False, True])
def test_strided_inputs_match_single_runs_at_block_boundaries(steps, sweep_lr):
    rule, problem = optim_ref.get("schedule_free"), quadratic().noisy(0.1)
    starts = np.asfortranarray(np.random.default_rng(0).normal(size=(2100, 2)))[::-1]
    seeds = np.arange(4200, dtype=np.int16)[::2]
    learning_rates = np.linspace(0.01, 0.02, 4200)[::2] if sweep_lr else np.full(2100, 0.01)
    final_points = rule.sweep(
        problem, starts, steps, seeds, lr=learning_rates if sweep_lr else 0.01
    ).final
    for i in (0, 511, 512, 1535, 1536, 2099):
        expected = rule.with_options(lr=learning_rates[i]).trajectory(
            problem, starts[i], steps, seeds[i]
        )
        np.testing.assert_allclose(final_points[i], expected[-1], atol=1e-12)


def test_changing_numeric_values_does_not_recompile():
    ADAM.sweep(quadratic(25, 20).noisy(1), steps=50, lr=[0.1] * 700)
    compile_count = kernel_cache.load_kernel.cache_info().misses
    problem = quadratic(3.5, 20).noisy(0.1)
    ADAM.sweep(problem, steps=70, lr=[1] * 700, beta1=0, eps=0, seed=9, schedule="cosine")
    assert kernel_cache.load_kernel.cache_info().misses == compile_count


def test_peak_memory_is_independent_of_step_count():
    def measure_peak_memory(steps):
        tracemalloc.start()
        SGD.sweep("quadratic", np.ones((500, 2)), steps, lr=1e-9)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(100)  # loads the kernel
    assert measure_peak_memory(10**6) < 1.1 * measure_peak_memory(10**5)


@pytest.mark.slow
def test_kernel_cache_is_reused_across_processes_unless_corrupt(tmp_path, monkeypatch):
    def run_sweep_process():
        """Return the sweep's result, followed by "numba" or "torch" if it imported them."""
        code = "import sys, optim_ref; runs = optim_ref.get('lion').sweep('x^4', steps=30000);"
        code += "print(runs.final[0], *{'numba', 'torch'} & {*sys.modules})"
        return subprocess.check_output([sys.executable, "-c", code], text=True).split()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result, *imported_modules = run_sweep_process()
    assert imported_modules == ["numba"]
    assert run_sweep_process() == [result]

    (cache_file,) = tmp_path.glob("optim_ref/*")
    cache_file.write_bytes(cache_file.read_bytes()[:-40])
    assert run_sweep_process() == [result, "numba"]
    assert run_sweep_process() == [result]

    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_file))  # a file, so mkdir fails
    assert run_sweep_process() == [result, "numba"]


def test_kernel_that_links_to_numba_runtime_is_rejected():
    source = "from numba import cfunc\n@cfunc('int64(int64)')\ndef advance(n): return 1 // n"
    with pytest.raises(UnsupportedRuleError, match="numba's runtime"):
        kernel_cache.load_kernel(source)


def test_negative_schedule_is_rejected_for_callable_loss():
    with pytest.raises(ValueError, match="not negative"):
        SGD.trajectory(lambda x: x.sum(), [0.0], 4, schedule="x - 0.5")


def test_noise_is_gaussian_and_independent():
    seeds, steps = np.meshgrid(np.arange(200), np.arange(1, 201))
    samples = np.array([np.vectorize(draw_normal_pair)(seeds, steps, column) for column in (0, 1)])
    assert stats.kstest(samples.ravel(), "norm").pvalue > 1e-3
    for axis in range(4):
        correlation = np.corrcoef(np.roll(samples, 1, axis).ravel(), samples.ravel())[0, 1]
        assert abs(correlation) < 4 / np.sqrt(samples.size / 2)


@pytest.mark.parametrize("name", PROBLEMS)
def test_declared_minima_are_local_minima(name):
    loss = PROBLEMS[name].loss
    for point in PROBLEMS[name].minima:
        assert abs(loss(*point)) < 1e-9 and np.hypot(*loss.gradient(*point)) < 1e-4
        assert min(loss.bends(*point)) > 0


def test_schedules_have_expected_factors():
    progress = np.array([0.05, 0.4, 0.55, 0.9])
    factors = {name: schedule(name)(progress, 0) for name in SCHEDULES}
    assert factors["step"] == pytest.approx([1, 1, 0.1, 0.01])
    assert factors["warmup_stable_decay"] == pytest.approx([0.5, 1, 1, 0.5])
    assert factors["warmup_cosine"][:3] == pytest.approx([0.5, 0.75, 0.5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problem": "rosenbrok"}, "Did you mean rosenbrock"),
        ({"problem": "x +* y"}, r"x \+\* y\n     \^"),
        ({"start": [1, 2, 3]}, r"ends in \(2,\)"),
        ({"start": [np.nan, 0]}, "finite"),
        ({"beta1": [0.5, 1.0]}, r"beta1 must be a number in \[0, 1\)"),
        ({"lr": [0.1, np.nan]}, "lr must be"),
        ({"rate": [0.1]}, "no option 'rate'"),
        ({"lr": [1, 2], "beta1": [0.1, 0.2, 0.3]}, "do not broadcast"),
        ({"lr": np.ones(10**5), "eps": np.ones((10**5, 1))}, "exceed the limit"),
        ({"steps": 10**7, "lr": np.ones(100), "paths": True}, "exceed the limit"),
        ({"steps": 2.5}, "must be an integer"),
        ({"seed": -1}, "seed must be"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"schedule": "x - 1"}, "not negative"),
        ({"schedule": "cosinus"}, "Did you mean cosine"),
        ({"device": "gpu"}, "device 'gpu' cannot be used"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        ADAM.sweep(**{"problem": "quadratic"} | arguments)


@pytest.mark.parametrize("start", [(1.0, 2.0), ((1.0, -1.0), (2.0, 0.5))])
def test_python_loss_with_a_reduction_sees_one_point_at_a_time(start):
    python_problem = Problem(lambda x, y: x**2 + 0.1 * torch.stack([x, y]).norm(), start)
    formula_problem = Problem("x^2 + 0.1 sqrt(x^2 + y^2)", start)
    sgd = optim_ref.get("sgd")
    actual, expected = (
        sgd.sweep(x, steps=5, lr=[0.1, 0.2]) for x in (python_problem, formula_problem)
    )
    np.testing.assert_allclose(actual.final, expected.final)
    np.testing.assert_allclose(actual.loss, expected.loss)


@pytest.mark.parametrize(
    ("name", "problem", "message"),
    [
        ("lbfgs", "rosenbrock", r"limit of 1e\+09 steps in total for a rule with a history"),
        ("sgd", Problem(lambda x, y: x * y), r"limit of 1e\+08 steps in total for a rule or loss"),
    ],
)
def test_slow_backends_have_lower_limits(name, problem, message):
    with pytest.raises(ValueError, match=message):
        optim_ref.get(name).sweep(problem, steps=10**5, seed=np.arange(10**6))
