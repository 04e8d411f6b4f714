"""The values of `landscape` match the per-point reference loop, for every kind of model."""

import copy
import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout, mse_loss

import optim_ref
from tests.landscapes.cases import (
    MODEL_CASES,
    build_custom_model_and_data,
    build_model_and_data,
    sample_vectors,
)
from tests.landscapes.helpers import DEVICES
from tests.support.landscape_models import build_mlp
from tests.support.landscape_reference import compute_reference_losses


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("vary_all_parameters", [False, True])
@pytest.mark.parametrize("name", MODEL_CASES)
def test_losses_match_reference_loop(name, vary_all_parameters, device, caplog):
    model, data = build_model_and_data(name)
    directions = None
    if vary_all_parameters:
        directions = [
            {key: torch.randn_like(p) / 5 for key, p in model.named_parameters()} for _ in range(2)
        ]
    with caplog.at_level(logging.INFO):
        surface = optim_ref.landscape(
            model, cross_entropy, data, 5, directions=directions, device=device
        )
    expected = compute_reference_losses(model, data, surface.directions, surface.x, len(data[0]))
    np.testing.assert_allclose(surface.loss, expected, rtol=1e-4)
    assert np.ptp(expected) > 1e-3
    assert ("one point at a time" not in caplog.text) == MODEL_CASES[name].is_traceable


def test_default_plane_is_centred_filter_normalised_and_seeded():
    model, data = build_model_and_data()
    surface = optim_ref.landscape(model, cross_entropy, data, 7, span=0.3)
    assert surface.x[3] == 0 and surface.x[-1] == pytest.approx(0.3)
    assert surface.loss[3, 3] == pytest.approx(cross_entropy(model(data[0]), data[1]).item(), 1e-5)
    for direction in surface.directions:
        torch.testing.assert_close(direction["0.weight"].norm(dim=1), model[0].weight.norm(dim=1))
        assert not direction["0.bias"].any()
    same_seed = optim_ref.landscape(model, cross_entropy, data, 7, span=0.3, seed=0)
    other_seed = optim_ref.landscape(model, cross_entropy, data, 7, span=0.3, seed=1)
    assert np.array_equal(surface.loss, same_seed.loss)
    assert not np.allclose(surface.loss, other_seed.loss)


def test_rows_index_y_and_explicit_directions_are_not_rescaled():
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    directions = {"weight": torch.tensor([[1.0, 0]])}, {"weight": torch.tensor([[0, 3.0]])}
    data = torch.eye(2), torch.zeros(2, 1)
    surface = optim_ref.landscape(model, mse_loss, data, 6, ((0, 1), (-4, 2)), directions)
    expected = (surface.x**2 + 9 * surface.y[:, None] ** 2) / 2
    np.testing.assert_allclose(surface.loss, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda output, y: cross_entropy(output, y).sqrt() * y.float().std(),
        lambda output, y: cross_entropy(output, torch.where(y.cumsum(0) < 3000, -100, y)),
    ],
)
def test_loss_that_is_not_a_per_example_mean_is_not_rebatched(loss):
    model, x, y = build_mlp(6, 600, 10), sample_vectors(3000), torch.arange(3000) // 300
    surface = optim_ref.landscape(model, loss, (x, y), 5)
    assert surface.loss[2, 2] == pytest.approx(loss(model(x), y).item(), rel=1e-5)


def test_batch_level_clamp_is_applied_when_inactive_at_probe_points():
    model, x, y = build_mlp(6, 600, 10), sample_vectors(3000), torch.arange(3000) // 300
    limit = cross_entropy(model(x), y).item() + 1

    def compute_clamped_loss(output, targets):
        return cross_entropy(output, targets).clamp(max=limit)

    clamped = optim_ref.landscape(model, compute_clamped_loss, (x, y), 7, 2)
    unclamped = optim_ref.landscape(model, cross_entropy, (x, y), 7, 2)
    assert (unclamped.loss > limit).any()
    np.testing.assert_allclose(clamped.loss, unclamped.loss.clip(max=limit), rtol=1e-5)


def test_penalty_that_references_a_parameter_reads_each_points_weights():
    model, data = build_model_and_data()
    weight = model[0].weight
    surface = optim_ref.landscape(model, lambda *_: weight.square().sum(), data, 5)
    perturbed_weight = weight + surface.directions[0]["0.weight"]
    assert surface.loss[2, 4] == pytest.approx(perturbed_weight.square().sum().item(), rel=1e-5)


def test_stochastic_model_uses_same_random_numbers_at_every_point():
    model, data = build_custom_model_and_data(lambda m, x: m.b(dropout(m.a(x), training=True)))
    surface = optim_ref.landscape(model, cross_entropy, data, 5, span=1e-6)
    assert np.ptp(surface.loss) < 1e-5


def test_nan_activation_propagates_through_relu():
    """oneDNN's fused ReLU would turn it into 0, and give a finite loss."""
    model, data = build_custom_model_and_data(
        lambda m, x: m.c(m.b((m.a.bias[0] + 0.7).sqrt() * m.a(x).softmax(1)).relu())
    )
    model.a, model.b, model.c = nn.Linear(6, 6), nn.Linear(6, 2000), nn.Linear(2000, 10)
    nn.init.zeros_(model.a.bias)
    directions = {"a.bias": torch.ones(6)}, {"b.weight": torch.ones(2000, 6)}
    surface = optim_ref.landscape(model, cross_entropy, data, 5, directions=directions)
    assert np.isnan(surface.loss[:, 0]).all() and np.isfinite(surface.loss[:, 1:]).all()


@pytest.mark.parametrize("name", ["mlp", "resnet", "branch"])
def test_metrics_and_loss_match_perturbed_model(name):
    def compute_accuracy(output, targets):
        return (output.argmax(1) == targets).float().mean()

    model, (x, y) = build_model_and_data(name)
    metrics = {"accuracy": compute_accuracy}
    surface = optim_ref.landscape(model, cross_entropy, (x, y), 5, metrics=metrics)
    perturbed = copy.deepcopy(model).eval()
    for key, param in perturbed.named_parameters():
        param.data += surface.directions[0][key] - surface.directions[1][key] / 2
    assert surface.metrics["accuracy"][1, 4] == pytest.approx(compute_accuracy(perturbed(x), y))
    assert surface.loss[1, 4] == pytest.approx(cross_entropy(perturbed(x), y).item(), 1e-5)
