"""Reject a rule on which the backends or the listing could disagree."""

from __future__ import annotations

from collections.abc import Iterator, Set

from optim_ref.language.expressions import (
    Call,
    Constant,
    Expression,
    ProcedureCall,
    Variable,
    walk_expression,
)
from optim_ref.language.inlining import inline_procedures
from optim_ref.language.ir import (
    DELAY_SUFFIX,
    Assign,
    Block,
    For,
    If,
    Rule,
    RuleError,
    get_assigned_names,
    get_called_primitives,
    get_read_names,
    is_delay,
    walk_statements,
)
from optim_ref.language.options import format_suggestion
from optim_ref.language.primitives import (
    FUNCTIONS,
    ORACLES,
    PRIMITIVES,
    Category,
    get_primitive_names,
)
from optim_ref.language.type_inference import infer_types
from optim_ref.language.value_types import VECTOR_SHAPE, Dependence, ValueType, broadcast_types

GENERATED_PREFIX = "__"  # of the names that the compiler introduces
_REDUCTIONS = (Category.TENSOR_REDUCTION, Category.MODEL_REDUCTION)
_LOOP_ONLY = get_primitive_names(Category.ORACLE, Category.MODEL_REDUCTION, Category.RANDOM)


def validate_structure(rule: Rule) -> None:
    """Check definitions and assignments, in a rule whose static branches are folded."""
    defined_names = check_definitions(rule.start, {"theta", *rule.options})
    check_definitions(rule.loop, defined_names | {"t"})
    for procedure in rule.procedures.values():
        check_definitions(procedure.body, set(procedure.parameters))
        _validate_calls(procedure.body, None)
    _validate_calls(rule.start + rule.loop, rule.options.keys())
    if rule.output not in ("theta", *rule.state):
        raise RuleError(rule.location, "yield theta, or a variable that is set before the loop")
    if "theta" not in get_assigned_names(rule.loop):
        raise RuleError(rule.location, "the loop never sets theta")
    for statement in rule.start:
        location = statement.location
        if names := get_called_primitives((statement,), rule.procedures) & _LOOP_ONLY:
            raise RuleError(location, f"call {min(names)} inside the loop, under `if t == 1:`")
        if not isinstance(statement, Assign):
            raise RuleError(location, "before the loop, `if` may test only options and is_matrix")
        if statement.target == "theta":
            raise RuleError(location, "theta may be set only inside the loop")
    reserved_names = {"t", "inf", *rule.options, *ORACLES, *(FUNCTIONS.keys() & rule.primitives)}
    for statement in walk_statements(rule.start + rule.loop):
        if isinstance(statement, Assign | For) and (
            statement.target in reserved_names or statement.target.startswith(GENERATED_PREFIX)
        ):
            reason = f"{statement.target} cannot be changed; use a new name"
            raise RuleError(statement.location, reason)
    delays = {id(statement) for statement in rule.loop if is_delay(statement)}
    for statement in walk_statements(rule.loop):
        target = statement.target if isinstance(statement, Assign) else ""
        if target.endswith(DELAY_SUFFIX) and id(statement) not in delays:
            delay = f"{target} = {target.removesuffix(DELAY_SUFFIX)}"
            reason = f"a name ending in _old is only set by `{delay}`, outside any `if`"
            raise RuleError(statement.location, reason)


def _validate_calls(block: Block, option_names: Set[str] | None) -> None:
    """Check the calls that need the rule's own scope. `option_names` is None in a procedure."""
    for statement in walk_statements(block):
        for node in walk_expression(statement.value):
            match node:
                case Call("random_normal" | "blocks" | "first_columns" as name) if (
                    option_names is None
                ):
                    reason = f"call {name} in the rule, and pass its result to the procedure"
                    raise RuleError(statement.location, reason)
                case Call("blocks" | "first_columns" as name, (_, size)) if not (
                    isinstance(size, Constant) or size in {*map(Variable, option_names or ())}
                ):
                    reason = f"the second argument of {name} must be an option or a number"
                    reason += (
                        f", got {size.name if isinstance(size, Variable) else 'an expression'}"
                    )
                    raise RuleError(statement.location, reason)


def check_definitions(block: Block, entry_names: Set[str]) -> set[str]:
    """Check each read, and return the variables that every path through the block defines."""
    defined_names = set(entry_names)
    for statement in block:
        for name in sorted(get_read_names(statement) - defined_names):
            raise RuleError(
                statement.location,
                f"{name} is read before it is set; state is set before the loop, and a constant "
                f"is an option.{format_suggestion(name, defined_names)}",
            )
        match statement:
            case Assign(target=target):
                defined_names.add(target)
            case If(body=body, orelse=orelse):
                body_names = check_definitions(body, defined_names)
                defined_names = body_names & check_definitions(orelse, defined_names)
            case For(target=counter, body=body):
                if counter in defined_names or counter in get_assigned_names(body):
                    reason = f"the loop counter {counter} is also set elsewhere; use a new name"
                    raise RuleError(statement.location, reason)
                check_definitions(body, defined_names | {counter})
    return defined_names


def validate_types(rule: Rule) -> None:
    """Check that the rule is well typed for vector parameters, or else for matrices."""
    inlined_rule = inline_procedures(rule)
    try:
        check_types(infer_types(inlined_rule, VECTOR_SHAPE))
    except RuleError:
        check_types(infer_types(inlined_rule, rule.default_shape))


def check_types(typed_rule: Rule) -> None:
    for statement in walk_statements(typed_rule.start + typed_rule.loop):
        value_type = statement.value.type
        reasons = [*_find_type_errors(statement.value, is_condition=isinstance(statement, If))]
        if isinstance(statement, If) and (value_type.shape or value_type.is_history):
            reasons.append("`if` needs one number; use where(test, a, b) for each element")
        if isinstance(statement, For) and value_type.shape:
            reasons.append(f"a loop count must be a scalar, got a {value_type.kind}")
        is_point = isinstance(statement, Assign) and statement.target in (
            "theta",
            typed_rule.output,
        )
        if is_point and not _is_real_tensor(value_type):
            reasons.append("theta and the yielded variable must be tensors shaped like theta")
        if reasons:
            raise RuleError(statement.location, reasons[0])


def _is_real_tensor(value_type: ValueType) -> bool:
    return not (value_type.may_be_scalar or value_type.is_mask or value_type.is_history)


def _is_boolean_tensor(value_type: ValueType) -> bool:
    """Python's own booleans, which depend on no data, behave as 0 and 1 everywhere."""
    return value_type.is_mask and value_type.dependence is Dependence.DATA


def _find_type_errors(node: Expression, is_condition: bool) -> Iterator[str]:
    if isinstance(node, ProcedureCall):
        for argument in node.arguments:
            yield from _find_type_errors(argument, is_condition=False)
    if not isinstance(node, Call):
        return
    primitive, types = PRIMITIVES[node.name], [argument.type for argument in node.arguments]
    is_logical = primitive.condition_count == len(types) > 0
    returns_operand = is_logical and len(types) == 2 and not is_condition
    for index, argument in enumerate(node.arguments):
        yield from _find_type_errors(
            argument, index < primitive.condition_count and not returns_operand
        )
    mask_count = sum(map(_is_boolean_tensor, types))
    adds_masks = node.name == "add" and mask_count and all(x.is_mask for x in types)
    if adds_masks or (mask_count and primitive.rejects_mask):
        yield f"{node.name} does not take a mask; convert it with where(mask, 1, 0)"
    if is_logical and node.type.shape:
        yield "`and`, `or` and `not` take scalars; for tensors, multiply masks or use where"
    if returns_operand and not all(x.is_mask for x in types):
        yield "outside a condition, `and` and `or` take comparisons; use where(test, a, b)"
    if primitive.category is Category.HISTORY:
        if types and not (types[0].is_history or (node.name == "len" and types[0].shape)):
            yield f"{node.name} needs a history, got a {types[0].kind}"
    elif any(x.is_history for x in types[primitive.condition_count :]) and node.name != "where":
        yield f"{node.name} does not take a history; index it first"
    if primitive.category in _REDUCTIONS and broadcast_types(*types).is_shape_ambiguous:
        yield (
            f"the argument of {node.name} is a scalar at some steps and a tensor at others; "
            "write a constant c as zeros(theta) + c"
        )
    if node.name == "lookup" and node.type.shape:
        yield "lookup takes scalars; use where(test, a, b) for each element"
    if node.name == "random_normal" and any(
        x.shape or x.dependence is Dependence.DATA for x in types[1:]
    ):
        yield "the seed and the counter of random_normal must not depend on tensors"
    if primitive.category in (Category.MATRIX, Category.RANDOM, Category.SIZE, Category.ORACLE):
        operands = types[: len(types) - primitive.scalar_count]
        if any(x.may_be_scalar for x in operands):
            yield f"{node.name} needs a tensor at every step; write a scalar c as zeros(theta) + c"
