"""Reject the declarations of a linked figure that would fail, or do nothing, in the browser."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

from optim_ref.compiler.specialization import get_numeric_options
from optim_ref.figures.linked.formulas import BUILTIN_NAMES, NamedFormula
from optim_ref.figures.linked.model import STEP_VARIABLES, Parameter, Run, RunSpec, View
from optim_ref.figures.linked.simulation import Simulator
from optim_ref.language.options import format_suggestion

MAX_STEPS = 5000
MAX_PARAMETERS = 6
_RESERVED_NAMES = {*BUILTIN_NAMES, *STEP_VARIABLES, "eigenvalue", "start_x", "start_y"}


def validate_step_count(steps: int, minimum: int = 1) -> None:
    if not isinstance(steps, int) or not minimum <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be an integer from {minimum} to {MAX_STEPS:,}, got {steps!r}")


def validate_choice(kind: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise ValueError(
            f"the figure has no {kind} {name!r}.{format_suggestion(name, choices)} "
            f"Its {kind}s are: {', '.join(choices)}."
        )


def validate_names(parameters: Mapping[str, Any], runs: Sequence[Run]) -> None:
    if not 1 <= len(parameters) <= MAX_PARAMETERS:
        raise ValueError(
            f"a linked figure takes 1 to {MAX_PARAMETERS} parameters, got {len(parameters)}"
        )
    for name, parameter in parameters.items():
        if not isinstance(parameter, Parameter):
            raise TypeError(f"{name} must be a Parameter, got {parameter!r}")
    for name in [*parameters, *(name for run in runs for name in run.values)]:
        if name in _RESERVED_NAMES:
            raise ValueError(f"{name!r} is reserved in formulas, and cannot name a value")


def validate_option_ranges(
    simulator: Simulator, parameters: Mapping[str, Parameter], values: Mapping[str, float]
) -> None:
    """Check each run's options at every corner of the parameters' ranges."""
    limits = [(parameter.axis.low, parameter.axis.high) for parameter in parameters.values()]
    for run_index, algorithm in enumerate(simulator.algorithms):
        options = get_numeric_options(algorithm)
        for corner in product(*limits):
            corner_values = {**values, **dict(zip(parameters, corner, strict=True))}
            scope = simulator.resolve_values(run_index, corner_values)
            for name in scope.keys() & options.keys():
                if not isinstance(options[name].default, float):
                    raise ValueError(
                        f"a linked figure can only vary real options, got {name} of "
                        f"{algorithm.name}; set it with optim_ref.get"
                    )
                options[name].validate(float(scope[name]))


def validate_usage(
    parameters: Collection[str], runs: Sequence[RunSpec], views: Sequence[View]
) -> None:
    """Check that each parameter, and each value of a run, is an option or is read by a formula."""
    formula_names = _collect_names([runs, views])
    for run in runs:
        for name in run.values.keys() - formula_names - run.options.keys():
            _raise_unused(name, run.options)
    option_names = dict.fromkeys(name for run in runs for name in run.options)
    for name in {*parameters} - formula_names - option_names.keys():
        _raise_unused(name, option_names)


def _raise_unused(name: str, option_names: Collection[str]) -> None:
    raise ValueError(
        f"{name!r} is neither an option nor read by a formula."
        f"{format_suggestion(name, option_names)} The options are: {', '.join(option_names)}."
    )


def _collect_names(node: Any) -> set[str]:
    """Return the variables of all the formulas that are nested in `node`."""
    if isinstance(node, NamedFormula):
        return node.names
    node = getattr(node, "__dict__", node)
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return set().union(*map(_collect_names, children))
