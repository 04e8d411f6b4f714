"""Rules on which backends are prone to disagree, compared with the plain generator."""

import textwrap

import pytest

from tests.compiler.backends import BACKENDS
from tests.compiler.comparison import compare_case, format_failure
from tests.compiler.rule_case import RuleCase, Settings

OPTIONS = "lr: Rate = 0.1, momentum: float = 0.5, beta1: Decay = 0.9, warmup: Count = 2"
# name: (statements before the loop, statements between `g = grad(theta)` and `theta - lr * u`)
RULES = {
    "scaled tensor divided by its alias": (
        "v = zeros(theta)\nw = zeros(theta)",
        "v = beta1 * v + g**2\nv_hat = v / (1 - beta1**t)\nif t <= warmup:\n    w = v_hat\n"
        "u = (w / v_hat) * g / sqrt(w)",
    ),
    "count of a mask": (
        "m = zeros(theta)",
        "m = momentum * m + g\nmask = m * g > 0\nu = m * mask / (tensor_sum(mask) + 1)",
    ),
    "mask scaled by a number": ("", "u = 0.3 * (g > 0) + (g < 0) / 3"),
    "mask as state": ("w = theta > 0.1", "u = where(w, g, -g)\nw = g > 0"),
    "function of an option in a condition": (
        "m = zeros(theta)",
        "u = g\nif abs(momentum) > 0:\n    m = momentum * m + g\n    u = m",
    ),
    "condition on the scheduled learning rate": ("", "u = g\nif lr > 0.07:\n    u = sign(g)"),
    "state that is reset to a scalar": ("s = 0", "s = s + g\nu = s\nif t % 2 == 0:\n    s = 0.5"),
    "variable rebound from tensor to scalar": (
        "",
        "x = g\nif t > 1:\n    x = tensor_norm(g)\n    if x > 1:\n        g = g / x\nu = g + x",
    ),
    "delay before a reassignment": (
        "g_old = zeros(theta)",
        "d = g - g_old\ng_old = g\ng = clip(g, -0.3, 0.3)\nu = g + d",
    ),
    "delay after a reassignment": (
        "g_old = zeros(theta)",
        "d = g - g_old\ng = clip(g, -0.3, 0.3)\ng_old = g\nu = g + d",
    ),
    "delay of an option": (
        "m = zeros(theta)\nlr_old = lr",
        "m = momentum * (lr / lr_old) * m + g\nlr_old = lr\nu = m",
    ),
    "zeros under a sum": ("m = zeros(theta)", "u = g / tensor_sum(m + 1)\nm = abs(g)"),
    "subscript that looks like a time": ("", "beta = 1 / t\nu = beta * g + beta1"),
    "step that the listing folds to nothing": ("", "u = 0 * g"),
    "swapped state": ("a = theta\nb = ones(theta)", "c = a\na = b\nb = c\nu = g + a - b / 2"),
    "remainder of a fraction": ("", "u = g * (t % 0.1)"),
}


def assert_backends_agree(source, directory, backend_names, is_matrix=False):
    case = RuleCase(source, Settings(is_matrix, 0.0, True, "momentum", (0.5, 0.0)))
    outcomes = compare_case(case, backend_names, directory)
    problems = [outcome for outcome in outcomes if outcome.status not in ("agreed", "declined")]
    assert not problems, format_failure(case, problems)
    return {outcome.stage for outcome in outcomes if outcome.status == "agreed"}


def build_source(start, loop, suffix=""):
    body = f"g = grad(theta)\n{loop}\ntheta = theta - lr * u\nyield theta"
    body = f"{start}\nfor t in steps():\n{textwrap.indent(body, '    ')}"
    header = f"@algorithm('Case')\ndef rule(theta, grad, *, {OPTIONS}):\n"
    return f"{header}{textwrap.indent(body, '    ')}\n{suffix}"


@pytest.mark.parametrize("name", RULES)
def test_interpreted_backends_agree(name, tmp_path):
    names = [name for name in BACKENDS if name not in ("triton", "numba_sweep")]
    agreed = assert_backends_agree(build_source(*RULES[name]), tmp_path, names)
    assert {"single_tensor", "python_sweep", "batched_sweep", "javascript", "latex"} <= agreed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("scaled tensor divided by its alias", "fused"),
        ("scaled tensor divided by its alias", "triton"),
        ("mask as state", "triton"),
        ("state that is reset to a scalar", "triton"),
        ("count of a mask", "numba_sweep"),
        ("function of an option in a condition", "numba_sweep"),
    ],
)
def test_kernel_backends_agree(name, backend, tmp_path):
    assert assert_backends_agree(build_source(*RULES[name]), tmp_path, [backend]) == {backend}


def test_listing_and_rule_agree_on_a_block_size_of_1(tmp_path):
    source = build_source("", "u = unblock(blocks(g, 1) @ blocks(g, 1).mT, theta) / 100")
    assert assert_backends_agree(source, tmp_path, ["latex"], is_matrix=True) == {"latex"}


def test_initial_state_may_depend_on_a_scheduled_learning_rate(tmp_path):
    source = build_source("m = theta\nif lr > 1:\n    m = -theta", "m = momentum * m + g\nu = m")
    names = ["single_tensor", "python_sweep", "javascript", "latex"]
    assert assert_backends_agree(source, tmp_path, names) == set(names) - {"javascript"}


VARIATIONS = {
    "local named like the rule's state": "@after('g')\ndef variation1(g):\n"
    "    m = tensor_rms(g)\n    return g / m\n",
    "assignment to an argument": "@after('g')\ndef variation1(g, m):\n"
    "    m = 2 * m\n    return g + m\n",
    "state named like the rule's": "@after('g', state={'m': 1})\ndef variation1(g, m):\n"
    "    n = tensor_sum(m * ones(g))\n    m = g\n    return g + n\n",
    "two schedules": "@schedules('lr')\ndef variation1(lr, t):\n    return lr / t\n"
    "@schedules('momentum')\ndef variation2(momentum, t):\n    return momentum * minimum(1, t)\n",
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_variation_has_its_own_scope(name, tmp_path):
    source = build_source("m = zeros(theta)", "m = momentum * m + g\nu = m", VARIATIONS[name])
    names = ["single_tensor", "python_sweep", "latex"]
    assert assert_backends_agree(source, tmp_path, names) == set(names)
