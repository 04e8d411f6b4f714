"""Steps with sparse gradients."""

import pytest
import torch
from torch import nn

import optim_ref
from tests.support.problem import make_parameters
from tests.training.helpers import DENSE_ONLY_NAMES, assert_identical, make_sparse_gradient

SPARSE_CASES = [(name, {}) for name in optim_ref.names() if name not in DENSE_ONLY_NAMES]
SPARSE_CASES += [("paddle.Lamb", {"lamb_weight_decay": 0.0})]  # which removes the trust ratio
DENSE_ONLY_CASES = [(name, {}) for name in sorted(DENSE_ONLY_NAMES)]
DENSE_ONLY_CASES += [("keras.Adam", {"clipnorm": 0.5}), ("keras.Adam", {"global_clipnorm": 0.5})]


@pytest.fixture
def embedding():
    torch.manual_seed(0)
    return nn.Embedding(6, 3, sparse=True, dtype=torch.float64)


def make_lookup_closure(embedding, rows):
    """Return a closure whose gradient equals the weights in `rows`, and omits the other rows."""

    def closure():
        embedding.zero_grad()
        loss = embedding(torch.tensor(rows, dtype=torch.long)).square().sum() / 2
        loss.backward()
        return loss

    return closure


@pytest.mark.parametrize(("name", "options"), SPARSE_CASES, ids=str)
def test_sparse_step_updates_only_the_gradient_rows(name, options, embedding):
    algorithm, rows = optim_ref.get(name, **options), [4, 1]
    expected = embedding.weight.detach().clone()
    dense_rows = expected[rows].requires_grad_()
    sparse_optimizer = algorithm.optimizer(embedding.parameters())
    dense_optimizer = algorithm.optimizer([dense_rows])
    for _ in range(3):
        sparse_optimizer.step(make_lookup_closure(embedding, rows))
        dense_rows.grad = dense_rows.detach().clone()
        dense_optimizer.step()
    expected[rows] = dense_rows.detach()
    torch.testing.assert_close(embedding.weight.detach(), expected, equal_nan=True)

    before = embedding.weight.detach().clone()
    sparse_optimizer.step(make_lookup_closure(embedding, rows=[]))
    assert_identical(embedding.weight.detach(), before, equal_nan=True)


@pytest.mark.parametrize(("name", "options"), DENSE_ONLY_CASES, ids=str)
def test_dense_only_rule_rejects_sparse_gradient(name, options, embedding):
    before = embedding.weight.detach().clone()
    optimizer = optim_ref.get(name, **options).optimizer(embedding.parameters())
    closure = make_lookup_closure(embedding, [4, 1])
    with pytest.raises(TypeError, match="has no sparse form"):
        optimizer.step(closure, full=closure, curvature=list)
    assert torch.equal(embedding.weight, before) and not optimizer.state


@pytest.mark.parametrize("name", ["adam", "caffe2.SparseStorm", "caffe2.RowWiseSparseAdagrad"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sparse_step_allocates_no_full_size_tensor(name, dtype):
    table = torch.ones(100_000, 4, dtype=dtype, requires_grad=True)
    optimizer = optim_ref.get(name).optimizer([table])
    table.grad = make_sparse_gradient(table, [5, 70, 5], torch.ones(3, 4, dtype=dtype))
    optimizer.step()
    with torch.profiler.profile(profile_memory=True) as profile:
        optimizer.step()
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 10_000


def test_torch_sgd_applies_momentum_to_rows_without_gradient():
    def train_parameter(make_optimizer):
        (p,) = make_parameters([(4, 2)])
        optimizer = make_optimizer([p], lr=0.1, momentum=0.9)
        for row in (0, 2, 2):
            p.grad = make_sparse_gradient(p, [row], torch.ones(1, 2, dtype=p.dtype))
            optimizer.step()
        return p

    actual = train_parameter(optim_ref.get("torch.SGD").optimizer)
    torch.testing.assert_close(actual, train_parameter(torch.optim.SGD))
