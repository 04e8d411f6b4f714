"""Describe an algorithm as JSON: its options, and the code and listing of each specialization.

scripts/types.d.ts declares the schema, as `Rule`. The rule editor runs this module in Pyodide,
so it must not import NumPy.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, get_args

from optim_ref.catalogue import papers
from optim_ref.compiler import javascript_codegen
from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.compiler.python_codegen import PythonGenerator, generate_rule_module
from optim_ref.compiler.resolution import resolve_variant
from optim_ref.compiler.scalar_driver import (
    build_option_bindings,
    build_run_function,
    lower_options,
)
from optim_ref.compiler.scalar_lowering import lower_rule
from optim_ref.compiler.specialization import (
    Bindings,
    Guards,
    Specialization,
    get_numeric_options,
    specialize_algorithm,
)
from optim_ref.definition import Algorithm
from optim_ref.language.expressions import get_variable_names
from optim_ref.language.ir import (
    Assign,
    Block,
    Rule,
    SourceLocation,
    map_statements,
    walk_statements,
)
from optim_ref.language.options import Option, Range
from optim_ref.language.value_types import MATRIX_SHAPE, VECTOR_SHAPE, Shape
from optim_ref.printers.expressions import write_number
from optim_ref.printers.listing import Listing, build_listings
from optim_ref.printers.markup import format_line
from optim_ref.printers.notation import TEX, TEXT, Notation
from optim_ref.printers.symbols import SYMBOL_TABLE

PARAMETER_SHAPES = VECTOR_SHAPE, MATRIX_SHAPE
MAX_SPECIALIZATIONS = 256  # for each shape
_PLACEHOLDER_VALUE = 0.5  # of every option in a listing: not neutral, so that no line is omitted


def describe_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    """Return everything that the browser needs to run and display `algorithm`."""
    options, rate_name = get_numeric_options(algorithm), algorithm.learning_rate_option
    specializations = {
        shape: list(_enumerate_specializations(algorithm, options, shape))
        for shape in PARAMETER_SHAPES
    }
    used_names = {
        name
        for group in specializations.values()
        for specialization in group
        for expression in (*specialization.guards, *dict(specialization.bindings).values())
        for name in get_variable_names(expression)
    }
    option_names = [name for name in options if name in used_names]
    option_names.sort(key=lambda name: name != rate_name)  # the learning rate first
    program_indices: dict[str, int] = {}
    listing_indices: dict[Rule, int] = {}
    inputs_by_program: dict[str, list[dict[str, Any]]] = {}

    def describe_specialization(specialization: Specialization, shape: Shape) -> dict[str, Any]:
        rule, condition = specialization.rule, _translate_guards(specialization.guards)
        if rule is None:
            return {"condition": condition, "error": specialization.error}
        try:
            if not specialization.is_lowerable:
                raise UnsupportedRuleError("its structure depends on the learning rate")
            program = _generate_program(
                rule, specialization.bindings, rate_name, tuple(option_names), shape
            )
        except UnsupportedRuleError as error:
            return {"condition": condition, "error": f"supported only in Python: {error}"}
        if program not in inputs_by_program:
            inputs_by_program[program] = _describe_inputs(rule, specialization.bindings, rate_name)
        return {
            "condition": condition,
            "programIndex": program_indices.setdefault(program, len(program_indices)),
            "listingIndex": listing_indices.setdefault(rule, len(listing_indices)),
        }

    descriptions = {
        math.prod(shape): [describe_specialization(item, shape) for item in group]
        for shape, group in specializations.items()
    }
    return {
        "name": algorithm.name,
        "title": algorithm.title,
        "defect": algorithm.defect,
        "learningRateName": rate_name if rate_name in option_names else None,
        "options": [_describe_option(options[name]) for name in option_names],
        "arguments": list(_format_argument_templates(algorithm, option_names)),
        "specializations": descriptions,
        "programs": list(program_indices),
        "listings": list(map(_describe_listing, listing_indices)),
        "inputs": list(inputs_by_program.values()),
    }


def get_editable_source(algorithm: Algorithm) -> str:
    """Return a paper's module source, or a dialect's rule with its variations applied."""
    if algorithm.name in papers():
        return inspect.getsource(sys.modules[algorithm.function.__module__])
    variant = algorithm.variant
    return generate_rule_module(
        algorithm.title, *resolve_variant(variant, variant.matrix_cases[-1])
    )


def _find_range(option: Option) -> Range:
    """Return the first `Range` nested in the option's type hint, or an unbounded one."""
    hints = [option.hint]
    for hint in hints:
        if isinstance(hint, Range):
            return hint
        hints += get_args(hint)
    return Range("(-inf, inf)")


def _describe_option(option: Option) -> dict[str, Any]:
    value_range = _find_range(option)
    return {
        "name": option.name,
        "default": float(option.default),
        "type": {bool: "bool", int: "int"}.get(type(option.default), "float"),
        "bounds": [bound if math.isfinite(bound) else None for bound in value_range.bounds],
        "interval": value_range.interval,
        "description": option.description or SYMBOL_TABLE.get(option.name, ("", ""))[1],
    }


def _format_argument_templates(algorithm: Algorithm, option_names: Sequence[str]) -> Iterator[str]:
    """Yield the keyword arguments of `optim_ref.get`, with `{name}` for each of `option_names`."""
    if algorithm.inner:
        yield f"inner={algorithm.inner.name!r}"
    for name, value in algorithm.options.items():
        if name in option_names:
            yield f"{name}={{{name}}}"
        elif isinstance(value, tuple):
            elements = (
                f"{{{name}_{index}}}" if f"{name}_{index}" in option_names else repr(element)
                for index, element in enumerate(value)
            )
            yield f"{name}=({', '.join(elements)})"
        elif value != algorithm.signature[name].default:
            yield f"{name}={value!r}"


def _enumerate_specializations(
    algorithm: Algorithm, options: Mapping[str, Option], shape: Shape
) -> Iterator[Specialization]:
    """Yield one specialization for each combination of guard outcomes.

    Search breadth-first from the defaults, varying each option that a guard reads.
    """
    queue = [{name: float(option.default) for name, option in options.items()}]
    visited_guards: list[Guards] = []
    for values in queue:
        specialization = specialize_algorithm(algorithm, values, shape, is_scheduled=True)
        if specialization.guards in visited_guards:
            continue
        visited_guards.append(specialization.guards)
        yield specialization
        if len(visited_guards) == MAX_SPECIALIZATIONS:
            return
        for name in specialization.guarded_options:
            is_float = isinstance(options[name].default, float)
            candidates = (0, 0.5, 1, -0.5) if is_float else (0, 1, 3)
            value_range = _find_range(options[name])
            queue += [values | {name: value} for value in candidates if value in value_range]


def _translate_guards(guards: Guards) -> str:
    """Return a JavaScript expression that is true if every guard has its recorded outcome."""
    terms = (
        ("" if outcome else "!") + javascript_codegen.generate_expression(lower_options(guard))
        for guard, outcome in guards.items()
    )
    return " && ".join(terms) or "true"


@lru_cache(512)
def _renumber_lines(rule: Rule) -> Rule:
    """Give each statement a unique line number, which maps trace records to listing rows."""
    line_numbers = count(1)

    def renumber_block(block: Block) -> Block:
        return map_statements(
            block, lambda line: [replace(line, location=SourceLocation("", next(line_numbers)))]
        )

    start, loop = renumber_block(rule.start), renumber_block(rule.loop)
    procedures = {
        name: replace(procedure, body=renumber_block(procedure.body))
        for name, procedure in rule.procedures.items()
    }
    return replace(
        rule, start=start, loop=loop, procedures=procedures, location=SourceLocation("", 0)
    )


@lru_cache(512)
def _generate_program(
    rule: Rule, bindings: Bindings, rate_name: str | None, option_names: Sequence[str], shape: Shape
) -> str:
    program = lower_rule(_renumber_lines(rule), shape, is_traced=True)
    function = build_run_function(
        program, build_option_bindings(bindings, rate_name), option_names, shape
    )
    return javascript_codegen.generate_function(function, loop_prologue="countIteration();")


@lru_cache(512)
def _build_generic_listings(rule: Rule) -> list[tuple[Notation, list[Listing]]]:
    """Return the listings in TeX and in text, for any values of the options."""
    values = dict.fromkeys(rule.options, _PLACEHOLDER_VALUE)
    return [
        (notation, build_listings(_renumber_lines(rule), values, notation, caption="", label=""))
        for notation in (TEX, TEXT)
    ]


def _describe_inputs(rule: Rule, bindings: Bindings, rate_name: str | None) -> list[dict[str, Any]]:
    """Return each symbol that stands for an option, with its value in the algorithm's options."""
    symbol_lists = []
    for notation, (listing, *_) in _build_generic_listings(rule):
        suffix = notation("==", "", write_number(notation, _PLACEHOLDER_VALUE).text)
        symbol_lists.append(
            [text.removesuffix(suffix) for text, _ in listing.inputs if text.endswith(suffix)]
        )
    values = dict(bindings)
    return [
        {
            "name": name,
            "tex": tex,
            "text": text,
            "python": PythonGenerator().generate_source(values[name]),
            "javascript": javascript_codegen.generate_expression(
                lower_options(values[name], rate_name)
            ),
            "isScheduled": rate_name in get_variable_names(values[name]),
        }
        for name, tex, text in zip(rule.options, *symbol_lists, strict=True)
    ]


def _describe_listing(rule: Rule) -> list[dict[str, Any]]:
    tex_lines, text_lines = (
        [line for listing in listings for line in listing.lines]
        for _, listings in _build_generic_listings(rule)
    )
    rule = _renumber_lines(rule)
    initializer_numbers = {
        line.location.line for line in walk_statements(rule.start) if isinstance(line, Assign)
    }
    rows = []
    for tex_line, text_line in zip(tex_lines, text_lines, strict=True):
        line_number = tex_line.location.line if tex_line.location else 0
        # One row can merge several consecutive initializers
        spanned_numbers = range(line_number, line_number + 1 + tex_line.math.count("\n"))
        merged_numbers = [number for number in spanned_numbers if number in initializer_numbers]
        rows.append(
            {
                # Tabs separate alternating segments of keywords and mathematics
                "tex": format_line(tex_line, str, "\t{}\t".format),
                "text": format_line(text_line, str, "\t{}\t".format),
                "depth": tex_line.depth,
                "comment": tex_line.comment,
                "lineNumbers": merged_numbers or [line_number],
                "isCondition": tex_line.kind in ("if", "else if"),
            }
        )
    return rows
