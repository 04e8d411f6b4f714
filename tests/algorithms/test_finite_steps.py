"""Every name stays finite with zero and tiny gradients, and under each of torch's schedulers."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler, swa_utils

import optim_ref
from tests.support.settings import get_large_configuration

STEP_COUNT = 5
# In float32 the squares of these gradients are normal, subnormal and zero; the last is subnormal
LOSS_SCALES = [1.0, 1e-20, 1e-25, 1e-41]
# Options that make a periodic or size-dependent branch run in a few steps of a tiny model
SMALL_MODEL_OPTIONS = {"period": 2, "min_dim_size_to_factor": 2}


def has_momentum(optimizer):
    """Return whether torch's cyclic schedulers accept `cycle_momentum=True` for `optimizer`."""
    return not optimizer.defaults.keys().isdisjoint({"momentum", "betas"})


SCHEDULERS = {
    "warmup from zero": partial(lr_scheduler.LambdaLR, lr_lambda=lambda step: min(1, step / 2)),
    "zero, then resumed": partial(lr_scheduler.LambdaLR, lr_lambda=lambda step: step not in (1, 2)),
    "MultiplicativeLR": partial(lr_scheduler.MultiplicativeLR, lr_lambda=lambda _: 0.5),
    "StepLR": partial(lr_scheduler.StepLR, step_size=2),
    "MultiStepLR": partial(lr_scheduler.MultiStepLR, milestones=[1, 3]),
    "ExponentialLR to underflow": partial(lr_scheduler.ExponentialLR, gamma=1e-13),
    "LinearLR to zero": partial(lr_scheduler.LinearLR, end_factor=0, total_iters=4),
    "PolynomialLR to zero": partial(lr_scheduler.PolynomialLR, total_iters=3),
    "CosineAnnealingLR through zero": partial(lr_scheduler.CosineAnnealingLR, T_max=2),
    "CosineAnnealingWarmRestarts": partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=3),
    "ReduceLROnPlateau": partial(lr_scheduler.ReduceLROnPlateau, patience=0),
    "SWALR": partial(swa_utils.SWALR, swa_lr=1e-3, anneal_epochs=2),
    "CyclicLR from zero": lambda optimizer: lr_scheduler.CyclicLR(
        optimizer, 0.0, optimizer.defaults["lr"], 2, cycle_momentum=has_momentum(optimizer)
    ),
    "OneCycleLR": lambda optimizer: lr_scheduler.OneCycleLR(
        optimizer, optimizer.defaults["lr"], STEP_COUNT + 1, cycle_momentum=has_momentum(optimizer)
    ),
    "SequentialLR": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer, 1e-8), lr_scheduler.ConstantLR(optimizer)], [2]
    ),
    "ChainedScheduler": lambda optimizer: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ConstantLR(optimizer, total_iters=2), lr_scheduler.StepLR(optimizer, 1)]
    ),
}


def make_model_with_dead_units(dtype):
    """Hidden unit 0 is never active, and the batch of `train_classifier` uses 3 of the 5 rows."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))
    with torch.no_grad():
        model[0].weight[:, 0] = 0  # with the dead unit, a zero row and a zero column in a gradient
        model[1].bias.copy_(torch.tensor([-100.0, 1, 1, 1]))
        model[3].bias.zero_()
    return model.to(dtype)


def take_step(optimizer, compute_loss):
    def closure():
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(closure, full=closure, curvature=optim_ref.hutchinson(compute_loss))


def train_classifier(algorithm, dtype, loss_scales):
    """Take one step for each of `loss_scales`, and return the optimizer."""
    model, tokens = make_model_with_dead_units(dtype), torch.arange(3)
    params = [p for p in model.parameters() if p.ndim == 2 or algorithm.name != "torch.Muon"]
    optimizer = algorithm.optimizer(params)
    for scale in loss_scales:
        take_step(optimizer, lambda scale=scale: scale * cross_entropy(model(tokens), tokens))
    return optimizer


def assert_finite(optimizer, case):
    for param in optimizer.param_groups[0]["params"]:
        for key, value in {"parameter": param, **optimizer.state[param]}.items():
            if isinstance(value, torch.Tensor | float):
                assert torch.as_tensor(value).isfinite().all(), f"{key} is not finite for {case}"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", optim_ref.names())
def test_dead_units_and_tiny_gradients_stay_finite(name, dtype):
    signature = optim_ref.get(name).signature
    algorithm = optim_ref.get(
        name, **{k: v for k, v in SMALL_MODEL_OPTIONS.items() if k in signature}
    )
    for scale in LOSS_SCALES:
        assert_finite(train_classifier(algorithm, dtype, [scale] * 3), f"{scale=}")
    assert_finite(train_classifier(algorithm, dtype, [0, 1e-25, 1, 1e-25, 0]), "changing scales")


@pytest.mark.parametrize("name", optim_ref.names())
def test_tiny_gradients_stay_finite_with_every_option_changed(name):
    optimizer = train_classifier(get_large_configuration(name), torch.float32, [1e-25, 1e-20, 1])
    assert_finite(optimizer, "changing scales")


@pytest.mark.slow
@pytest.mark.parametrize("name", optim_ref.names())
def test_every_scheduler_gives_finite_updated_parameters(name):
    initial = torch.tensor([[1.0, -0.5], [0.25, 0.0]])
    for case, make_scheduler in SCHEDULERS.items():
        param = initial.clone().requires_grad_()
        optimizer = optim_ref.get(name).optimizer([param])
        scheduler = make_scheduler(optimizer)
        metrics = [1.0] if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) else []
        for _ in range(STEP_COUNT):
            take_step(optimizer, lambda param=param: param.square().sum())
            scheduler.step(*metrics)
        assert_finite(optimizer, case)
        if case == "warmup from zero":
            assert not torch.equal(param, initial)
