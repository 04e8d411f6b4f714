"""User-defined rules: the accepted syntax, its printing, and the errors for invalid rules."""

import inspect
import subprocess
import sys
from functools import partial

import pytest
import torch

import optim_ref
from optim_ref import RuleError, algorithm
from optim_ref.dialects.variations.common import coupled_decay
from optim_ref.language import Penalty, replaces, sign, steps
from tests.support import latex_reader
from tests.support.custom_rule import custom_adam
from tests.support.problem import Problem
from tests.support.read_back import VECTOR_SHAPES, WIDE_SHAPES, assert_listing_matches
from tests.support.rule_source import load_rule


def assert_listing_matches_rule(rule):
    assert assert_listing_matches(
        rule, latex_reader.parse_listings(rule.pseudocode()), VECTOR_SHAPES
    )


@pytest.fixture
def define_rule(tmp_path):
    """Return a function that writes a rule to rule.py and loads it. `loop` starts at line 6."""

    return partial(load_rule, tmp_path, options="lr=0.01")


def test_rule_without_type_hints_runs_prints_and_cites():
    expected = Problem().run(optim_ref.get("adam"), WIDE_SHAPES)
    torch.testing.assert_close(Problem().run(custom_adam, WIDE_SHAPES), expected)
    assert_listing_matches_rule(custom_adam)
    assert "Kingma" in custom_adam.bibtex()
    assert optim_ref.get(custom_adam, lr=0.5).options["lr"] == 0.5


def test_comment_is_escaped_in_each_format():
    assert "<b>m" not in custom_adam._repr_html_()
    assert r"100\% of \textless{}b" in custom_adam.pseudocode("algpseudocode")
    assert r"\<b\>m\</b\> \& \$x\_1\$" in custom_adam.pseudocode("markdown")


@pytest.mark.parametrize(
    "expression",
    [
        "g - (m - g)",
        "g / (2 * (1 + m**2)) / 3",
        "-g * m * -lr",
        "(-g) ** 2 - -(g**2)",
        "(g**2) ** (1 / 3) * 2**-t",
        "g * 2 * 1e-7 * 2.5e6",
        "1 / (1 / (1 + abs(g)) + 1 / t) * g",
        "g / (lr / t) / (t * t)",
        "2 * where(g > 0, g, -m) + where(t % 2 == 0, 1, 0)",
        "sqrt(abs(g)) ** 3 * exp(-(g**2) / 2) * log(2 + tensor_rms(g))",
        "g * ((t + 1) % 3) - g * (2 * t % 3)",
        "g / model_norm(g) + g / tensor_norm(g)",
    ],
)
def test_listing_preserves_operator_precedence(define_rule, expression):
    rule = define_rule(f"g = grad(theta)\nm = 0.5 * m + g\ntheta = theta - lr * ({expression})")
    assert_listing_matches_rule(rule)


def test_variables_with_conflicting_symbols_print_distinctly(define_rule):
    loop = "step = grad(theta)\nf = gamma * step\nm = m + f\ntheta = theta - lr * m"
    rule = define_rule(loop, options="lr=0.1, gamma=0.3")
    assert_listing_matches_rule(rule)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("theta -= lr * g", "in place"),
        ("theta = theta - g.abs()", "not in the rule language"),
        ("theta = theta - norm(g)", "neither a primitive.*(tensor|model)_norm"),
        ("theta = theta - [g][0]", "not in the rule language"),
        ("theta = theta - h", "h is read before it is set"),
        ("theta = maximum(theta)", "takes 2"),
        ("lr = lr / 2", "lr cannot be changed"),
        ("m_old = 2 * m", "only set by `m_old = m`"),
        ("theta = theta - loss(theta)", "name it among"),
        ("print(g)", "not in the rule language"),
        ("while t > 1: theta = g", "upto"),
        ("a, b = g, g", "not in the rule language"),
    ],
)
def test_invalid_statement_error_has_file_and_line(define_rule, line, message):
    with pytest.raises(RuleError, match=rf"rule\.py, line 7: .*{message}"):
        define_rule(f"g = grad(theta)\n{line}\ntheta = theta - lr * g")


def test_variable_assigned_in_one_branch_is_rejected(define_rule):
    with pytest.raises(RuleError, match="line 8: g is read before"):
        define_rule("if t > 1:\n    g = grad(theta)\ntheta = theta - g")


def test_function_that_shadows_a_primitive_is_rejected():
    def sqrt(x):
        return x

    with pytest.raises(RuleError, match="import sqrt from"):

        @algorithm("Mine")
        def rule(theta, grad):
            for t in steps():
                theta = theta - grad(theta) / sqrt(t)
                yield theta


def test_variation_is_inlined_and_adds_its_options():
    @replaces("u")
    def signed(m_hat, *, kappa: Penalty = 2.0):
        return kappa * sign(m_hat)

    signed_adam = optim_ref.get("adam").vary("signed Adam", coupled_decay, signed)
    text = optim_ref.get(signed_adam, weight_decay=0.1).pseudocode("text")
    assert "κ sign(m̂_t)" in text and "g_t + λ θ_{t-1}" in text and "v_t" not in text
    assert "λ" not in signed_adam.pseudocode("text")
    assert "sign" not in inspect.getsource(optim_ref.get("adam").function)
    with pytest.raises(RuleError, match="needs a line that sets u"):
        optim_ref.get("sgd").vary("no", signed)


@pytest.mark.slow
def test_parsing_and_printing_import_no_numerical_library():
    code = (
        "import sys, optim_ref\n"
        "for name in optim_ref.names(): optim_ref.get(name)._repr_html_()\n"
        "assert not {'torch', 'numba', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
