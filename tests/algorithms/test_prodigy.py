"""Prodigy with param groups."""

import pytest
import torch

import optim_ref
from tests.algorithms.classifier import make_classification_problem, train_classifier


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("lr", [0.0, 0.1, 0.5])
def test_groups_with_different_learning_rates_share_one_distance_estimate(lr, dtype):
    model, inputs, targets = make_classification_problem()
    model.to(dtype)
    groups = [{"params": model[:4].parameters(), "lr": lr}, {"params": model[4].parameters()}]
    optimizer = optim_ref.get("prodigy").optimizer(groups)
    losses = train_classifier(model, optimizer, inputs.to(dtype), targets, 60)
    assert len({float(state["d"]) for state in optimizer.state.values()}) == 1
    assert losses[-1] < losses[0] / 2
