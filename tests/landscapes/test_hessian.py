"""Eigenvalues, trace and spectral density, against the dense Hessian of small networks."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, TensorDataset

from optim_ref import Hessian
from optim_ref.landscapes import windows
from tests.landscapes.cases import build_model_and_data
from tests.landscapes.helpers import DEVICES, flatten_tensors
from tests.support.landscape_models import build_mlp


def build_float64_model_and_data():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)).double()
    return model, (torch.randn(50, 4).double(), torch.randint(3, (50,)))


def compute_dense_hessian(model, data):
    model, params = copy.deepcopy(model).eval(), dict(model.named_parameters())

    def compute_loss(vector):
        chunks = vector.split([p.numel() for p in params.values()])
        weights = {name: x.view_as(p) for (name, p), x in zip(params.items(), chunks, strict=True)}
        return cross_entropy(functional_call(model, weights, data[0]), data[1])

    return torch.autograd.functional.hessian(compute_loss, flatten_tensors(params).detach()).numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("window_bytes", [2**26, 500])
def test_top_eigenpairs_from_uneven_shuffled_batches(window_bytes, device, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", window_bytes)
    model, data = build_float64_model_and_data()
    original, rng_state = copy.deepcopy(model), torch.get_rng_state()
    dense = compute_dense_hessian(model, data)
    loader = DataLoader(TensorDataset(*data), 16, shuffle=True)
    values, vectors = Hessian(model, cross_entropy, loader, device=device).eigenpairs(4, 1e-10)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[::-1][:4], rtol=1e-9)
    for value, vector in zip(values, map(flatten_tensors, vectors), strict=True):
        np.testing.assert_allclose(dense @ vector.numpy(), value * vector.numpy(), atol=1e-8)
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert model.training and all(p.grad is None for p in model.parameters())
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.slow
def test_trace_estimate_and_standard_error_match_theory():
    model, data = build_float64_model_and_data()
    dense = compute_dense_hessian(model, data)
    estimate = Hessian(model, cross_entropy, data).trace(4000)
    expected_error = np.sqrt(2 * ((dense**2).sum() - (dense.diagonal() ** 2).sum()) / 4000)
    assert estimate.error == pytest.approx(expected_error, rel=0.2)
    assert abs(estimate.value - dense.trace()) < 4 * expected_error < 0.1 * dense.trace()


@pytest.mark.slow
def test_spectral_density_matches_exact_eigenvalues():
    model, data = build_float64_model_and_data()
    eigenvalues = np.linalg.eigvalsh(compute_dense_hessian(model, data))
    spectrum = Hessian(model, cross_entropy, data).spectrum(40, 100)
    grid, width = np.linspace(-1, 3, 801), 0.05
    z = (grid[:, None] - eigenvalues) / width
    expected = np.exp(-(z**2) / 2).mean(1) / np.sqrt(2 * np.pi) / width
    assert np.trapezoid(abs(spectrum.density(grid, width) - expected), grid) < 0.05
    assert spectrum.nodes[[0, -1]] == pytest.approx(eigenvalues[[0, -1]], 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["transformer", "lstm", "resnet", "tied_weights"])
def test_float32_hvp_matches_finite_difference_of_gradient(name, device):
    model, (x, y) = build_model_and_data(name)
    direction = {key: torch.randn_like(p) for key, p in model.named_parameters()}

    def compute_gradient(step):
        perturbed = copy.deepcopy(model).double().eval()
        for key, param in perturbed.named_parameters():
            param.data += step * direction[key].double()
        with sdpa_kernel(SDPBackend.MATH):
            cross_entropy(perturbed(x.double() if x.is_floating_point() else x), y).backward()
        return flatten_tensors({key: p.grad for key, p in perturbed.named_parameters()})

    expected = (compute_gradient(1e-9) - compute_gradient(-1e-9)) / 2e-9
    with torch.no_grad():
        actual = flatten_tensors(Hessian(model, cross_entropy, (x, y), device=device) @ direction)
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "diagonal",
    [[9] * 4 + [4] * 4 + [1] * 32, [2] * 40, [5, 5] + [0] * 38, [0] * 3 + [-1] * 37, [-3, -1] * 20],
    ids=["repeated", "identity", "rank_2", "semidefinite", "negative"],
)
def test_repeated_eigenvalue_appears_with_its_multiplicity(diagonal, dtype):
    model, diagonal = nn.Linear(1, 40, bias=False, dtype=dtype), torch.tensor(diagonal, dtype=dtype)
    data = (torch.ones(1, 1, dtype=dtype),) * 2
    hessian = Hessian(model, lambda out, _: (out**2 @ diagonal).mean() / 2, data)
    values, directions = hessian.eigenpairs(6)
    np.testing.assert_allclose(values, diagonal.topk(6).values, rtol=1e-4, atol=1e-5)
    vectors = torch.stack(list(map(flatten_tensors, directions)))
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(6), atol=1e-4)
    np.testing.assert_allclose(vectors * diagonal, values[:, None] * vectors.numpy(), atol=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1e30])
def test_results_are_proportional_to_the_loss_scale(scale):
    model, (inputs, targets) = build_float64_model_and_data()
    eigenvalues = np.linalg.eigvalsh(compute_dense_hessian(model, (inputs, targets)))
    hessian = Hessian(
        model.float(), lambda out, y: scale * cross_entropy(out, y), (inputs.float(), targets)
    )
    np.testing.assert_allclose(hessian.top(3) / scale, eigenvalues[:-4:-1], rtol=1e-4)
    nodes = hessian.spectrum(30, 1).nodes / scale
    np.testing.assert_allclose(nodes[[0, -1]], eigenvalues[[0, -1]], rtol=1e-3)


def test_frozen_parameter_is_excluded():
    model = nn.Linear(2, 1)
    model.bias.requires_grad_(False)
    hessian = Hessian(model, mse_loss, (torch.tensor([[3.0, 0], [0, 1]]), torch.zeros(2, 1)))
    assert hessian.top(2) == pytest.approx([9, 1])
    assert hessian.spectrum().nodes[[0, -1]] == pytest.approx([1, 9])


def test_linear_loss_has_zero_hessian():
    hessian = Hessian(nn.Linear(30, 1), lambda out, _: out.mean(), (torch.ones(4, 30),) * 2)
    # ARPACK restarts from unseeded vectors here, so its rounding differs between calls
    assert all(hessian.top() == 0 for _ in range(50)) and hessian.trace().value == 0


def test_invalid_arguments_raise_value_error(monkeypatch):
    model, data = build_float64_model_and_data()
    monkeypatch.setattr(windows, "WINDOW_BYTES", 500)

    class NondeterministicLoader:
        generator, iteration_count = None, 0

        def __iter__(self):
            self.iteration_count += 1
            return iter([(data[0] + self.iteration_count, data[1])] * 2)

    for call, message in [
        (lambda: Hessian(model, cross_entropy, iter([data])), "many times"),
        (
            lambda: Hessian(model, cross_entropy, NondeterministicLoader()).top(),
            "differs between two iterations",
        ),
        (lambda: Hessian(model, cross_entropy, []).top(), "no examples"),
        (lambda: Hessian(model, cross_entropy, data).top(999), "from 1 to 83"),
        (lambda: Hessian(model, lambda out, _: out.log().sqrt().mean(), data).top(), "NaN"),
        (lambda: Hessian(build_mlp(2, 2).requires_grad_(False), mse_loss, data), "no parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
