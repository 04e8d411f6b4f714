"""The types of the values in a rule."""

from __future__ import annotations

from enum import IntEnum, StrEnum
from functools import cache
from typing import NamedTuple

# Shapes are those for a parameter of shape (2,) or (2, 2): 2 is a full axis, 1 a reduced one
type Shape = tuple[int, ...]
VECTOR_SHAPE: Shape = (2,)
MATRIX_SHAPE: Shape = (2, 2)


class Kind(StrEnum):
    SCALAR = "scalar"
    MASK = "mask"
    TENSOR = "tensor"
    MATRIX = "matrix"
    HISTORY = "history"


class Dependence(IntEnum):
    """The most variable input of a value, through data flow or control flow."""

    CONSTANT = 0
    OPTION = 1
    STEP = 2
    DATA = 3


class ValueType(NamedTuple):
    shape: Shape = ()  # of each item, for a history
    dependence: Dependence = Dependence.CONSTANT
    is_mask: bool = False  # boolean on at least one control-flow path
    is_history: bool = False
    is_shape_ambiguous: bool = False  # smaller than `shape` on at least one control-flow path
    is_undefined: bool = False  # the identity of `merge_types`

    @property
    def kind(self) -> Kind:
        if self.is_history:
            return Kind.HISTORY
        if self.is_mask:
            return Kind.MASK
        return (Kind.SCALAR, Kind.TENSOR, Kind.MATRIX)[len(self.shape)]

    @property
    def may_be_scalar(self) -> bool:
        return not self.shape or self.is_shape_ambiguous

    def depending_on(self, dependence: Dependence) -> ValueType:
        return self if dependence <= self.dependence else self._replace(dependence=dependence)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    padded_shapes = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    return tuple(map(max, zip(*padded_shapes, strict=True)))


@cache
def broadcast_types(*types: ValueType) -> ValueType:
    """Return the type of an elementwise arithmetic result."""
    shape = broadcast_shapes(*(operand.shape for operand in types))
    definite_shapes = (operand.shape for operand in types if not operand.is_shape_ambiguous)
    return ValueType(
        shape,
        max(operand.dependence for operand in types),
        is_shape_ambiguous=shape != () and broadcast_shapes(*definite_shapes) != shape,
    )


def merge_types(first: ValueType, second: ValueType) -> ValueType:
    """Return the type of a value that has either type, depending on control flow."""
    if first == second or second.is_undefined:
        return first
    if first.is_undefined:
        return second
    is_history = first.is_history or second.is_history
    shapes_differ = first.shape != second.shape and not is_history
    return ValueType(
        broadcast_shapes(first.shape, second.shape),
        max(first.dependence, second.dependence),
        first.is_mask or second.is_mask,
        is_history,
        shapes_differ or first.is_shape_ambiguous or second.is_shape_ambiguous,
    )
