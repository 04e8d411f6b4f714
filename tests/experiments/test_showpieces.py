"""The stored landscapes, and the command that computes them."""

import numpy as np
import pytest
from torch.nn.functional import cross_entropy

from optim_ref.experiments import showpieces


@pytest.mark.parametrize("name", showpieces.NAMES)
def test_stored_surface_matches_stored_weights(name, tmp_path):
    showpieces.compute_surface(name, 3, tmp_path)
    stored, coarse = showpieces.load(name)[2], showpieces.load(name, tmp_path)[2]
    stride = len(stored.x) // 2
    np.testing.assert_allclose(coarse.loss, stored.loss[::stride, ::stride], rtol=1e-4)


def test_stored_files_are_under_size_limit():
    assert sum(path.stat().st_size for path in showpieces.STORED_DIRECTORY.iterdir()) < 3e6


def test_train_flag_uses_new_weights_and_leaves_stored_files_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(showpieces, "NAMES", ("plain-8",))
    monkeypatch.setattr(showpieces, "EPOCHS", 1)
    showpieces.main(["--train", "--resolution", "3", "--folder", str(tmp_path / "new")])
    model, (images, labels), surface = showpieces.load("plain-8", tmp_path / "new")
    expected = cross_entropy(model.train()(images), labels).item()
    assert surface.loss[1, 1] == pytest.approx(expected, 1e-4)
    assert showpieces.load("plain-8")[2].loss.min() < 0.01 < surface.loss[1, 1]


def test_unknown_name_is_rejected():
    with pytest.raises(ValueError, match=r"name must be one of plain-8, .*, got 'plain-20'"):
        showpieces.load("plain-20")
