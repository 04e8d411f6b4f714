"""Tabs that show each framework's version of an algorithm."""

import re
from html import escape

import optim_ref
from optim_ref.definition import Algorithm
from optim_ref.printers.html import render_algorithm

# Algorithms that the frameworks implement as options of a base algorithm
BASE_ALGORITHMS: dict[str, tuple[str, dict[str, float]]] = {
    "heavy_ball": ("sgd", {"momentum": 0.9}),
    "nesterov": ("sgd", {"momentum": 0.9, "nesterov": True}),
    "amsgrad": ("adam", {"amsgrad": True}),
}


def get_dialects(name: str) -> list[Algorithm]:
    """Return each framework's version of the algorithm `name`, with any options it requires."""
    base, options = BASE_ALGORITHMS.get(name, (name, {}))
    dialects = []
    for dialect in (optim_ref.get(other) for other in optim_ref.names() if "." in other):
        if dialect.definition.parents == (name,):
            dialects.append(dialect)
        elif dialect.name == "paddle.Momentum" and name == "nesterov":
            dialects.append(optim_ref.get(dialect, use_nesterov=True))
        elif dialect.definition.parents == (base,) and options.keys() <= dialect.signature.keys():
            dialects.append(optim_ref.get(dialect, **options))
    return dialects


def render_dialect_tabs(name: str, page_html: str) -> str:
    """Render a sphinx-design tab set, which page_weight.py later moves to a separate file.

    A listing that `page_html` already contains gets prefixed ids, so that ids stay unique.
    """
    tabs = []
    for index, dialect in enumerate(get_dialects(name)):
        content = render_algorithm(dialect)
        if f'id="listing-{dialect.label}"' in page_html:
            content = re.sub(r'(id="|href="#)', r"\1tab-", content)
        checked = "checked " if index == 0 else ""
        tabs.append(
            f'<input {checked}id="dialect-{index}" name="dialects" type="radio">'
            f'<label class="sd-tab-label" for="dialect-{index}">{escape(dialect.name)}</label>'
            f'<div class="sd-tab-content">{content}</div>'
        )
    summary = f"<summary>What the frameworks run ({len(tabs)})</summary>"
    tab_set = f'<!--tabs--><div class="sd-tab-set">{"".join(tabs)}</div><!--/tabs-->'
    return f'<details class="dialects">{summary}{tab_set}</details>' if tabs else ""
