"""Worker for the distributed test: `python -m tests.support.two_ranks STORE_PATH RANK`.

Each of two ranks trains on half of the batch, and must match a single process on the whole batch.
"""

import copy
import sys
import warnings

import torch
from torch import distributed, nn

import optim_ref


def train_model(name, model, inputs, targets):
    torch.manual_seed(1)
    optimizer = optim_ref.get(name).optimizer(model.parameters())

    def compute_loss():
        return nn.functional.mse_loss(model(inputs), targets)

    def closure():
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss.detach()

    for _ in range(2 if name == "torch.LBFGS" else 4):
        optimizer.step(closure, full=closure, curvature=optim_ref.hutchinson(compute_loss))
    return list(model.parameters())


def run_worker(store_path, rank):
    warnings.filterwarnings("ignore", ".*reproduces a defect")
    distributed.init_process_group("gloo", f"file://{store_path}", rank=rank, world_size=2)
    torch.set_default_dtype(torch.float64)
    for name in optim_ref.names():
        torch.manual_seed(0)
        inputs, targets = torch.randn(2, 40, 3)
        layers = [nn.Linear(3, 3, bias=name != "torch.Muon") for _ in range(2)]
        model = nn.Sequential(layers[0], nn.Tanh(), layers[1])
        replica = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
        expected = train_model(name, model, inputs, targets)
        actual = train_model(name, replica, inputs[rank::2], targets[rank::2])
        torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-8, msg=name)
    distributed.destroy_process_group()


if __name__ == "__main__":
    run_worker(sys.argv[1], int(sys.argv[2]))
