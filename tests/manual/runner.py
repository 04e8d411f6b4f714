"""Run an example, and compare the results that it shows."""

import ast
import io
import re
import shlex
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

from optim_ref import cli


def run_python(source, namespace, path):
    """Save `source` to `path`, since a rule is read from its file, and run it in `namespace`.

    An expression that is followed by a literal in a comment, such as `x.shape  # (2, 3)`, must
    have that value. A decimal fraction is compared to the digits shown.
    """
    path.write_text(source, "utf-8")
    lines = source.splitlines()
    for statement in ast.parse(source).body:
        literal = re.search(
            r"  # (\(?-?\d[\d., ]*\)?|True|False)$", lines[statement.end_lineno - 1]
        )
        if isinstance(statement, ast.Expr) and literal:
            value = eval(compile(ast.Expression(statement.value), path, "eval"), namespace)
            if digits := literal[1].partition(".")[2]:
                value = round(float(value), len(digits))
            assert value == ast.literal_eval(literal[1]), ast.unparse(statement)
        else:
            exec(compile(ast.Module([statement], []), path, "exec"), namespace)


def run_command(command):
    """Return the command's stdout. `optim-ref` runs in this process, which has imported torch."""
    program, *arguments = shlex.split(command)
    if program != "optim-ref":
        return subprocess.check_output(["bash", "-c", command], text=True)
    output_path = None
    if arguments[-2:-1] == [">"]:
        *arguments, _, output_path = arguments
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as stdout:
        exit_code = cli.main(["--traceback", *arguments])
    output = stdout.buffer.getvalue().decode()
    assert exit_code == 0, f"{command}\n{output}"
    if output_path:
        Path(output_path).write_text(output, "utf-8")
    return "" if output_path else output
