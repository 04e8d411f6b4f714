"""Resolve a variant to one plain rule: apply its variations and fold its static branches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from functools import cache
from itertools import chain, count
from typing import Any

from optim_ref.compiler.passes import eliminate_dead_code, fold_static_branches
from optim_ref.compiler.python_codegen import evaluate_expression
from optim_ref.language.expressions import (
    Call,
    Constant,
    Expression,
    Variable,
    build_call,
    is_call_to,
    map_expression,
    walk_expression,
)
from optim_ref.language.inlining import inline_inner_optimizer
from optim_ref.language.ir import (
    Assign,
    Block,
    If,
    Rule,
    RuleError,
    Statement,
    get_assigned_names,
    map_statements,
    merge_procedures,
    rename_variables,
    walk_statements,
)
from optim_ref.language.primitives import Category, get_primitive_names
from optim_ref.language.type_inference import infer_types
from optim_ref.language.validation import validate_structure, validate_types
from optim_ref.language.variant import Variant
from optim_ref.language.variations import Mode, Variation

# Takes a condition on options, and their values. None leaves the branch in the rule.
type Decide = Callable[[Expression, Mapping[str, Any]], bool | None]
_STATIC_PRIMITIVES = get_primitive_names(Category.ELEMENTWISE) - {"zeros", "ones"}


def evaluate_condition(condition: Expression, values: Mapping[str, Any]) -> bool:
    return bool(evaluate_expression(condition, values))


def resolve_variant(
    variant: Variant, matrix: bool, decide: Decide = evaluate_condition
) -> tuple[Rule, dict[str, Any]]:
    """Return the validated rule for matrices or for other tensors, and its options' values."""
    if not matrix and isinstance(variant.vectors, Variant):
        return resolve_variant(variant.vectors, matrix, decide)
    values = dict(variant.values)

    def fold_branches(rule: Rule) -> Rule:
        conditions = _find_static_conditions(rule, matrix)
        outcomes = tuple((source, decide(condition, values)) for source, condition in conditions)
        return _fold_branches(rule, outcomes) if outcomes else rule

    rule = fold_branches(variant.rule)
    for variation in variant.variations:
        if matrix or not variation.matrices_only:
            values = {name: option.default for name, option in variation.options.items()} | values
            rule = fold_branches(apply_variation(variation, rule))
    if variant.inner is not None:
        inner_rule, inner_values = resolve_variant(variant.inner, matrix, decide)
        rule, new_names = inline_inner_optimizer(rule, inner_rule)
        values |= {new_names.get(name, name): value for name, value in inner_values.items()}
    rule = _finalize_rule(rule)
    return rule, {name: values[name] for name in rule.options}


@cache
def _find_static_conditions(rule: Rule, matrix: bool) -> list[tuple[int, Expression]]:
    """Return the `id` of each condition on options alone, and the condition itself."""

    def is_static(node: Expression) -> bool:
        if isinstance(node, Variable):
            return node.name in rule.options
        return isinstance(node, Constant) or is_call_to(node, *_STATIC_PRIMITIVES)

    conditions = []
    for statement in walk_statements(rule.start + rule.loop):
        if isinstance(statement, If):
            condition = map_expression(
                statement.value, lambda x: Constant(matrix) if is_call_to(x, "is_matrix") else x
            )
            if all(map(is_static, walk_expression(condition))):
                conditions.append((id(statement.value), condition))
    return conditions


@cache
def _fold_branches(rule: Rule, outcomes: tuple[tuple[int, bool | None], ...]) -> Rule:
    outcomes_by_id = dict(outcomes)
    return fold_static_branches(rule, lambda condition: outcomes_by_id.get(id(condition)))


@cache
def _finalize_rule(rule: Rule) -> Rule:
    validate_structure(rule)
    rule = _broadcast_variation_state(rule)
    validate_types(rule)  # dead code included, since the plain generator runs it
    return eliminate_dead_code(rule)


def _broadcast_variation_state(rule: Rule) -> Rule:
    """Give a variation's initial state the shape of theta, if the loop assigns it a tensor."""
    if not any(s.variation and isinstance(s.value, Constant) for s in rule.start):
        return rule
    types = infer_types(rule, rule.default_shape).types

    def broadcast_initial_value(statement: Statement) -> Block:
        match statement:
            case Assign(target=name, value=Constant(value)) if (
                statement.variation and types[name].shape
            ):
                filled: Call = build_call("ones" if value else "zeros", Variable("theta"))
                return (replace(statement, value=statement.value * filled if value else filled),)
        return (statement,)

    return replace(rule, start=map_statements(rule.start, broadcast_initial_value))


@cache
def apply_variation(variation: Variation, rule: Rule) -> Rule:
    """Splice the variation into the rule, renaming its own variables where they collide."""
    body, state = _isolate_scope(variation, rule.variables | {"theta", "t"})
    result = body[-1]
    assert isinstance(result, Assign)
    if variation.mode is Mode.SCHEDULE_OPTION:
        if variation.anchor not in rule.options:
            reason = f"{variation.name} needs an option {variation.anchor}, and the rule has none"
            raise RuleError(result.location, reason)
        loop = rename_variables(rule.loop, {variation.anchor: result.target})
        rule = replace(rule, loop=body + loop)
    elif variation.mode is Mode.REPLACE_INITIAL_VALUE:
        rule = replace(rule, start=_splice_body(variation, body, rule.start))
    else:
        rule = replace(rule, loop=_splice_body(variation, body, rule.loop))
    return replace(
        rule,
        start=rule.start + state,
        options={**rule.options, **variation.options},
        procedures=merge_procedures(rule.procedures, variation.procedures, result.location),
    )


def _isolate_scope(variation: Variation, rule_names: Set[str]) -> tuple[Block, Block]:
    """Return the variation's body and initial state, with no write to the rule but the result."""
    *statements, result = variation.body
    assert isinstance(result, Assign)
    state_names = get_assigned_names(variation.state)
    is_schedule = variation.mode is Mode.SCHEDULE_OPTION
    # A local may share the result's name, since the result overwrites it
    local_names = [
        name
        for name in dict.fromkeys(state_names + get_assigned_names(tuple(statements)))
        if is_schedule or name != result.target or name == "theta"
    ]
    used_names = {*rule_names, *variation.options, *variation.parameters, *local_names}

    def create_name(name: str) -> str:
        candidates = (f"{name}_{number}" for number in count(2))
        new_name = next(candidate for candidate in candidates if candidate not in used_names)
        used_names.add(new_name)
        return new_name

    shadowing_names = rule_names | variation.options.keys()
    new_names = {name: create_name(name) for name in local_names if name in shadowing_names}
    copies = (
        replace(result, target=new_name, value=Variable(name), comment="")
        for name, new_name in new_names.items()
        if name in chain(variation.parameters, variation.options) and name not in state_names
    )
    *statements, renamed_result = rename_variables(variation.body, new_names)
    target = result.target
    if is_schedule and target in rule_names:
        target = create_name(target)
    body = (*copies, *statements, replace(result, target=target, value=renamed_result.value))
    return body, rename_variables(variation.state, new_names)


def _splice_body(variation: Variation, body: Block, block: Block) -> Block:
    statements = walk_statements(block)
    assignments = [s for s in statements if isinstance(s, Assign) and s.target == variation.anchor]
    if not assignments:
        reason = (
            f"{variation.name} needs a line that sets {variation.anchor}, and the rule has none"
        )
        raise RuleError(body[-1].location, reason)
    anchor = assignments[0 if variation.mode is Mode.REPLACE_FIRST else -1]
    replacement = (anchor, *body) if variation.mode is Mode.INSERT_AFTER else body
    return map_statements(block, lambda s: replacement if s is anchor else (s,))
