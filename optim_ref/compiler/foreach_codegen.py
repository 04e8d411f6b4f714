"""Generate operations on lists of tensors from a per-element program.

Scalar factors are deferred and merged, and an operation overwrites an operand that is dead, so that
the step makes as few passes over memory as a hand-written optimizer does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from optim_ref.compiler.hoisting import ElementProgram, create_element_variable, is_scalar
from optim_ref.compiler.python_codegen import TensorGenerator, indent_lines
from optim_ref.language.expressions import Call, Constant, Expression, build_call

_ONE = Constant(1.0)
_COMMUTATIVE_NAMES = ("add", "multiply", "maximum", "minimum")


class _Term(NamedTuple):
    """The value `factor * operand`."""

    operand: Expression
    factor: Expression = _ONE


def generate_foreach_source(program: ElementProgram) -> str:
    """Return the source of `run(apply, *scalars, gradient, *inputs)`, which returns the outputs.

    It calls `apply(name, may_overwrite_first_operand, *operands)`. Besides the primitives, `name`
    may be "reciprocal", or one of these, where `a` and `b` are scalars:

    - "combine" of `x, a, b, y`, which is `a * x + b * y`
    - "combine_multiply" of `x, a, b, y, z`, which is `a * x + b * y * z`
    - "combine_divide" of `x, a, b, y, z`, which is `a * x + b * y / z`
    """
    lowering = _ForeachLowering()
    for statement in program.body:
        assert isinstance(statement.value, Call)
        lowering.terms[create_element_variable(statement.target)] = lowering.lower(statement.value)
    outputs = [lowering.materialize(lowering.get_term(output)) for output in program.outputs]
    calls = _inline_products(lowering.calls, outputs)

    generate, lines = TensorGenerator().generate_source, []
    use_counts = _count_uses(calls, [*outputs, program.gradient])
    for target, call in calls.items():
        first, *others = call.arguments
        use_counts.subtract(call.arguments)
        is_dead = not (is_scalar(first) or use_counts[first] or first in others)
        operands = ", ".join(map(generate, call.arguments))
        lines.append(f"{generate(target)} = apply({call.name!r}, {is_dead}, {operands})")
    lines.append(f"return [{', '.join(map(generate, outputs))}]")
    parameters = ", ".join(map(generate, (*program.scalars, program.gradient, *program.inputs)))
    return "\n".join([f"def run(apply, {parameters}):", *indent_lines(lines)])


def _count_uses(calls: dict[Expression, Call], roots: Iterable[Expression]) -> Counter[Expression]:
    return Counter([*roots, *(x for call in calls.values() for x in call.arguments)])


def _inline_products(
    calls: dict[Expression, Call], outputs: Iterable[Expression]
) -> dict[Expression, Call]:
    """Merge each product or quotient of tensors into the linear combination that alone uses it."""
    use_counts, result = _count_uses(calls, outputs), dict(calls)
    for target, call in calls.items():
        *others, last = call.arguments
        if call.name == "combine" and use_counts[last] == 1 and last in calls:
            name, factors = calls[last].name, calls[last].arguments
            if name in ("multiply", "divide") and not any(map(is_scalar, factors)):
                result[target] = Call(f"combine_{name}", (*others, *factors))
                del result[last]
    return result


def _multiply_factors(a: Expression, b: Expression) -> Expression:
    return b if a == _ONE else a if b == _ONE else a * b


class _ForeachLowering:
    def __init__(self) -> None:
        self.terms: dict[Expression, _Term] = {}
        self.calls: dict[Expression, Call] = {}
        self.materialized_terms: dict[_Term, Expression] = {}

    def emit(self, name: str, *operands: Expression) -> Expression:
        target = create_element_variable(f"y{len(self.calls)}")
        self.calls[target] = Call(name, operands)
        return target

    def get_term(self, operand: Expression) -> _Term:
        term = self.terms.get(operand, _Term(operand))
        return _Term(self.materialized_terms[term]) if term in self.materialized_terms else term

    def materialize(self, term: _Term) -> Expression:
        if term.factor != _ONE and term not in self.materialized_terms:
            self.materialized_terms[term] = self.emit("multiply", *term)
        return self.materialized_terms.get(term, term.operand)

    def lower(self, call: Call) -> _Term:
        name, terms = call.name, [self.get_term(operand) for operand in call.arguments]
        if name in ("negative", "subtract"):
            operand, factor = terms.pop()
            if is_scalar(operand):
                terms.append(_Term(build_call("negative", operand)))
            else:
                terms.append(_Term(operand, build_call("negative", factor)))
            if name == "negative":
                return terms[0]
            name = "add"
        if name in _COMMUTATIVE_NAMES and is_scalar(terms[0].operand):
            terms.reverse()
        match name, terms:
            case "multiply", [(x, a), (y, _)] if is_scalar(y):
                return _Term(x, _multiply_factors(a, y))
            case "multiply", [(x, a), (y, b)]:
                return _Term(self.emit(name, x, y), _multiply_factors(a, b))
            case "divide", [(x, a), (y, _)] if is_scalar(y):
                return _Term(x, a / y)
            case "divide", [(x, _), divisor] if is_scalar(x):
                return _Term(self.emit("reciprocal", self.materialize(divisor)), x)
            case "divide", [(x, a), divisor]:
                return _Term(self.emit(name, x, self.materialize(divisor)), a)
            case "add", [(x, a), (y, b)] if not is_scalar(y):
                return _Term(self.emit("combine", x, a, b, y))
        return _Term(self.emit(name, *map(self.materialize, terms)))
