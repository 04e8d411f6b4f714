"""Recover the source of the live figures' rules that are not in the catalogue.

A notebook stores such a rule only as a description. The playground also needs a stable name for
it, and Python that defines it, which is sliced from the notebook's cells.
"""

import ast
import copy
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import optim_ref
from optim_ref.live.description import get_editable_source
from optim_ref.live.editor import describe_source

ROOT = Path(__file__).resolve().parent.parent


def get_rule_name(page: str, stored_rule: dict[str, Any]) -> str:
    """Return the name that links use, such as `sgd/gradient_descent`."""
    fixed_arguments = [argument for argument in stored_rule["arguments"] if "{" not in argument]
    words = re.findall(r"[a-z0-9]+", " ".join([stored_rule["name"], *fixed_arguments]).lower())
    return f"{Path(page).name}/{'_'.join(words)}"


@cache
def collect_page_rules() -> dict[str, dict[str, Any]]:
    """Return each recoverable rule's description and source, by the name that links use."""
    rules = {}
    for path in sorted(ROOT.glob("notebooks/*/*.ipynb")):
        for stored_rule, cell_sources in _find_stored_rules(path):
            if rule := recover_rule(stored_rule, "\n".join(cell_sources)):
                rules[get_rule_name(path.stem, stored_rule)] = rule
    return rules


def _find_stored_rules(notebook_path: Path) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield each stored description, with the code cells up to its figure."""
    cell_sources: list[str] = []
    for cell in json.loads(notebook_path.read_text())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code" and not re.search(r"(?m)^[%!]", source):
            cell_sources = [*cell_sources, source]
        for output in cell.get("outputs", []):
            state_json = output.get("metadata", {}).get("image/png", {}).get("live", "{}")
            for stored_rule in json.loads(state_json).get("rules", {}).values():
                yield stored_rule, cell_sources


def recover_rule(stored_rule: dict[str, Any], notebook_source: str) -> dict[str, Any] | None:
    """Return a description with a source, or None if no definition matches `stored_rule`."""
    name, arguments = stored_rule["name"], stored_rule["arguments"]
    source = _slice_definition(name, notebook_source)
    if source is None and name in optim_ref.names():
        source = "" if "." in name else get_editable_source(optim_ref.get(name))
    if source is None:
        return None
    rule = describe_source(source) if source else None
    if rule is None or rule["arguments"] != arguments:
        types = {"bool": bool, "int": int, "float": float}
        values = {x["name"]: types[x["type"]](x["default"]) for x in stored_rule["options"]}
        base = rule["variableName"] if rule else repr(name)
        call_arguments = ", ".join([base, *arguments]).format(**values)
        source = f"{source}\n\nconfigured = optim_ref.get({call_arguments})\n".lstrip()
        rule = describe_source(source)
    is_match = (rule["title"], rule["arguments"]) == (stored_rule["title"], arguments)
    return rule | {"source": source} if is_match else None


def _slice_definition(name: str, notebook_source: str) -> str | None:
    """Return a module with the last definition of the algorithm `name`, and what that uses."""
    statements, lines = ast.parse(notebook_source).body, notebook_source.splitlines()

    def get_statement_source(statement: ast.stmt) -> str:
        first_node = [*getattr(statement, "decorator_list", []), statement][0]
        return "\n".join(lines[first_node.lineno - 1 : statement.end_lineno])

    for index, statement in reversed(list(enumerate(statements))):
        for node in ast.walk(statement):
            match node:
                case ast.FunctionDef(name=function_name) if (
                    function_name == name and node is statement
                ):
                    definition = get_statement_source(statement)
                case ast.Call(ast.Attribute(attr="vary"), [ast.Constant(title), *_]) if (
                    title == name
                ):
                    definition = f"varied = {ast.get_source_segment(notebook_source, node)}"
                case _:
                    continue
            imports, dependencies = _find_dependencies(node, statements[:index])
            blocks = ["\n".join(imports), *map(get_statement_source, dependencies), definition]
            return "\n\n\n".join(blocks) + "\n"
    return None


def _find_dependencies(
    root: ast.AST, statements: Sequence[ast.stmt]
) -> tuple[list[str], list[ast.stmt]]:
    """Return the import lines and the other `statements` that define the names that `root` uses."""
    undefined_names = _get_free_names(root)
    imports, dependencies = list[str](), list[ast.stmt]()
    for statement in reversed(statements):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            aliases = {alias.asname or alias.name: alias for alias in statement.names}
            if used_aliases := [x for name, x in aliases.items() if name in undefined_names]:
                imports.insert(0, ast.unparse(copy.replace(statement, names=used_aliases)))
                undefined_names -= aliases.keys()
        elif defined_names := _get_defined_names(statement) & undefined_names:
            dependencies.insert(0, statement)
            undefined_names = undefined_names - defined_names | _get_free_names(statement)
    return imports, dependencies


def _get_names(root: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {x.id for x in ast.walk(root) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def _get_defined_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    return _get_names(statement, ast.Store) if isinstance(statement, ast.Assign) else set()


def _get_free_names(root: ast.AST) -> set[str]:
    names = _get_names(root, ast.Load)
    if isinstance(root, ast.FunctionDef):
        names -= _get_names(root, ast.Store)
        names -= {x.arg for x in ast.walk(root.args) if isinstance(x, ast.arg)}
    return names
