"""Regression cases from bugs in other libraries, with literal expected values."""

import pytest
import torch

import optim_ref


def compute_iterates(name, gradients, start=0.0, lrs=None, dtype=torch.float64, **options):
    """Return a scalar parameter after each step. Each of the learning lrs `lrs` defaults to 0.1."""
    p = torch.tensor([start], dtype=dtype, requires_grad=True)
    optimizer = optim_ref.get(name, **options).optimizer([p])
    iterates = []
    for gradient, lr in zip(gradients, lrs or [0.1] * len(gradients), strict=True):
        optimizer.param_groups[0]["lr"] = lr
        p.grad = torch.full_like(p, gradient)
        optimizer.step()
        iterates.append(p.item())
    return iterates


SMALL_GRADIENT = {"gradients": [1e-4], "lrs": [1]}
TINY_GRADIENT = {"gradients": [1e-8], "lrs": [1]}
DECAY_ONLY = {"gradients": [0], "start": 1.0, "weight_decay": 0.1}
LR_DROP = {"gradients": [1, 1], "lrs": [0.1, 0.01], "momentum": 0.9}


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("torch.SGD", {"gradients": [1], "momentum": 0.9, "nesterov": True}, -0.19),
        ("torch.SGD", {"gradients": [1, 1], "momentum": 0.9, "nesterov": True}, -0.461),
        ("torch.Adam", {"gradients": [1, 0, 0], "amsgrad": True}, -0.2187162),
        ("optax.amsgrad", {"gradients": [1, 0, 0]}, -0.1772577),
        ("torch.RMSprop", SMALL_GRADIENT | {"alpha": 0.9}, -3.161278),
        ("keras.RMSprop", SMALL_GRADIENT | {"epsilon": 1e-8}, -0.9534626),
        ("optax.rmsprop", SMALL_GRADIENT, -0.9534626),
        ("paddle.RMSProp", SMALL_GRADIENT | {"rho": 0.9, "epsilon": 1e-8}, -0.9534626),
        ("keras.Adam", TINY_GRADIENT | {"epsilon": 1e-8}, -0.0306534),
        *((name, TINY_GRADIENT, -0.5) for name in ("torch.Adam", "optax.adam", "paddle.Adam")),
        ("torch.Adam", DECAY_ONLY, 0.9),
        *((name, DECAY_ONLY, 0.99) for name in ("keras.Adam", "torch.AdamW", "optax.adamw")),
        ("keras.SGD", LR_DROP, -0.2),
        *((name, LR_DROP, -0.119) for name in ("torch.SGD", "optax.sgd", "paddle.Momentum")),
        ("adam", {"gradients": [1, 0]}, -0.1670058),
        ("adam", {"gradients": [0], "start": 1.0, "dtype": torch.float16}, 1),
        ("optax.rprop", {"gradients": [1, 1, 1, -1, 1]}, -0.22),
        ("paddle.Adagrad@2017", {"gradients": [1], "start": 1.0, "epsilon": 0}, 1.1),
        ("torch.Adam@1.2", TINY_GRADIENT, -0.0306534),
    ],
)
def test_final_iterate(name, arguments, expected):
    assert compute_iterates(name, **arguments)[-1] == pytest.approx(expected, abs=6e-7)


def test_paddle_2017_learning_rate_decays_from_first_step_to_its_minimum():
    iterates = compute_iterates(
        "paddle.SGD@2017", [1] * 3, lrs=[1] * 3, lr_decay_a=0.3, lr_decay_b=0.2
    )
    assert iterates == pytest.approx([-0.7, -1.1, -1.3])


def test_paddle_2017_first_step_matches_closed_form():
    arguments = {"gradients": [2], "start": 1.0, "decay": 0.5}
    sgd = compute_iterates("paddle.SGD@2017", momentum=0.9, nesterov=True, **arguments)
    assert sgd == pytest.approx([1 - 0.9 * 0.25 - 0.2])
    step = 0.1**0.5 / 0.1 * (0.2 / (0.4 + 0.6) ** 0.5 + 0.5)
    adam = compute_iterates("paddle.Adam@2017", beta_1=0.9, beta_2=0.9, epsilon=0.6, **arguments)
    assert adam == pytest.approx([1 - 0.1 * step])
    adadelta = compute_iterates("paddle.Adadelta@2017", epsilon=0.6, **arguments)
    assert adadelta == pytest.approx([1 - 0.1 * (2 * 0.6**0.5 + 0.5)])


@pytest.mark.parametrize(("name", "expected"), [("torch.Adagrad", 9), ("caffe2.SparseAdagrad", 5)])
def test_accumulator_of_duplicate_sparse_row(name, expected):
    p = torch.zeros(2, requires_grad=True)
    optimizer = optim_ref.get(name).optimizer([p])
    p.grad = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (2,), check_invariants=True)
    optimizer.step()
    assert optimizer.state[p]["s"].tolist() == [expected, 0]


def test_row_without_gradient_is_not_updated():
    p = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = optim_ref.get("adam", lr=0.1).optimizer([p])
    for row in (0, 1):
        p.grad = torch.sparse_coo_tensor([[row]], [1.0], (2,), dtype=p.dtype, check_invariants=True)
        optimizer.step()
    assert p[0].item() == pytest.approx(-0.1)


def test_cosine_schedule_resumes_from_state_dict():
    def make_optimizer_and_scheduler():
        optimizer = optim_ref.get("sgd", lr=1).optimizer([torch.zeros(1, requires_grad=True)])
        return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)

    optimizer, scheduler = make_optimizer_and_scheduler()
    resumed_optimizer, resumed_scheduler = make_optimizer_and_scheduler()
    for _ in range(5):
        optimizer.step()
        scheduler.step()
    resumed_optimizer.load_state_dict(optimizer.state_dict())
    resumed_scheduler.load_state_dict(scheduler.state_dict())
    assert resumed_optimizer.param_groups[0]["lr"] == pytest.approx(0.5)
    resumed_optimizer.step()
    resumed_scheduler.step()
    assert resumed_optimizer.param_groups[0]["lr"] == pytest.approx(0.3454915)


def test_centered_rmsprop_stays_finite_on_constant_gradient():
    iterates = compute_iterates(
        "torch.RMSprop", [3] * 250, dtype=torch.float32, alpha=0.9, centered=True
    )
    assert torch.tensor(iterates).isfinite().all()


def test_nadam_float32_update_matches_float64_over_long_run():
    gradients = torch.randn(4000, 50, generator=torch.Generator().manual_seed(0))
    params = [
        torch.zeros(50, dtype=dtype, requires_grad=True) for dtype in (torch.float32, torch.float64)
    ]
    optimizer = optim_ref.get("paddle.NAdam").optimizer(params)
    for gradient in gradients:
        for p in params:
            p.detach().zero_()
            p.grad = gradient.to(p)
        optimizer.step()
        assert (params[0] - params[1]).norm() < 1e-3 * params[1].norm()
