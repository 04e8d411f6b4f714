"""Which rules take the fused step, and its agreement with the single-tensor step."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import optim_ref
from optim_ref.training.executors import cpu_kernel, foreach, fused, triton_kernel
from optim_ref.verify.gradient_sequences import get_required_oracles
from tests.support.problem import make_parameters
from tests.support.settings import try_configuration
from tests.support.strategies import algorithms, limit_examples, shapes
from tests.support.triton_host import select_triton_device
from tests.training.helpers import (
    DENSE_ONLY_NAMES,
    DEVICES,
    PROBLEM,
    make_sparse_gradient,
)

# At their default options, all other names fuse parameters of every shape
UNFUSED_NAMES = {
    *("lbfgs", "prodigy", "sam", "sophia", "storm", "svrg", "torch.LBFGS", "torch.Muon"),
    *("adafactor", "keras.Adafactor", "optax.adafactor", "torch.Adafactor"),
    *("lamb", "lars", "keras.Lamb", "optax.lamb", "paddle.Lamb"),
    *("cautious", "dog", "mars", "psgd", "scion"),
    *("caffe2.Storm", "caffe2.SparseStorm"),
}
VECTOR_FUSED_NAMES = {
    *("distributed_shampoo", "galore", "normuon", "polar_express"),
    *("muon", "shampoo", "soap", "keras.Muon", "optax.muon", "caffe2.RowWiseSparseAdagrad"),
}
# These sum over each tensor, so of the backends only the CPU kernel fuses them
SUMMING_CASES = [(name, {}) for name in ("lamb", "lars", "cautious", "mars", "scion", "adafactor")]
SUMMING_CASES += [("keras.Adafactor", {}), ("keras.Adam", {"clipnorm": 0.5})]
# Options that add a norm to the rule or remove one. Each case fixes them, and draws the others.
NORM_CLIPPING_OPTIONS = ("clipnorm", "global_clipnorm")
NORM_OPTIONS = (*NORM_CLIPPING_OPTIONS, "lamb_weight_decay", "clipping_threshold")

FUSED_CASES = [(name, {}) for name in optim_ref.names() if name not in UNFUSED_NAMES]
FUSED_CASES += [("paddle.Lamb", {"lamb_weight_decay": 0.0})]
UNFUSED_CASES = [(name, {}) for name in sorted(UNFUSED_NAMES)]
UNFUSED_CASES += [
    (name, {option: 0.5})
    for name in optim_ref.names()
    if name.startswith("keras.")
    for option in NORM_CLIPPING_OPTIONS
]


def draw_example(data, name, fixed_options):
    """Return an algorithm, parameter shapes, and sparse row indices or None."""
    algorithm = data.draw(
        algorithms(name, excluded_options=NORM_OPTIONS)
        .map(lambda algorithm: try_configuration(algorithm, fixed_options))
        .filter(bool)
    )
    # torch.Muon takes only matrices; SOAP's eigenbasis is not unique for a rank-deficient gradient
    param_shapes = [(3, 3), (4, 4)] if name in ("torch.Muon", "soap") else data.draw(shapes(1))
    if name != "torch.Muon":
        param_shapes = [*param_shapes, (5,)]
    if name in DENSE_ONLY_NAMES or fixed_options.keys() & NORM_CLIPPING_OPTIONS:
        return algorithm, param_shapes, None
    return algorithm, param_shapes, data.draw(st.none() | st.lists(st.integers(0, 3), max_size=5))


def run_steps(algorithm, param_shapes, sparse_rows, device, backend):
    """Return the final parameters and, for each, the steps `t` at which it was fused.

    Unless `sparse_rows` is None, only steps 3 and 6 have dense gradients. Asserts that the
    parameters are updated in place. If `backend` is None, no step is fused.
    """
    params = make_parameters(param_shapes, device=device)
    addresses = [p.data_ptr() for p in params]
    fused_steps = {p: [] for p in params}
    optimizer = algorithm.optimizer(params)
    step_count = 2 if "loss" in get_required_oracles(algorithm) else 7
    step_batch = fused.FusedBatch.step

    def record_batch(batch, *args, **kwargs):
        for param in batch.params:
            fused_steps[param].append(t)
        step_batch(batch, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "MIN_FUSED_ELEMENTS", 0 if backend else 10**9)
        patch.setattr(fused, "select_backend", lambda *_: backend)
        patch.setattr(fused.FusedBatch, "step", record_batch)
        for t in range(1, step_count + 1):
            if sparse_rows is None or t % 3 == 0:
                PROBLEM.step(optimizer, t)
                continue
            for p in params:
                rows = [(row + t) % len(p) for row in sparse_rows]
                p.grad = make_sparse_gradient(p, rows, PROBLEM.grad(p.detach(), t)[rows])
            optimizer.step()
    assert [p.data_ptr() for p in params] == addresses
    return [p.detach().cpu() for p in params], list(fused_steps.values())


def run_cpu_reference(example):
    """Return the result of the single-tensor step, and discard an example that diverges."""
    params, fused_steps = run_steps(*example, "cpu", backend=None)
    assert not any(fused_steps)
    assume(all(p.abs().max() < 100 for p in params))
    return params


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "options"), FUSED_CASES, ids=str)
@limit_examples(5)
@given(data=st.data())
def test_foreach_step_matches_single_tensor_step(name, options, device, data):
    """This backend compiles nothing, so it can test the hoisting pass at many options."""
    example = _, param_shapes, sparse_rows = draw_example(data, name, options)
    expected = run_cpu_reference(example)
    actual, fused_steps = run_steps(*example, device, backend=foreach)
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-8)
    expected_steps = [1, 2, 3, 4, 5, 6, 7] if sparse_rows is None else [3, 6]
    for shape, steps in zip(param_shapes, fused_steps, strict=True):
        if len(shape) == 1 or name not in VECTOR_FUSED_NAMES:
            assert steps == expected_steps, shape


@pytest.mark.parametrize("name", sorted(VECTOR_FUSED_NAMES))
def test_matrix_rule_fuses_only_vectors(name):
    _, fused_steps = run_steps(optim_ref.get(name), [(4, 4), (5,)], None, "cpu", backend=foreach)
    assert fused_steps == [[], [1, 2, 3, 4, 5, 6, 7]]


@pytest.mark.parametrize(("name", "options"), UNFUSED_CASES, ids=str)
@limit_examples(5)
@given(data=st.data())
def test_non_elementwise_rule_is_not_fused(name, options, data):
    _, fused_steps = run_steps(*draw_example(data, name, options), "cpu", backend=foreach)
    assert not any(fused_steps)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "options"), UNFUSED_CASES, ids=str)
@limit_examples(5)
@given(data=st.data())
def test_unfused_step_on_cuda_matches_cpu(name, options, data):
    example = draw_example(data, name, options)
    expected = run_cpu_reference(example)
    actual, fused_steps = run_steps(*example, "cuda", backend=foreach)
    assert not any(fused_steps)
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), FUSED_CASES + SUMMING_CASES, ids=str)
def test_cpu_kernel_matches_single_tensor_step(name, options):
    """37 elements cover both the vectorized loop and its remainder."""
    example = optim_ref.get(name, **options), [(37,), (5,)], None, "cpu"
    expected, _ = run_steps(*example, backend=None)
    actual, fused_steps = run_steps(*example, backend=cpu_kernel)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    assert fused_steps == [[1, 2, 3, 4, 5, 6, 7]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "options"), FUSED_CASES, ids=str)
def test_triton_kernel_matches_single_tensor_step(name, options, device):
    example = optim_ref.get(name, **options), [(37,)], None
    expected, _ = run_steps(*example, "cpu", backend=None)
    with select_triton_device(device):
        actual, fused_steps = run_steps(*example, device, backend=triton_kernel)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    assert fused_steps == [[1, 2, 3, 4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("cpu", cpu_kernel),
        ("meta", foreach),
        pytest.param("cuda", triton_kernel, marks=pytest.mark.gpu),
    ],
)
def test_backend_depends_on_device(device, expected):
    assert fused.select_backend(torch.zeros(1, device=device)) is expected


@pytest.mark.parametrize("name", ["torch.NAdam", "radam", "rprop"])
def test_foreach_step_reads_no_tensor_value(name):
    """A meta tensor has no values, so anything that would wait for a device raises."""
    param = torch.zeros(3, device="meta")
    param.grad = torch.zeros_like(param)
    optimizer = optim_ref.get(name).optimizer([param])
    for _ in range(7):
        optimizer.step()
    assert optimizer.state[param]["step"] == 7
