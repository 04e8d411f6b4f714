"""One input of the differential test: the source of a rule, and the settings of its runs."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER = "from optim_ref import algorithm\nfrom optim_ref.language import *\n\n"


class Settings(NamedTuple):
    """`swept_values[0]` is the default of `swept_option`. `scheduled` multiplies `lr` each step."""

    matrix: bool
    noise: float
    scheduled: bool
    swept_option: str
    swept_values: tuple


@dataclass(frozen=True)
class RuleCase:
    """`source` defines `rule`, any procedures, and any variations in their order of application."""

    source: str
    settings: Settings
    features: frozenset[str] = field(default=frozenset(), repr=False)

    def format_module(self):
        """Return a module that binds the algorithm to `rule`, and that `parse_module` reads."""
        variation_names = [
            function.name
            for function in ast.parse(self.source).body
            if isinstance(function.decorator_list[0], ast.Call) and function.name != "rule"
        ]
        lines = [HEADER + self.source, ""]
        if variation_names:
            lines.append(f"rule = rule.vary('Varied', {', '.join(variation_names)})")
        return "\n".join([*lines, f"SETTINGS = {self.settings._asdict()!r}", ""])

    @classmethod
    def parse_module(cls, text):
        statements = ast.parse(text).body
        functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
        settings = Settings(**ast.literal_eval(statements[-1].value))
        return cls(ast.unparse(ast.Module(functions, [])), settings)


def get_variable_names(node, context=ast.Load):
    """Return the names that `node` reads, or with `ast.Store` assigns. Callees are left out."""
    callees = {call.func for call in ast.walk(node) if isinstance(call, ast.Call)}
    return {
        name.id
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and isinstance(name.ctx, context) and name not in callees
    }
