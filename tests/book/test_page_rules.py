"""Recovering the source of a figure's rule from its notebook."""

import pytest

import optim_ref
from book.page_rules import get_rule_name, recover_rule
from optim_ref.live.description import describe_algorithm
from optim_ref.live.editor import describe_source

DEFINITIONS = """\
import optim_ref
from optim_ref.language import after, sign, steps, zeros
TITLE = "Descent"
@optim_ref.algorithm(TITLE)
def descent(theta, grad, *, lr=0.1):
    for t in steps():
        g = grad(theta)
        theta = theta - lr * g
        yield theta
@after("g")
def take_sign(g):
    return sign(g)
"""
NOTEBOOK_SOURCE = f"import torch\ng = torch.ones(1)\n{DEFINITIONS}"
NOTEBOOK_SOURCE += 'rules = [torch.zeros(1), descent.vary("signed", take_sign)]'


def test_varied_rule_is_recovered_with_only_the_statements_that_it_uses():
    stored_rule = describe_source(f'{DEFINITIONS}mine = descent.vary("signed", take_sign)')
    rule = recover_rule(stored_rule, NOTEBOOK_SOURCE)
    assert rule["programs"] == stored_rule["programs"]
    assert "torch" not in rule["source"] and "zeros" not in rule["source"]
    assert recover_rule(stored_rule, DEFINITIONS) is None


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("lookahead", {"inner": "adam"}, "page/lookahead_inner_adam"),
        ("keras.Adam", {"clipnorm": 1.0}, "page/keras_adam"),
    ],
)
def test_configured_catalogue_rule_is_recovered(name, options, expected):
    stored_rule = describe_algorithm(optim_ref.get(name, **options))
    assert recover_rule(stored_rule, "")["programs"] == stored_rule["programs"]
    assert get_rule_name("notebooks/course/page", stored_rule) == expected
