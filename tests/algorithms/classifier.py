"""A ReLU network on a small classification problem, and a full-batch training loop."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy


def make_classification_problem(width=32):
    torch.manual_seed(0)
    hidden_layers = nn.Linear(8, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    model, inputs = nn.Sequential(*hidden_layers, nn.Linear(width, 4)), torch.randn(256, 8)
    return model, inputs, inputs[:, :4].argmax(1)


def train_classifier(model, optimizer, inputs, targets, step_count, scheduler=None):
    """Return the loss before each step."""
    losses = []
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if scheduler is not None:
            scheduler.step()
        losses.append(loss.item())
    return losses
