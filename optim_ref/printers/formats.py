"""Render a listing in any text format: LaTeX, Typst, Markdown or plain text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from optim_ref.language.options import format_suggestion
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.printers import latex
from optim_ref.printers.attribution import describe_source
from optim_ref.printers.listing import Listing, build_algorithm_listings
from optim_ref.printers.markup import format_inline_math, format_inputs, format_line
from optim_ref.printers.notation import TEX, TEXT, TYPST, Notation
from optim_ref.printers.tex_escapes import find_unsupported_characters


def _escape_typst(text: str) -> str:
    return '#"' + re.sub(r'(["\\])', r"\\\1", text) + '";'


def _render_typst(listing: Listing) -> str:
    rows = []
    for number, line in enumerate(listing.lines, start=1):
        text = format_line(line, "*{}*".format, format_inline_math, "#smallcaps[{}];".format)
        if line.comment:
            text += f" #h(1fr) #box[#h(0.5em)$▷$ {_escape_typst(line.comment)}]"
        rows.append(f"    [{number}:], pad(left: {1.5 * line.depth:g}em)[{text}],")
    inputs_template = "    table.cell(colspan: 2, align: left)[*Require:* #],"
    return "\n".join(
        [
            "#figure(",
            '  kind: "algorithm", supplement: [Algorithm],',
            f"  caption: figure.caption(position: top)[{_escape_typst(listing.caption)}],",
            "  { set text(size: 0.9em)" if listing.may_overfill_page else "  {",
            '  show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")',
            "  table(",
            "    columns: (auto, 1fr), stroke: none, inset: (x: 0.3em, y: 0.25em),",
            "    align: (right + horizon, left + horizon),",
            "    table.hline(),",
            *format_inputs(listing, inputs_template, "#box(${}$)".format, _escape_typst),
            *rows,
            "    table.hline(),",
            "  ) },",
            f") <alg:{listing.label}>",
        ]
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&#~{}])", r"\\\1", text)


def _render_markdown(listing: Listing) -> str:
    rows = []
    for number, line in enumerate(listing.lines, start=1):
        indent = "&emsp;" * 2 * line.depth
        text = format_line(line, "**{}**".format, format_inline_math)
        rows.append(f"| {number} | {indent}{text} | {_escape_markdown(line.comment)} |")
    return "\n".join(
        [
            f"**Algorithm:** {_escape_markdown(listing.caption)}",
            "",
            *format_inputs(listing, "**Require:** #\n", format_inline_math, _escape_markdown),
            "| | | |",
            "|--:|:--|:--|",
            *rows,
        ]
    )


def _get_display_width(text: str) -> int:
    """Count the characters of `text`, except combining accents."""
    return len(re.sub("[\u0300-\u036f]", "", text))


def _render_text(listing: Listing) -> str:
    rows = [
        f"{number:>2}: {'    ' * line.depth}{format_line(line, str, str)}".replace("\u2002", " ")
        for number, line in enumerate(listing.lines, start=1)
    ]
    comments = {index: line.comment for index, line in enumerate(listing.lines) if line.comment}
    comment_column = max((_get_display_width(rows[index]) for index in comments), default=0) + 2
    for index, comment in comments.items():
        padding = " " * (comment_column - _get_display_width(rows[index]))
        rows[index] += f"{padding}▷ {comment}"
    # Non-breaking spaces keep each formula on one line
    inputs = format_inputs(listing, "Require: #", lambda math: math.replace(" ", "\xa0"), str)
    wrapper = textwrap.TextWrapper(100, subsequent_indent=" " * 9, break_on_hyphens=False)
    wrapped_inputs = [wrapper.fill(line).replace("\xa0", " ") for line in inputs]
    return "\n".join([f"Algorithm: {listing.caption}", *wrapped_inputs, *rows])


def _wrap_text(text: str, prefix: str = "") -> str:
    return textwrap.fill(
        text, 100, initial_indent=prefix, subsequent_indent=prefix, break_on_hyphens=False
    )


class Format(NamedTuple):
    title: str
    notation: Notation
    render: Callable[[Listing], str]
    format_source: Callable[[str], str]  # takes the source note, and returns a comment or text
    preamble: str = ""
    is_latex: bool = False


def _define_latex_format(name: str, render: Callable[[Listing], str], packages: str) -> Format:
    preamble = f"% In the preamble: {packages}\n"
    return Format(f"LaTeX ({name})", TEX, render, partial(_wrap_text, prefix="% "), preamble, True)


FORMATS = {
    "algpseudocode": _define_latex_format(
        "algpseudocode",
        latex.render_algpseudocode,
        r"\usepackage{amsmath, amssymb, algorithm, algpseudocode}",
    ),
    "algorithmic": _define_latex_format(
        "algorithmic",
        latex.render_algorithmic,
        r"\usepackage{amsmath, amssymb, algorithm, algorithmic}",
    ),
    "algorithm2e": _define_latex_format(
        "algorithm2e",
        latex.render_algorithm2e,
        r"\usepackage{amsmath, amssymb} \usepackage[ruled, linesnumbered]{algorithm2e}",
    ),
    "typst": Format(
        "Typst",
        TYPST,
        _render_typst,
        partial(_wrap_text, prefix="// "),
        "// Needs Typst 0.14 or later, and no package\n",
    ),
    "markdown": Format("Markdown", TEX, _render_markdown, lambda x: "\n" + _escape_markdown(x)),
    "text": Format("Plain text", TEXT, _render_text, _wrap_text),
}


def format_pseudocode(
    algorithm: AlgorithmSpec, format: str, comments: bool = True, floating: bool = True
) -> str:
    if format not in FORMATS:
        raise ValueError(
            f"there is no format {format!r}.{format_suggestion(str(format), FORMATS)} "
            f"The formats are: {', '.join(FORMATS)}."
        )
    _, notation, render, format_source, preamble, is_latex = FORMATS[format]
    listings = build_algorithm_listings(algorithm, notation)
    parts = [render(x if comments else x.remove_comments()) for x in listings]
    if is_latex and floating:
        preamble += "% On a slide, put [H] after each opening of an algorithm environment\n"
    elif is_latex:
        preamble += "% Outside beamer, also load graphicx. Give each listing its own frame\n"
        parts = list(map(latex.fit_on_slide, parts))
    body = "\n\n".join(parts) + "\n"
    if is_latex and (characters := find_unsupported_characters(body)):
        preamble += f"% Needs LuaLaTeX or XeLaTeX, and a font that has: {characters}\n"
    source = describe_source(algorithm)
    return preamble + body + (format_source(f"Source: {source}") + "\n" if source else "")
