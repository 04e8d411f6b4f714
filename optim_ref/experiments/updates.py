"""An algorithm's response to a fixed sequence of gradients."""

from __future__ import annotations

import numpy as np
import torch

from optim_ref.catalogue import get
from optim_ref.definition import Algorithm


def compute_updates(algorithm: str | Algorithm, gradients: np.ndarray) -> np.ndarray:
    """Return the update that each step subtracts from the parameters, at `lr=1`.

    Args:
        algorithm: An algorithm or its name. The parameters start at zero.
        gradients: The gradient of each step, along the first axis.
    """
    sequence, start = iter(torch.tensor(gradients)), np.zeros_like(gradients[0])
    path = get(algorithm, lr=1.0).trajectory(
        lambda theta: (next(sequence) * theta).sum(), start, len(gradients)
    )
    return -np.diff(path, axis=0)
