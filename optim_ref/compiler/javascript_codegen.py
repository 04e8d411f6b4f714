"""Generate JavaScript from scalar IR, and from the Python of the scalar runtime and formula parser.

That Python is limited to functions on numbers, strings and lists. It must not depend on semantics
that differ between the languages: the truth of an empty list, list equality, or a negative index.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator, Sequence

from optim_ref.compiler.python_codegen import Function, ScalarGenerator
from optim_ref.language.expressions import Expression, Variable
from optim_ref.language.ir import Block, For, If, Store, walk_statements
from optim_ref.language.primitives import PRIMITIVES

# The names that generated code may use
PRELUDE = (
    "".join(f"const {name} = {p.javascript};\n" for name, p in PRIMITIVES.items() if p.javascript)
    + "const { sin, cos, tan, tanh, trunc: int } = Math;\n"
    + "const inf = Infinity, machine_epsilon = Number.EPSILON, float = Number, real = Number;\n"
)
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.USub: "-"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.Is: "===", ast.And: "&&", ast.Or: "||", ast.Not: "!"},
}
_METHODS = {"append": "push", "index": "indexOf", "lower": "toLowerCase"}
_METHODS |= {"rjust": "padStart", "reverse": "reverse"}


def generate_function(function: Function, loop_prologue: str) -> str:
    """Translate a function of scalar IR. `loop_prologue` runs at each iteration of each loop."""
    local_names: dict[str, None] = {}
    for statement in walk_statements(function.body):
        if isinstance(statement, Store):
            local_names |= {x.name: None for x in statement.targets if isinstance(x, Variable)}
        elif isinstance(statement, For):
            local_names[statement.target] = None
    header = f"function {function.name}({', '.join(function.parameters)}) {{"
    body = _generate_block(function.body, loop_prologue)
    return "\n".join([header, f"let {', '.join(local_names)};", *body, "}"])


def generate_expression(node: Expression) -> str:
    return _translate_expression(_to_ast(node))


_to_ast = ScalarGenerator().generate_expression


def _generate_block(block: Block, loop_prologue: str) -> Iterator[str]:
    for statement in block:
        value = _to_ast(statement.value)
        match statement:
            case Store(targets=()):
                yield f"{_translate_expression(value)};"
            case Store(targets=targets):
                nodes = [_to_ast(target) for target in targets]
                yield _translate_assignment(ast.Tuple(nodes) if nodes[1:] else nodes[0], value)
            case If(body=body, orelse=orelse):
                yield f"if ({_translate_expression(value)}) {{"
                yield from _generate_block(body, loop_prologue)
                yield from (
                    ("} else {", *_generate_block(orelse, loop_prologue), "}") if orelse else "}"
                )
            case For(target=target, body=body):
                yield f"for ({_translate_loop_header(target, value)}) {{{loop_prologue}"
                yield from (*_generate_block(body, loop_prologue), "}")


def translate_module(source: str) -> str:
    """Translate the source of a Python module."""
    return "\n".join(_translate_scope(ast.parse(source).body, []))


def _translate_scope(body: Sequence[ast.stmt], parameters: Sequence[str]) -> list[str]:
    pending, assigned_names, declared_names = (
        list[ast.AST](body),
        dict[str, None](),
        set(parameters),
    )
    for node in pending:
        if isinstance(node, ast.Nonlocal):
            declared_names.update(node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned_names[node.id] = None
        elif not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)
    local_names = [name for name in assigned_names if name not in declared_names]
    return [f"let {', '.join(local_names)};"] * bool(local_names) + _translate_block(body)


def _translate_block(body: Sequence[ast.stmt]) -> list[str]:
    return [line for node in body for line in _translate_statement(node)]


def _translate_assignment(target: ast.expr, value: ast.expr) -> str:
    if not (isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)):
        return f"{_translate_expression(target)} = {_translate_expression(value)};"
    # Destructuring would allocate an array
    temporaries = (f"_{i} = {_translate_expression(x)}" for i, x in enumerate(value.elts))
    stores = (f"{_translate_expression(x)} = _{i}; " for i, x in enumerate(target.elts))
    return f"{{ const {', '.join(temporaries)}; {''.join(stores)}}}"


def _translate_statement(node: ast.stmt) -> Iterator[str]:
    translate = _translate_expression
    match node:
        case ast.FunctionDef(name, arguments, body):
            parameters = [argument.arg for argument in arguments.args]
            yield f"function {name}({', '.join(parameters)}) {{"
            yield from (*_translate_scope(body, parameters), "}")
        case ast.Assign([ast.Name()], ast.Subscript(ast.Name("list"))):  # a type alias
            pass
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            yield _translate_assignment(target, value)
        case ast.AugAssign(target, op, value):
            yield f"{translate(target)} {_OPERATORS[type(op)]}= {translate(value)};"
        case ast.If(test, body, orelse):
            yield from (f"if ({translate(test)}) {{", *_translate_block(body))
            yield from ("} else {", *_translate_block(orelse), "}") if orelse else "}"
        case ast.While(test, body, []):
            yield from (f"while ({translate(test)}) {{", *_translate_block(body), "}")
        case ast.For(ast.Name(name), iterable, body, []):
            yield f"for ({_translate_loop_header(name, iterable)}) {{"
            yield from (*_translate_block(body), "}")
        case ast.Return(ast.expr() as value):
            yield f"return {translate(value)};"
        case ast.Raise(ast.Call(ast.Name("ValueError"), [message])):
            yield f"throw new Error({translate(message)});"
        case ast.Expr(ast.Constant()) | ast.ImportFrom() | ast.Nonlocal() | ast.Pass():
            pass
        case ast.Expr(value):
            yield f"{translate(value)};"
        case _:
            raise ValueError(f"`{ast.unparse(node)}` has no translation to JavaScript")


def _translate_loop_header(name: str, iterable: ast.expr) -> str:
    match iterable:
        case ast.Call(ast.Name("range"), arguments):
            bounds = ["0"] * (len(arguments) == 1) + [*map(_translate_expression, arguments)]
            test, update = (">", "--") if len(bounds) == 3 else ("<", "++")
            initializer = f"let _end = ({name} = {bounds[0]}, {bounds[1]})"
            return f"{initializer}; {name} {test} _end; {name}{update}"
    return f"{name} of {_translate_expression(iterable)}"


def _translate_list(nodes: Sequence[ast.expr]) -> str:
    return ", ".join(map(_translate_expression, nodes))


def _translate_expression(node: ast.expr) -> str:
    translate = _translate_expression
    match node:
        case ast.Constant(value):
            return json.dumps(value)
        case ast.Name(name):
            return name
        case ast.List(items) | ast.Tuple(items):
            return f"[{_translate_list(items)}]"
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return f"{{{', '.join(f'{translate(k)}: {translate(v)}' for k, v in pairs if k)}}}"
        case ast.JoinedStr(parts):
            values = [x.value if isinstance(x, ast.FormattedValue) else x for x in parts]
            return f'[{_translate_list(values)}].join("")'
        # Bitwise operators act on unsigned 32-bit integers
        case ast.BinOp(ast.BinOp(a, ast.Mult(), b), ast.BitAnd(), ast.Constant(0xFFFFFFFF)):
            return f"(Math.imul({_translate_list([a, b])}) >>> 0)"
        case ast.BinOp(a, ast.BitXor(), b):
            return f"(({translate(a)} ^ {translate(b)}) >>> 0)"
        case ast.BinOp(a, ast.RShift(), b):
            return f"({translate(a)} >>> {translate(b)})"
        case ast.Compare(item, [ast.In() | ast.NotIn() as op], [container]):
            membership = f"{translate(container)}.includes({translate(item)})"
            return membership if isinstance(op, ast.In) else f"!{membership}"
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return f"({translate(a)} {_OPERATORS[type(op)]} {translate(b)})"
        case ast.Compare(a, [first, second], [b, c]):
            comparisons = [ast.Compare(a, [first], [b]), ast.Compare(b, [second], [c])]
            return f"({' && '.join(map(translate, comparisons))})"
        case ast.BoolOp(op, values):
            return f"({f' {_OPERATORS[type(op)]} '.join(map(translate, values))})"
        case ast.UnaryOp(op, operand):
            return f"({_OPERATORS[type(op)]}{translate(operand)})"
        case ast.IfExp(test, a, b):
            return f"({translate(test)} ? {translate(a)} : {translate(b)})"
        case ast.Subscript(sequence, ast.Slice(low, high, None)):
            bounds = [low or ast.Constant(0), *filter(None, [high])]
            return f"{translate(sequence)}.slice({_translate_list(bounds)})"
        case ast.Subscript(sequence, index):
            return f"{translate(sequence)}[{translate(index)}]"
        case ast.Call(ast.Name("real"), [value]):  # booleans convert themselves in arithmetic
            return translate(value)
        case ast.Call(ast.Name("len"), [value]):
            return f"{translate(value)}.length"
        case ast.Call(ast.Name(name), arguments, []):
            return f"{name}({_translate_list(arguments)})"
        case ast.Call(ast.Attribute(separator, "join"), [parts]):
            return f"{translate(parts)}.join({translate(separator)})"
        case ast.Call(ast.Attribute(sequence, "extend"), [parts]):
            return f"{translate(sequence)}.push(...{translate(parts)})"
        case ast.Call(ast.Attribute(sequence, method), arguments) if method in _METHODS:
            return f"{translate(sequence)}.{_METHODS[method]}({_translate_list(arguments)})"
    raise ValueError(f"`{ast.unparse(node)}` has no translation to JavaScript")
