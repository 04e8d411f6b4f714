"""The formula parser: its syntax, its derivatives, and its JavaScript translation."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import optim_ref
from optim_ref.sweeps.formula import migrate_formula, parse_formula, validate_schedule
from optim_ref.sweeps.problems import PROBLEMS, SCHEDULES, Formula
from tests.support.tools import call_in_node

X, Y = 0.7, -1.3
EXPECTED_VALUES = {
    **dict.fromkeys(["x^2", "x**2", "X²", "x x", "xx", "\ufeffx ^ 2\r\n", "x^2.0", "x·x"], X**2),
    **dict.fromkeys(["2x", "2 X", "2(x)", "2×x", ".2E1x", "x/0.5", "4/2x"], 2 * X),
    "-x^2": -(X**2),
    "2^-x^2": 2 ** -(X**2),
    "y^3 − 1e-1": Y**3 - 0.1,
    "y^-2 + y^10": Y**-2 + Y**10,
    "x¹⁰": X**10,
    "2e + 2exp(y)": 2 * math.e + 2 * math.exp(Y),
    "(x+1)(y-1)πx": (X + 1) * (Y - 1) * math.pi * X,
    "max(x, y) - MIN(x,y) + ln(x) + √(x)": X - Y + math.log(X) + math.sqrt(X),
    "x - y - 1 + tanh(x) tan(y)": X - Y - 1 + math.tanh(X) * math.tan(Y),
    "3": 3,
}
# Formulas with an implicit product after an exponent, and their explicit forms
IMPLICIT_PRODUCTS = {
    **dict.fromkeys(["e^2x", "E**2X", "e ^ 2x", "e^2(x)"], "exp(2*x)"),
    "e^-2x": "exp(-2*x)",
    "e^xy": "exp(x*y)",
    "3e^-0.5x^2y": "3*exp(-0.5*(x^2)*y)",
    "e^2pix": "exp(2*pi*x)",
    "e^2(x+1)y": "exp(2*(x+1)*y)",
    "e^2sin(x)": "exp(2*sin(x))",
    "e^2xsin(y)": "exp(2*x)*sin(y)",
    "e^2x y": "exp(2*x)*y",
    "e^2x/3": "exp(2*x)/3",
    **dict.fromkeys(["e^2 x", "e^2*x", "e^(2)x", "(e^2)x", "e²x"], "exp(2)*x"),
    "e^xsin(y)": "exp(x)*sin(y)",
    "e^x(1+y)": "exp(x)*(1+y)",
    "e^xe^y": "exp(x)*exp(y)",
    "x^2y": "x*x*y",
    "3x^2y^2": "3*x*x*y*y",
    "x^-2y": "y/(x*x)",
    "(x+1)^2y": "(x+1)*(x+1)*y",
    "pi^2x": "pi*pi*x",
    "10^-3x": "0.001*x",
    **dict.fromkeys(["2^3 x", "2^(3)x", "(2^3)x", "2³x"], "8*x"),
    "2^xsin(y)": "(2^x)*sin(y)",
    "1/2x": "x/2",
}
# In these, | marks the position that the error message must point at
AMBIGUOUS_EXPONENTS = ["2^3|x", "2^-3|x", "2^x|y", "10^x|y", "0.5^2|(x+1)"]
INVALID_FORMULAS = [
    "|",
    "x + |",
    "x|2",
    "(x|",
    "x|)",
    "x + |z",
    "sin |x",
    "1|,5",
    "min(x|)",
    "x^|^2",
    "1.2|.3",
    "|__import__('os')",
    "x|;alert(1)",
    "|<img src=x>",
    "x|[0]",
    "(" * 40 + "|(x",
    *AMBIGUOUS_EXPONENTS,
]
SCHEDULES_IN_Y = ["y", "xy", "1 - Y", "1 + 0y", "x + y⁰"]
# Each is a text from a format 1 link, whether it is a schedule, and the migrated text
MIGRATIONS = [
    ("e^2x + 2^3x + 2^xy", False, "e^2*x + 2^3*x + 2^x*y"),
    ("1/E**-2sin(x)y", False, "1/E**-2*sin(x)y"),
    ("e^e^2x", False, "e^e^2*x"),
    ("2^(x)²y", False, "2^(x)²*y"),
    *((text, False, text) for text in ["3x^2y", "10^-3x", "e^2 x", "e^(2)x", "e^xsin(y)"]),
    ("2e^-3x", True, "2e^-3*x"),
    ("1 - x + 2Y", True, "1 - x + 2*0"),
    ("ye+1", True, "0*e+1"),
    ("e^y(1+x)", True, "e^0*(1+x)"),
    ("y^2x + y⁰", True, "0^2*x + 0⁰"),
]


@pytest.mark.parametrize(("text", "expected"), EXPECTED_VALUES.items())
def test_formula_evaluates_to_the_expected_value(text, expected):
    assert Formula(text)(X, Y) == pytest.approx(expected, 1e-14)


@pytest.mark.parametrize(("text", "explicit_text"), IMPLICIT_PRODUCTS.items())
def test_implicit_product_after_an_exponent(text, explicit_text):
    actual, expected = Formula(text), Formula(explicit_text)
    assert actual(X, Y) == pytest.approx(expected(X, Y), 1e-14)
    np.testing.assert_allclose(actual.gradient(X, Y), expected.gradient(X, Y), 1e-13)


@pytest.mark.parametrize("marked_text", AMBIGUOUS_EXPONENTS)
def test_ambiguous_exponent_is_rejected(marked_text):
    with pytest.raises(ValueError, match="ambiguous exponent: add parentheses"):
        Formula(marked_text.replace("|", ""))


@pytest.mark.parametrize("marked_text", INVALID_FORMULAS)
def test_syntax_error_points_at_its_position(marked_text):
    with pytest.raises(ValueError) as error:
        Formula(marked_text.replace("|", ""))
    assert str(error.value).splitlines()[-1] == "  " + " " * marked_text.index("|") + "^"


def test_formula_over_the_length_limit_is_rejected():
    assert Formula("+".join(["sin(x y)"] * 55))(X, Y) == pytest.approx(55 * math.sin(X * Y))
    with pytest.raises(ValueError, match="at most 500 characters other than \\*, got 10000000"):
        Formula("x" * 10**7)


@pytest.mark.parametrize("method", ["trajectory", "sweep"])
@pytest.mark.parametrize("text", SCHEDULES_IN_Y)
def test_schedule_in_y_is_rejected(text, method):
    with pytest.raises(ValueError, match="schedule must be a formula in x only, got y"):
        getattr(optim_ref.get("sgd"), method)("quadratic", steps=3, schedule=text)


@pytest.mark.parametrize(("text", "is_schedule", "expected"), MIGRATIONS)
def test_format_1_text_is_migrated(text, is_schedule, expected):
    assert migrate_formula(text, is_schedule) == expected


def test_migrated_text_is_within_the_length_and_depth_limits():
    formula = Formula(migrate_formula("+e^2x" * 100, False))
    assert formula(X, Y) == pytest.approx(100 * math.e**2 * X)
    validate_schedule(migrate_formula("y" * 500, True))
    validate_schedule(migrate_formula("(" * 39 + "y" + ")" * 39, True))


def extend_formulas(operands):
    """Return a strategy that applies one more operation to formulas drawn from `operands`."""
    unary = st.sampled_from(["sin({})", "cos({})", "tanh({})", "exp(-({})^2)", "-({})", "({})^3"])
    unary |= st.sampled_from(
        ["log(2 + ({})^2)", "sqrt(1 + ({})²)", "abs({} + 0.123)", "tan(sin({}))"]
    )
    binary = st.sampled_from(["{} + {}", "{} - ({})", "({})({})", "({})/(2 + sin({}))"])
    binary |= st.sampled_from(
        ["(2 + cos({}))^sin({})", "min({}, 0.321 + {})", "max({}, 0.321 + {})"]
    )
    return st.builds(str.format, unary, operands) | st.builds(
        str.format, binary, operands, operands
    )


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.recursive(st.sampled_from(["x", "y", "x y", "1.5", "pi"]), extend_formulas, max_leaves=6))
def test_derivatives_match_autograd(text):
    formula, point = Formula(text), torch.tensor([X, Y], dtype=torch.float64)
    compute_gradient = torch.func.grad(lambda p: formula(*p) + 0 * p.sum())
    np.testing.assert_allclose(formula.gradient(X, Y), compute_gradient(point), 1e-9, 1e-12)
    hessian_diagonal = torch.func.jacrev(compute_gradient)(point).diagonal()
    np.testing.assert_allclose(formula.bends(X, Y), hessian_diagonal, 1e-9, 1e-12)


def try_parse(text, parse=parse_formula):
    """Return the result of `parse` as a list, or its error message."""
    try:
        return list(parse(text) or [])
    except ValueError as error:
        return str(error)


def try_parse_in_node(texts, function_name):
    function = f"""(texts) => texts.map((text) => {{
        try {{ return {function_name}(text) ?? []; }} catch (error) {{ return error.message; }}
    }})"""
    return call_in_node("engine", function, texts)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("xyXeE0129.+-*/^()², sinlogmaxπİ\t_", max_size=14) | st.text(max_size=6))
def test_any_text_is_parsed_or_raises_value_error(text):
    if not isinstance(try_parse(text), str):
        assert np.shape(Formula(text).gradient(X, Y)) == (2,)


@pytest.mark.slow
def test_javascript_parser_matches_python():
    lexemes = [*"xyxye0129.+-*/^()(),² ", "sin(", "max(", "**", "E-", "e^"]
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(lexemes, rng.integers(1, 8))) for _ in range(5000)]
    texts += [
        *EXPECTED_VALUES,
        *IMPLICIT_PRODUCTS,
        *(marked_text.replace("|", "") for marked_text in INVALID_FORMULAS),
        *(problem.loss.text for problem in PROBLEMS.values()),
    ]
    texts = [text for text in texts if "inf" not in str(try_parse(text))]  # JSON has no infinity
    expected = [try_parse(text) for text in texts]
    assert try_parse_in_node(texts, "parseFormula") == expected
    assert sum(not isinstance(result, str) for result in expected) > 500


@pytest.mark.slow
def test_javascript_schedule_validation_matches_python():
    texts = [*SCHEDULES_IN_Y, *SCHEDULES.values()]
    expected = [try_parse(text, validate_schedule) for text in texts]
    assert try_parse_in_node(texts, "validateSchedule") == expected


@pytest.mark.slow
def test_javascript_migration_matches_python():
    function = "(cases) => cases.map(([text, isSchedule]) => migrateFormula(text, isSchedule))"
    assert call_in_node("state", function, MIGRATIONS) == [expected for *_, expected in MIGRATIONS]
