"""Formulas in named variables, on top of the parser for formulas in x and y.

Each variable is replaced by a placeholder literal. Compiled code reads its literals from a list, so
a variable changes without parsing or compiling again.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from optim_ref.language.options import format_suggestion
from optim_ref.sweeps.formula import FUNCTIONS
from optim_ref.sweeps.problems import Formula

BUILTIN_NAMES = {*FUNCTIONS, "pi", "e"}
_NUMBER_OR_NAME = re.compile(r"[\d.]+(?:[eE][+-]?\d+)?|([A-Za-z_][A-Za-z0-9_]*)")
_parse_template = lru_cache(256)(Formula)


@dataclass(frozen=True)
class NamedFormula:
    text: str  # with a placeholder literal for each variable
    slots: list[tuple[int, str]]  # the index of each placeholder among the literals, and its name

    @property
    def names(self) -> set[str]:
        return {name for _, name in self.slots}

    def bind(self, values: Mapping[str, Any]) -> Formula:
        """Return the function of x and y in which each variable has its value in `values`."""
        return _BoundFormula(self, values)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Return the formula's value. The arrays in `values` broadcast together."""
        return self.bind(values)(0, 0)


class _BoundFormula(Formula):
    def __init__(self, formula: NamedFormula, values: Mapping[str, Any]) -> None:
        template = _parse_template(formula.text)
        self.text, self.sources = template.text, template.sources
        self.coefficients = list(template.coefficients)
        for index, name in formula.slots:
            self.coefficients[index] = values[name]


def parse_named_formula(
    source: str | float, names: Collection[str], coordinates: Collection[str] = ()
) -> NamedFormula:
    """Parse a number, or a formula in the variables `names` and in `coordinates` (x and y)."""
    names_by_placeholder: dict[float, str] = {}

    def replace_name(match: re.Match[str]) -> str:
        name = match[1]
        if name is None or name in BUILTIN_NAMES or name in coordinates:
            return match[0]
        if name not in names:
            known_names = [*coordinates, *names]
            raise ValueError(
                f"the formula {source!r} has no variable {name!r}."
                f"{format_suggestion(name, known_names)} "
                f"Its variables are: {', '.join(known_names)}."
            )
        placeholder = f"{len(names_by_placeholder) + 1}e299"
        names_by_placeholder[float(placeholder)] = name
        return f"({placeholder})"

    text = _NUMBER_OR_NAME.sub(replace_name, str(source))
    try:
        literals = _parse_template(text).coefficients
    except ValueError as error:
        reason = str(error).partition("\n")[0]  # the other lines quote the placeholders
        raise ValueError(f"invalid formula {source!r}: {reason}") from None
    slots = [(literals.index(value), name) for value, name in names_by_placeholder.items()]
    return NamedFormula(text, slots)
