"""Lay out a rule as a listing: its inputs, and its lines with their time subscripts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from optim_ref.compiler.resolution import resolve_variant
from optim_ref.language.expressions import Call, Constant, Expression, Variable, is_call_to
from optim_ref.language.inlining import inline_procedures
from optim_ref.language.ir import (
    DELAY_SUFFIX,
    Assign,
    Block,
    For,
    If,
    Procedure,
    Return,
    Rule,
    SourceLocation,
    Statement,
    get_assigned_names,
    is_delay,
    map_nodes,
    walk_nodes,
    walk_statements,
)
from optim_ref.language.primitives import PRIMITIVES, Category, get_primitive_names
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.language.type_inference import infer_exit_types, infer_types
from optim_ref.printers.attribution import format_caption
from optim_ref.printers.expressions import (
    ExpressionPrinter,
    format_procedure_name,
    write_number,
    write_oracle,
    write_symbol,
)
from optim_ref.printers.notation import Notation
from optim_ref.printers.simplify import fold_neutral_options
from optim_ref.printers.symbols import SYMBOL_TABLE, assign_symbols, parse_symbol

MAX_LINES_PER_PAGE, MAX_ASSIGNMENTS_PER_LINE = 34, 4
SEPARATOR = "\n"  # between assignments that share a line; each format replaces it
LineKind = Literal["set", "for", "if", "else if", "else", "return", "function", "end"]
_PERSISTENCE_NOTE = "A variable that a step does not assign keeps its value."
# Functions whose name does not define them
_FUNCTION_DEFINITIONS = {
    "eigenvectors": "eigenvectors as columns, largest eigenvalue first",
    "qr": "orthogonal factor of a QR decomposition",
    "svd_left": "left singular vectors as columns, largest singular value first",
    "svd_values": "diagonal matrix of the singular values, largest first",
    "svd_right": "right singular vectors as columns, largest singular value first",
    "first_columns": "the given number of leading columns",
    "blocks": "split into square blocks of the given side, at least 2, each then a matrix",
    "unblock": "join blocks into the shape of the second argument",
    "triu": "upper triangle",
    "random_normal": "standard normal draws shaped like its first argument, new for each tensor",
    "soft_threshold": "move each element towards 0, by at most the second argument",
    "remember": "append to a list, and keep its newest entries",
}
_SHAPE_DEPENDENT = get_primitive_names(
    Category.TENSOR_REDUCTION,
    Category.MODEL_REDUCTION,
    Category.MATRIX,
    Category.RANDOM,
    Category.SIZE,
    Category.ORACLE,
)


@dataclass(frozen=True)
class Line:
    kind: LineKind
    math: str = ""
    word: str = ""  # the function's name, or the kind of block that ends
    comment: str = ""
    variation: str = ""
    location: SourceLocation | None = None
    depth: int = 0


@dataclass(frozen=True)
class Listing:
    caption: str
    label: str
    inputs: list[tuple[str, str]]  # mathematics, and its description
    lines: list[Line]
    implicit_line_count: int = 0  # else branches that only keep values, which `note` replaces

    @property
    def note(self) -> str:
        return _PERSISTENCE_NOTE if self.implicit_line_count else ""

    @property
    def may_overfill_page(self) -> bool:
        """An estimate, in which two inputs take one line and the caption takes one."""
        return len(self.lines) + len(self.inputs) // 2 + 1 > MAX_LINES_PER_PAGE

    def remove_comments(self) -> Listing:
        return replace(self, lines=[replace(line, comment="") for line in self.lines])


def build_algorithm_listings(algorithm: AlgorithmSpec, notation: Notation) -> list[Listing]:
    """Return one listing, or one for matrices and one for vectors, each with its procedures."""
    variant = algorithm.variant
    resolved = [resolve_variant(variant, matrix) for matrix in variant.matrix_cases]
    case_names = [""] if resolved[0][0] is resolved[-1][0] else ["matrices", "vectors"]
    return [
        listing
        for case, (rule, values) in zip(case_names, resolved, strict=False)
        for listing in build_listings(
            rule,
            values,
            notation,
            caption=format_caption(algorithm, case),
            label=algorithm.label + ("-vectors" if case == "vectors" else ""),
        )
    ]


def build_listings(
    rule: Rule, values: Mapping[str, Any], notation: Notation, *, caption: str, label: str
) -> list[Listing]:
    """Lay out a resolved rule. Procedures that would overfill a page get their own listings."""
    rule = fold_neutral_options(rule, values)
    writer = _ListingWriter(rule, notation)
    inputs, lines = writer.write_inputs(values), _set_depths(writer.write_rule())
    procedure_listings = [
        Listing(
            f"The procedure {format_procedure_name(name)} of {caption}",
            f"{label}-{name.replace('_', '-')}",
            [],
            _set_depths(_ListingWriter(rule, notation, procedure).write_procedure(procedure)),
        )
        for name, procedure in rule.procedures.items()
    ]
    all_lines = lines + [line for listing in procedure_listings for line in listing.lines]
    combined = Listing(caption, label, inputs, all_lines, writer.implicit_line_count)
    if combined.may_overfill_page:
        return [replace(combined, lines=lines), *procedure_listings]
    return [combined]


def _set_depths(lines: Iterator[Line]) -> list[Line]:
    depth, result = 0, []
    for line in lines:
        depth -= line.kind in ("else if", "else", "end")
        result.append(replace(line, depth=depth))
        depth += line.kind in ("for", "if", "else if", "else", "function")
    return result


def _find_implicit_delays(rule: Rule) -> dict[str, int]:
    """Map each `x_old` that can print as `x` at an earlier time to its lag before its assignment.

    That needs `x_old = x` to copy the value that `x` has at the end of a step. Any other `x_old`
    prints as a variable of its own.
    """
    lags = {}
    delays = [(i, s) for i, s in enumerate(rule.loop) if isinstance(s, Assign) and is_delay(s)]
    for index, delay in delays:
        name, source = delay.target, delay.target.removesuffix(DELAY_SUFFIX)
        is_set_before = source in get_assigned_names(rule.loop[:index])
        is_set_after = source in get_assigned_names(rule.loop[index:])
        is_unique = sum(other.target == name for _, other in delays) == 1
        initializers = [s for s in rule.start if {name, source} & {*get_assigned_names((s,))}]
        # With a lag of 1, the initial values of both variables print as x_0
        has_two_initial_values = (
            name in rule.state
            and source in ("theta", *rule.state)
            and not (is_delay(initializers[-1]) and name in get_assigned_names((initializers[-1],)))
        )
        is_ambiguous = is_set_before == is_set_after or (is_set_before and has_two_initial_values)
        if is_unique and not is_ambiguous and not source.endswith(DELAY_SUFFIX):
            lags[name] = 2 if is_set_after else 1
    return lags


def _get_time_indexed_names(rule: Rule) -> list[str]:
    """Return the variables whose last subscript is a time. `theta_0 = theta` is theta at time 0."""
    values = [s.value for s in rule.start if isinstance(s, Assign) and s.target == "theta_0"]
    return get_assigned_names(rule.loop) + ["theta_0"] * (values == [Variable("theta")])


@lru_cache(256)
def _is_zero_ambiguous(rule: Rule) -> bool:
    """Return whether reading `zeros(x)` as the scalar 0 would lose a shape that the rule needs."""
    if "zeros" not in rule.primitives:
        return False

    def erase_shape(node: Expression) -> Expression:
        return Constant(0) if is_call_to(node, "zeros") else node

    erased = inline_procedures(rule).map_blocks(lambda block: map_nodes(block, erase_shape))
    erased = infer_types(erased, rule.default_shape)
    block = erased.start + erased.loop
    scalar_assignments = [
        s for s in walk_statements(block) if isinstance(s, Assign) and s.value.type.may_be_scalar
    ]
    nonzero_names = {s.target for s in scalar_assignments if s.value != Constant(0)}

    def needs_shape(node: Expression) -> bool:
        match node:
            case Call("tensor_norm" | "model_norm", (Variable(name),)) if name not in nonzero_names:
                return False  # the norm of zero is 0 in any shape
            case Call("model_dot", arguments):
                return all(argument.type.may_be_scalar for argument in arguments)
            case Call(name, arguments) if name in _SHAPE_DEPENDENT:
                operands = arguments if name == "matmul" else arguments[:1]
                return any(operand.type.may_be_scalar for operand in operands)
        return False

    # The output's initial value matters only if some step does not overwrite it with a tensor
    exit_types = infer_exit_types(erased)
    return any(exit_types[name].may_be_scalar for name in ("theta", rule.output)) or any(
        map(needs_shape, walk_nodes(block))
    )


class _ListingWriter:
    """Writes a rule or one of its procedures. `lags` holds each variable's age in steps."""

    def __init__(self, rule: Rule, notation: Notation, procedure: Procedure | None = None) -> None:
        self.rule, self.notation = rule, notation
        self.lags: dict[str, int] = {}
        self.time: int | str = "t"
        self.is_in_loop = False
        self.implicit_line_count = 0
        if procedure is None:
            self.delays, names = _find_implicit_delays(rule), {"theta", "t", *rule.variables}
        else:
            self.delays, names = {}, {*procedure.signature, *get_assigned_names(procedure.body)}
        options = {} if procedure else rule.options
        self.scheduled_names = [name for name, option in options.items() if option.is_scheduled]
        self.has_matrices = rule.uses(Category.MATRIX)
        self.is_per_tensor = self.has_matrices or rule.uses(
            Category.TENSOR_REDUCTION, Category.RANDOM
        )
        self.symbols = assign_symbols(
            names - self.delays.keys(),
            reserved="fFT" + "nI" * self.has_matrices,
            indexed_names=() if procedure else _get_time_indexed_names(rule) + self.scheduled_names,
        )
        self.write_expression = ExpressionPrinter(
            notation,
            self.write_variable,
            self.has_matrices,
            marks_model_reductions=self.is_per_tensor and rule.uses_model_reduction,
            marks_tensor_zeros=_is_zero_ambiguous(rule),
        )

    def write_variable(self, name: str, *subscripts: str) -> str:
        if name in self.lags:
            lag = self.lags[name]
            if isinstance(self.time, int):
                subscripts = (str(self.time - lag),)
            else:
                subscripts = (f"{self.time}-{lag}" if lag else self.time,)
        elif name in self.scheduled_names:
            subscripts = (str(self.time),)
        symbol = self.symbols[name.removesuffix(DELAY_SUFFIX) if name in self.delays else name]
        return write_symbol(self.notation, symbol, *subscripts)

    def write_inputs(self, values: Mapping[str, Any]) -> list[tuple[str, str]]:
        notation, rule = self.notation, self.rule
        theta, description = write_symbol(notation, parse_symbol("theta_0")), "parameters"
        if self.has_matrices:
            theta = notation(
                "matrices", theta, *(notation.attach_script("n", "_", i) for i in "12")
            )
            description = "each weight matrix in turn"
        elif self.is_per_tensor:
            description = "each parameter tensor in turn"
        elif rule.uses_model_reduction:
            description = "all parameters, as one vector"
        inputs = [(theta, description), (write_oracle(notation, "loss"), "loss on each batch")]
        inputs.append(("T", "number of steps"))
        if "full_grad" in rule.primitives:
            inputs.append(("F", "loss on all the data"))
        if "curvature" in rule.primitives:
            inputs.append(
                (write_oracle(notation, "curvature"), "estimate of the Hessian's diagonal")
            )
        if "precision" in rule.primitives:
            epsilon = write_symbol(notation, parse_symbol("eps_machine"))
            inputs.append((epsilon, "the number format's precision"))
        for name, option in rule.options.items():
            value = write_number(notation, values[name]).text
            entry = SYMBOL_TABLE.get(name.removeprefix("inner_"), ("", name.replace("_", " ")))
            setting = notation("==", self.write_variable(name), value)
            inputs.append((setting, option.description or entry[1]))
        for name in filter(rule.primitives.__contains__, _FUNCTION_DEFINITIONS):
            function = notation("operator", PRIMITIVES[name].typesetting[1])
            inputs.append((function, _FUNCTION_DEFINITIONS[name]))
        if "lookup" in rule.primitives:
            table = notation.attach_script(notation("table", notation("dots")), "_", "j")
            inputs.append((table, "that entry of a table, or the last if there are fewer"))
        return inputs

    def write_rule(self) -> Iterator[Line]:
        rule, updated_names = self.rule, get_assigned_names(self.rule.loop)
        self.lags = {name: 1 for name in ("theta", *rule.state) if name in updated_names}
        self.lags |= self.delays
        self.time = 1
        yield from _merge_assignments(list(self.write_block(rule.start)))
        self.time, self.is_in_loop = "t", True
        yield Line("for", self.notation("count", "t", "1", "T"), location=rule.location)
        yield from self.write_block(rule.loop)
        yield Line("end", word="for")
        self.time = "T"
        yield Line("return", self.write_variable(rule.output))

    def write_procedure(self, procedure: Procedure) -> Iterator[Line]:
        parameters = ", ".join(map(self.write_variable, procedure.parameters))
        yield Line("function", parameters, word=format_procedure_name(procedure.name))
        yield from self.write_block(procedure.body)
        yield Line("end", word="function")

    def write_block(self, block: Block) -> Iterator[Line]:
        for statement in block:
            match statement:
                case Assign():
                    yield from self._write_assignment(statement)
                case If():
                    yield from self._write_branches(statement)
                case For(target=counter, value=Call(direction, (length,))):
                    yield from self._carry_state_forward(statement.body)
                    bounds = ("1", self.write_expression(length))[
                        :: 1 if direction == "upto" else -1
                    ]
                    header = self.notation("count", self.write_variable(counter), *bounds)
                    yield _create_line("for", header, statement)
                    yield from self.write_block(statement.body)
                    yield Line("end", word="for")
                case Return():
                    yield _create_line("return", self.write_expression(statement.value), statement)

    def _write_assignment(self, statement: Assign) -> Iterator[Line]:
        name, value = statement.target, self.write_expression(statement.value)
        if self.is_in_loop:
            self.lags[name] = self.delays[name] - 1 if name in self.delays else 0
        indices = [self.write_variable(statement.index)] if statement.index else []
        if (target := self.write_variable(name, *indices)) != value:
            yield _create_line("set", self.notation("gets", target, value), statement)

    def _carry_state_forward(self, block: Block) -> list[Line]:
        """Write `x_t ← x_{t-1}` for each state variable of the block that still lags."""
        lines = []
        for name in get_assigned_names(block):
            if self.lags.get(name):
                value = self.write_variable(name)
                self.lags[name] = 0
                lines.append(Line("set", self.notation("gets", self.write_variable(name), value)))
        return list(_merge_assignments(lines))

    def _write_branches(self, statement: If) -> Iterator[Line]:
        """Every branch ends with the same lags, so it carries forward what the others assign."""
        entry_lags, exit_lags = self.lags, dict[str, int]()
        branches: list[tuple[Line, Block]] = []
        remaining: Block = (statement,)
        while len(remaining) == 1 and isinstance(branch := remaining[0], If):
            kind: LineKind = "else if" if branches else "if"
            header = _create_line(kind, self.write_expression(branch.value), branch)
            branches.append((header, branch.body))
            remaining = branch.orelse
        for header, body in [*branches, (Line("else"), remaining)]:
            self.lags = dict(entry_lags)
            lines = list(self.write_block(body))
            carried_lines = self._carry_state_forward((statement,))
            if lines or header.kind != "else":
                yield from (header, *lines, *carried_lines)
            elif carried_lines:
                self.implicit_line_count += 1 + len(carried_lines)
            exit_lags |= self.lags
        self.lags = exit_lags
        yield Line("end", word="if")


def _create_line(kind: LineKind, math: str, origin: Statement) -> Line:
    return Line(kind, math, "", origin.comment, origin.variation, origin.location)


def _merge_assignments(lines: list[Line]) -> Iterator[Line]:
    """Join consecutive assignments that have no comment and come from the same variation."""
    group: list[Line] = []
    for line in [*lines, None]:
        is_full = len(group) == MAX_ASSIGNMENTS_PER_LINE
        if group and (not line or line.comment or is_full or line.variation != group[0].variation):
            yield replace(group[0], math=SEPARATOR.join(member.math for member in group))
            group = []
        if line and line.comment:
            yield line
        elif line:
            group.append(line)
