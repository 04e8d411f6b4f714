"""Split the step of an elementwise rule into its scalar part and its per-element part.

The scalar part is everything that depends only on the options, the step count and scalar state.
It runs once per step, in Python floats, or on small tensors if the step is branchless. The
per-element part takes its results as inputs, so a kernel that is generated from it serves every
step count and learning rate.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

from optim_ref.compiler.passes import (
    convert_branches,
    eliminate_dead_code,
    get_step_block,
    insert_mask_conversions,
    substitute_supplied_gradient,
)
from optim_ref.compiler.python_codegen import create_tensor_scope, indent_lines
from optim_ref.compiler.step_function import ConditionGenerator, StepFunction
from optim_ref.language.expressions import (
    Call,
    Constant,
    Expression,
    Variable,
)
from optim_ref.language.ir import Assign, Rule
from optim_ref.language.primitives import PRIMITIVES
from optim_ref.language.type_inference import infer_types
from optim_ref.language.value_types import VECTOR_SHAPE, ValueType

_ELEMENT_TYPE = ValueType(VECTOR_SHAPE)
# The reductions that a program may contain, and the sum that computes each
SUM_NAMES = {
    "tensor_sum": "tensor_sum",
    "tensor_mean": "tensor_mean",
    "tensor_norm": "tensor_sum",
    "tensor_rms": "tensor_mean",
}


@dataclass(frozen=True, eq=False)
class ElementProgram:
    """Straight-line code. Each statement is one call on variables and constants.

    An operand has a shape if it differs between elements or between tensors. Only comparisons
    give booleans.
    """

    scalars: tuple[Variable, ...]
    gradient: Variable
    inputs: tuple[Variable, ...]  # theta, then the tensor state
    body: tuple[Assign, ...]
    outputs: tuple[Expression, ...]  # the new value of each input, which may be a scalar
    scalar_state: tuple[str, ...]
    # (t, *scalar state, **options) -> (the values of `scalars`, the new scalar state)
    compute_scalars: Callable[..., tuple[Sequence[float], Sequence[Any]]]


def create_element_variable(name: str) -> Variable:
    return Variable(name, type=_ELEMENT_TYPE)


def is_scalar(operand: Expression) -> bool:
    return not operand.type.shape


def get_branchless_rule(rule: Rule) -> Rule:
    """Return the typed rule, with the supplied gradient, no branch and no implicit conversion."""
    rule = replace(rule, loop=substitute_supplied_gradient(rule.loop))
    rule = convert_branches(infer_types(rule, VECTOR_SHAPE), include_constant=True)
    return insert_mask_conversions(infer_types(rule, VECTOR_SHAPE))


@cache
def hoist_scalars(function: StepFunction) -> ElementProgram:
    """Split a step that is not a coroutine, and is elementwise but for `SUM_NAMES`."""
    rule = function.rule
    tensor_names = ("theta", *function.tensor_state)
    scalar_state = tuple(name for name in rule.state if name not in tensor_names)
    parameters = ("t", *scalar_state, *rule.options)
    inputs = tuple(create_element_variable(f"input{i}") for i in range(len(tensor_names)))
    splitter = _StepSplitter()
    values = splitter.values
    values |= {name: Variable(name) for name in parameters}
    values |= zip(tensor_names, inputs, strict=True)
    for statement in get_step_block(get_branchless_rule(rule)):
        assert isinstance(statement, Assign)
        values[statement.target] = splitter.split_expression(statement.value)
    outputs = tuple(splitter.export_scalar(values[name]) for name in tensor_names)

    generator = ConditionGenerator(function.is_branchless)
    results = (splitter.exports, [values[name] for name in scalar_state])
    lists = (f"[{', '.join(map(generator.generate_source, result))}]" for result in results)
    lines = generator.generate_block(_assign_temporaries(splitter.scalar_calls))
    lines.append(f"return {', '.join(lists)}")
    scope = create_tensor_scope()
    exec("\n".join([f"def __compute({', '.join(parameters)}):", *indent_lines(lines)]), scope)
    return ElementProgram(
        tuple(splitter.exports.values()),
        splitter.gradient,
        inputs,
        _get_live_body(rule, splitter.element_calls, outputs),
        outputs,
        scalar_state,
        scope["__compute"],
    )


def _assign_temporaries(calls: dict[Call, Variable]) -> tuple[Assign, ...]:
    return tuple(Assign(target=variable.name, value=call) for call, variable in calls.items())


def _get_live_body(
    rule: Rule, calls: dict[Call, Variable], outputs: Sequence[Expression]
) -> tuple[Assign, ...]:
    """Return the assignments of the `calls` that `outputs` depend on."""
    result = Assign(target="theta", value=Call("tuple", tuple(outputs)))
    rule = replace(rule, start=(), loop=(*_assign_temporaries(calls), result), output="theta")
    return cast("tuple[Assign, ...]", eliminate_dead_code(rule).loop[:-1])


class _StepSplitter:
    """Assigns each distinct call to a temporary of the scalar part or of the per-element part."""

    def __init__(self) -> None:
        self.gradient = create_element_variable("gradient")
        self.values: dict[str, Expression] = {}  # of the rule's variables
        self.scalar_calls: dict[Call, Variable] = {}
        self.element_calls: dict[Call, Variable] = {}
        self.booleans: set[Expression] = set()
        self.exports: dict[Expression, Variable] = {}  # the scalars that the elements use

    def split_expression(self, node: Expression) -> Expression:
        match node:
            case Variable(name):
                return self.values[name]
            case Call("supplied_gradient"):
                return self.gradient
            case Call("zeros" | "ones" as name):
                return Constant(float(name == "ones"))
            case Call(name, (argument,)) if name in SUM_NAMES:
                operand = self.split_expression(argument)
                if name == SUM_NAMES[name]:
                    return self.emit_element_call(name, operand)
                square = self.emit_call("multiply", operand, operand)
                return self.emit_call("sqrt", self.emit_element_call(SUM_NAMES[name], square))
            case Call(name, arguments):
                return self.emit_call(name, *map(self.split_expression, arguments))
        return node

    def emit_call(self, name: str, *operands: Expression) -> Expression:
        primitive = PRIMITIVES[name]
        if all(map(is_scalar, operands)):
            call = operands[0] * 1.0 if name == "mask_to_real" else Call(name, operands)
            temporary = Variable(f"__scalar{len(self.scalar_calls)}")
            return self.scalar_calls.setdefault(call, temporary)
        if name == "mask_to_real":
            if operands[0] not in self.booleans:
                return operands[0]
        elif primitive.expand:
            expansion: Any = primitive.expand(*operands)
            if expansion != Call(name, operands):
                return self.emit_expansion(expansion)
        if primitive.condition_count and is_scalar(operands[0]):
            # Rounding a condition to the parameters' dtype could make it zero
            operands = (self.emit_call("not_equal", operands[0], Constant(0)), *operands[1:])
        result = self.emit_element_call(name, *operands)
        if primitive.syntax and issubclass(primitive.syntax, ast.cmpop):
            self.booleans.add(result)
        return result

    def emit_element_call(self, name: str, *operands: Expression) -> Variable:
        call = Call(name, tuple(map(self.export_scalar, operands)))
        temporary = create_element_variable(f"x{len(self.element_calls)}")
        return self.element_calls.setdefault(call, temporary)

    def emit_expansion(self, node: Expression) -> Expression:
        if not isinstance(node, Call):
            return node
        operands = map(self.emit_expansion, node.arguments)
        return next(operands) if node.name == "real" else self.emit_call(node.name, *operands)

    def export_scalar(self, operand: Expression) -> Expression:
        """Return the operand under its name in the per-element part."""
        if isinstance(operand, Constant) or not is_scalar(operand):
            return operand
        return self.exports.setdefault(operand, Variable(f"s{len(self.exports)}"))
