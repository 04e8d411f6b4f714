"""A small network, and steps on one fixed batch."""

import torch
import torch.nn.functional as F
from torch import nn


def make_problem(dtype=torch.float64):
    """Return a new model, always with the same weights, and its inputs and targets."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 4)
        inputs = torch.randn(64, 8).to(dtype)
        return nn.Sequential(*layers).to(dtype), (inputs, inputs[:, :4].argmax(1))


def run_steps(model, optimizer, data, step_count=1):
    """Step with a closure, and return the losses."""

    def compute_gradients():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data[0]), data[1])
        loss.backward()
        return loss

    return [optimizer.step(compute_gradients).item() for _ in range(step_count)]


def get_weights(model):
    return torch.cat([param.detach().flatten() for param in model.parameters()])
