"""Sophia with the Hutchinson estimator."""

import torch
from torch import nn
from torch.nn.functional import mse_loss

import optim_ref


def test_hutchinson_supports_attention():
    """The fused attention kernels have no double backward, which `hutchinson` requires."""
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)
    inputs, targets = torch.randn(2, 3, 5, 4)
    optimizer = optim_ref.get("sophia").optimizer(model.parameters())
    mse_loss(model(inputs), targets).backward()
    optimizer.step(curvature=optim_ref.hutchinson(lambda: mse_loss(model(inputs), targets)))
    assert all(param.isfinite().all() for param in model.parameters())
    assert optimizer.state[model.self_attn.in_proj_weight]["h"].any()
    assert torch.backends.cuda.flash_sdp_enabled()  # the kernel selection is restored
