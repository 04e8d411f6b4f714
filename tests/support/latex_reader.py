"""An interpreter of algpseudocode listings. It imports nothing from optim_ref.

It reads literally: each variable is stored under its printed subscripts, so a wrong step subscript
reads a wrong value. A tensor value is a list with one NumPy array for each parameter tensor. A
comparison has the value 0 or 1.
"""

import re
from functools import cache, partial, reduce
from itertools import batched, product, repeat
from math import ceil

import numpy as np

TOKEN_PATTERN = re.compile(
    r"\\(?:operatorname|text|mathrm|mathit|mathbf|begin|end)\{[^}]*\}|\\[a-zA-Z]+|\\.|\d+\.?\d*|\S"
)
SPACING_TOKENS = (r"\,", r"\left", r"\right", r"\allowbreak")
# Each binary operator and its NumPy function, in order of increasing precedence
DISJUNCTION, CONJUNCTION = {r"\text{ or }": "logical_or"}, {r"\text{ and }": "logical_and"}
COMPARISONS = {"<": "less", ">": "greater", r"\le": "less_equal", r"\ge": "greater_equal"}
COMPARISONS |= {"=": "equal", r"\ne": "not_equal"}
ADDITIVE_OPERATORS = {"+": "add", "-": "subtract", r"\bmod": "mod"}
PRECEDENCE_LEVELS = DISJUNCTION, CONJUNCTION, COMPARISONS, ADDITIVE_OPERATORS
PRODUCT_TERMINATORS = {None, ")", "}", ",", "&", "/", "\\\\", r"\odot", r"\gets", r"\end{cases}"}
PRODUCT_TERMINATORS |= {"]", r"\rvert", r"\rVert", r"\rangle"}.union(*PRECEDENCE_LEVELS)


class FormulaParser:
    """Translates one formula to Python by recursive descent. Each `parse_` method returns code."""

    def __init__(self, tex):
        self.tokens = [token for token in TOKEN_PATTERN.findall(tex) if token not in SPACING_TOKENS]

    def peek_token(self):
        return self.tokens[0] if self.tokens else None

    def consume_token(self, *expected):
        token = self.tokens.pop(0)
        assert not expected or token in expected, f"expected one of {expected}, got {token}"
        return token

    def accept_tokens(self, *tokens):
        """Consume `tokens` if the input starts with them, and return whether it does."""
        is_match = self.tokens[: len(tokens)] == list(tokens)
        if is_match:
            del self.tokens[: len(tokens)]
        return is_match

    def parse_expression(self, levels=PRECEDENCE_LEVELS):
        if not levels:
            if self.accept_tokens("-"):
                return f"map_tensors(np.negative, {self.parse_quotient()})"
            return self.parse_quotient()
        operators, higher_levels = levels[0], levels[1:]
        if operators is COMPARISONS and self.accept_tokens(r"\text{not }"):
            return f"apply_operator(np.logical_not, {self.parse_expression(levels)})"
        code = self.parse_expression(higher_levels)
        while self.peek_token() in operators:
            function = operators[self.consume_token()]
            code = f"apply_operator(np.{function}, {code}, {self.parse_expression(higher_levels)})"
        return code

    def parse_quotient(self):
        code = self.parse_product()
        while self.accept_tokens(r"\odot"):
            code = f"map_tensors(np.multiply, {code}, {self.parse_product()})"
        if self.accept_tokens("/"):  # one factor only: a/bc is ambiguous, so it fails to parse
            code = f"map_tensors(np.divide, {code}, {self.parse_power()})"
        return code

    def parse_product(self):
        code = self.parse_power()
        while self.peek_token() not in PRODUCT_TERMINATORS:
            if self.peek_token() in (r"\cdot", r"\times"):
                self.consume_token()
            code = f"map_tensors(multiply_juxtaposed, {code}, {self.parse_power()})"
        return code

    def parse_power(self):
        code = self.parse_atom()
        if not self.accept_tokens("^"):
            return code
        if self.accept_tokens(r"\top"):
            return f"map_tensors(np.matrix_transpose, {code})"
        if self.accept_tokens("{", r"\odot"):
            return f"map_tensors(np.float_power, {code}, {self.parse_list('}')})"
        return f"map_tensors(compute_power, {code}, {self.parse_tex_argument()})"

    def parse_tex_argument(self):
        """Parse a group, or else one character or command, as TeX does."""
        if self.peek_token() == "{":
            return self.parse_atom()
        token = self.consume_token()
        assert len(token) == 1 or token[0] == "\\", f"TeX reads only one character of {token}"
        return translate_formula(token)

    def parse_list(self, terminator):
        expressions = [self.parse_expression()]
        while self.accept_tokens(","):
            expressions.append(self.parse_expression())
        self.consume_token(terminator)
        return ", ".join(expressions)

    def parse_call_arguments(self):
        self.consume_token("(")
        return self.parse_list(")")

    def accept_model_subscript(self):
        """Return whether the subscript marks a reduction over every tensor of the model."""
        return self.accept_tokens("_", "{", r"\mathrm{all}", "}")

    def parse_variable_key(self):
        """Parse a variable into a tuple: its letter with any accent, then each subscript."""
        name = self.consume_token()
        if name in (r"\hat", r"\bar", r"\tilde"):
            name += self.consume_token("{") + self.consume_token() + self.consume_token("}")
        key = [repr(name)]
        if self.accept_tokens("_"):
            is_group = self.accept_tokens("{")
            while True:
                if self.peek_token().startswith((r"\mathrm", r"\infty")):
                    key.append(repr(self.consume_token()))
                else:
                    index = self.parse_expression() if is_group else self.parse_tex_argument()
                    key.append(f"int(get_scalar({index}))")
                if not is_group or self.consume_token(",", "}") == "}":
                    break
        return f"({', '.join(key)},)"

    def parse_atom(self):
        is_loss = self.peek_token() == "f" and r"\mathrm{var}" not in self.tokens[:4]
        if is_loss or self.tokens[:4] == [r"\hat", "{", "H", "}"]:
            return f"evaluate_oracle({self.parse_variable_key()}, {self.parse_call_arguments()})"
        if self.accept_tokens("I", "_"):
            return f"[np.eye(int(n)) for n in {self.parse_tex_argument()}]"
        token = self.consume_token()
        match token:
            case "(" | "{":
                return self.parse_list(")" if token == "(" else "}")
            case "[":
                if self.accept_tokens("]"):
                    return "{}"
                entries = self.parse_list("]")
                self.consume_token("_")
                return f"map_tensors(read_entry, {self.parse_tex_argument()}, {entries})"
            case r"\infty":
                return "np.inf"
            case r"\mathbf{0}":
                return "zeros"
            case r"\mathbf{1}":
                return "ones"
            case r"\nabla":
                key = self.parse_variable_key()
                return f"evaluate_oracle(('nabla', *{key}), {self.parse_call_arguments()})"
            case r"\dfrac":
                numerator, denominator = self.parse_tex_argument(), self.parse_tex_argument()
                return f"map_tensors(np.divide, {numerator}, {denominator})"
            case r"\sqrt":
                return f"map_tensors(np.sqrt, {self.parse_tex_argument()})"
            case r"\lvert":
                operand = self.parse_list(r"\rvert")
                return f"map_tensors(np.abs, {operand})"
            case r"\lVert":
                operand = self.parse_list(r"\rVert")
                self.accept_tokens("_", "{", r"\mathrm{F}", "}")
                squares = f"map_tensors(np.square, {operand})"
                squared_norm = f"sum_elements({squares}, {self.accept_model_subscript()})"
                return f"map_tensors(np.sqrt, {squared_norm})"
            case r"\langle":
                operands = self.parse_list(r"\rangle")
                products = f"map_tensors(np.multiply, {operands})"
                return f"sum_elements({products}, {self.accept_model_subscript()})"
            case r"\operatorname{sum}":
                over_model = self.accept_model_subscript()
                return f"sum_elements({self.parse_call_arguments()}, {over_model})"
            case r"\operatorname{largest}":
                over_model = self.accept_model_subscript()
                return f"find_largest({self.parse_call_arguments()}, {over_model})"
            case r"\begin{cases}":
                return self.parse_cases()
        if token.startswith(r"\operatorname"):
            name = token.removeprefix(r"\operatorname{").removesuffix("}")
            return f"functions[{name!r}]({self.parse_call_arguments()})"
        if token[0].isdigit():
            return token
        assert token not in PRODUCT_TERMINATORS, f"expected an operand, got {token}"
        self.tokens.insert(0, token)
        return f"read_variable(variables, {self.parse_variable_key()})"

    def parse_cases(self):
        value = self.parse_expression()
        self.consume_token("&")
        if self.consume_token(r"\text{if }", r"\text{otherwise}") == r"\text{otherwise}":
            self.consume_token(r"\end{cases}")
            return value
        condition = self.parse_list("\\\\")
        return f"select_case(line, {condition}, {value}, {self.parse_cases()})"


@cache
def translate_formula(tex):
    parser = FormulaParser(tex)
    code = parser.parse_expression()
    assert not parser.tokens, f"unparsed tokens {parser.tokens} in {tex}"
    return code


@cache
def translate_variable(tex):
    return FormulaParser(tex).parse_variable_key()


def translate_line(line):
    """Return the Python lines for `line`, and the changes of indentation before and after them."""
    command = re.match(r"\\(\w+)", line)[1]
    formulas = re.findall(r"\$(.*?)\$", line.split(r"\Comment")[0])
    if command.startswith("End"):
        return [], -1, 0
    if command in ("If", "ElsIf", "Else"):
        keyword = {"If": "if", "ElsIf": "elif", "Else": "else"}[command]
        condition = f" get_scalar({translate_formula(formulas[0])})" if formulas else ""
        return [f"{keyword}{condition}:", "    pass"], 0 if command == "If" else -1, 1
    if command == "For":
        name, first, last = re.fullmatch(r"(.*) = (.*), \\dots, (.*)", formulas[0]).groups()
        step = 1 if first == "1" else -1
        indices = f"make_range({translate_formula(first)}, {translate_formula(last)}, {step})"
        return [f"for variables[{translate_variable(name)}] in {indices}:", "    pass"], 0, 1
    if command == "Function":
        name = re.match(r"\\Function\{(\w+)\}", line)[1]
        keys = ", ".join(map(translate_variable, formulas[0].split(", ")))
        return [f"@register_procedure({name!r}, [{keys}])", "def procedure(variables):"], 0, 1
    statements = [f"line = record_coverage({line!r})"]
    if r"\Return" in line:
        return [*statements, f"return {translate_formula(formulas[0])}"], 0, 0
    for formula in formulas:
        target, value = formula.split(r" \gets ")
        key = translate_variable(target)
        statements.append(f"write_variable(variables, {key}, {translate_formula(value)})")
    return statements, 0, 0


@cache
def compile_source(source, mode="eval"):
    return compile(source, "<listing>", mode)


# Functions that the translated code calls


def map_tensors(function, *values):
    """Apply `function` once for each parameter tensor. Scalar values are broadcast."""
    if list not in map(type, values):
        return function(*values)
    return list(map(function, *[x if type(x) is list else repeat(x) for x in values]))


def apply_operator(function, *values):
    """Apply `function` as `map_tensors` does, and convert a boolean result to 0 or 1."""
    return map_tensors(lambda *operands: function(*operands) * 1, *values)


def get_scalar(value):
    """Return a condition, a count or an index, which must be equal for every parameter tensor."""
    if not isinstance(value, list):
        return value
    (scalar,) = {np.asarray(item).item() for item in value}
    return scalar


def make_range(first, last, step):
    return range(int(get_scalar(first)), int(get_scalar(last)) + step, step)


def multiply_juxtaposed(left, right):
    return left @ right if getattr(left, "ndim", 0) and getattr(right, "ndim", 0) else left * right


def sum_elements(value, over_model):
    sums = map_tensors(np.sum, value)
    return reduce(np.add, sums) if over_model and isinstance(sums, list) else sums


def find_largest(value, over_model):
    maxima = map_tensors(np.max, value)
    return max(maxima) if over_model else maxima


def read_entry(index, *entries):
    return entries[min(max(int(index), 1), len(entries)) - 1]


def read_variable(variables, key):
    history = variables.get(key[:1])
    if isinstance(history, dict) and key[1:]:
        return history[key[1]]
    *name, time = key
    if key not in variables and (*name, "any step") in variables:
        return variables[*name, "any step"]
    if key not in variables and variables.get("keeps values") and time > 0:
        return read_variable(variables, (*name, time - 1))
    return variables[key]


def write_variable(variables, key, value):
    history = variables.get(key[:1])
    if isinstance(history, dict) and key[1:]:
        history[key[1]] = value
    else:
        variables[key] = value


def append_to_history(history, value, max_length):
    return dict(enumerate([*history.values(), value][-int(max_length) :], start=1))


def compute_matrix_power(base, exponent):
    if not np.ndim(base):
        return np.float_power(base, exponent)
    if exponent == 2:
        return base @ base
    if exponent == -1:
        return np.linalg.inv(base)
    eigenvalues, eigenvectors = np.linalg.eigh(base)
    return (eigenvectors * eigenvalues[..., None, :] ** exponent) @ eigenvectors.mT


def compute_svd(x):
    left, values, right = np.linalg.svd(x, full_matrices=False)
    signs = np.sign([max(column, key=abs) for column in left.T])
    return left * signs, np.diag(values), right.T * signs


def split_blocks(x, size):
    height, width = (min(max(int(size), 2), side) for side in x.shape)
    padded = np.pad(x, [(0, height), (0, width)])
    corners = product(range(0, len(x), height), range(0, x.shape[1], width))
    return np.array([padded[i : i + height, j : j + width] for i, j in corners])


def join_blocks(stack, x):
    rows = batched(stack, ceil(x.shape[1] / stack.shape[2]))
    return np.block([list(row) for row in rows])[: len(x), : x.shape[1]]


def hash_uint32(x):
    x = (x ^ x >> 16) * 0x21F0AAAD % 2**32
    x = (x ^ x >> 15) * 0x735A2D97 % 2**32
    return x ^ x >> 15


def draw_normal(x, seed, counter, stream):
    key = hash_uint32(hash_uint32(int(seed) % 2**32 ^ 0x3C6EF372) ^ int(counter) % 2**32)
    stream_key = hash_uint32(hash_uint32(stream ^ 0x510E527F) ^ key)
    first = hash_uint32(hash_uint32(np.arange(x.size).reshape(x.shape) ^ key) ^ stream_key)
    angle = 2 * np.pi * hash_uint32(first ^ key) / 2**32
    return np.sqrt(-2 * np.log((first + 0.5) / 2**32)) * np.cos(angle)


RUNTIME_FUNCTIONS = (map_tensors, apply_operator, get_scalar, make_range, multiply_juxtaposed)
RUNTIME_FUNCTIONS += (sum_elements, find_largest, read_entry, read_variable, write_variable)
PER_TENSOR_OPERATORS = {
    "max": np.maximum,
    "min": np.minimum,
    "clip": np.clip,
    "sign": np.sign,
    "exp": np.exp,
    "log": np.log,
    "mean": np.mean,
    "RMS": lambda x: np.sqrt(np.mean(x**2)),
    "rowmean": lambda x: np.mean(x, axis=-1, keepdims=True),
    "colmean": lambda x: np.mean(x, axis=-2, keepdims=True),
    "rows": lambda x: x.shape[-2],
    "cols": lambda x: x.shape[-1],
    "eigvec": lambda x: np.linalg.eigh(x)[1][:, ::-1],
    "QR": lambda x: np.linalg.qr(x)[0],
    "svdU": lambda x: compute_svd(x)[0],
    "svdS": lambda x: compute_svd(x)[1],
    "svdV": lambda x: compute_svd(x)[2],
    "firstcols": lambda x, count: x[:, : int(count)],
    "blocks": split_blocks,
    "unblock": join_blocks,
    "triu": np.triu,
    "soft": lambda x, threshold: np.sign(x) * np.maximum(abs(x) - threshold, 0),
}


class Listing:
    """One `algorithm` environment, with the procedures that follow it.

    `coverage_targets` holds each statement line, and (line, outcome) for each outcome of a `cases`
    condition. `covered_targets` holds those that runs have executed.
    """

    def __init__(self, tex):
        self.inputs, *lines = (line.strip() for line in tex.splitlines() if line.startswith("  "))
        self.takes_matrices = r"\mathbb{R}^{n_1 \times n_2}" in self.inputs
        self.keeps_values = "does not assign keeps its value" in self.inputs
        self.takes_one_vector = "as one vector" in self.inputs
        statements = {line for line in lines if line.startswith(r"\State")}
        self.coverage_targets = statements | {
            (line, outcome) for line in statements if "cases" in line for outcome in (True, False)
        }
        self.covered_targets = set()
        source, depth = ["def main(variables):"], 1
        for line in lines:
            python_lines, change_before, change_after = translate_line(line)
            depth = 0 if line.startswith(r"\Function") else depth + change_before
            source += ["    " * depth + python_line for python_line in python_lines]
            depth += change_after
        self.code = compile_source("\n".join(source), "exec")

    def record_coverage(self, line):
        self.covered_targets.add(line)
        return line

    def select_case(self, line, condition, value, alternative):
        for outcomes in condition if isinstance(condition, list) else [condition]:
            self.covered_targets.update((line, bool(outcome)) for outcome in np.ravel(outcomes))
        return map_tensors(np.where, condition, value, alternative)

    def run(self, theta, step_count, evaluate_oracle):
        """Return the listing's result after `step_count` steps from the list of arrays `theta`.

        `evaluate_oracle(key, points)` returns the loss, gradient or curvature with that symbol.
        """
        variables = {(r"\theta", 0): theta, ("T",): step_count, "keeps values": self.keeps_values}
        variables[r"\varepsilon", r"\mathrm{machine}"] = 2.0**-52
        if self.takes_matrices:
            variables |= {("n", axis + 1): [x.shape[axis] for x in theta] for axis in (0, 1)}
        functions = {name: partial(map_tensors, f) for name, f in PER_TENSOR_OPERATORS.items()}
        functions |= {"len": len, "push": append_to_history}
        functions["randn"] = lambda *x: map_tensors(draw_normal, *x, list(range(len(theta))))

        def register_procedure(name, parameter_keys):
            def register_body(body):
                def call_procedure(*arguments):
                    local_variables = dict(zip(parameter_keys, arguments, strict=True))
                    return body({("t",): variables.get(("t",))} | local_variables)

                functions[name] = call_procedure

            return register_body

        namespace = {function.__name__: function for function in RUNTIME_FUNCTIONS} | {
            "np": np,
            "zeros": map_tensors(np.zeros_like, theta),
            "ones": map_tensors(np.ones_like, theta),
            "functions": functions,
            "compute_power": compute_matrix_power if self.takes_matrices else np.float_power,
            "evaluate_oracle": evaluate_oracle,
            "record_coverage": self.record_coverage,
            "register_procedure": register_procedure,
            "select_case": self.select_case,
        }
        for name, value in re.findall(r"\$\{([^$]*) = ([^$]*)\}\$", self.inputs):
            key = eval(compile_source(translate_variable(name.removesuffix("_t"))), namespace)
            key += ("any step",) * name.endswith("_t")
            variables[key] = eval(compile_source(translate_formula(value)), namespace)
        exec(self.code, namespace)
        with np.errstate(all="ignore"):
            return namespace["main"](variables)


def parse_listings(tex):
    """Return a `Listing` for each environment in `tex` that has inputs."""
    return [Listing(r"  \Require" + part) for part in tex.split(r"  \Require")[1:]]
