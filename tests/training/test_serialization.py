"""Saving, loading, copying and pickling an optimizer."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

import optim_ref
from tests.support.problem import make_parameters
from tests.support.tools import ROOT
from tests.training.helpers import PROBLEM, SHAPES, assert_identical, take_snapshot
from tests.training.resume import create_checkpoints, resume_checkpoints


def copy_by_pickling(optimizer):
    return pickle.loads(pickle.dumps(optimizer))


@pytest.mark.slow
def test_every_optimizer_resumes_exactly_in_new_process(tmp_path):
    checkpoints, expected = create_checkpoints(optim_ref.names())
    path = tmp_path / "runs.pt"
    torch.save(checkpoints, path)
    command = [sys.executable, "-W", "ignore", "-m", "tests.training.resume", path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert_identical(torch.load(path), expected, equal_nan=True)


def test_state_saved_in_format_1_resumes():
    """The file holds the result of `create_checkpoints` for every name at format 1's release."""
    checkpoints, expected = torch.load(ROOT / "tests" / "data" / "state_format_1.pt")
    assert {state_dict["format"] for _, state_dict in checkpoints.values()} == {1}
    assert len(checkpoints) > 90
    actual = resume_checkpoints(checkpoints)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algorithm": "adamw"}, "state of adamw, not of adam"),
        ({"shapes": [[3, 4]]}, r"has shape \(4, 3\), and was saved as \[3, 4\]"),
        ({"shapes": []}, "for 0 parameters"),
        ({"format": 3}, "format 3"),
        ({"param_groups": [{"params": [0], "lr": -1, "betas": (0.9, 0.9)}]}, "lr must be"),
        (None, "not the state_dict"),  # a state dict of torch.optim.Adam
    ],
)
def test_incompatible_state_dict_is_rejected_without_side_effects(overrides, message):
    params = make_parameters([(4, 3)])
    optimizer = optim_ref.get("adam").optimizer(params)
    if overrides:
        state_dict = optimizer.state_dict() | overrides
    else:
        state_dict = torch.optim.Adam(params).state_dict()
    PROBLEM.step(optimizer, 1)
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(state_dict)
    after = optimizer.state_dict()
    assert_identical(after["state"], before["state"])
    assert after["param_groups"] == before["param_groups"]


@pytest.mark.parametrize("copy_optimizer", [copy.deepcopy, copy_by_pickling])
@pytest.mark.parametrize("name", ["adam", "caffe2.SparseAdam", "lookahead", "lbfgs"])
def test_copy_steps_independently(name, copy_optimizer):
    original = optim_ref.get(name).optimizer(make_parameters(SHAPES))
    PROBLEM.step(original, 1)
    duplicate = copy_optimizer(original)
    for optimizer in (original, duplicate):
        PROBLEM.step(optimizer, 2)
    assert_identical(take_snapshot(duplicate), take_snapshot(original))


def test_lbfgs_saved_without_maximize_loads_from_state_dict_and_pickle():
    algorithm = optim_ref.get("torch.LBFGS")
    original = algorithm.optimizer(make_parameters([(2,)]))
    restored = algorithm.optimizer(make_parameters([(2,)]))
    state_dict = original.state_dict()
    for group in original.defaults, *original.param_groups, *state_dict["param_groups"]:
        del group["maximize"]
    restored.load_state_dict(state_dict)
    assert "maximize" not in state_dict["param_groups"][0]
    for optimizer in restored, copy_by_pickling(original):
        assert optimizer.param_groups[0]["maximize"] is False
        PROBLEM.step(optimizer, 1)
