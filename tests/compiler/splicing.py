"""Rewrite a case as a plain Python generator, independently of optim_ref's compiler."""

import ast

from tests.compiler.rule_case import get_variable_names


def build_reference_source(source, schedule_factors=None):
    """Return `source` without decorators, with its variations and `schedule_factors` spliced in."""
    functions = ast.parse(source).body
    rule = next(function for function in functions if function.name == "rule")
    plain_functions = []
    for function in functions:
        decorator = function.decorator_list.pop()
        if function is rule or isinstance(decorator, ast.Name):
            plain_functions.append(function)
        else:
            splice_variation(rule, function, decorator)
    if schedule_factors is not None:
        splice_schedule(rule, schedule_factors)
    return ast.unparse(ast.fix_missing_locations(ast.Module(plain_functions, [])))


def rename_variables(statements, new_names):
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)


def splice_variation(rule, variation, decorator):
    """Insert `variation` into `rule`, with a fresh name for its state and each name it assigns."""
    mode, anchor = decorator.func.id, decorator.args[0].value
    keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in decorator.keywords}
    state = keywords.get("state", {})
    local_names = get_variable_names(variation, ast.Store) | state.keys()
    fresh_names = {name: f"{variation.name}_{name}" for name in local_names}
    arguments = {argument.arg for argument in variation.args.args}
    rename_variables(variation.body, fresh_names)
    target = f"{variation.name}_result" if mode == "schedules" else keywords.get("sets", anchor)
    lines = [f"{fresh_names[x]} = {x}" for x in sorted(arguments & local_names - state.keys())]
    lines += map(ast.unparse, variation.body[:-1])
    lines.append(f"{target} = {ast.unparse(variation.body[-1].value)}")
    statements = ast.parse("\n".join(lines)).body

    block = rule.body if mode == "starts" else rule.body[-1].body
    if mode == "schedules":
        rename_variables(block, {anchor: target})
        block[:0] = statements
    else:
        candidates = enumerate(block[:-1])  # the last statement is the loop or the yield
        indices = [i for i, node in candidates if anchor in get_variable_names(node, ast.Store)]
        index = indices[0 if keywords.get("first") else -1]
        assert isinstance(block[index], ast.Assign), f"the anchor line of {anchor} is nested"
        block[index + (mode == "after") : index + 1] = statements
    rule.body[-1:-1] = [ast.parse(f"{fresh_names[x]} = {state[x]}").body[0] for x in state]
    rule.args.kwonlyargs += variation.args.kwonlyargs
    rule.args.kw_defaults += variation.args.kw_defaults


def splice_schedule(rule, factors):
    """Multiply `lr` by `factors[t - 1]` in step `t`, and recompute the constants from it."""
    *initialization, loop = rule.body
    options = {argument.arg for argument in rule.args.kwonlyargs}
    assignments = [node for node in initialization if isinstance(node, ast.Assign)]
    constants = {node.targets[0].id for node in assignments}
    for node in rule.body:
        if node not in assignments:
            constants -= get_variable_names(node, ast.Store)
    for node in assignments * len(assignments):  # enough passes to reach the fixed point
        if not get_variable_names(node) <= options | constants | {"inf"}:
            constants.discard(node.targets[0].id)
    loop.body[:0] = [
        *ast.parse(f"lr = base_lr * {list(factors)}[t - 1]").body,
        *(node for node in assignments if node.targets[0].id in constants),
    ]
    rule.body[:0] = ast.parse(f"base_lr = lr\nlr = base_lr * {factors[0]}").body
