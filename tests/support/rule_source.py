"""Define a rule from a few lines of source."""

import runpy
import textwrap

LOOP_LINE = 6  # of the loop body's first statement, if `start` is one line


def load_rule(directory, loop, start="m = zeros(theta)", options="lr=0.1", suffix=""):
    """Write `rule.py` and return its variable `rule`. `suffix` is code that follows the rule."""
    path = directory / "rule.py"
    path.write_text(
        "from optim_ref import algorithm; from optim_ref.language import *\n"
        f"@algorithm('Custom')\ndef rule(theta, grad, *, {options}):\n"
        f"{textwrap.indent(start, ' ' * 4)}\n"
        f"    for t in steps():\n{textwrap.indent(loop, ' ' * 8)}\n        yield theta\n{suffix}"
    )
    return runpy.run_path(str(path))["rule"]
