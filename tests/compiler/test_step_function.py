"""The branchless step, whose step count and options are tensors."""

import pytest
import torch

import optim_ref
from optim_ref.compiler.resolution import resolve_variant
from optim_ref.compiler.step_function import compile_step_function
from tests.support.problem import Problem, make_parameters
from tests.support.rule_source import load_rule
from tests.support.settings import get_large_configuration

PROBLEM = Problem(0.3)
NAMES = [name for name in optim_ref.names() if "bfgs" not in name.lower()]


def run_steps(algorithm, is_branchless, device="cpu"):
    """Return theta after 7 steps. A branchless step gets `t` and the float options as tensors."""
    rule, options = resolve_variant(algorithm.variant, matrix=True)
    function = compile_step_function(rule, is_branchless=is_branchless)

    def convert(value):
        is_converted = is_branchless and type(value) is float
        return torch.tensor(value, dtype=torch.float64, device=device) if is_converted else value

    def serve_requests(coroutine, t):
        response = None
        while True:
            try:
                kind, value = coroutine.send(response)
            except StopIteration as stop:
                return stop.value
            oracle = PROBLEM.curvature if kind == "curvature" else PROBLEM.grad
            response = value if kind in ("sum", "max") else oracle(value, t)

    options = {name: convert(value) for name, value in options.items()}
    theta = make_parameters([(3, 3)], device=device)[0].detach()
    state = function.initialize(theta, **options)
    for t in range(1, 8):
        result = function.step(theta, PROBLEM.grad(theta, t), convert(float(t)), **state, **options)
        theta, state = serve_requests(result, t) if function.is_coroutine else result
    return theta


@pytest.mark.parametrize("name", NAMES)
def test_branchless_step_matches_and_reads_no_value(name):
    algorithm = get_large_configuration(name)
    expected = run_steps(algorithm, is_branchless=False)
    assert expected.isfinite().all()
    torch.testing.assert_close(run_steps(algorithm, True), expected, rtol=1e-9, atol=1e-12)
    assert run_steps(algorithm, True, device="meta").shape == expected.shape  # meta has no values


def test_step_with_branches_reads_a_value():
    rule, options = resolve_variant(optim_ref.get("radam").variant, matrix=False)
    function, theta = compile_step_function(rule), torch.zeros(3, device="meta")
    t, state = torch.ones((), device="meta"), function.initialize(theta, **options)
    with pytest.raises(RuntimeError, match="meta"):
        function.step(theta, theta, t, **state, **options)


@pytest.mark.parametrize(
    "value",
    ["1 / (t - 1)", "t % (t - 1)", "(t - 2) ** 0.5", "sqrt(t - 2)", "log(t - 2)", "exp(1e3)"],
)
def test_scalar_arithmetic_follows_ieee_754(value, tmp_path):
    """`where` evaluates both of its values, so the unselected one must not raise."""
    rule = load_rule(tmp_path, f"theta = theta - where(t > 5, {value}, lr) * grad(theta)")
    expected = PROBLEM.run(optim_ref.get("sgd", lr=0.1), [(3,)], 3)
    torch.testing.assert_close(PROBLEM.run(rule, [(3,)], 3), expected)
