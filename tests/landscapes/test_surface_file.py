"""Saving and loading a surface."""

import io

import numpy as np
import pytest
from torch.nn.functional import cross_entropy

import optim_ref
from optim_ref import planes
from tests.landscapes.cases import build_model_and_data
from tests.landscapes.helpers import assert_surfaces_close, train_with_snapshots
from tests.support.tools import ROOT


def compute_example_surface(dimensions=2):
    """Return a surface with a path and a metric, whose names are invalid mathtext."""
    model, data = build_model_and_data()
    runs = {"a $\\frac run": train_with_snapshots(model, data, 4)}
    metrics = {"mean $": lambda output, _: output.mean()}
    plane = planes.principal(model, runs, dimensions=dimensions)
    return optim_ref.landscape(model, cross_entropy, data, 4, directions=plane, metrics=metrics)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_surface_round_trips_and_plots(dimensions, tmp_path):
    surface, path = compute_example_surface(dimensions), tmp_path / "surface"
    surface.save(path)
    loaded = optim_ref.load_surface(path)
    assert_surfaces_close(loaded, surface)
    assert loaded.about == surface.about and list(tmp_path.iterdir()) == [path]
    for metric in ("loss", "mean $"):
        loaded.plot(metric=metric).figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="kind must be one of"):
        loaded.plot("line" if dimensions == 2 else "3d")


def test_format_1_fixture_loads():
    loaded = optim_ref.load_surface(ROOT / "tests" / "data" / "surface_format_1.npz")
    assert_surfaces_close(loaded, compute_example_surface(), 1e-3)


def test_corrupt_or_newer_file_raises_value_error(tmp_path):
    path = tmp_path / "surface.npz"
    compute_example_surface().save(path)
    for content in (path.read_bytes()[:-40], b"x,y\n1,2\n", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or is not a saved surface"):
            optim_ref.load_surface(path)
    np.savez(path, format=99)
    with pytest.raises(ValueError, match="format 99"):
        optim_ref.load_surface(path)


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    surface, path = compute_example_surface(), tmp_path / "surface.npz"
    surface.save(path)

    def write_to_full_disk(file, **_):
        file.write(b"partial")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", write_to_full_disk)
    with pytest.raises(OSError, match="No space"):
        surface.save(path)
    assert_surfaces_close(optim_ref.load_surface(path), surface)
    assert list(tmp_path.iterdir()) == [path]
