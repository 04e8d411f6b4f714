"""Each dialect reproduces the trajectories recorded from its framework."""

from dataclasses import replace

import pytest
import torch

import optim_ref
from tests.reference_implementations import frameworks
from tests.support.samples import load_recorded_cases


@pytest.mark.parametrize("case", load_recorded_cases(), ids=lambda case: case["name"])
def test_dialect_matches_the_json_recording(case):
    dtype = getattr(torch, case["dtype"])
    initial = torch.tensor(case["params"], dtype=dtype)
    param = initial.clone().requires_grad_()
    optimizer = optim_ref.get(case["name"], **case["options"]).optimizer([param])
    trajectory = torch.tensor([step["params"] for step in case["steps"]], dtype=dtype)
    rounding_error = 16 * torch.finfo(dtype).eps * initial.abs().max()
    tolerance = case["tolerance"] * (trajectory - initial).abs().max() + rounding_error
    for step, expected in zip(case["steps"], trajectory, strict=True):
        if "lr" in step:
            optimizer.param_groups[0]["lr"] = step["lr"]
        grad = torch.tensor(step["grad"], dtype=dtype)
        if "rows" in step:
            row_indices = torch.tensor([step["rows"]]).long()
            values = grad.reshape(-1, *param.shape[1:])
            grad = torch.sparse_coo_tensor(row_indices, values, param.shape, check_invariants=True)
        param.grad = grad
        optimizer.step()
        assert (param - expected).abs().max() <= tolerance


def test_all_json_recordings_are_loaded():
    assert len(load_recorded_cases()) == 119


@pytest.mark.parametrize("key", frameworks.get_cases())
def test_dialect_matches_the_npz_recording(key):
    case = frameworks.get_cases()[key]
    assert frameworks.compute_max_error(case, frameworks.load_recording()[key]) <= case.tolerance


@pytest.mark.parametrize("key", frameworks.get_conversions())
def test_converted_code_matches_its_recording_from_the_target_framework(key):
    case, target = frameworks.get_conversions()[key]
    conversion = optim_ref.convert(optim_ref.get(case.name, **case.options), target)
    assert conversion.status == "exact"
    assert conversion.code == frameworks.load_recording()[f"code of {key}"]
    tolerance = replace(case, name=conversion.algorithm.name).tolerance
    assert frameworks.compute_max_error(case, frameworks.load_recording()[key]) <= tolerance
