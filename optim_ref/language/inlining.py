"""Inline an inner optimizer into its wrapper, and procedures into their callers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from itertools import count

from optim_ref.language.expressions import (
    Call,
    Constant,
    Expression,
    ProcedureCall,
    Variable,
    build_call,
    is_call_to,
    walk_expression,
)
from optim_ref.language.ir import (
    DELAY_SUFFIX,
    Assign,
    Block,
    For,
    If,
    Procedure,
    Return,
    Rule,
    RuleError,
    Statement,
    get_assigned_names,
    get_called_procedures,
    map_nodes,
    map_statements,
    merge_procedures,
    rename_variables,
    walk_statements,
)
from optim_ref.language.primitives import ORACLES


def prefix_colliding_names(inner: Collection[str], outer: Collection[str]) -> dict[str, str]:
    """Map each name in `inner` that collides with one in `outer` to `inner_<name>`."""
    used_names = set(outer) - {"theta", "theta_old", "inner"}
    new_names = {}
    for name in sorted(inner, key=len):
        delays_renamed = (
            name.endswith(DELAY_SUFFIX) and name.removesuffix(DELAY_SUFFIX) in new_names
        )
        if name in used_names or delays_renamed:
            new_names[name] = f"inner_{name}"
            used_names.add(f"inner_{name}")
    return new_names


@cache
def inline_inner_optimizer(outer: Rule, inner: Rule) -> tuple[Rule, dict[str, str]]:
    """Return one rule for both, and the new names of the inner rule's renamed variables.

    `inner(theta, e)` adds `e` to each point at which the inner rule calls an oracle.
    """
    new_names = prefix_colliding_names(inner.variables, outer.variables)

    def splice_inner_loop(statement: Statement) -> Block:
        if not any(is_call_to(node, "inner") for node in walk_expression(statement.value)):
            return (statement,)
        match statement:
            case Assign(target="theta", value=Call("inner", (_, *offset))):
                loop = rename_variables(inner.loop, new_names)
                return _offset_oracles(loop, offset[0], inner.procedures) if offset else loop
        raise RuleError(statement.location, "call the inner optimizer as `theta = inner(theta)`")

    inner_options = {
        new_names.get(name, name): replace(option, name=new_names.get(name, name))
        for name, option in inner.options.items()
    }
    inner_output = new_names.get(inner.output, inner.output)
    rule = replace(
        outer,
        options={**outer.options, **inner_options},
        start=outer.start + rename_variables(inner.start, new_names),
        loop=map_statements(outer.loop, splice_inner_loop),
        output=inner_output if outer.output == "theta" else outer.output,
        procedures=merge_procedures(outer.procedures, inner.procedures, outer.location),
    )
    return rule, new_names


def _offset_oracles(block: Block, offset: Expression, procedures: Mapping[str, Procedure]) -> Block:
    """A procedure that takes an oracle takes its point as its first argument."""

    def add_offset(node: Expression) -> Expression:
        match node:
            case Call(name) if name in ORACLES:
                pass
            case ProcedureCall(name) if set(ORACLES) & set(procedures[name].signature):
                pass
            case _:
                return node
        return replace(node, arguments=(node.arguments[0] + offset, *node.arguments[1:]))

    return map_nodes(block, add_offset)


@cache
def inline_procedures(rule: Rule) -> Rule:
    """Inline every procedure call, except those that a procedure makes to itself."""
    if not rule.procedures:
        return rule
    inliner = _ProcedureInliner(rule.procedures)
    rule = rule.map_blocks(inliner.inline_block)
    return replace(rule, procedures=get_called_procedures(rule.start + rule.loop, rule.procedures))


def _generate_assignment(target: str, value: Expression, origin: Statement) -> Assign:
    return Assign(target=target, value=value, location=origin.location, is_generated=True)


class _ProcedureInliner:
    def __init__(self, procedures: Mapping[str, Procedure]) -> None:
        self.procedures = procedures
        self.call_stack: list[Procedure] = []
        self.call_numbers = count()

    def inline_block(self, block: Block) -> Block:
        def inline_statement(statement: Statement) -> Block:
            prelude: list[Statement] = []
            value = self.extract_calls(statement.value, statement, prelude)
            return (*prelude, replace(statement, value=value))

        return map_statements(block, inline_statement)

    def extract_calls(
        self, node: Expression, origin: Statement, prelude: list[Statement]
    ) -> Expression:
        """Append the bodies of the calls in `node` to `prelude`, and return what remains."""
        if not isinstance(node, Call | ProcedureCall):
            return node
        if is_call_to(node, "logical_and", "logical_or"):
            left = self.extract_calls(node.arguments[0], origin, prelude)
            right_prelude: list[Statement] = []
            right = self.extract_calls(node.arguments[1], origin, right_prelude)
            if right_prelude:  # Short-circuit evaluation must still skip these statements
                test = left if node.name == "logical_and" else build_call("logical_not", left)
                prelude += _declare(get_assigned_names(tuple(right_prelude)), origin)
                body = tuple(right_prelude)
                prelude.append(
                    If(value=test, body=body, location=origin.location, is_generated=True)
                )
            return Call(node.name, (left, right))
        arguments = tuple([self.extract_calls(x, origin, prelude) for x in node.arguments])
        if isinstance(node, Call) or self.procedures[node.name] in self.call_stack:
            return replace(node, arguments=arguments)
        return self.inline_call(self.procedures[node.name], arguments, origin, prelude)

    def inline_call(
        self,
        procedure: Procedure,
        arguments: tuple[Expression, ...],
        origin: Statement,
        prelude: list[Statement],
    ) -> Variable:
        # "return" and "break" are keywords, so they collide with no local variable
        prefix = f"__{procedure.name}{next(self.call_numbers)}_"
        result, has_returned = prefix + "return", prefix + "break"
        local_names = dict.fromkeys([*procedure.parameters, *get_assigned_names(procedure.body)])
        body = rename_variables(procedure.body, {name: prefix + name for name in local_names})
        if any(isinstance(statement, Return) for statement in walk_statements(body[:-1])):
            prelude += _declare([result, *get_assigned_names(body)], origin)
            prelude.append(_generate_assignment(has_returned, Constant(0), origin))
            body = _eliminate_returns(body, result, has_returned)
        else:
            body = (*body[:-1], Assign(target=result, **vars(body[-1])))
        for name, argument in zip(procedure.parameters, arguments, strict=True):
            prelude.append(_generate_assignment(prefix + name, argument, origin))
        self.call_stack.append(procedure)
        prelude += self.inline_block(body)
        self.call_stack.pop()
        return Variable(result)


def _declare(names: list[str], origin: Statement) -> list[Assign]:
    return [_generate_assignment(name, Call("undefined"), origin) for name in names]


def _eliminate_returns(block: Block, result: str, has_returned: str) -> Block:
    """Assign to `result` at each return, and skip later statements by the flag `has_returned`."""

    def guard(statements: Block, origin: Statement) -> Block:
        test = build_call("logical_not", Variable(has_returned))
        body = _eliminate_returns(statements, result, has_returned)
        return (If(value=test, body=body, location=origin.location, is_generated=True),) * bool(
            body
        )

    for index, statement in enumerate(block):
        if isinstance(statement, Return):
            flag = _generate_assignment(has_returned, Constant(1), statement)
            return (*block[:index], Assign(target=result, **vars(statement)), flag)
        if not any(isinstance(nested, Return) for nested in walk_statements((statement,))):
            continue
        if isinstance(statement, For):
            statement = replace(statement, body=guard(statement.body, statement))
        elif isinstance(statement, If):
            body = _eliminate_returns(statement.body, result, has_returned)
            orelse = _eliminate_returns(statement.orelse, result, has_returned)
            statement = replace(statement, body=body, orelse=orelse)
        return (*block[:index], statement, *guard(block[index + 1 :], statement))
    return block
