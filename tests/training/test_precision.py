"""Half precision, loss scaling and float32 matrix products."""

import pytest
import torch
from torch import nn

import optim_ref
from optim_ref.verify.gradient_sequences import get_required_oracles
from tests.support.problem import make_parameters
from tests.training.helpers import PROBLEM, assert_identical, get_supported_shapes

HALF_DTYPES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("half_dtype", HALF_DTYPES)
@pytest.mark.parametrize("name", optim_ref.names())
def test_half_precision_master_copy_matches_float32(name, half_dtype):
    def train_parameters(dtype):
        """Use inputs that are exactly representable in `half_dtype`."""
        params = [
            p.detach().to(half_dtype).to(dtype).requires_grad_()
            for p in make_parameters(get_supported_shapes(name))
        ]
        optimizer = optim_ref.get(name).optimizer(params)
        for t in range(1, 4):
            grads = [PROBLEM.grad(torch.ones(p.shape), t).to(half_dtype).to(dtype) for p in params]

            def closure(grads=grads):
                for p, grad in zip(params, grads, strict=True):
                    p.grad = grad.clone()
                return 0.0

            optimizer.step(closure, full=closure, curvature=lambda _, grads=grads: grads)
        return params, optimizer.state

    half_params, half_state = train_parameters(half_dtype)
    float_params, _ = train_parameters(torch.float32)
    for param, expected in zip(half_params, float_params, strict=True):
        assert_identical(param, expected.to(half_dtype))
        master_copy = half_state[param]["master copy"]
        assert_identical(master_copy.reshape(expected.shape), expected)


@pytest.mark.parametrize("dtype", HALF_DTYPES)
def test_half_precision_accumulates_small_updates_and_preserves_external_writes(dtype):
    p = torch.ones(2, dtype=dtype, requires_grad=True)
    optimizer = optim_ref.get("adam", lr=1e-4).optimizer([p])
    p.grad = torch.tensor([1e-3, 0], dtype=dtype)
    for _ in range(1000):
        optimizer.step()
    assert p.tolist() == pytest.approx([0.9, 1], abs=4e-3)
    p.detach().fill_(5)
    optimizer.step()
    assert p.tolist() == [5, 5]


@pytest.mark.parametrize(
    "name", [name for name in optim_ref.names() if not get_required_oracles(optim_ref.get(name))]
)
def test_grad_scaler_with_clipping_matches_unscaled_training(name):
    def train_parameters(use_scaler):
        scaler = torch.amp.GradScaler("cpu", enabled=use_scaler)
        params = make_parameters(get_supported_shapes(name), dtype=torch.float32)
        optimizer = optim_ref.get(name).optimizer(params)
        batches = [(1, 1), (2, 1), (3, 1)]
        if use_scaler:  # the scaler must skip a step that overflows
            batches.insert(1, (1, torch.inf))
        for t, loss_factor in batches:
            optimizer.zero_grad()
            loss = sum(PROBLEM.loss(p, t) for p in params) * loss_factor
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(params, 5.0)
            nn.utils.clip_grad_value_(params, 1.0)
            scaler.step(optimizer)
            scaler.update()
        return params

    actual, expected = train_parameters(use_scaler=True), train_parameters(use_scaler=False)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("name", ["muon", "shampoo"])
@pytest.mark.parametrize("shape", [(170, 260), (260, 170)])
def test_large_float32_matrix_products_match_float64(name, shape):
    # With a small eps, rounding errors dominate Shampoo's first inverse roots
    options = {"eps": 1.0} if name == "shampoo" else {}

    def train_parameter(dtype):
        p = torch.zeros(shape, dtype=dtype, requires_grad=True)
        optimizer = optim_ref.get(name, **options).optimizer([p])
        for seed in range(3):
            p.grad = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)
            optimizer.step()
        return p.detach().double()

    expected = train_parameter(torch.float64)
    assert (train_parameter(torch.float32) - expected).norm() < 1e-4 * expected.norm()
