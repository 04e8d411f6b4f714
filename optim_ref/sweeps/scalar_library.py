"""What scalar code needs in its scope: arithmetic, the scalar runtime and a formula's functions."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from types import ModuleType
from typing import Any

from optim_ref.compiler.python_codegen import indent_lines
from optim_ref.language.primitives import PRIMITIVES

# The primitives that scalar code calls by name, and the functions that only formulas use
MATH_FUNCTIONS = [name for name, primitive in PRIMITIVES.items() if primitive.javascript]
MATH_FUNCTIONS += ["sin", "cos", "tan", "tanh"]


def get_math_functions(library: ModuleType) -> dict[str, Any]:
    """Return the implementation of each of `MATH_FUNCTIONS` in NumPy or torch."""
    return {name: getattr(library, name.replace("power", "pow")) for name in MATH_FUNCTIONS}


@cache
def get_runtime_sources() -> dict[str, str]:
    """Return the source of each function in scalar_runtime.py, without annotations."""
    sources = {}
    for node in ast.parse((files(__package__) / "scalar_runtime.py").read_text("utf-8")).body:
        if isinstance(node, ast.FunctionDef):
            node.returns, node.body = None, node.body[bool(ast.get_docstring(node)) :]
            node.args.args = [ast.arg(argument.arg) for argument in node.args.args]
            sources[node.name] = ast.unparse(node)
    return sources


def generate_formula_sources(code: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Return a function definition for each entry of the code that `parse_formula` returns."""
    return tuple(
        "\n".join([f"def {name}(x, y, c):", *indent_lines([*lines[:-1], f"return {lines[-1]}"])])
        for name, lines in code.items()
    )
