"""Flow-sensitive type inference, which sets the `type` of every expression node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from optim_ref.language.expressions import (
    Call,
    Constant,
    Expression,
    ProcedureCall,
    Variable,
    get_variable_names,
)
from optim_ref.language.ir import (
    Assign,
    Block,
    For,
    If,
    Procedure,
    Rule,
    Statement,
    Types,
    get_assigned_names,
)
from optim_ref.language.primitives import PRIMITIVES
from optim_ref.language.value_types import Dependence, Shape, ValueType, merge_types

_SCALAR_ANNOTATIONS = ("float", "int", "Scalar")
_OPTION_TYPE = ValueType(dependence=Dependence.OPTION)


def infer_types(rule: Rule, shape: Shape) -> Rule:
    """Type the rule and its procedures for a parameter of shape `shape`.

    A procedure's parameters and result take the types of their annotations. Inline it first for
    the types at a call site.
    """
    inference = _TypeInference(rule.procedures, shape)
    types = dict.fromkeys(rule.options, _OPTION_TYPE)
    types["theta"] = ValueType(shape, Dependence.DATA)
    start = inference.infer_block(rule.start, types, Dependence.CONSTANT)
    loop, loop_types = inference.infer_loop(rule.loop, types, "t", Dependence.STEP)
    procedures = {name: inference.infer_procedure(p) for name, p in rule.procedures.items()}
    return replace(rule, start=start, loop=loop, procedures=procedures, types=loop_types)


def infer_exit_types(typed_rule: Rule) -> Types:
    """Return the variables' types at the end of a step, where the rule yields."""
    types = {**typed_rule.types, "t": ValueType(dependence=Dependence.STEP)}
    inference = _TypeInference(typed_rule.procedures, typed_rule.default_shape)
    inference.infer_block(typed_rule.loop, types, Dependence.CONSTANT)
    return types


def infer_option_expression(expression: Expression) -> Expression:
    """Type an expression whose variables are all options."""
    types = dict.fromkeys(get_variable_names(expression), _OPTION_TYPE)
    return _TypeInference({}, ()).infer_expression(expression, types)


def _merge_environments(first: Types, second: Types) -> dict[str, ValueType]:
    """Merge the types of the variables that both control-flow paths define."""
    return {name: merge_types(first[name], second[name]) for name in first if name in second}


class _TypeInference:
    def __init__(self, procedures: Mapping[str, Procedure], shape: Shape) -> None:
        self.procedures, self.shape = procedures, shape

    def get_annotated_type(self, procedure: Procedure, name: str) -> ValueType:
        annotation = procedure.annotations.get(name)
        shape = () if annotation in _SCALAR_ANNOTATIONS else self.shape
        return ValueType(shape, Dependence.DATA, is_history=annotation == "History")

    def infer_procedure(self, procedure: Procedure) -> Procedure:
        types = {name: self.get_annotated_type(procedure, name) for name in procedure.parameters}
        return replace(procedure, body=self.infer_block(procedure.body, types, Dependence.CONSTANT))

    def infer_block(self, block: Block, types: dict[str, ValueType], control: Dependence) -> Block:
        """Type the block and update `types`. `control` is the enclosing conditions' dependence."""
        return tuple([self.infer_statement(statement, types, control) for statement in block])

    def infer_loop(
        self, body: Block, entry_types: Types, counter: str, dependence: Dependence
    ) -> tuple[Block, Types]:
        """Iterate to a fixed point. Return the typed body, and the types between iterations."""
        types = dict(entry_types)
        for name in types.keys() & get_assigned_names(body):
            types[name] = types[name].depending_on(dependence)
        while True:
            exit_types = types | {counter: ValueType(dependence=dependence)}
            control = Dependence.CONSTANT if counter == "t" else dependence
            typed_body = self.infer_block(body, exit_types, control)
            merged_types = _merge_environments(types, exit_types)
            if merged_types == types:
                return typed_body, types
            types = merged_types

    def infer_statement(
        self, statement: Statement, types: dict[str, ValueType], control: Dependence
    ) -> Statement:
        value = self.infer_expression(statement.value, types)
        dependence = max(control, value.type.dependence)
        match statement:
            case Assign(target=target, index=None):
                types[target] = value.type.depending_on(control)
            case Assign(target=target):
                item_type = ValueType(value.type.shape, dependence, is_history=True)
                types[target] = merge_types(types[target], item_type)
            case If():
                body_types, else_types = dict(types), dict(types)
                body = self.infer_block(statement.body, body_types, dependence)
                orelse = self.infer_block(statement.orelse, else_types, dependence)
                merged_types = _merge_environments(body_types, else_types)
                types |= merged_types
                return replace(statement, value=value, body=body, orelse=orelse, types=merged_types)
            case For():
                body, loop_types = self.infer_loop(
                    statement.body, types, statement.target, dependence
                )
                types |= loop_types
                return replace(statement, value=value, body=body, types=loop_types)
        return replace(statement, value=value)

    def infer_expression(self, node: Expression, types: Types) -> Expression:
        if isinstance(node, Constant):
            return node
        if isinstance(node, Variable):
            return Variable(node.name, type=types[node.name])
        arguments = tuple([self.infer_expression(argument, types) for argument in node.arguments])
        if isinstance(node, ProcedureCall):
            result_type = self.get_annotated_type(self.procedures[node.name], "return")
            return ProcedureCall(node.name, arguments, type=result_type)
        result_type = PRIMITIVES[node.name].infer_type(*[argument.type for argument in arguments])
        return Call(node.name, arguments, type=result_type)
