"""A dialect accepts the values that its framework accepts, and computes the same steps."""

import json
import math
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import optim_ref
from optim_ref.verify.gradient_sequences import (
    compute_relative_errors,
    run_sequence,
    select_sequences,
)
from optim_ref.verify.option_mapping import get_numeric_options
from tests.reference_implementations import domains
from tests.reference_implementations.libraries import force_float64
from tests.support.settings import try_configuration

TORCH_DIALECTS = [name for name in optim_ref.names() if re.fullmatch(r"torch\.\w+", name)]
EXECUTION_FLAGS = {"foreach", "fused", "capturable", "differentiable"}


def assert_same_result(name, options, sequence, expected, tolerance):
    """Assert that the dialect accepts `options`, and ends at `expected` if that is finite."""
    algorithm = optim_ref.get(name, **options)
    if np.isfinite(expected).all():
        actual = run_sequence(algorithm.optimizer, sequence)[-1]
        error = compute_relative_errors(expected[None], actual[None], sequence).max()
        assert error <= tolerance, algorithm


@pytest.mark.parametrize("name", domains.RECORDED_DIALECTS)
def test_dialect_matches_recorded_framework_on_every_probe(name):
    probes = domains.load_probes(name)
    assert any(np.isfinite(expected).all() for _, expected in probes)
    for options, expected in probes:
        case = domains.make_case(name, options)
        assert_same_result(name, options, case.stream, expected, case.tolerance)


@pytest.mark.parametrize("name", domains.RECORDED_DIALECTS)
def test_recording_covers_every_numeric_option(name):
    recorded = {option for options, _ in domains.load_probes(name) for option in options}
    assert {option for option, _ in get_numeric_options(name)} <= recorded


@pytest.mark.parametrize("name", TORCH_DIALECTS)
def test_dialect_matches_installed_torch_on_every_probe(name):
    constructor = getattr(torch.optim, name.removeprefix("torch."))
    convex = select_sequences(optim_ref.get(name))[0].truncate(2 if name == "torch.LBFGS" else 5)
    compared_count = 0
    for options in domains.generate_probes(name):
        options = {key: options[key] for key in options.keys() - EXECUTION_FLAGS}
        # A line search needs an optimum, so the quadratic that is maximised is concave
        sequence = (
            replace(convex, curvature=-convex.curvature) if options.get("maximize") else convex
        )
        try:
            with force_float64():
                trajectory = run_sequence(partial(constructor, **options), sequence, closure=True)
        except (ArithmeticError, IndexError, TypeError, UnboundLocalError, ValueError):
            continue
        if torch.__version__ < "2.16" and not try_configuration(name, options):
            continue  # older versions validate less
        assert_same_result(name, options, sequence, trajectory[-1], 1e-8)
        compared_count += 1
    assert compared_count >= len(get_numeric_options(name))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("torch.Adam@1.2", {"weight_decay": -0.1}),
        ("paddle.SGD@2017", {"learning_rate": -0.1, "momentum": -0.5, "decay": -0.1}),
        ("paddle.Adadelta@2017", {"rho": 1.5}),
        ("caffe2.Adagrad", {"lr": -0.1, "decay": 1.5, "weight_decay": -0.1}),
        ("caffe2.Adam", {"beta1": 1.5}),
        ("caffe2.Storm", {"momentum": -1.0}),
    ],
)
def test_unvalidated_options_of_old_frameworks_accept_any_number(name, options):
    assert optim_ref.get(name, **options).chosen == options


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("torch.Adam", {"lr": -0.1}, "lr must be a number in [0, inf)"),
        ("torch.Muon", {"momentum": -0.1}, "momentum must be a number in [0, inf)"),
        ("keras.RMSprop", {"rho": 1.5}, "rho must be a number in [0, 1]"),
        ("paddle.Adam", {"beta1": 1.0}, "beta1 must be a number in [0, 1)"),
        ("optax.adam", {"b1": math.inf}, "b1 must be a number in (-inf, inf)"),
        ("optax.radam", {"threshold": math.nan}, "threshold must be a number in [-inf, inf]"),
        ("optax.muon", {"ns_steps": 2.5}, "ns_steps must be an integer"),
        ("radam", {"rho_min": 3.0}, "rho_min must be a number in [4, inf)"),
    ],
)
def test_value_outside_the_domain_is_rejected(name, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        optim_ref.get(name, **options)


def test_optax_radam_gives_nan_where_its_rectifier_is_undefined():
    """The length of the average is 3.9975 at step 4, which makes the rectifier imaginary."""
    algorithm = optim_ref.get("optax.radam", threshold=3.0)
    trajectory = run_sequence(algorithm.optimizer, select_sequences(algorithm)[0].truncate(4))
    assert np.isfinite(trajectory[:3]).all() and np.isnan(trajectory[3]).all()


def test_tensors_and_arrays_are_converted_to_builtin_values():
    options = {"lr": torch.tensor([0.5]), "betas": np.array([0.5, 0.75]), "amsgrad": np.True_}
    user_options = optim_ref.get("torch.Adam", **options).chosen
    assert json.dumps(user_options) == '{"lr": 0.5, "betas": [0.5, 0.75], "amsgrad": true}'


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("optax.radam", {"threshold": 2.0, "b2": 0.5}),
        ("optax.sgd", {"learning_rate": 0.01, "momentum": -0.5}),
        ("keras.SGD", {"clipnorm": -1.0}),
        ("torch.Rprop", {"step_sizes": (0.0, math.inf)}),
        ("torch.LBFGS", {"maximize": True, "lr": 0.01, "max_iter": 2}),
    ],
)
def test_sweep_backend_agrees_with_the_optimizer(name, options):
    algorithm = optim_ref.get(name, **options)
    expected = algorithm.trajectory(lambda p: p[0] ** 2 + 3 * p[1] ** 2, [1.0, 0.5], steps=8)
    actual = algorithm.trajectory("x^2 + 3 y^2", [1.0, 0.5], steps=8)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_infinite_option_prints_as_the_infinity_symbol():
    algorithm = optim_ref.get("keras.SGD", clipvalue=float("inf"))
    assert "= ∞" in algorithm.pseudocode("text")
    assert r"= \infty" in algorithm.pseudocode("algpseudocode")
