"""The statements of the IR, rules and procedures, and their traversals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from optim_ref.language.expressions import (
    Call,
    Expression,
    ProcedureCall,
    Variable,
    get_variable_names,
    map_expression,
    walk_expression,
)
from optim_ref.language.options import Option
from optim_ref.language.primitives import ORACLES, Category, get_primitive_names
from optim_ref.language.value_types import MATRIX_SHAPE, VECTOR_SHAPE, Shape, ValueType

DELAY_SUFFIX = "_old"
type Types = Mapping[str, ValueType]


class SourceLocation(NamedTuple):
    file: str = ""
    line: int = 0


class RuleError(ValueError):
    """A rule is not valid in the rule language. The message starts with its file and line."""

    def __init__(self, location: SourceLocation, reason: str) -> None:
        super().__init__(f"{location.file}, line {location.line}: {reason}")
        self.location, self.reason = location, reason


@dataclass(frozen=True, kw_only=True)
class _Statement:
    value: Expression
    location: SourceLocation = field(default_factory=SourceLocation)
    comment: str = ""
    variation: str = ""  # the name of the variation that added the statement, if one did
    is_generated: bool = False  # added by a compiler pass, so it has no line in the listing


@dataclass(frozen=True, kw_only=True)
class Assign(_Statement):
    """`target = value`, or `target[index] = value` on a history."""

    target: str
    index: str | None = None


@dataclass(frozen=True, kw_only=True)
class If(_Statement):
    body: Block
    orelse: Block = ()
    types: Types = field(default_factory=dict, compare=False)  # after the branches merge


@dataclass(frozen=True, kw_only=True)
class For(_Statement):
    target: str
    body: Block
    types: Types = field(default_factory=dict, compare=False)  # before and after each iteration


@dataclass(frozen=True, kw_only=True)
class Return(_Statement):
    pass


@dataclass(frozen=True, kw_only=True)
class Store(_Statement):
    """In scalar code, a parallel assignment of a tuple. With no targets, a call for its effect."""

    targets: tuple[Expression, ...] = ()


Statement = Assign | If | For | Return | Store
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Procedure:
    """A helper function of a rule. It stays callable, and prints as a sub-procedure."""

    function: Callable[..., Any]
    name: str
    signature: tuple[str, ...]  # every parameter, oracles included
    annotations: Mapping[str, str]  # by parameter name, and under "return"
    body: Block
    procedures: Mapping[str, Procedure]  # those that it calls, directly or not

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.signature if name not in ORACLES)


@dataclass(frozen=True, eq=False)
class Rule:
    """The statements before the loop, the loop's body, and the variable that it yields."""

    options: Mapping[str, Option]
    start: Block
    loop: Block
    output: str
    location: SourceLocation
    procedures: Mapping[str, Procedure] = field(default_factory=dict)
    types: Types = field(default_factory=dict)  # between two steps; set by type inference

    @cached_property
    def constants(self) -> frozenset[str]:
        """The variables that are computed before the loop from options alone."""
        names = set(get_assigned_names(self.start)) - set(get_assigned_names(self.loop))
        while dependent_names := {
            name
            for statement in walk_statements(self.start)
            if not get_variable_names(statement.value) <= names | self.options.keys()
            for name in get_assigned_names((statement,))
            if name in names
        }:
            names -= dependent_names
        return frozenset(names)

    @cached_property
    def state(self) -> tuple[str, ...]:
        """The variables that are carried from one step to the next, besides theta."""
        return tuple(name for name in get_assigned_names(self.start) if name not in self.constants)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset({*self.options, *get_assigned_names(self.start + self.loop)})

    @cached_property
    def primitives(self) -> frozenset[str]:
        """The primitives that the rule applies, directly or through procedures."""
        return get_called_primitives(self.start + self.loop, self.procedures)

    def uses(self, *categories: Category) -> bool:
        return not self.primitives.isdisjoint(get_primitive_names(*categories))

    @cached_property
    def uses_model_reduction(self) -> bool:
        return self.uses(Category.MODEL_REDUCTION)

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether each element's update depends on that element alone."""
        allowed = get_primitive_names(Category.ELEMENTWISE, Category.ORACLE)
        return not self.procedures and self.primitives <= allowed

    @property
    def default_shape(self) -> Shape:
        """The shape of theta for type inference where no parameter is given."""
        return MATRIX_SHAPE if self.uses(Category.MATRIX) else VECTOR_SHAPE

    def map_blocks(self, transform: Callable[[Block], Block]) -> Rule:
        return replace(self, start=transform(self.start), loop=transform(self.loop))


def walk_statements(block: Block) -> Iterator[Statement]:
    """Yield every statement, nested ones included, in source order."""
    for statement in block:
        yield statement
        if isinstance(statement, If | For):
            yield from walk_statements(statement.body)
        if isinstance(statement, If):
            yield from walk_statements(statement.orelse)


def walk_nodes(block: Block) -> Iterator[Expression]:
    for statement in walk_statements(block):
        yield from walk_expression(statement.value)


def map_statements(block: Block, transform: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by the statements that `transform` returns, innermost first."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            body = map_statements(statement.body, transform)
            statement = replace(
                statement, body=body, orelse=map_statements(statement.orelse, transform)
            )
        elif isinstance(statement, For):
            statement = replace(statement, body=map_statements(statement.body, transform))
        result += transform(statement)
    return tuple(result)


def map_nodes(block: Block, transform: Callable[[Expression], Expression]) -> Block:
    """Apply `transform` to each node of each expression."""
    return map_statements(block, lambda s: [replace(s, value=map_expression(s.value, transform))])


def rename_variables(block: Block, new_names: Mapping[str, str]) -> Block:
    def rename_read(node: Expression) -> Expression:
        if isinstance(node, Variable) and node.name in new_names:
            return Variable(new_names[node.name], type=node.type)
        return node

    def rename_target(statement: Statement) -> Block:
        if isinstance(statement, Assign) and statement.index and statement.index in new_names:
            statement = replace(statement, index=new_names[statement.index])
        if isinstance(statement, Assign | For) and statement.target in new_names:
            statement = replace(statement, target=new_names[statement.target])
        return (statement,)

    return map_statements(map_nodes(block, rename_read), rename_target) if new_names else block


def get_assigned_names(block: Block) -> list[str]:
    """Return the variables that the block assigns, in source order."""
    statements = walk_statements(block)
    return [*dict.fromkeys(s.target for s in statements if isinstance(s, Assign | For))]


def get_read_names(statement: Statement) -> set[str]:
    """Return the variables that the statement reads, without those of its nested blocks."""
    names = get_variable_names(statement.value)
    if isinstance(statement, Assign) and statement.index:
        names |= {statement.target, statement.index}
    return names


def get_called_procedures(
    block: Block, procedures: Mapping[str, Procedure]
) -> dict[str, Procedure]:
    """Return the entries of `procedures` that the block calls, directly or not."""
    called_names: set[str] = set()
    pending = [block] if procedures else []
    while pending:
        for node in walk_nodes(pending.pop()):
            if isinstance(node, ProcedureCall) and node.name not in called_names:
                called_names.add(node.name)
                pending.append(procedures[node.name].body)
    return {name: procedure for name, procedure in procedures.items() if name in called_names}


def get_called_primitives(block: Block, procedures: Mapping[str, Procedure]) -> frozenset[str]:
    blocks = [block, *(p.body for p in get_called_procedures(block, procedures).values())]
    return frozenset(n.name for b in blocks for n in walk_nodes(b) if isinstance(n, Call))


def merge_procedures(
    first: Mapping[str, Procedure], second: Mapping[str, Procedure], location: SourceLocation
) -> dict[str, Procedure]:
    for name in first.keys() & second.keys():
        if first[name] is not second[name]:
            raise RuleError(location, f"two different procedures are named {name}; rename one")
    return {**first, **second}


def is_delay(statement: Statement) -> bool:
    """Return whether the statement is `x_old = x`."""
    match statement:
        case Assign(target=target, value=Variable(source)):
            return target == source + DELAY_SUFFIX
    return False
