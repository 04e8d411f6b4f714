"""Adafactor in float32, where the product of a row's and a column's second moment underflows."""

import pytest
import torch

import optim_ref
from tests.algorithms.classifier import make_classification_problem, train_classifier

VARIANTS = [
    ("adafactor", {}),
    ("keras.Adafactor", {}),
    ("optax.adafactor", {"learning_rate": 0.01, "min_dim_size_to_factor": 2}),
    ("torch.Adafactor", {"eps": (1e-30, 1e-3)}),
]


def run_steps(algorithm, gradients, dtype):
    weights = torch.linspace(-1, 1, gradients[0].numel(), dtype=dtype).view_as(gradients[0])
    optimizer = algorithm.optimizer([weights])
    for gradient in gradients:
        weights.grad = gradient.to(dtype)
        optimizer.step()
    return weights


@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1.0, 1e6])  # squares are normal floats
@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_float32_matches_float64_with_dead_units(name, options, scale):
    gradients = scale * torch.randn(5, 6, 4, generator=torch.Generator().manual_seed(0))
    gradients[:, 2], gradients[:, :, 1] = 0, 0  # a dead output unit, and a dead input unit
    algorithm = optim_ref.get(name, **options)
    expected = run_steps(algorithm, gradients, torch.float64)
    torch.testing.assert_close(run_steps(algorithm, gradients, torch.float32), expected.float())


def test_nan_gradient_propagates():
    gradients = torch.full((1, 3, 3), torch.nan)
    assert run_steps(optim_ref.get("adafactor"), gradients, torch.float32).isnan().all()


@pytest.mark.parametrize("name", ["adafactor", "keras.Adafactor"])
def test_step_is_finite_on_a_relu_mlp(name):
    model, inputs, targets = make_classification_problem(width=64)
    optimizer = optim_ref.get(name).optimizer(model.parameters())
    train_classifier(model, optimizer, inputs[:8], targets[:8], 1)
    is_zero = model[2].weight.grad == 0
    assert is_zero.all(0).any() and is_zero.all(1).any()  # inactive units on both sides
    assert all(param.isfinite().all() for param in model.parameters())
