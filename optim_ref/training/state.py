"""The keys and dtypes of a parameter's entry in `optimizer.state`."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

type OptimizerState = defaultdict[Tensor, Any]
type StepResult = tuple[Tensor, dict[str, Any]]  # the new theta and the rule's new state

STEP_KEY, MASTER_KEY = "step", "master copy"
TRAINING_POINT_KEY = "training point"  # only in a state dict
HALF_DTYPES = (torch.float16, torch.bfloat16)


def get_state_key(variable: str) -> str:
    """Return the key of a rule's variable, which must not collide with torch's own `step`."""
    return f"{variable} variable" if variable == STEP_KEY else variable


def promote_half_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALF_DTYPES else dtype


def get_compute_dtype(param: Tensor) -> torch.dtype:
    return promote_half_dtype(param.dtype)
