"""FTRL under a changing learning rate, and the migration of its stored state."""

import pytest
import torch

import optim_ref
from optim_ref.training.migrations import migrate_state
from tests.algorithms.classifier import make_classification_problem, train_classifier

DIALECTS = ["keras.Ftrl", "caffe2.Ftrl", "caffe2.SparseFtrl"]


def run_schedule(algorithm, learning_rates):
    """Return the parameters after each step, for the same random gradients in every call."""
    generator = torch.Generator().manual_seed(0)
    param = torch.randn(50, generator=generator, dtype=torch.float64)
    optimizer, trajectory = algorithm.optimizer([param]), []
    for lr in learning_rates:
        optimizer.param_groups[0]["lr"] = lr
        param.grad = torch.randn(50, generator=generator, dtype=torch.float64)
        optimizer.step()
        trajectory.append(param.clone())
    return trajectory


def test_loss_is_stable_after_learning_rate_decay():
    model, inputs, targets = make_classification_problem()
    optimizer = optim_ref.get("ftrl").optimizer(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 300, 0.1)
    losses = train_classifier(model, optimizer, inputs, targets, 303, scheduler)
    assert losses[-1] < losses[299]


def test_equals_adagrad_under_a_schedule_without_penalties():
    learning_rates = [0.0, 0.1, 0.3, 0.01, 0.0, 0.2]
    actual = run_schedule(optim_ref.get("ftrl", l1=0, beta=0.7), learning_rates)
    expected = run_schedule(optim_ref.get("adagrad", eps=0.7), learning_rates)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


def test_decay_to_zero_preserves_the_weights_and_their_zeros():
    *_, before, after = run_schedule(optim_ref.get("ftrl", l1=3, l2=0.5), [0.3] * 5 + [0.0])
    assert 0 < (before == 0).sum() < len(before)
    torch.testing.assert_close(after, before, rtol=1e-12, atol=0)


@pytest.mark.parametrize("name", DIALECTS)
def test_dialect_skips_a_step_with_a_zero_learning_rate(name):
    before, after = run_schedule(optim_ref.get(name), [0.1, 0.0])
    assert torch.equal(after, before)


@pytest.mark.parametrize("wrapper", [None, "lookahead", "sam"])
def test_migration_multiplies_z_by_the_learning_rate(wrapper):
    ftrl = optim_ref.get("ftrl", lr=0.5)
    algorithm = optim_ref.get(wrapper, inner=ftrl) if wrapper else ftrl
    stored_state = {"step": 3, "s": torch.ones(2), "z": torch.tensor([2.0, -4.0])}
    state = migrate_state(algorithm, algorithm.options, stored_state)
    expected = {"step": 3, "s": torch.ones(2), "w": torch.tensor([1.0, -2.0]), "lr_max": 0.5}
    torch.testing.assert_close(state, expected)
    assert "z" in stored_state
    assert migrate_state(algorithm, algorithm.options, state) is state


@pytest.mark.parametrize("name", [*DIALECTS, "prodigy"])
def test_migration_preserves_z_of_other_algorithms(name):
    algorithm, state = optim_ref.get(name), {"z": torch.ones(2)}
    assert migrate_state(algorithm, algorithm.options, state) is state
