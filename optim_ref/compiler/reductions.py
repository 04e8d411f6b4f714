"""Split a step with sums over each tensor, such as LAMB's norms, into passes over memory.

Every pass but the last only accumulates sums. It recomputes their operands from the step's inputs,
so no intermediate tensor is stored. The last pass writes the outputs.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from optim_ref.compiler.hoisting import SUM_NAMES, ElementProgram, get_branchless_rule
from optim_ref.compiler.passes import get_step_block
from optim_ref.compiler.step_function import StepFunction
from optim_ref.language.expressions import Call, get_variable_names, is_call_to
from optim_ref.language.ir import Assign, walk_nodes
from optim_ref.language.primitives import Category, get_primitive_names
from optim_ref.language.value_types import Dependence

_SUPPORTED_NAMES = get_primitive_names(Category.ELEMENTWISE, Category.ORACLE) | SUM_NAMES.keys()


class Pass(NamedTuple):
    known_sums: tuple[Assign, ...]  # which earlier passes accumulated
    body: tuple[Assign, ...]
    new_sums: tuple[Assign, ...]


@cache
def can_split_passes(function: StepFunction) -> bool:
    """Return whether the step is elementwise but for sums that only this step's elements use."""
    rule = function.rule
    if rule.procedures or not rule.primitives <= _SUPPORTED_NAMES:
        return False
    if not function.data_state <= set(function.tensor_state):
        return False
    for node in walk_nodes(get_step_block(get_branchless_rule(rule))):
        match node:
            case Call(name, (operand,)) if name in SUM_NAMES and operand.type.may_be_scalar:
                return False
            case Call("logical_and" | "logical_or" | "logical_not"):
                if node.type.dependence is Dependence.DATA:
                    return False
    return True


@cache
def split_passes(program: ElementProgram) -> list[Pass]:
    """Return the passes in order. A program without sums has one."""
    first_passes: dict[str, int] = {}  # in which each variable's value is known
    sums: list[Assign] = []
    statements: list[Assign] = []
    for statement in program.body:
        is_sum = is_call_to(statement.value, *SUM_NAMES)
        operand_passes = (first_passes.get(x, 0) for x in get_variable_names(statement.value))
        first_passes[statement.target] = max(operand_passes, default=0) + is_sum
        (sums if is_sum else statements).append(statement)
    sums.sort(key=lambda x: first_passes[x.target])
    return [
        Pass(
            tuple(x for x in sums if first_passes[x.target] <= index),
            tuple(x for x in statements if first_passes[x.target] <= index),
            tuple(x for x in sums if first_passes[x.target] == index + 1),
        )
        for index in range(max(first_passes.values(), default=0) + 1)
    ]
