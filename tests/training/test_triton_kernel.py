"""The Triton kernel's dtypes, layouts and machine code.

On the device "cpu" the kernel runs in Triton's interpreter. The tests of its machine code compile
it for an H100, and launch nothing.
"""

import re
import sys
from math import inf, nan
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import optim_ref
from optim_ref.training.executors import triton_kernel
from optim_ref.training.executors.triton_kernel import BLOCK_SIZE, SLOT_COUNT
from tests.support.rule_source import load_rule
from tests.support.triton_host import compile_kernels, select_triton_backend, select_triton_device
from tests.training.helpers import DEVICES, assert_identical

pytestmark = pytest.mark.slow
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
SPECIAL_VALUES = [0.0, -0.0, 1e-44, -1e-39, 1e-7, 0.3, -2.0, 65520.0, 3.4e38, inf, -inf, nan]
EVERY_PRIMITIVE = (
    "where(g > 0, exp(g), log(abs(g))) + (g <= theta) * (theta != 0) - g % 0.7"
    " + abs(g) ** lr * sign(-g) / maximum(minimum(theta, g), 0.1) + where(t > 1, g, -inf)"
)


def take_steps(algorithm, params, count, edit=None):
    """Return the parameters and the state after steps with a kernel, on random gradients."""
    generator = torch.Generator().manual_seed(0)
    optimizer = algorithm.optimizer(params, compile=True)
    for t in range(1, count + 1):
        optimizer.param_groups[0]["lr"] = 0.1 / t
        for param in params:
            param.grad = torch.empty_like(param).copy_(
                torch.randn(param.shape, generator=generator)
            )
        if edit:
            edit(params, t)
        optimizer.step()
    return params, optimizer.state_dict()["state"]


def assert_matches_cpu_kernel(algorithm, create_params, device, rtol=0.0, count=3, edit=None):
    expected = take_steps(algorithm, create_params("cpu"), count, edit)
    with (
        select_triton_device(device),
        mock.patch.object(triton_kernel, "run_program", wraps=triton_kernel.run_program) as spy,
    ):
        actual = take_steps(algorithm, create_params(device), count, edit)
    assert sum(len(call.args[3]) for call in spy.call_args_list) == count * len(actual[0])
    torch.testing.assert_close(
        actual, expected, rtol=rtol, atol=rtol, equal_nan=True, check_device=False
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_adamw_is_identical_to_cpu_kernel(dtype, device):
    def create_params(device):
        return [torch.linspace(-1, 1, BLOCK_SIZE + 300, device="cpu").to(device, dtype)]

    def write_special_values(params, t):
        if t == 2:  # overwriting half-precision weights also discards their master copy
            values = torch.cartesian_prod(*[torch.tensor(SPECIAL_VALUES)] * 2)
            params[0][: len(values)], params[0].grad[: len(values)] = values.T

    adamw = optim_ref.get("adamw")
    assert_matches_cpu_kernel(adamw, create_params, device, edit=write_special_values)


@pytest.mark.parametrize("device", DEVICES)
def test_each_element_is_stepped_once_and_no_other_is_written(device):
    """The parameters are slices of one buffer, with gaps, and take two launches."""
    sizes = [BLOCK_SIZE, 1, 2 * BLOCK_SIZE + 1, BLOCK_SIZE + 3, *range(2, SLOT_COUNT + 1)]
    storages = []

    def create_params(device):
        storages.append(torch.ones(sum(sizes) + len(sizes), device=device))
        return [x[:-1] for x in storages[-1].split([size + 1 for size in sizes])]

    assert_matches_cpu_kernel(optim_ref.get("sgd"), create_params, device, count=1)
    assert_identical(storages[1].cpu(), storages[0])
    assert (storages[0] == 1).sum() == len(sizes)


@pytest.mark.parametrize("device", DEVICES)
def test_permuted_layouts_and_shared_memory(device):
    def create_params(device):
        filters = torch.ones(4, 3, 2, 5, device=device).to(memory_format=torch.channels_last)
        return [filters, filters.detach(), torch.ones(5, 7, device=device).T]

    assert_matches_cpu_kernel(optim_ref.get("heavy_ball"), create_params, device)


@pytest.mark.parametrize("device", DEVICES)
def test_every_elementwise_primitive_matches_cpu_kernel(device, tmp_path):
    def create_params(device):
        return [torch.linspace(-1, 1, 200, dtype=torch.float64).to(device)]

    rule = load_rule(tmp_path, f"g = grad(theta); theta = maximum(-9, {EVERY_PRIMITIVE})")
    assert_matches_cpu_kernel(rule, create_params, device, rtol=1e-13)


@pytest.mark.parametrize(
    ("dtype", "capturable"), [(torch.float32, False), (torch.bfloat16, True)], ids=str
)
def test_machine_code_is_vectorized_rounds_exactly_and_is_compiled_once(dtype, capturable):
    params = [torch.ones(size, dtype=dtype) for size in range(1, SLOT_COUNT + 2)]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = optim_ref.get("radam").optimizer(params, capturable=capturable)
    with compile_kernels() as launches:
        for t in range(1, 8):  # RAdam changes branch at step 5
            optimizer.param_groups[0]["lr"] = 0.01 * (7 - t)
            optimizer.step()
    assert [launch.blocks for launch in launches] == [SLOT_COUNT, 1] * 7
    (kernel,) = {launch.kernel for launch in launches}
    assert set(kernel.src.signature.values()) == {"i64"}
    assert {x.data_ptr() for x in params} <= {*launches[0].arguments, *launches[1].arguments}
    instructions = set(re.findall(r"(?m)^\s+(?:@\S+ )?([a-z][\w.]+)", kernel.asm["ptx"]))
    assert {"ld.global.v4.b32", "st.global.v4.b32", "div.rn.f32", "sqrt.rn.f32"} <= instructions
    assert not [x for x in instructions if re.search("approx|full|ftz|fma|shared|local", x)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_every_elementwise_primitive_compiles(dtype, tmp_path):
    rule = load_rule(tmp_path, f"g = grad(theta); theta = {EVERY_PRIMITIVE}")
    with compile_kernels(capability=80) as launches:
        take_steps(rule, [torch.ones(3, dtype=dtype)], count=1)
    assert launches[0].kernel.asm["cubin"].startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("capability", "error", "has_triton", "expected"),
    [
        ((9, 0), None, True, True),
        ((7, 5), None, True, False),
        ((9, 0), RuntimeError("Failed to find C compiler"), True, False),
        ((9, 0), None, False, False),
    ],
)
def test_kernel_is_available_only_if_triton_can_launch(capability, error, has_triton, expected):
    with select_triton_backend():
        from triton.runtime import driver
    fake_driver = SimpleNamespace(get_current_target=mock.Mock(side_effect=error))
    with (
        mock.patch.object(driver, "_active", fake_driver),
        mock.patch.object(torch.cuda, "get_device_capability", return_value=capability),
        mock.patch.dict(sys.modules, {} if has_triton else {"triton.runtime": None}),
    ):
        assert triton_kernel.is_available.__wrapped__(torch.device("cuda", 0)) is expected
