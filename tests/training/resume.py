"""Create checkpoints and resume from them.

`python -m tests.training.resume PATH` replaces the checkpoints in PATH with the final parameters.
"""

import sys

import torch

import optim_ref
from tests.support.problem import make_parameters
from tests.support.settings import get_large_configuration
from tests.training.helpers import PROBLEM, get_supported_shapes


def create_checkpoints(names):
    """Return each run's parameters and state after step 3, and its parameters after step 6."""
    checkpoints, final_params = {}, {}
    for name in names:
        for dtype in (torch.float32, torch.bfloat16):
            key = f"{name} {dtype}"
            params = make_parameters(get_supported_shapes(name), dtype=dtype)
            optimizer = get_large_configuration(name).optimizer(params)
            optimizer.param_groups[0]["lr"] = 0.01
            for t in range(1, 7):
                PROBLEM.step(optimizer, t)
                if t == 3:
                    checkpoints[key] = [p.detach().clone() for p in params], optimizer.state_dict()
            final_params[key] = params
    return checkpoints, final_params


def resume_checkpoints(checkpoints):
    """Run steps 4 to 6 from each checkpoint, and return the final parameters."""
    final_params = {}
    for key, (saved_params, state_dict) in checkpoints.items():
        params = [p.requires_grad_() for p in saved_params]
        optimizer = optim_ref.get(key.split()[0]).optimizer(params)
        optimizer.load_state_dict(state_dict)
        for t in (4, 5, 6):
            PROBLEM.step(optimizer, t)
        final_params[key] = params
    return final_params


if __name__ == "__main__":
    path = sys.argv[1]
    torch.save(resume_checkpoints(torch.load(path, weights_only=True)), path)
