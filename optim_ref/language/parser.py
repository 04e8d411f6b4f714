"""Parse a Python function into the IR, and reject syntax outside the rule language."""

from __future__ import annotations

import ast
import inspect
import linecache
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, get_type_hints

from optim_ref.language import functions
from optim_ref.language.expressions import Call, Constant, Expression, ProcedureCall, Variable
from optim_ref.language.ir import (
    Assign,
    Block,
    For,
    If,
    Procedure,
    Return,
    Rule,
    RuleError,
    SourceLocation,
    Statement,
    merge_procedures,
)
from optim_ref.language.options import Option, format_suggestion
from optim_ref.language.primitives import (
    FUNCTIONS,
    ORACLES,
    PRIMITIVES,
    SVD_FACTORS,
    Category,
    get_primitive_names,
)

MAX_EXPRESSION_DEPTH = 150  # the passes and the printers recurse on expressions
MAX_TABLE_LENGTH = 64  # scalar code nests one `where` for each entry
_OPERATOR_NAMES = {p.syntax: p.name for p in PRIMITIVES.values() if p.syntax}
_ATTRIBUTE_NAMES = {p.attribute: p.name for p in PRIMITIVES.values() if p.attribute}
_LOOP_RANGES = get_primitive_names(Category.LOOP_RANGE)
_THETA_ONLY = ("is_matrix", "inner")
_COMMENT = re.compile(r"""(?:[^#"']|"[^"]*"|'[^']*')*#(?! noqa| type:)(.*)""")


@cache
def _index_functions(text: str) -> dict[int, ast.FunctionDef]:
    """Map the first line of each function in a module's source to its definition."""
    definitions, pending = {}, list[ast.AST](ast.parse(text).body)
    for node in pending:
        if isinstance(node, ast.FunctionDef):
            definitions[min([node.lineno, *(part.lineno for part in node.decorator_list)])] = node
        pending += [
            x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.expr | ast.arguments)
        ]
    return definitions


class FunctionParser:
    """Parses the options, statements and expressions of one function."""

    def __init__(self, function: Callable[..., Any], is_procedure: bool = False) -> None:
        code = function.__code__
        self.function, self.file, self.is_procedure = function, code.co_filename, is_procedure
        linecache.checkcache(self.file)
        self.lines = linecache.getlines(self.file, function.__globals__)
        node = _index_functions("".join(self.lines)).get(code.co_firstlineno)
        if node is None:
            reason = "a rule is parsed from its source: write it with def, in a file or a notebook"
            raise RuleError(SourceLocation(self.file, code.co_firstlineno), reason)
        self.node = node
        self.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
        self.positional_names = tuple(argument.arg for argument in node.args.args)
        self.procedures: dict[str, Procedure] = {}  # those that the parsed code calls

    def get_location(self, node: Any) -> SourceLocation:
        return SourceLocation(self.file, node.lineno)

    def reject(self, node: ast.AST, reason: str) -> NoReturn:
        raise RuleError(self.get_location(node), reason)

    def parse_options(self) -> dict[str, Option]:
        """Parse the keyword-only parameters. A comment on an option's line describes it."""
        hints = get_type_hints(self.function, include_extras=True)
        defaults = self.function.__kwdefaults__ or {}
        parameters = self.node.args.kwonlyargs
        options = {}
        for node in parameters:
            if node.arg not in defaults:
                self.reject(node, f"the option {node.arg} needs a default")
            default = defaults[node.arg]
            hint = hints.get(node.arg, bool if isinstance(default, bool) else float)
            has_own_line = [other.lineno for other in parameters].count(node.lineno) == 1
            description = self._get_line_comment(node.lineno) if has_own_line else ""
            options[node.arg] = Option(node.arg, default, hint, description)
        return options

    def parse_block(self, nodes: list[ast.stmt]) -> Block:
        return tuple(self._parse_statement(x) for node in nodes for x in self._split_svd(node))

    def _split_svd(self, node: ast.stmt) -> list[ast.stmt]:
        """Rewrite `U, S, V = svd(x)` as one assignment for each factor that is not named `_`."""
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Call(ast.Name("svd"), [x], []) as call):
                self._validate_import(node, "svd", functions.svd)
            case _:
                return [node]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        read_names = {name.id for name in ast.walk(x) if isinstance(name, ast.Name)}
        if len(targets) != 3 or len(names) != 3 or read_names.intersection(names):
            self.reject(node, "write `U, S, V = svd(x)`, with names that x does not contain")
        return [
            ast.copy_location(
                ast.Assign([target], ast.copy_location(ast.Call(ast.Name(name), [x], []), call)),
                node,
            )
            for target, name in zip(targets, SVD_FACTORS, strict=True)
            if ast.unparse(target) != "_"
        ]

    def _get_comment(self, node: ast.stmt) -> str:
        """Return the comment on the statement's first line, or else on a comment line above it."""
        previous_line = node.lineno - 1
        follows_comment = self.lines[previous_line - 1].lstrip().startswith("#")
        comment_above = self._get_line_comment(previous_line) if follows_comment else ""
        return self._get_line_comment(node.lineno) or comment_above

    def _get_line_comment(self, line: int) -> str:
        match = _COMMENT.match(self.lines[line - 1])
        return match[1].strip() if match else ""

    def _parse_statement(self, node: ast.stmt) -> Statement:
        fields: dict[str, Any] = {
            "location": self.get_location(node),
            "comment": self._get_comment(node),
        }
        parse = self._parse_expression
        match node:
            case ast.Assign([ast.Name(target)], value):
                return Assign(target=target, value=parse(value), **fields)
            case ast.Assign([ast.Subscript(ast.Name(target), ast.Name(index))], value) if (
                self.is_procedure
            ):
                return Assign(target=target, index=index, value=parse(value), **fields)
            case ast.If(test, body, orelse):
                blocks = {"body": self.parse_block(body), "orelse": self.parse_block(orelse)}
                return If(value=parse(test), **blocks, **fields)  # type: ignore[arg-type]
            case ast.For(ast.Name(target), ast.Call(ast.Name(name), [count], []), body, []) if (
                name in _LOOP_RANGES
            ):
                loop_range = Call(name, (parse(count),))
                return For(target=target, value=loop_range, body=self.parse_block(body), **fields)
            case ast.Return(ast.expr() as value) if self.is_procedure:
                return Return(value=parse(value), **fields)
            case ast.AugAssign(target):
                name = ast.unparse(target)
                self.reject(node, f"a rule changes nothing in place: write {name} = {name} ...")
            case ast.For() | ast.While():
                self.reject(node, "write an inner loop as `for j in upto(n):` or `downfrom(n)`")
        self._reject_syntax(node)

    def _reject_syntax(self, node: Any) -> NoReturn:
        text = ast.get_source_segment("".join(self.lines), node) or ""
        self.reject(node, f"`{text.splitlines()[0]}` is not in the rule language")

    def _parse_expression(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_EXPRESSION_DEPTH:
            self.reject(
                node,
                f"an expression may be nested at most {MAX_EXPRESSION_DEPTH} operations deep; "
                "split it into several assignments",
            )
        syntax: ast.AST
        operands: list[ast.expr]
        match node:
            case ast.Name(name) if name in ORACLES:
                self.reject(node, f"{name} is a function: call it, as in {name}(theta)")
            case ast.Name(name):
                return Constant(math.inf) if name == "inf" else Variable(name)
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                return Constant(value)
            case ast.Call(ast.Name(name), arguments, []) if name not in _LOOP_RANGES:
                return self._parse_call(node, name, self._expand_tables(arguments), depth)
            case ast.BinOp(left, syntax, right) | ast.Compare(left, [syntax], [right]):
                operands = [left, right]
            case ast.BoolOp(syntax, [*leading, last]):
                rest = ast.copy_location(ast.BoolOp(node.op, leading), node)
                operands = [rest if len(leading) > 1 else leading[0], last]
            case ast.UnaryOp(syntax, operand):
                operands = [operand]
            case ast.Attribute(operand, attribute) if attribute in _ATTRIBUTE_NAMES:
                matrix = self._parse_expression(operand, depth + 1)
                return Call(_ATTRIBUTE_NAMES[attribute], (matrix,))
            case ast.Subscript(ast.Name() as history, ast.Name() as index):
                syntax, operands = node, [history, index]
            case _:
                self._reject_syntax(node)
        if type(syntax) not in _OPERATOR_NAMES:
            self._reject_syntax(node)
        parsed_operands = tuple([self._parse_expression(x, depth + 1) for x in operands])
        return Call(_OPERATOR_NAMES[type(syntax)], parsed_operands)

    def _expand_tables(self, arguments: list[ast.expr]) -> list[ast.expr]:
        """Replace each `*NAME` by the numbers of the tuple that is defined outside the function."""
        result = []
        for argument in arguments:
            if not (isinstance(argument, ast.Starred) and isinstance(argument.value, ast.Name)):
                result.append(argument)
                continue
            name = argument.value.id
            table: Any = None if name in self.function.__code__.co_varnames else self._look_up(name)
            is_table = isinstance(table, tuple) and len(table) <= MAX_TABLE_LENGTH
            if not (is_table and all(type(x) in (int, float) and math.isfinite(x) for x in table)):
                self.reject(
                    argument,
                    f"{name} must be a tuple of at most {MAX_TABLE_LENGTH} finite numbers that is "
                    "defined outside the function",
                )
            for number in table:
                magnitude: ast.expr = ast.Constant(abs(number))
                result.append(ast.UnaryOp(ast.USub(), magnitude) if number < 0 else magnitude)
        return result

    def _parse_call(
        self, node: ast.expr, name: str, arguments: list[ast.expr], depth: int
    ) -> Expression:
        signature = self._find_procedure_signature(node, name)
        counts = {len(signature)} if signature is not None else self._get_arities(node, name)
        if name == "lookup" and signature is None:
            if not 2 <= len(arguments) <= MAX_TABLE_LENGTH + 1:
                reason = f"lookup takes an index and 1 to {MAX_TABLE_LENGTH} entries"
                self.reject(node, f"{reason}, got {len(arguments)} argument(s)")
        elif len(arguments) not in counts:
            self.reject(node, f"{name} takes {max(counts)} argument(s), got {len(arguments)}")
        if signature is None:
            parsed_arguments = tuple([self._parse_expression(x, depth + 1) for x in arguments])
            if name in _THETA_ONLY and parsed_arguments[0] != Variable("theta"):
                self.reject(node, f"{name} applies to theta only")
            return Call(name, parsed_arguments)
        values = []
        for parameter, argument in zip(signature, arguments, strict=True):
            if parameter not in ORACLES:
                values.append(self._parse_expression(argument, depth + 1))
            elif ast.unparse(argument) != parameter:
                self.reject(node, f"the argument {parameter} of {name} must be {parameter} itself")
        return ProcedureCall(name, tuple(values))

    def _look_up(self, name: str) -> Any:
        closure = zip(
            self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True
        )
        scope = self.function.__globals__ | {n: c.cell_contents for n, c in closure if n == name}
        return scope.get(name, FUNCTIONS.get(name))

    def _find_procedure_signature(self, node: ast.expr, name: str) -> tuple[str, ...] | None:
        if self.is_procedure and name == self.node.name:
            return self.positional_names
        callee = None if name in ORACLES else self._look_up(name)
        if not isinstance(callee, Procedure):
            return None
        callees = {name: callee, callee.name: callee, **callee.procedures}  # `name` may be an alias
        self.procedures = merge_procedures(self.procedures, callees, self.get_location(node))
        return callee.signature

    def _get_arities(self, node: ast.expr, name: str) -> set[int]:
        """Return the argument counts that the primitive `name` accepts."""
        if name in ORACLES:
            if name not in self.positional_names:
                self.reject(node, f"to call {name}, name it among the function's arguments")
            return {1}
        if name == "inner" and name in (self.function.__kwdefaults__ or {}):
            return {1, 2}
        if name == "svd":
            self.reject(node, "svd has three results: write `U, S, V = svd(x)`")
        if name not in FUNCTIONS:
            suggestion = format_suggestion(name, FUNCTIONS)
            self.reject(node, f"{name} is neither a primitive nor a @procedure.{suggestion}")
        self._validate_import(node, name, FUNCTIONS[name])
        return {len(inspect.signature(FUNCTIONS[name]).parameters)}

    def _validate_import(self, node: ast.AST, name: str, function: Callable[..., Any]) -> None:
        if (value := self._look_up(name)) is not None and value is not function:
            self.reject(node, f"import {name} from optim_ref.language; this is another function")


def parse_rule(function: Callable[..., Any]) -> Rule:
    """Parse `def rule(theta, grad, *, options): ...; for t in steps(): ...; yield theta`."""
    parser = FunctionParser(function)
    parameters = parser.positional_names
    if parameters[:2] != ("theta", "grad") or not set(parameters[1:]) <= set(ORACLES):
        parser.reject(parser.node, "a rule's arguments are (theta, grad, *, option=default, ...)")
    match parser.body:
        case [*start, ast.For(ast.Name("t"), ast.Call(ast.Name("steps"), []), body, []) as loop]:
            pass
        case _:
            parser.reject(parser.node.body[-1], "a rule ends with the loop `for t in steps():`")
    match body:
        case [*statements, ast.Expr(ast.Yield(ast.Name(output)))]:
            pass
        case _:
            parser.reject(body[-1], "the loop ends by yielding a variable, usually `yield theta`")
    return Rule(
        options=parser.parse_options(),
        start=parser.parse_block(start),
        loop=parser.parse_block(statements),
        output=output,
        location=parser.get_location(loop),
        procedures=parser.procedures,
    )


def procedure(function: Callable[..., Any]) -> Procedure:
    """Mark a helper function that rules may call. It prints below their listing.

    Args:
        function: The helper, in the rule language. It may also index a history, return early and
            call itself. Annotate its scalar parameters and result as `float` or `int`.
    """
    parser = FunctionParser(function, is_procedure=True)
    body = parser.parse_block(parser.body)
    if not body or not isinstance(body[-1], Return):
        parser.reject(parser.node.body[-1], "a procedure ends with `return`")
    hints = {a.arg: a.annotation for a in parser.node.args.args} | {"return": parser.node.returns}
    annotations = {name: ast.unparse(hint) for name, hint in hints.items() if hint is not None}
    return Procedure(
        function, function.__name__, parser.positional_names, annotations, body, parser.procedures
    )
