"""Rules that call a closure or estimate the Hessian's diagonal."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import optim_ref
from tests.support.problem import make_parameters
from tests.training.helpers import (
    PROBLEM,
    SHAPES,
    assert_identical,
    make_closure,
    make_model,
    take_snapshot,
)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("storm", r"STORM takes more than one gradient(.|\n)*optimizer.step\(closure\)"),
        ("sam", "pass a closure"),
        ("lbfgs", "pass a closure"),
        ("svrg", "pass a closure"),
        ("sophia", "curvature=optim_ref.hutchinson"),
    ],
)
def test_missing_closure_raises_without_side_effects(name, message):
    optimizer = optim_ref.get(name).optimizer(make_parameters(SHAPES))
    PROBLEM.step(optimizer, 1)
    before = take_snapshot(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.step()
    assert_identical(take_snapshot(optimizer), before)


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("name", ["storm", "sam", "lbfgs"])
def test_exception_in_second_closure_call_rolls_back_the_step(name, error_type):
    params = make_parameters(SHAPES)
    optimizer = optim_ref.get(name).optimizer(params)
    PROBLEM.step(optimizer, 1)
    before = take_snapshot(optimizer)
    call_count = 0

    def closure():
        nonlocal call_count
        call_count += 1
        if call_count == 2:
            raise error_type
        return PROBLEM.closure(params, 2)()

    with pytest.raises(error_type):
        optimizer.step(closure)
    assert_identical(take_snapshot(optimizer), before)


def test_second_gradient_reuses_dropout_mask_and_has_no_side_effects():
    def train_model(algorithm):
        model = make_model().double()
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
        optimizer = algorithm.optimizer(model.parameters())
        losses = [optimizer.step(make_closure(model, optimizer)) for _ in range(3)]
        gradients = [p.grad for p in model.parameters()]
        return model.state_dict(), losses, gradients, torch.rand(1)

    expected = train_model(optim_ref.get("sgd"))
    actual = train_model(optim_ref.get("sam", rho=1e-30))
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("name", "expected_count"), [("adam", 5), ("storm", 9), ("sam", 10)])
def test_closure_call_count_is_minimal(name, expected_count):
    params = make_parameters(SHAPES)
    optimizer = optim_ref.get(name).optimizer(params)
    closures = [mock.Mock(wraps=PROBLEM.closure(params, t)) for t in range(1, 6)]
    for closure in closures:
        optimizer.step(closure)
    assert sum(closure.call_count for closure in closures) == expected_count


def test_hessian_diagonal_estimators_are_unbiased():
    torch.manual_seed(0)
    model, inputs, labels = nn.Linear(3, 4, bias=False), torch.randn(8, 3), torch.arange(8) % 4
    compute_hessian = torch.func.hessian(lambda weight: cross_entropy(inputs @ weight.T, labels))
    expected = compute_hessian(model.weight.detach()).reshape(12, 12).diagonal().view(4, 3)
    sample_count = 1500
    for estimator in (
        optim_ref.hutchinson(lambda: cross_entropy(model(inputs), labels)),
        optim_ref.gauss_newton(lambda: model(inputs)),
    ):
        samples = torch.stack([estimator([model.weight])[0] for _ in range(sample_count)])
        standard_error = samples.std(0) / sample_count**0.5
        assert ((samples.mean(0) - expected).abs() < 4 * standard_error).all()
