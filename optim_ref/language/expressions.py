"""The expression nodes of the IR. Type inference fills in their `type`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from optim_ref.language.value_types import ValueType


@dataclass(frozen=True)
class _Node:
    """Arithmetic on nodes builds the corresponding `Call`."""

    type: ValueType = field(default=ValueType(), compare=False, repr=False, kw_only=True)

    def __add__(self, other: Expression | float) -> Call:
        return build_call("add", cast("Expression", self), other)

    def __sub__(self, other: Expression | float) -> Call:
        return build_call("subtract", cast("Expression", self), other)

    def __mul__(self, other: Expression | float) -> Call:
        return build_call("multiply", cast("Expression", self), other)

    def __truediv__(self, other: Expression | float) -> Call:
        return build_call("divide", cast("Expression", self), other)

    def __getitem__(self, index: Expression | float) -> Call:
        return build_call("getitem", cast("Expression", self), index)


@dataclass(frozen=True)
class Constant(_Node):
    value: float


@dataclass(frozen=True)
class Variable(_Node):
    name: str


@dataclass(frozen=True)
class Call(_Node):
    """An application of a primitive, operators included."""

    name: str
    arguments: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class ProcedureCall(_Node):
    """A call of a `@procedure`. The oracles that it passes on are not among `arguments`."""

    name: str
    arguments: tuple[Expression, ...] = ()


Expression = Constant | Variable | Call | ProcedureCall


def build_call(name: str, *arguments: Expression | float) -> Call:
    return Call(name, tuple(x if isinstance(x, _Node) else Constant(x) for x in arguments))


def walk_expression(expression: Expression) -> Iterator[Expression]:
    pending = [expression]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call | ProcedureCall):
            pending += node.arguments


def map_expression(node: Expression, transform: Callable[[Expression], Expression]) -> Expression:
    """Apply `transform` to each node, arguments first."""
    if isinstance(node, Call | ProcedureCall):
        arguments = tuple([map_expression(argument, transform) for argument in node.arguments])
        node = type(node)(node.name, arguments, type=node.type)
    return transform(node)


def substitute_variables(node: Expression, replacements: Mapping[str, Expression]) -> Expression:
    return map_expression(
        node, lambda x: replacements.get(x.name, x) if isinstance(x, Variable) else x
    )


def get_variable_names(expression: Expression) -> set[str]:
    return {node.name for node in walk_expression(expression) if isinstance(node, Variable)}


def is_call_to(node: Expression, *names: str) -> bool:
    return isinstance(node, Call) and node.name in names
