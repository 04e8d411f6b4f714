"""The CPU kernel's dtypes, memory layouts, threads and cache."""

import copy
import subprocess
import sys
from math import inf, nan
from unittest import mock

import pytest
import torch
from torch import nn

import optim_ref
from optim_ref.jit import kernel_cache, threads
from optim_ref.training.executors import cpu_kernel, fused
from tests.support.rule_source import load_rule
from tests.training.helpers import assert_identical

pytestmark = pytest.mark.slow
HALF_DTYPES = [torch.bfloat16, torch.float16]
# A rule with no division or square root, whose kernel rounds exactly as torch's operations do
EXACT_ALGORITHM = optim_ref.get("heavy_ball", lr=0.01)
SPECIAL_VALUES = [0.0, -0.0, 1e-44, -1e-39, 1e-7, 0.3, -2.0, 65520.0, 3.4e38, inf, -inf, nan]


@pytest.fixture
def kernel_spy():
    with mock.patch.object(cpu_kernel, "run_program", wraps=cpu_kernel.run_program) as spy:
        yield spy


def make_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def take_steps(optimizer, steps):
    """Step with random gradients that depend only on `t`, each in its parameter's layout."""
    for t in steps:
        for param in optimizer.param_groups[0]["params"]:
            param.grad = torch.empty_like(param).copy_(make_tensor(*param.shape, seed=t))
        optimizer.step()


def assert_matches_single_tensor(algorithm, params, train=None, **tolerances):
    """Run `train(optimizer, params)` with and without the kernel, and compare all the results."""
    results = []
    for threshold in 0, inf:
        copies = copy.deepcopy(params)
        optimizer = algorithm.optimizer(copies)
        with mock.patch.object(fused, "MIN_FUSED_ELEMENTS", threshold):
            if train:
                train(optimizer, copies)
            else:
                take_steps(optimizer, range(1, 5))
        results.append((copies, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results, equal_nan=True, **tolerances)


@pytest.mark.parametrize(
    ("size", "compile", "expected_count"), [(2**15 - 1, False, 0), (2**15, False, 2), (1, True, 2)]
)
def test_kernel_runs_from_size_threshold_or_on_request(size, compile, expected_count, kernel_spy):
    take_steps(EXACT_ALGORITHM.optimizer([make_tensor(size)], compile=compile), [1, 2])
    assert kernel_spy.call_count == expected_count


@pytest.mark.parametrize("has_openmp", [True, False])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_threads_update_each_element_once(thread_count, has_openmp, monkeypatch, kernel_spy):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    if not has_openmp:
        monkeypatch.setattr(threads, "find_openmp_launcher", lambda: None)
    chunk_size = 2**cpu_kernel.CHUNK_BITS
    shapes = [(), (chunk_size,), (1,), (chunk_size + 1,), (0,), (7, chunk_size - 1), (3,)]
    params = [make_tensor(*shape) for shape in shapes]
    assert_matches_single_tensor(EXACT_ALGORITHM, params, rtol=0, atol=0)
    assert kernel_spy.call_count == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_sums_are_per_tensor_and_independent_of_the_thread_count(dtype, monkeypatch, kernel_spy):
    chunk_size = 2**cpu_kernel.CHUNK_BITS
    shapes = [(), (chunk_size,), (chunk_size + 1,), (7, chunk_size - 1), (3,)]
    params = [(make_tensor(*shape) * (1 + i)).to(dtype) for i, shape in enumerate(shapes)]
    lamb, results = optim_ref.get("lamb", lr=0.1), []
    assert_matches_single_tensor(lamb, params)
    assert sum(len(call.args[3]) for call in kernel_spy.call_args_list) == 4 * len(params)
    for thread_count in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda count=thread_count: count)
        results.append(copy.deepcopy(params))
        take_steps(lamb.optimizer(results[-1]), [1, 2])
    assert_identical(*results)


@pytest.mark.parametrize(
    ("loop", "layout", "is_fused"),
    [
        ("u = g / tensor_rms(g - tensor_mean(g > 0)) * tensor_mean(ones(g))", "standard", True),
        ("u = g\nif tensor_norm(g) > 3.5:\n    u = g / tensor_sum(abs(g))", "standard", True),
        ("u = g / tensor_norm(g)", "stacked", False),
        ("u = g / tensor_norm(g)", "transposed", False),
        ("u = g / tensor_max(g)", "standard", False),
        ("u = g / tensor_sum(tensor_norm(g))", "standard", False),
        ("s = s + tensor_norm(g); u = g / s", "standard", False),
        ("u = g * (tensor_sum(g) > 0 and t > 1)", "standard", False),
    ],
)
def test_rule_with_reductions_matches_single_tensor(loop, layout, is_fused, tmp_path, kernel_spy):
    def train(optimizer, _):
        optimizer.param_groups[0]["layout"] = layout
        take_steps(optimizer, range(1, 5))

    rule = load_rule(tmp_path, f"g = grad(theta)\n{loop}\ntheta = theta - lr * u", start="s = 0.0")
    assert_matches_single_tensor(rule, [make_tensor(2, 2, 3), make_tensor(3, 3, 3)], train)
    assert kernel_spy.called is is_fused


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
def test_half_precision_keeps_master_copy_unless_overwritten(dtype, kernel_spy):
    def train(optimizer, params):
        take_steps(optimizer, [1, 2])
        params[0][: len(SPECIAL_VALUES)] = torch.tensor(SPECIAL_VALUES)
        take_steps(optimizer, [3, 4])

    bit_patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    params = [make_tensor(1001).to(dtype), bit_patterns.clone()]
    assert_matches_single_tensor(EXACT_ALGORITHM, params, train, rtol=0, atol=0)
    assert kernel_spy.call_count == 4


@pytest.mark.parametrize(
    "expression",
    [
        "sign(g) + where(g, 1e-40, 0) + (theta >= g)",
        "maximum(theta, g) - minimum(g, 1e-39) * clip(theta, -1, 1)",
        "sqrt(abs(g)) / theta",
    ],
)
def test_special_values_match_torch(expression, tmp_path, kernel_spy):
    theta, gradient = torch.cartesian_prod(*[torch.tensor(SPECIAL_VALUES)] * 2).T.contiguous()

    def train(optimizer, params):
        params[0].grad = gradient
        optimizer.step()

    rule = load_rule(tmp_path, f"g = grad(theta); theta = lr * ({expression})")
    assert_matches_single_tensor(rule, [theta], train, rtol=2e-7, atol=0)
    assert kernel_spy.called


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="torch has no grad_dtype")
def test_fused_step_supports_grad_dtype(kernel_spy):
    """A float32 parameter may have `grad_dtype=torch.bfloat16`."""
    results = []
    for element_count in (4, 2**15):  # only the second size reaches the kernel
        parameter = nn.Parameter(torch.ones(element_count))
        parameter.grad_dtype = torch.bfloat16
        optimizer = optim_ref.get("adamw").optimizer([parameter])
        for _ in range(3):
            optimizer.zero_grad()
            parameter.square().sum().backward()
            optimizer.step()
        results.append(parameter[0].item())
    assert results[1] == pytest.approx(results[0])
    assert kernel_spy.call_count == 3


def test_permuted_layouts_take_the_kernel(kernel_spy):
    shapes = [(4, 3, 2, 5), (4, 3, 1, 1)]
    params = [make_tensor(*shape).to(memory_format=torch.channels_last) for shape in shapes]
    assert_matches_single_tensor(EXACT_ALGORITHM, [*params, make_tensor(5, 7).T], rtol=0, atol=0)
    assert [len(call.args[3]) for call in kernel_spy.call_args_list] == [3] * 4


@pytest.mark.parametrize(
    ("param", "gradient"),
    [
        (make_tensor(4, 6)[:, ::2], make_tensor(4, 6, seed=1)[:, ::2]),
        (make_tensor(4, 3), make_tensor(3, 4).T),
        (make_tensor(4, 3), make_tensor(3).expand(4, 3)),
    ],
    ids=["strided parameter", "transposed gradient", "expanded gradient"],
)
def test_other_layouts_fall_back(param, gradient, kernel_spy):
    def train(optimizer, params):
        params[0].grad = gradient
        optimizer.step()

    assert_matches_single_tensor(EXACT_ALGORITHM, [param], train, rtol=0, atol=0)
    assert not kernel_spy.called


def test_state_of_another_shape_never_reaches_the_kernel(kernel_spy):
    param = make_tensor(2**15)
    optimizer = optim_ref.get("adam").optimizer([param])
    take_steps(optimizer, [1])
    optimizer.state[param]["m"] = torch.zeros(5)
    with pytest.raises((RuntimeError, ValueError)):
        take_steps(optimizer, [2])
    assert kernel_spy.call_count == 1


def test_resumed_run_is_identical():
    def create_optimizer(param):
        return optim_ref.get("torch.NAdam").optimizer([param])

    expected = make_tensor(64, 64, 3, 3).to(memory_format=torch.channels_last)
    optimizer = create_optimizer(expected)
    take_steps(optimizer, [1, 2])
    actual = expected.clone()
    resumed_optimizer = create_optimizer(actual)
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    take_steps(optimizer, [3, 4])
    take_steps(resumed_optimizer, [3, 4])
    assert_identical(actual, expected)


def test_step_is_in_place_and_allocates_no_tensor():
    param = make_tensor(2**15)
    optimizer = optim_ref.get("adam").optimizer([param])
    take_steps(optimizer, [1])
    first_moment = optimizer.state[param]["m"]
    with torch.profiler.profile(profile_memory=True) as profile:
        optimizer.step()
    assert max(event.cpu_memory_usage for event in profile.events()) < param.numel()
    assert optimizer.state[param]["m"] is first_moment


def test_backward_detects_a_step_after_forward():
    param = nn.Parameter(make_tensor(2**15))
    loss = param.square().sum()
    take_steps(EXACT_ALGORITHM.optimizer([param]), [1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_new_learning_rate_and_branch_do_not_recompile():
    optimizer = optim_ref.get("radam").optimizer([make_tensor(2**15)])
    take_steps(optimizer, [1])
    compile_count = kernel_cache.load_kernel.cache_info().misses
    for t in range(2, 9):  # RAdam changes branch at step 5
        optimizer.param_groups[0]["lr"] = 0.01 * (8 - t)
        take_steps(optimizer, [t])
    assert kernel_cache.load_kernel.cache_info().misses == compile_count


def test_cached_kernel_loads_without_numba(tmp_path, monkeypatch):
    code = "import sys, torch, optim_ref; x = torch.ones(2**15); x.grad = x.clone();"
    code += "optim_ref.get('sgd', lr=0.25).optimizer([x]).step();"
    code += "print(x[-1].item(), 'numba' in sys.modules)"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    outputs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert outputs == ["0.75 True\n", "0.75 False\n"]
