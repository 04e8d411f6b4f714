"""Any line in a rule is either parsed and printable, or rejected with its line number."""

import runpy

from hypothesis import given
from hypothesis import strategies as st

from optim_ref import RuleError
from optim_ref.printers.formats import FORMATS
from tests.support.fuzzing import configure_fuzzing

RULE_TEMPLATE = """\
from optim_ref import algorithm
from optim_ref.language import *
@algorithm("Mine")
def rule(theta, grad, *, lr=0.1, rho=0.7):
    m = zeros(theta)
    for t in steps():
        g = grad(theta)
        {line}
        theta = theta - lr * clip(m + g, -1, 1)
        yield theta
"""
INSERTED_LINE_NUMBER = 8
TOKENS = ["m", "g", "t", "x", "1", "'a'", "None", "sqrt", "grad", "np.", "lambda:", "yield", "if"]
TOKENS += [*"=+-*@()[],.:<", "//", "+=", "not", "for", "in", "del", "import", "return", "T"]


def define_rule(line, directory):
    # A new path for each rule, because linecache caches source by path
    path = directory / f"rule{len(list(directory.iterdir()))}.py"
    path.write_text(RULE_TEMPLATE.format(line=line), "utf-8")
    return runpy.run_path(str(path))["rule"]


@configure_fuzzing(400)
@given(
    prefix=st.sampled_from(["", "m = ", "m = g "]),
    tokens=st.lists(st.sampled_from(TOKENS), min_size=1, max_size=4),
)
def test_arbitrary_line_is_parsed_or_rejected_with_its_line_number(tmp_path, prefix, tokens):
    try:
        rule = define_rule(prefix + " ".join(tokens), tmp_path)
    except SyntaxError:
        return
    except RuleError as error:
        assert error.location.line == INSERTED_LINE_NUMBER
    else:
        assert all(rule.pseudocode(format_name) for format_name in FORMATS)
