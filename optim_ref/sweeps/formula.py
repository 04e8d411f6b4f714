"""Parse a formula in x and y, and generate the code for its value and its derivatives.

The text is never executed: the generated code contains only known operations, and reads the
formula's constants from a list `c`. That code is valid in both Python and JavaScript.

The browser runs this module too, so it must stay in the Python subset that the JavaScript code
generator translates.
"""

from __future__ import annotations

MAX_LENGTH = 500
MAX_DEPTH = 40
# For each operation, the partial derivatives with respect to its arguments x and y
PARTIAL_DERIVATIVES = {
    "+": ["1", "1"],
    "-": ["1", "-1"],
    "*": ["y", "x"],
    "/": ["1/y", "-x/y^2"],
    "power": ["y x^(y-1)", "x^y log(x)"],
    "minimum": ["(1+sign(y-x))/2", "(1+sign(x-y))/2"],
    "maximum": ["(1+sign(x-y))/2", "(1+sign(y-x))/2"],
    "sqrt": ["1/(2 sqrt(x))"],
    "exp": ["exp(x)"],
    "log": ["1/x"],
    "sin": ["cos(x)"],
    "cos": ["-sin(x)"],
    "tan": ["1+tan(x)^2"],
    "tanh": ["1-tanh(x)^2"],
    "abs": ["sign(x)"],
    "sign": ["0"],
}
FUNCTIONS = ["sqrt", "exp", "log", "ln", "sign", "sin", "cos", "tanh", "tan", "abs", "min", "max"]
BINARY_FUNCTIONS = ["minimum", "maximum"]
# Each is a lexeme and its token
ALIASES = [
    ["**", "^"],
    ["−", "-"],
    ["·", "*"],
    ["×", "*"],
    ["÷", "/"],
    ["π", "pi"],
    ["√", "sqrt"],
    ["ln", "log"],
    ["min", "minimum"],
    ["max", "maximum"],
]
WHITESPACE = " \t\r\n\u00a0\u2009\u202f\u200b\ufeff"
DIGITS = "0123456789"
SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
ZERO = "real(0)"
ONE = "real(1)"

# An expression graph. Each node is an operation and its arguments; node 7's result is named v7.
Nodes = list[list[str]]


def raise_syntax_error(text: str, position: int, message: str) -> None:
    raise ValueError(f"{message}\n  {text}\n  {'^'.rjust(position + 1)}")


def skip_digits(text: str, position: int) -> int:
    while position < len(text) and text[position] in DIGITS:
        position += 1
    return position


def find_number_end(text: str, start: int) -> int:
    """Return the end of the numeric literal at `start`, or `start` if there is none."""
    end = skip_digits(text, start)
    if text[end : end + 1] == ".":
        end = skip_digits(text, end + 1)
    if text[start:end] == "." or end == start:
        return start
    exponent_start = end + (2 if text[end + 1 : end + 2] in ["+", "-"] else 1)
    exponent_end = skip_digits(text, exponent_start)
    if text[end : end + 1] in ["e", "E"] and exponent_end > exponent_start:
        return exponent_end
    return end


def scan_token(text: str, position: int) -> list[str]:
    """Return the lexeme at `position` and its token. Both are empty at the end of `text`."""
    lexeme = text[position : find_number_end(text, position)]
    if lexeme != "":
        return [lexeme, "number"]
    for keywords in [FUNCTIONS, ["pi", "**"]]:
        for keyword in keywords:
            if lexeme == "" and text[position : position + len(keyword)].lower() == keyword:
                lexeme = keyword
    if lexeme == "":
        lexeme = text[position : position + 1].lower()[:1]
    for alias in ALIASES:
        if alias[0] == lexeme:
            return alias
    return [lexeme, lexeme]


def is_function(token: str) -> bool:
    return token in FUNCTIONS or token in BINARY_FUNCTIONS


def add_node(nodes: Nodes, node: list[str]) -> str:
    """Return the name of `node`'s result, folding identities and reusing an equal node."""
    op, left, right = node[0], node[1], node[len(node) - 1]
    if op == "*" and ZERO in node:
        return ZERO
    if (op == "*" and left == ONE) or (op == "+" and left == ZERO):
        return right
    if (op in ["*", "/"] and right == ONE) or (op in ["+", "-"] and right == ZERO):
        return left
    for index in range(len(nodes)):
        if " ".join(nodes[index]) == " ".join(node):
            return f"v{index}"
    nodes.append(node)
    return f"v{len(nodes) - 1}"


def expand_power(nodes: Nodes, base: str, exponent: int) -> str:
    """Add `base` to the power `exponent` to `nodes`, as repeated multiplication."""
    if exponent == 0:
        return ONE
    return add_node(nodes, ["*", expand_power(nodes, base, exponent - 1), base])


def parse_expression(
    text: str,
    nodes: Nodes,
    variables: list[str],
    constants: list[float] | None,
    star_positions: list[int] | None,
) -> str:
    """Add the operations of `text` to `nodes` by recursive descent, and return the result's name.

    `variables` are substituted for x and y. Numeric literals are appended to `constants`, or
    inlined as integers if it is None. Unless `star_positions` is None, `text` is from a format 1
    link, and each position where `migrate_formula` must insert * is appended to it.
    """
    position, depth, variable_count = 0, 0, 0
    # The literals from 1 to 9, which as exponents are expanded to products
    integer_names: list[str] = []
    integer_values: list[int] = []

    def peek_token() -> str:
        nonlocal position
        while position < len(text) and text[position] in WHITESPACE:
            position += 1
        return scan_token(text, position)[1]

    def consume_lexeme() -> str:
        nonlocal position
        peek_token()
        lexeme = scan_token(text, position)[0]
        position += len(lexeme)
        return lexeme

    def expect_token(token: str) -> None:
        if peek_token() != token:
            raise_syntax_error(text, position, f"expected {token}")
        consume_lexeme()

    def try_record_star() -> bool:
        """Append `position` to `star_positions` unless that is None; return whether it did."""
        if star_positions is None:
            return False
        star_positions.append(position)
        return True

    def add_constant(value: float) -> str:
        if constants is None:
            return f"real({int(value)})"
        constants.append(value)
        return f"c[{len(constants) - 1}]"

    def parse_number() -> str:
        value = float(consume_lexeme())
        name = add_constant(value)
        if 1 <= value <= 9 and value == int(value):
            integer_names.append(name)
            integer_values.append(int(value))
        return name

    def parse_variable() -> str:
        nonlocal variable_count
        if peek_token() == "y" and len(variables) == 1:
            raise_syntax_error(text, position, "schedule must be a formula in x only, got y")
        variable_count += 1
        return variables["xy".index(consume_lexeme())]

    def parse_operand() -> str:
        token = peek_token()
        if token == "number":
            return parse_number()
        if token in ["x", "y"]:
            return parse_variable()
        if token in ["pi", "e"]:
            consume_lexeme()
            return add_constant(3.141592653589793 if token == "pi" else 2.718281828459045)
        if is_function(token):
            consume_lexeme()
        elif token != "(":
            prefix = "unexpected end of formula: " if token == "" else ""
            operands = f"x, y, pi, e, a number, or one of {', '.join(FUNCTIONS)}"
            raise_syntax_error(text, position, f"{prefix}expected {operands}")
        expect_token("(")
        node = [token, parse_sum()]
        if token in BINARY_FUNCTIONS:
            expect_token(",")
            node.append(parse_sum())
        expect_token(")")
        return node[1] if token == "(" else add_node(nodes, node)

    def is_superscript_next() -> bool:
        return peek_token() != "" and peek_token() in SUPERSCRIPT_DIGITS

    def parse_superscript(base: str) -> str:
        exponent = SUPERSCRIPT_DIGITS.index(consume_lexeme())
        if not is_superscript_next():
            return expand_power(nodes, base, exponent)
        exponent = 10 * exponent + SUPERSCRIPT_DIGITS.index(consume_lexeme())
        return add_node(nodes, ["power", base, add_constant(exponent)])

    def is_exponent_continued(is_constant: bool) -> bool:
        """Return whether the next factor could belong to the exponent that precedes it.

        Parentheses and calls continue only a constant: e^2(x+1), but not e^x(1+y) or e^xsin(y).
        """
        token = peek_token()
        if text[position - 1] in WHITESPACE:
            return False
        return token in ["x", "y", "pi"] or (is_constant and (token == "(" or is_function(token)))

    def parse_exponent(base_lexeme: str, base_token: str) -> str:
        """Parse what follows ^. Only the base e takes an implicit product as its exponent."""
        initial_count = variable_count
        exponent = parse_unary()
        is_constant = variable_count == initial_count
        if not is_exponent_continued(is_constant) or text[position - 1] == ")":
            return exponent
        is_coefficient = base_lexeme == "10" and is_constant  # scientific notation: 10^-3x
        if base_token not in ["e", "number"] or is_coefficient or try_record_star():
            return exponent
        if base_token == "number":
            message = "ambiguous exponent: add parentheses, as in 2^(3x) or (2^3)x"
            raise_syntax_error(text, position, message)
        while is_exponent_continued(variable_count == initial_count):
            exponent = add_node(nodes, ["*", exponent, parse_power()])
        return exponent

    def parse_power() -> str:
        base_token = peek_token()
        base_lexeme = scan_token(text, position)[0]
        base = parse_operand()
        if is_superscript_next():
            return parse_superscript(base)
        if peek_token() != "^":
            return base
        consume_lexeme()
        exponent = parse_exponent(base_lexeme, base_token)
        if exponent in integer_names:
            return expand_power(nodes, base, integer_values[integer_names.index(exponent)])
        return add_node(nodes, ["power", base, exponent])

    def parse_unary() -> str:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise_syntax_error(text, position, f"formula nesting depth must be at most {MAX_DEPTH}")
        op = peek_token()
        if op in ["+", "-"]:
            consume_lexeme()
            result = add_node(nodes, [op, ZERO, parse_unary()])
        else:
            result = parse_power()
        depth -= 1
        return result

    def parse_product() -> str:
        result = parse_unary()
        while peek_token() not in ["", "+", "-", ")", ","]:
            token = peek_token()
            if token == "number":
                raise_syntax_error(text, position, "expected * or ^ before this number")
            if token in ["*", "/"]:
                consume_lexeme()
            elif ZERO in variables:
                try_record_star()  # so that a schedule's 2y is migrated to 2*0, and not 20
            result = add_node(nodes, ["/" if token == "/" else "*", result, parse_unary()])
        return result

    def parse_sum() -> str:
        result = parse_product()
        while peek_token() in ["+", "-"]:
            op = peek_token()
            consume_lexeme()
            result = add_node(nodes, [op, result, parse_product()])
        return result

    root = parse_sum()
    if peek_token() == ")":
        raise_syntax_error(text, position, "unmatched )")
    if peek_token() != "":
        raise_syntax_error(text, position, "unexpected comma: the decimal separator is a point")
    return root


def find_live_indices(nodes: Nodes, outputs: list[str]) -> list[int]:
    """Return the indices of the nodes that `outputs` depend on, in ascending order."""
    live_names = outputs[:]
    indices: list[int] = []
    for index in range(len(nodes) - 1, -1, -1):
        if f"v{index}" in live_names:
            indices.append(index)
            live_names.extend(nodes[index][1:])
    indices.reverse()
    return indices


def add_derivative(nodes: Nodes, output: str, variable: str) -> str:
    """Add d`output`/d`variable` to `nodes` by forward-mode differentiation; return its name."""
    names = [variable]
    tangents = [ONE]

    def get_tangent(name: str) -> str:
        return tangents[names.index(name)] if name in names else ZERO

    for node_index in find_live_indices(nodes, [output]):
        op, operands, tangent = nodes[node_index][0], nodes[node_index][1:], ZERO
        for index in range(len(operands)):
            operand_tangent = get_tangent(operands[index])
            if operand_tangent != ZERO:
                partial_text = PARTIAL_DERIVATIVES[op][index]
                partial = parse_expression(partial_text, nodes, operands, None, None)
                term = add_node(nodes, ["*", partial, operand_tangent])
                tangent = add_node(nodes, ["+", tangent, term])
        names.append(f"v{node_index}")
        tangents.append(tangent)
    return get_tangent(output)


def generate_code(nodes: Nodes, outputs: list[str]) -> list[str]:
    """Return one assignment for each live node, followed by a line that lists `outputs`."""
    lines = []
    for index in find_live_indices(nodes, outputs):
        op, operands = nodes[index][0], nodes[index][1:]
        value = f" {op} ".join(operands) if len(op) == 1 else f"{op}({', '.join(operands)})"
        lines.append(f"v{index} = {value}")
    lines.append(", ".join(outputs))
    return lines


def validate_length(text: str) -> None:
    """Check the length without counting *, so that migration never exceeds the limit."""
    length = 0
    for index in range(len(text)):
        if text[index] != "*":
            length += 1
    if length > MAX_LENGTH:
        message = f"formula must have at most {MAX_LENGTH} characters other than *, got {length}"
        raise ValueError(message)


def validate_schedule(text: str) -> None:
    """Raise ValueError unless `text` is a formula in x only."""
    validate_length(text)
    parse_expression(text, [], ["x"], [], None)


def migrate_formula(text: str, is_schedule: bool) -> str:
    """Rewrite `text` from a format 1 playground link so that it keeps its value.

    In format 1, an exponent never took an implicit product, and y in a schedule was 0.
    """
    validate_length(text)
    is_y_zero = is_schedule and "y" in text.lower()
    star_positions: list[int] = []
    parse_expression(text, [], ["x", ZERO if is_y_zero else "y"], [], star_positions)
    result = ""
    for position in range(len(text)):
        if position in star_positions:
            result += "*"
        result += "0" if is_y_zero and text[position] in "yY" else text[position]
    return result


def parse_formula(text: str) -> tuple[list[float], dict[str, list[str]]]:
    """Return the constants, and the code for the value, the gradient and the Hessian's diagonal."""
    validate_length(text)
    nodes: Nodes = []
    constants = [0.0]  # a placeholder, so that the list is never empty
    value = parse_expression(text, nodes, ["x", "y"], constants, None)
    gradient = [add_derivative(nodes, value, "x"), add_derivative(nodes, value, "y")]
    diagonal = [add_derivative(nodes, gradient[0], "x"), add_derivative(nodes, gradient[1], "y")]
    return constants, {
        "height": generate_code(nodes, [value]),
        "gradient": generate_code(nodes, gradient),
        "bends": generate_code(nodes, diagonal),
    }
