"""Shrink a failing case by greedily deleting statements and replacing expressions."""

import ast
from dataclasses import replace

from tests.compiler.backends import BACKENDS
from tests.compiler.comparison import compare_case

MAX_ATTEMPTS = 400
UPDATE = "theta = theta - lr * "  # without this line, rules shrink to unrelated corner cases


def generate_replacements(node):
    """Yield smaller statement lists, or smaller expressions, to put in place of `node`."""
    if isinstance(node, ast.Assign | ast.If | ast.For | ast.FunctionDef):
        yield []
    if isinstance(node, ast.If | ast.For):
        yield from filter(None, [node.body, node.orelse])
    if isinstance(node, ast.Call):
        yield from ([argument] for argument in node.args)
    elif isinstance(node, ast.expr):
        yield from ([x] for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr))


def generate_smaller_sources(parent, module):
    """Yield the source of `module` after each single edit below `parent`, outer nodes first."""
    for name, value in ast.iter_fields(parent):
        if isinstance(parent, ast.FunctionDef) and name != "body":
            continue
        is_list = isinstance(value, list)
        for index, child in reversed(list(enumerate(value if is_list else [value]))):
            for nodes in generate_replacements(child):
                setattr(
                    parent,
                    name,
                    value[:index] + nodes + value[index + 1 :] if is_list else nodes[0],
                )
                source = ast.unparse(module)
                setattr(parent, name, value)
                yield source
            if isinstance(child, ast.AST):
                yield from generate_smaller_sources(child, module)


def generate_smaller_cases(case):
    for change in ({"scheduled": False}, {"noise": 0.0}):
        if (settings := case.settings._replace(**change)) != case.settings:
            yield replace(case, settings=settings)
    module = ast.parse(case.source)
    for source in generate_smaller_sources(module, module):
        if UPDATE in source:
            yield replace(case, source=source)


def minimize_case(case, failure, directory):
    """Return a smaller case that fails at the same stage with the same kind, and its outcome."""
    backend_names = [failure.stage if failure.stage in BACKENDS else "single_tensor"]
    skip_count, candidates = 0, list(generate_smaller_cases(case))
    index = 0
    for _ in range(MAX_ATTEMPTS):
        if skip_count == len(candidates):
            break
        candidate = candidates[index % len(candidates)]
        (outcome,) = compare_case(candidate, backend_names, directory)
        if outcome[:3] == failure[:3]:
            case, failure, skip_count = candidate, outcome, 0
            candidates = list(generate_smaller_cases(case))
        else:
            index, skip_count = (index + 1) % len(candidates), skip_count + 1
    return case, failure
