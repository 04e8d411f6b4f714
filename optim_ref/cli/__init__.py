"""The `optim-ref` command.

`list` and `cite` start quickly because nothing that this module imports loads torch or NumPy.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from optim_ref.cli.parser import build_parser
from optim_ref.cli.user_code import format_error

_EXIT_INVALID_INPUT = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to `sys.argv[1:]`, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        return arguments.handler(arguments)
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"optim-ref: {format_error(error)}", file=sys.stderr)
        return _EXIT_INVALID_INPUT
