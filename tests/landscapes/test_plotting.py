"""Plots of non-finite losses and of checkpoint paths."""

import numpy as np
import pytest
import torch
from torch import nn

import optim_ref


@pytest.mark.parametrize("kind", ["contour", "3d"])
def test_infinite_and_nan_losses_are_preserved_and_labelled(kind):
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    directions = {"weight": torch.ones(1, 1)}, {}
    data = torch.ones(1, 1), torch.ones(1)
    surface = optim_ref.landscape(model, lambda out, _: -out.log().mean(), data, 5, 2, directions)
    np.testing.assert_allclose(surface.loss[0], [np.nan, np.inf, 0, -np.log(2), -np.log(3)], 1e-6)
    ax = surface.plot(kind)
    ax.figure.canvas.draw()
    text = ax.get_title("left") if kind == "3d" else str(ax.get_legend_handles_labels()[1])
    assert "infinite" in text and "NaN" in text


def test_path_off_the_plane_shows_true_loss_and_distance():
    model = nn.Linear(3, 1, bias=False).double()
    nn.init.zeros_(model.weight)
    data = torch.tensor([1, 1, 10.0]).diag().double(), torch.zeros(3)
    directions = [{"weight": row[None]} for row in torch.eye(3)[:2]]
    run = [{"weight": torch.tensor([[1, 0, 0.1]], dtype=torch.float64)}, model]
    surface = optim_ref.landscape(
        model, lambda out, _: 3 * out.square().mean(), [data], 5, directions=directions, paths=run
    )
    path = surface.paths["run"]
    assert [path.loss[0], path.plane_loss[0], path.distance[0]] == pytest.approx([2, 1, 0.1])
    ax = surface.plot("path")
    assert [line.get_ydata()[0] for line in ax.lines[:2]] == pytest.approx([2, 1])
    for kind in ("path", "contour", "3d"):
        legend = surface.plot(kind).get_legend()
        assert legend.get_texts()[0].get_text() == "run, up to 0.1 off the plane"


def test_path_keeps_a_label_that_matches_a_catalogue_name():
    model = nn.Linear(2, 1, bias=False)
    data = torch.eye(2), torch.zeros(2, 1)
    run = [{"weight": model.weight.detach().clone()}, model]
    paths = {"cautious": run, "ADAM": run}
    surface = optim_ref.landscape(model, nn.functional.mse_loss, data, 3, paths=paths)
    assert surface.plot("path").get_legend_handles_labels()[1][:2] == ["cautious", "ADAM"]
