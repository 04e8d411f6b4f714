"""`experiments.compare` on users' data, losses and optimizers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import optim_ref
from optim_ref.experiments import Task, compare, compute_updates, grid, round_values, train

INPUTS = torch.randn(48, 3, generator=torch.Generator().manual_seed(0))
CLASSES = INPUTS, INPUTS.argmax(1)
VALUES = INPUTS, INPUTS.sum(1, keepdim=True)
CLASSIFICATION = Task("data", CLASSES, CLASSES, CLASSES, partial(nn.Linear, 3, 3), "a model")
REGRESSION = Task("data", VALUES, VALUES, VALUES, partial(nn.Linear, 3, 1), "a model", nn.MSELoss())
compare_briefly = partial(compare, epochs=2, batch_size=16, seeds=2)


class DescentWithoutClosure(torch.optim.SGD):
    def step(self):
        super().step()


@pytest.mark.parametrize(
    "data",
    [
        DataLoader(TensorDataset(*CLASSES), batch_size=5),
        TensorDataset(*CLASSES),
        tuple(tensor.numpy() for tensor in CLASSES),
    ],
)
def test_loader_dataset_and_arrays_match_float32_tensors(data):
    task = replace(CLASSIFICATION, train=data, validation=data, test=data)
    actual, expected = (
        compare_briefly(x, grid("adam", lr=[0.1]))[0] for x in (task, CLASSIFICATION)
    )
    assert actual.runs[0].weights.dtype == torch.float32
    assert actual.runs[0].weights.equal(expected.runs[0].weights)


def test_shuffled_loader_is_read_reproducibly():
    loader = DataLoader(TensorDataset(*CLASSES), batch_size=5, shuffle=True)
    first, second = (replace(CLASSIFICATION, train=loader).train for _ in range(2))
    assert first[0].equal(second[0]) and first[1].equal(first[0].argmax(1))


@pytest.mark.parametrize("data", [[], [{"inputs": INPUTS}], DataLoader(INPUTS)])
def test_data_without_pairs_is_rejected(data):
    with pytest.raises(ValueError, match=r"^validation (must be|has no)"):
        replace(CLASSIFICATION, validation=data)


@pytest.fixture
def outputs(monkeypatch):
    """The Markdown that the test displays."""
    pytest.importorskip("IPython")
    texts = []
    monkeypatch.setattr("IPython.display.display", lambda x, raw: texts.append(x["text/markdown"]))
    return texts


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1.41, 0.273], ["1.4", "0.27"]),
        ([1.412, 1.378, 0.9], ["1.41", "1.38", "0.900"]),
        ([1.4121, 1.4139], ["1.412", "1.414"]),
        ([1.41, 1.41], ["1.4", "1.4"]),
    ],
)
def test_table_has_the_fewest_digits_that_tell_the_losses_apart(outputs, losses, expected):
    comparison = compare_briefly(REGRESSION, *[grid("sgd", lr=[0.1])] * len(losses), seeds=1)
    for arm, loss in zip(comparison, losses, strict=True):
        arm.runs[0].validation_loss[-1] = loss
    comparison.table()
    assert [row.split(" | ")[3] for row in outputs[0].splitlines()[2:]] == expected


def test_updates_of_the_heavy_ball_are_discounted_sums_of_the_gradients():
    updates = compute_updates(optim_ref.get("heavy_ball", momentum=0.5), np.ones((3, 2, 2)))
    np.testing.assert_allclose(updates, np.multiply.outer([1, 1.5, 1.75], np.ones((2, 2))))


def test_regression_reports_test_loss(outputs):
    comparison = compare_briefly(REGRESSION, grid("sgd", lr=[0.01, 0.2]))
    comparison.table()
    run = comparison[0].runs[0]
    assert run.test_loss == nn.functional.mse_loss(run.model(INPUTS), VALUES[1]).item()
    assert "Test loss" in outputs[0] and "%" not in outputs[0] and "nan" not in outputs[0]


def test_curvature_of_a_regression_is_that_of_its_loss():
    """A classifier's estimator is zero on one output. The Hessian of this loss is 2."""
    data = torch.ones(8, 1), torch.zeros(8, 1)
    task = replace(REGRESSION, train=data, validation=data, test=data)
    task = task.using(partial(nn.Linear, 1, 1, bias=False), "one weight")
    sophia = optim_ref.get("sophia", beta2=0.0)
    run = train(sophia, task, epochs=1, watch=lambda model, x: x.state[model.weight]["h"].item())
    assert run.watched == [2]


@pytest.mark.parametrize(
    "optimizer",
    [torch.optim.SGD, DescentWithoutClosure, lambda params, lr: torch.optim.SGD(params, lr)],
)
def test_outside_optimizer_matches_its_rule(optimizer):
    options = {"lr": [0.1, 1], "schedule": lambda progress: 1 - progress}
    actual, expected = compare_briefly(
        CLASSIFICATION, grid(optimizer, **options), grid("sgd", **options)
    )
    torch.testing.assert_close(actual.runs[1].weights, expected.runs[1].weights)
    np.testing.assert_array_equal(actual.runs[1].gradients, [0, 1, 2])


def test_outside_optimizers_are_plotted_in_distinct_colours():
    arms = grid(torch.optim.LBFGS, max_iter=[2, 3]), grid(torch.optim.Adam, lr=[0.01, 0.1])
    comparison = compare_briefly(REGRESSION, *arms, grid("lion", lr=[0.01, 0.1]))
    assert comparison["LBFGS"].runs[0].gradients[-1] > 2
    ax = Figure().add_subplot()
    comparison.curves(ax)
    assert len({line.get_color() for line in ax.lines}) == 3
    assert np.isfinite(comparison.landscape(Figure().add_subplot()).loss).all()


def test_values_are_rounded_only_on_request():
    (arm,) = compare_briefly(CLASSIFICATION, grid("adam", beta2=np.array([0.9995, 0.99995])))
    assert [runs[0].algorithm.options["beta2"] for runs in arm.all_runs] == [0.9995, 0.99995]
    assert round_values(np.logspace(-3, -2, 3)) == [0.001, 0.00316, 0.01]


def test_error_in_a_run_is_raised():
    with pytest.raises(ZeroDivisionError):
        compare_briefly(CLASSIFICATION, grid("sgd", lr=[0.1], schedule=lambda progress: 1 / 0))
