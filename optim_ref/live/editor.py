"""Compile the source from the playground's rule editor. This module runs in Pyodide."""

from __future__ import annotations

import json
import linecache
import traceback
from collections.abc import Callable
from typing import Any

from optim_ref.definition import Algorithm
from optim_ref.language import RuleError
from optim_ref.live.description import describe_algorithm

FILENAME = "your rule"


def load_edited_rule(source: str, on_executed: Callable[[], object] = lambda: None) -> str:
    """Return JSON with either "rule", or "error" and "line" (0 if unknown)."""
    try:
        return json.dumps({"rule": describe_source(source, on_executed)})
    except RuleError as error:
        line_number = error.location.line if error.location.file == FILENAME else 0
        message = error.reason
    except SyntaxError as error:
        line_number, message = error.lineno or 0, error.msg
    except BaseException as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        line_number = next((frame.lineno or 0 for frame in frames if frame.filename == FILENAME), 0)
        message = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return json.dumps({"error": message, "line": line_number})


def describe_source(
    source: str, on_executed: Callable[[], object] = lambda: None
) -> dict[str, Any]:
    """Execute `source`, call `on_executed`, and describe the last algorithm that it defines."""
    # The rule parser reads a function's source through linecache
    linecache.cache[FILENAME] = len(source), None, source.splitlines(keepends=True), FILENAME
    namespace: dict[str, Any] = {"__name__": "edited"}
    exec("import optim_ref", namespace)  # so that the source need not
    exec(compile(source, FILENAME, "exec", dont_inherit=True), namespace)
    on_executed()
    for name, value in reversed(namespace.items()):
        if isinstance(value, Algorithm):
            return describe_algorithm(value) | {"variableName": name}
    raise ValueError('the source defines no rule: decorate a function with @algorithm("Title")')
