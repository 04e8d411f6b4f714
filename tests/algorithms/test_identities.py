"""Checks that need no third-party library, chiefly of STORM, SVRG and L-BFGS's line search."""

from itertools import islice

import numpy as np
import pytest
import torch

import optim_ref
from optim_ref.algorithms.lbfgs import wolfe_search
from optim_ref.catalogue import papers
from optim_ref.sweeps.problems import PROBLEMS
from tests.reference_implementations.libraries import flatten_arrays
from tests.support.problem import Problem, make_initial_point, make_parameters
from tests.support.settings import get_large_configuration

SHAPES = [(4, 3), (5,)]
PROBLEM = Problem()


def compute_gradient(x, t):
    """Return the gradient on batch `t` at `x`, the flattened parameters of `SHAPES`."""
    return flatten_arrays(PROBLEM.grad(part, t) for part in np.split(x, [12]))


def test_storm_matches_transcription_of_the_paper():
    k, w, c = 0.3, 0.2, 5.0
    x = flatten_arrays(map(make_initial_point, SHAPES))
    d = compute_gradient(x, 1)
    squared_norm_sum = d @ d
    for t in range(1, 101):
        eta = k / (w + squared_norm_sum) ** (1 / 3)
        x_next, a = x - eta * d, c * eta**2
        assert a < 1  # the rule's cap on a is inactive
        g = compute_gradient(x_next, t + 1)
        squared_norm_sum += g @ g
        d, x = g + (1 - a) * (d - compute_gradient(x, t + 1)), x_next
    actual = PROBLEM.run(optim_ref.get("storm", lr=k, w=w, c=c), SHAPES, steps=100)
    assert abs(flatten_arrays(actual) - x).max() < 1e-10


def test_storm_estimate_is_exact_without_noise():
    (theta,) = make_parameters([(5,)])
    optimizer = optim_ref.get("storm", c=1).optimizer([theta])
    for _ in range(50):
        true_gradient = PROBLEM.grad(theta.detach(), 1)
        PROBLEM.step(optimizer, 1)
        torch.testing.assert_close(optimizer.state[theta]["m"], true_gradient, rtol=0, atol=1e-12)


def test_storm_error_is_independent_of_the_iterates():
    """Under additive noise n, the error follows e ← (1 - a) e + a n, for any iterates."""
    (theta,) = make_parameters([(5,)])
    optimizer = optim_ref.get("storm", c=20).optimizer([theta])
    error, a = 0, 1
    generator = torch.Generator().manual_seed(0)
    for noise in torch.randn(50, 5, dtype=torch.float64, generator=generator):
        true_gradient = PROBLEM.grad(theta.detach(), 1)
        optimizer.step(lambda n=noise: setattr(theta, "grad", PROBLEM.grad(theta.detach(), 1) + n))
        error, a = (1 - a) * error + a * noise, optimizer.state[theta]["a"]
        torch.testing.assert_close(
            optimizer.state[theta]["m"] - true_gradient, error, rtol=0, atol=1e-12
        )


def test_svrg_matches_nested_loop_transcription():
    x, batches = flatten_arrays(map(make_initial_point, SHAPES)), iter(range(1, 101))
    for _ in range(10):
        snapshot, full_gradient = x, compute_gradient(x, 0)
        for t in islice(batches, 10):
            x = x - 0.05 * (compute_gradient(x, t) - compute_gradient(snapshot, t) + full_gradient)
    actual = PROBLEM.run(optim_ref.get("svrg", lr=0.05, period=10), SHAPES, steps=100)
    assert abs(flatten_arrays(actual) - x).max() < 1e-10


def test_svrg_with_a_snapshot_at_every_step_is_gradient_descent():
    x = flatten_arrays(map(make_initial_point, SHAPES))
    for _ in range(50):
        x = x - 0.05 * compute_gradient(x, 0)
    actual = PROBLEM.run(optim_ref.get("svrg", lr=0.05, period=1), SHAPES, steps=50)
    assert abs(flatten_arrays(actual) - x).max() < 1e-12


@pytest.mark.parametrize("initial_step", [1e-5, 1.0, 300.0])
@pytest.mark.parametrize("c2", [0.9, 0.05])
@pytest.mark.parametrize("name", PROBLEMS)
def test_line_search_meets_the_strong_wolfe_conditions(name, c2, initial_step):
    def loss(x):
        return PROBLEMS[name].loss(*x)

    grad = torch.func.grad(loss)
    for x in torch.tensor(make_initial_point((4, 2))):
        u = grad(x) / grad(x).norm()
        alpha = wolfe_search(x, u, initial_step, 1e-4, c2, 40, grad, loss)
        assert loss(x - alpha * u) <= loss(x) - 1e-4 * alpha * grad(x) @ u
        assert abs(grad(x - alpha * u) @ u) <= c2 * grad(x) @ u


def test_lbfgs_converges_on_rosenbrock():
    path = optim_ref.get("lbfgs").trajectory("rosenbrock", steps=80)
    assert abs(path[50:] - 1).max() < 1e-8


@pytest.mark.parametrize("shape", [(3, 4), (5,)])
@pytest.mark.parametrize("name", [name for name in papers() if not optim_ref.get(name).inner])
def test_optimizer_matches_the_rule_run_as_a_generator(name, shape):
    algorithm, t = get_large_configuration(name), 0
    oracles = {
        "grad": lambda x: PROBLEM.grad(x, t),
        "loss": lambda x: PROBLEM.loss(x, t),
        "full_grad": lambda x: PROBLEM.grad(x, 0),
        "curvature": lambda x: PROBLEM.curvature(x, t),
    }
    code = algorithm.function.__code__
    oracle_arguments = [oracles[parameter] for parameter in code.co_varnames[1 : code.co_argcount]]
    iterates = algorithm.function(
        torch.tensor(make_initial_point(shape)), *oracle_arguments, **algorithm.options
    )
    for t in range(1, 13):  # noqa: B007
        expected = next(iterates)
    torch.testing.assert_close(PROBLEM.run(algorithm, [shape])[0], expected, rtol=1e-9, atol=1e-12)
