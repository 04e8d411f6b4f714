"""Render an algorithm as HTML: its listing, its source code and the Cite control.

The markup must be readable without a style sheet, because JupyterLab loads none.
"""

from __future__ import annotations

import ast
import inspect
import json
import textwrap
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from optim_ref.compiler.resolution import resolve_variant
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.printers.attribution import format_bibtex
from optim_ref.printers.formats import FORMATS, format_pseudocode
from optim_ref.printers.listing import Listing, build_algorithm_listings
from optim_ref.printers.markup import format_inputs, format_line
from optim_ref.printers.notation import TEX


def render_algorithm(algorithm: AlgorithmSpec) -> str:
    """Render the listings beside the rule's source code, or beside a dialect's variations.

    For an algorithm of the catalogue, `data-call` holds the arguments of `optim_ref.get` as JSON.
    """
    listings = "".join(map(_render_listing, build_algorithm_listings(algorithm, TEX)))
    provenance = algorithm.definition.provenance
    if algorithm.is_dialect and provenance:
        provenance += " Any marked line comes from a named variation."
    note = f'<p class="provenance"><b>Source.</b> {escape(provenance)}</p>' if provenance else ""
    if algorithm.is_dialect:
        side_panel = _render_dialect_summary(algorithm)
    else:
        side_panel = _render_code(_get_rule_source(algorithm), "python")
    call_attribute = ""
    if arguments := _get_call_arguments(algorithm):
        side_panel += _render_call(**arguments)
        call_attribute = f' data-call="{escape(json.dumps(arguments))}"'
    return (
        f'<div class="algorithm" id="listing-{algorithm.label}"{call_attribute}>\n'
        f'<div class="printed">{listings}{note}{_render_cite_control(algorithm)}</div>\n'
        f'<div class="rule">{side_panel}</div>\n'
        "</div>"
    )


def _render_dialect_summary(algorithm: AlgorithmSpec) -> str:
    defect = f"<p><b>Known defect:</b> {escape(algorithm.defect)}</p>" if algorithm.defect else ""
    variation_items = "".join(
        f"<li><code>{escape(name)}</code>: {escape(variation.summary)}</li>"
        for name, variation in algorithm.variant.named_variations.items()
    )
    purpose = f"<p>{escape(algorithm.definition.purpose)}</p>"
    variation_list = f"<ul>{variation_items}</ul>" if variation_items else ""
    return purpose + defect + variation_list


def _get_call_arguments(algorithm: AlgorithmSpec) -> dict[str, Any] | None:
    """Return the `name` and `options` for which `optim_ref.get` returns `algorithm`, if any."""
    is_published = algorithm.function.__module__ == f"optim_ref.algorithms.{algorithm.name}"
    if not (algorithm.is_dialect or (is_published and not algorithm.variant.variations)):
        return None
    inner = algorithm.inner
    if inner and not (_get_call_arguments(inner) and inner.has_default_inner):
        return None
    options = {"inner": inner.name} if inner else {}
    return {"name": algorithm.name, "options": options | dict(algorithm.options)}


def _render_call(name: str, options: Mapping[str, Any]) -> str:
    arguments = [f'"{name}"', *(f"{key}={value!r}" for key, value in options.items())]
    call = f"optim_ref.get({', '.join(arguments)})"
    return _render_code(textwrap.fill(call, 50, subsequent_indent="    "), "python")


def _render_listing(listing: Listing) -> str:
    rows = []
    for number, line in enumerate(listing.lines, start=1):
        anchor = f"{listing.label}-line-{number}"
        text = format_line(
            line, "<b>{}</b>".format, _render_math, '<span class="name">{}</span>'.format
        )
        comment = f' <i class="comment">▷ {escape(line.comment)}</i>' if line.comment else ""
        change_markup = f' changed" title="{escape(line.variation)}' if line.variation else ""
        rows.append(
            f'<div class="line{change_markup}" id="{anchor}">'
            f'<a class="number" href="#{anchor}" aria-label="Line {number}">{number}:</a> '
            f'<span class="step" style="padding-left:{1.2 * line.depth:g}em">{text}</span>'
            f"{comment}</div>\n"
        )
    # A published link to a line stays valid, although the implicit lines have no number
    for number in range(len(rows) + 1, len(rows) + listing.implicit_line_count + 1):
        rows.append(f'<span id="{listing.label}-line-{number}"></span>')
    inputs = format_inputs(
        listing, '<p class="inputs"><b>Require:</b> #</p>\n', _render_math, escape
    )
    return (
        f'<div class="listing" role="group" aria-label="{escape(listing.caption)}">\n'
        f'<p class="heading"><b>Algorithm</b> {escape(listing.caption)}</p>\n'
        f"{''.join(inputs)}"
        f'<div class="lines">\n{"".join(rows)}</div></div>\n'
    )


def _render_math(tex: str) -> str:
    return f'<span class="math">\\({escape(tex, quote=False)}\\)</span>'


def _render_code(text: str, language: str) -> str:
    return f'<pre><code class="language-{language}">{escape(text, quote=False)}</code></pre>'


def _render_cite_control(algorithm: AlgorithmSpec) -> str:
    texts = {
        output_format.title: format_pseudocode(algorithm, name)
        for name, output_format in FORMATS.items()
    }
    if entries := format_bibtex(algorithm):
        texts["BibTeX"] = entries
    items = "".join(
        f'<details class="format"><summary>{title}</summary>'
        f"{_render_code(text, 'text')}</details>\n"
        for title, text in texts.items()
    )
    link = f'<a class="permalink" href="#listing-{algorithm.label}">Link to this listing</a>'
    return f'<details class="cite"><summary>Cite</summary>\n{items}{link}</details>\n'


def _get_rule_source(algorithm: AlgorithmSpec) -> str:
    """Return the source code of the rule and of the procedures that it calls."""
    functions = [algorithm.function]
    for is_matrix in algorithm.variant.matrix_cases:
        for procedure in resolve_variant(algorithm.variant, is_matrix)[0].procedures.values():
            functions.append(procedure.function)
    return "\n\n".join(map(_get_stripped_source, dict.fromkeys(functions)))


def _get_stripped_source(function: Callable[..., Any]) -> str:
    """Return the source code of `function` without its decorators and docstring."""
    text = textwrap.dedent(inspect.getsource(function))
    node = ast.parse(text).body[0]
    assert isinstance(node, ast.FunctionDef)
    lines = text.splitlines()
    if ast.get_docstring(node) is not None:
        del lines[node.body[0].lineno - 1 : node.body[0].end_lineno]
    return "\n".join(lines[node.lineno - 1 :])
