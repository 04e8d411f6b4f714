"""What the manual's examples take to be the reader's own. Commands load it as `my_module`.

The names in `__all__` are defined before a page's first Python example. It must import the rest.
"""

import torch

from optim_ref import algorithm
from optim_ref.language import Rate, sign, steps

__all__ = [
    "data",
    "evaluate",
    "inputs",
    "loss",
    "loss_function",
    "model",
    "targets",
    "train_one_epoch",
]

model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))
loss = loss_function = torch.nn.CrossEntropyLoss()
data = inputs, targets = torch.randn(32, 4), torch.randint(3, (32,))


def evaluate(model):
    return loss(model(inputs), targets)


def train_one_epoch(model):
    model.zero_grad()
    evaluate(model).backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def make_job():
    return model, loss, data


def make_optimizer(params):
    return torch.optim.AdamW(params, weight_decay=0.1)


@algorithm("Sign descent")
def my_rule(theta, grad, *, lr: Rate = 1e-3):
    for t in steps():  # noqa: B007
        theta = theta - lr * sign(grad(theta))
        yield theta
