"""The shared training loop: gradient accumulation and CUDA graphs."""

from dataclasses import replace

import pytest
import torch

import optim_ref
from optim_ref.experiments import digits
from optim_ref.experiments.trainer import Trainer


def run_six_steps(task, name):
    model = task.model().double()
    trainer = Trainer(task, model, [optim_ref.get(name).optimizer(model.parameters())])
    steps = trainer.run_steps(400, seed=0)  # 1,024 examples leave a smaller last batch
    return [next(steps) for _ in range(6)], list(model.parameters()), trainer.gradient_count


@pytest.mark.parametrize("name", ["adam", "storm", "svrg"])
def test_accumulated_gradients_match_unchunked_ones(name):
    chunked_task = replace(digits(), chunk_size=150)
    torch.testing.assert_close(run_six_steps(chunked_task, name), run_six_steps(digits(), name))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["adam", "sam", "storm", "svrg"])
def test_cuda_graph_steps_match_eager_ones(name):
    task = replace(digits(), max_grad_norm=0.1)
    cuda_task = replace(
        task,
        train=tuple(tensor.cuda() for tensor in task.train),
        network=lambda: task.network().cuda(),
        capturable=True,
    )
    actual, expected = run_six_steps(cuda_task, name), run_six_steps(task, name)
    torch.testing.assert_close(actual, expected, check_device=False)
