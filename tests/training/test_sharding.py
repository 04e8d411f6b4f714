"""Training with DTensor parameters (FSDP2) and with torch.distributed.checkpoint."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial

import optim_ref
from optim_ref.torch_utils.dtensors import gather_tensor
from optim_ref.training.optimizer import Optimizer
from tests.support.tools import HANG_TIMEOUT, ROOT
from tests.training.helpers import assert_identical, make_sparse_gradient

HISTORY_NAMES = ["lbfgs", "torch.LBFGS"]


@pytest.fixture
def mesh():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def create_model(bias=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4, bias), nn.Tanh(), nn.Linear(4, 2, bias)).double()


def train_model(model, optimizer, step_count=3):
    data = torch.randn(8, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(1))

    def closure():
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(data[:, :3]), data[:, 3:])
        loss.backward()
        return loss.detach()

    oracles = {"full": closure, "curvature": lambda params: [torch.ones_like(x) for x in params]}
    for _ in range(step_count):
        optimizer.step(closure, **oracles if isinstance(optimizer, Optimizer) else {})
    optimizer.zero_grad()


def get_weights(model):
    return [gather_tensor(param.detach()).clone() for param in model.parameters()]


def test_optimizer_supports_fsdp2_parameters(mesh):
    final_weights = []
    for create_optimizer in torch.optim.AdamW, optim_ref.get("torch.AdamW").optimizer:
        model = fully_shard(create_model(), mesh=mesh)
        train_model(model, create_optimizer(model.parameters()))
        final_weights.append(get_weights(model))
    torch.testing.assert_close(final_weights[1], final_weights[0], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", [x for x in optim_ref.names() if x not in HISTORY_NAMES])
def test_distributed_checkpoint_restores_optimizer_state(name):
    """Creating the state of an empty optimizer changes neither its weights nor its later steps."""
    models = [create_model(bias=name != "torch.Muon") for _ in range(2)]
    optimizers = [optim_ref.get(name).optimizer(model.parameters()) for model in models]
    get_optimizer_state_dict(models[1], optimizers[1])
    assert_identical(*map(get_weights, models))
    for model, optimizer in zip(models, optimizers, strict=True):
        train_model(model, optimizer)
    assert_identical(*map(get_weights, models))

    models[1] = copy.deepcopy(models[0])
    optimizers[1] = optim_ref.get(name).optimizer(models[1].parameters())
    state = copy.deepcopy(get_optimizer_state_dict(models[0], optimizers[0]))
    set_optimizer_state_dict(models[1], optimizers[1], state)
    for model, optimizer in zip(models, optimizers, strict=True):
        train_model(model, optimizer)
    assert_identical(*map(get_weights, models))


@pytest.mark.parametrize("name", HISTORY_NAMES)
def test_distributed_checkpoint_is_rejected_for_a_history(name):
    model = create_model()
    with pytest.raises(ValueError, match=r"does not support torch\.distributed\.checkpoint"):
        get_optimizer_state_dict(model, optim_ref.get(name).optimizer(model.parameters()))


@pytest.mark.parametrize("name", ["adamw", "soap"])
def test_sharded_optimizer_loads_single_process_state(mesh, name):
    model = create_model()
    optimizer = optim_ref.get(name).optimizer(model.parameters())
    train_model(model, optimizer)
    sharded_model = fully_shard(copy.deepcopy(model), mesh=mesh)
    sharded_optimizer = optim_ref.get(name).optimizer(sharded_model.parameters())
    sharded_optimizer.load_state_dict(optimizer.state_dict())
    train_model(model, optimizer)
    train_model(sharded_model, sharded_optimizer)
    torch.testing.assert_close(get_weights(sharded_model), get_weights(model), rtol=1e-9, atol=1e-9)
    assert isinstance(sharded_optimizer.state[sharded_model[0].weight]["m"], DTensor)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sophia", "does not support DTensor parameters"),
        ("adam", "parameter 4 has a sparse gradient"),
        ("adam", "parameter 4 has placements"),
    ],
)
def test_unsupported_step_changes_nothing(mesh, name, message):
    model = fully_shard(create_model(), mesh=mesh)
    param = nn.Parameter(torch.ones(2, 2))
    if "sparse" in message:
        param.grad = make_sparse_gradient(param, [0], torch.ones(1, 2))
    elif "placements" in message:
        param = nn.Parameter(DTensor.from_local(torch.ones(2, 2), mesh, [Partial()]))
    optimizer = optim_ref.get(name).optimizer([*model.parameters(), param])
    initial_weights = get_weights(model)
    model(torch.ones(1, 3, dtype=torch.float64)).sum().backward()
    with pytest.raises(ValueError, match=message):
        optimizer.step(curvature=lambda params: params)
    assert_identical(get_weights(model), initial_weights)
    assert not optimizer.state


@pytest.mark.slow
def test_two_resumed_ranks_match_single_process(tmp_path):
    command = [sys.executable, "-m", "tests.support.sharded_ranks", str(tmp_path)]
    processes = [subprocess.Popen([*command, str(rank), "2"], cwd=ROOT) for rank in range(2)]
    try:
        assert [process.wait(timeout=HANG_TIMEOUT) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
