"""Options in `param_groups`, and learning rate schedulers."""

from functools import partial

import pytest
import torch
from torch.optim import lr_scheduler

import optim_ref
from tests.support.problem import make_parameters
from tests.training.helpers import (
    PROBLEM,
    SHAPES,
    assert_identical,
    get_supported_shapes,
    take_snapshot,
)


def test_invalid_value_in_last_group_raises_without_side_effects():
    optimizer = optim_ref.get("adam").optimizer([{"params": [p]} for p in make_parameters(SHAPES)])
    PROBLEM.step(optimizer, 1)
    before = take_snapshot(optimizer)
    optimizer.param_groups[-1]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be"):
        PROBLEM.step(optimizer, 2)
    assert_identical(take_snapshot(optimizer), before)


def test_group_can_enable_an_option():
    def train_parameters(make_optimizer):
        params = make_parameters(SHAPES)
        optimizer = make_optimizer(
            [{"params": params[:1], "weight_decay": 0.3, "amsgrad": True}, {"params": params[1:]}]
        )
        for t in range(1, 9):
            optimizer.param_groups[1]["maximize"] = t > 4
            optimizer.step(PROBLEM.closure(params, t))
        return params

    actual = train_parameters(optim_ref.get("torch.Adam").optimizer)
    torch.testing.assert_close(actual, train_parameters(torch.optim.Adam))


def test_unknown_option_is_rejected_and_group_name_is_accepted():
    adam = optim_ref.get("adam")
    with pytest.raises(ValueError, match="adam has no option 'weight_decay'"):
        adam.optimizer([{"params": make_parameters(SHAPES), "weight_decay": 0.1}])
    adam.optimizer([{"params": make_parameters(SHAPES), "name": "encoder"}])


def test_option_set_under_its_dialect_name_takes_effect():
    params, options = make_parameters(SHAPES), {"learning_rate": 0.5, "beta_1": 0.3}
    optimizer = optim_ref.get("keras.Adam").optimizer(params)
    optimizer.param_groups[0].update(options)
    for t in range(1, 13):
        PROBLEM.step(optimizer, t)
    assert_identical(params, PROBLEM.run(optim_ref.get("keras.Adam", **options), SHAPES))


@pytest.mark.parametrize(
    "make_scheduler",
    [
        partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=20),
        partial(lr_scheduler.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=4),
        partial(lr_scheduler.CosineAnnealingLR, T_max=10),
    ],
)
def test_scheduled_adam_matches_torch(make_scheduler):
    def train_parameters(make_optimizer):
        params = make_parameters(SHAPES)
        optimizer = make_optimizer(params)
        scheduler = make_scheduler(optimizer)
        for t in range(1, 15):
            optimizer.step(PROBLEM.closure(params, t))
            scheduler.step()
        return params

    actual = train_parameters(optim_ref.get("adam").optimizer)
    torch.testing.assert_close(actual, train_parameters(torch.optim.Adam))


@pytest.mark.parametrize("name", optim_ref.names())
def test_scheduler_changes_the_learning_rate(name):
    def train_parameter(lr_factor):
        params = make_parameters(get_supported_shapes(name))
        optimizer = optim_ref.get(name).optimizer(params)
        lr_scheduler.LambdaLR(optimizer, lambda _: lr_factor)
        for t in (1, 2):
            PROBLEM.step(optimizer, t)
        return params[0]

    assert not torch.equal(train_parameter(0.5), train_parameter(1))


def test_option_that_is_mutated_in_place_is_validated_again():
    params = make_parameters([(2,)])
    optimizer = optim_ref.get("torch.Adam").optimizer(params)
    betas = optimizer.param_groups[0]["betas"] = (torch.tensor(0.5), 0.9)
    PROBLEM.step(optimizer, 1)
    betas[0].fill_(2)
    with pytest.raises(ValueError, match="betas must be"):
        PROBLEM.step(optimizer, 2)
