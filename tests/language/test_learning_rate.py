"""The learning rate is the option of type `Rate`, or the declared one."""

import numpy as np
import pytest
import torch

import optim_ref
from optim_ref import algorithm
from optim_ref.language import Decay, Rate, steps
from tests.support.rule_source import load_rule

START = (1.3, -0.7)


def scale_and_shrink(theta, grad, *, eta: Rate = 0.1, alpha: Decay = 0.9, kappa: Rate = 0.5):
    for t in steps():  # noqa: B007
        theta = theta - eta * (alpha * grad(theta) + kappa * theta)
        yield theta


@pytest.fixture
def typed_rule(tmp_path):
    loop = "theta = theta - eta * (alpha * grad(theta) + theta)"
    return load_rule(tmp_path, loop, options="eta: Rate = 0.1, alpha: Decay = 0.9")


@pytest.mark.parametrize("problem", ["x^2 + y^2", lambda x: x.square().sum()])
def test_schedule_scales_the_rate_option(typed_rule, problem):
    declared_rule = algorithm("Declared", learning_rate="eta")(scale_and_shrink)
    for rule in typed_rule, declared_rule, optim_ref.get("lookahead", inner=typed_rule):
        np.testing.assert_allclose(rule.trajectory(problem, START, 6, schedule="0")[-1], START)
        assert rule.optimizer([torch.zeros(2)]).param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("problem", ["x^2 + y^2", lambda x: x.square().sum()])
def test_schedule_is_rejected_if_two_options_are_rates(problem):
    with pytest.raises(ValueError, match="no learning rate for a schedule"):
        algorithm("Ambiguous")(scale_and_shrink).trajectory(problem, START, schedule="cosine")


def test_declaration_must_name_an_option():
    with pytest.raises(ValueError, match="learning_rate must name an option, got 'etta'"):
        algorithm("Misspelled", learning_rate="etta")(scale_and_shrink)


def test_wrapper_takes_the_inner_learning_rate_and_not_its_own_alpha():
    optimizer = optim_ref.get("lookahead", inner="caffe2.Ftrl").optimizer([torch.zeros(2)])
    assert (optimizer.defaults["lr"], optimizer.defaults["alpha"]) == (0.005, 0.5)


def test_stored_group_with_alpha_under_lr_is_migrated(typed_rule):
    optimizer = typed_rule.optimizer([torch.zeros(2)])
    stored_group = {"params": [0], "eta": 0.3, "lr": 0.7}
    optimizer.load_state_dict(optimizer.state_dict() | {"param_groups": [stored_group]})
    (group,) = optimizer.state_dict()["param_groups"]
    assert group == {"params": [0], "lr": 0.3, "alpha": 0.7}
