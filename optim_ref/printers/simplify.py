"""Remove from a listing the options that have their neutral value."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from optim_ref.compiler.passes import eliminate_dead_code
from optim_ref.language.expressions import Call, Constant, Expression, Variable, build_call
from optim_ref.language.ir import (
    Assign,
    Block,
    Rule,
    Statement,
    get_assigned_names,
    map_nodes,
    map_statements,
)
from optim_ref.language.type_inference import infer_types


def fold_neutral_options(rule: Rule, values: Mapping[str, Any]) -> Rule:
    """Substitute each option that is at its neutral value, 0 or 1, and simplify the arithmetic."""
    neutral_names = [name for name, o in rule.options.items() if values[name] == o.neutral]
    return _fold_options(rule, tuple((name, int(values[name])) for name in neutral_names))


@lru_cache(256)  # each format, and each setting of the other options, needs the same result
def _fold_options(rule: Rule, neutral_options: tuple[tuple[str, int], ...]) -> Rule:
    """Return the simplified rule, with its types inferred."""
    neutral_values = dict(neutral_options)

    def fold_node(node: Expression) -> Expression:
        match node:
            case Variable(name) if name in neutral_values:
                return Constant(neutral_values[name])
            case Call("multiply" | "divide", (Constant(0), _)) | Call("multiply", (_, Constant(0))):
                return Constant(0, type=node.type)
            case (
                Call("add" | "subtract", (x, Constant(0)))
                | Call("add", (Constant(0), x))
                | Call("multiply" | "divide", (x, Constant(1)))
                | Call("multiply", (Constant(1), x))
            ) if x.type.may_be_scalar == node.type.may_be_scalar:
                return x
        return node

    def restore_zeros(node: Expression) -> Expression:
        is_tensor_zero = isinstance(node, Constant) and node.type.shape
        return build_call("zeros", Variable("theta")) if is_tensor_zero else node

    def drop_identity(statement: Statement) -> Block:
        is_identity = isinstance(statement, Assign) and statement.value == Variable(
            statement.target
        )
        return () if is_identity else (statement,)

    def fold_block(block: Block) -> Block:
        block = map_nodes(map_nodes(block, fold_node), restore_zeros)
        shortened = map_statements(block, drop_identity)
        loses_theta = "theta" in {*get_assigned_names(block)} - {*get_assigned_names(shortened)}
        return block if loses_theta else shortened

    folded = eliminate_dead_code(infer_types(rule, rule.default_shape).map_blocks(fold_block))
    return infer_types(folded, folded.default_shape)
