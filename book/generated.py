"""Markdown that is generated from the catalogue on every build of the site."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path

import optim_ref
from book import gallery, live
from book.references import convert_citations_to_html
from optim_ref.catalogue import papers
from optim_ref.definition import Algorithm
from optim_ref.printers import bibliography
from optim_ref.printers.expressions import write_symbol
from optim_ref.printers.html import render_algorithm
from optim_ref.printers.notation import TEX
from optim_ref.printers.symbols import SYMBOL_TABLE, parse_symbol
lazy from book.costs import describe_gradient_count, describe_state_size
lazy from tests.reference_implementations import comparisons

NOTEBOOK_DIRECTORY = Path(__file__).parent.parent / "notebooks" / "algorithms"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _format_raw_html(markup: str) -> str:
    return f"```{{raw}} html\n{markup}\n```"


def _format_link(algorithm: Algorithm) -> str:
    return f"[{algorithm.definition.title}](/notebooks/algorithms/{algorithm.name}.ipynb)"


def _get_page_url(name: str) -> str:
    return f"../notebooks/algorithms/{name}.html"


def _get_year(algorithm: Algorithm) -> int:
    return int(bibliography.get_field(algorithm.definition.cite, "year"))


def list_algorithms_by_year() -> list[Algorithm]:
    algorithms = map(optim_ref.get, papers())
    return sorted(algorithms, key=lambda algorithm: (_get_year(algorithm), algorithm.name))


def render_listing(name: str) -> str:
    return _format_raw_html(render_algorithm(optim_ref.get(name)))


def render_live_figure(name: str) -> str:
    return _format_raw_html(live.render_page_figure(name))


def render_symbol_table() -> str:
    rows = [
        (f"${write_symbol(TEX, parse_symbol(name))}$", f"`{name}`", SYMBOL_TABLE[name][1])
        for name in SYMBOL_TABLE
    ]
    return _format_table(["Symbol", "In the code", "Meaning"], rows)


def render_catalogue() -> str:
    rows = [
        (
            _format_link(algorithm),
            _get_year(algorithm),
            algorithm.definition.family,
            describe_state_size(algorithm),
            describe_gradient_count(algorithm),
            algorithm.definition.purpose,
        )
        for algorithm in list_algorithms_by_year()
    ]
    return _format_table(["Algorithm", "Year", "Family", "State", "Gradients", "Purpose"], rows)


def render_family_tree() -> str:
    """Nest each algorithm under its first parent, and name any other parents beside it."""
    algorithms = list_algorithms_by_year()

    def render_children(*parent_names: str) -> str:
        children = (x for x in algorithms if x.definition.parents[:1] == parent_names)
        return "".join(map(render_subtree, children))

    def render_subtree(algorithm: Algorithm) -> str:
        definition, note = algorithm.definition, str(_get_year(algorithm))
        if titles := [optim_ref.get(name).definition.title for name in definition.parents[1:]]:
            note += f", with {' and '.join(titles)}"
        link = f'<a href="{_get_page_url(definition.name)}">{escape(definition.title)}</a>'
        children = render_children(definition.name)
        sublist = f"<ul>{children}</ul>" if children else ""
        return f"<li>{link} <small>{note}</small>{sublist}</li>"

    return f'<ul class="tree">{render_children()}</ul>'


def read_claim(name: str) -> str:
    """Return the one blockquote that begins with **Claim** on the page of the algorithm `name`."""
    cells = json.loads((NOTEBOOK_DIRECTORY / f"{name}.ipynb").read_text())["cells"]
    markdown = "\n\n".join(
        "".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"
    )
    (claim,) = re.findall(r"(?m)^> \*\*Claim\*\*.*(?:\n>.*)*", markdown)
    return str(claim)


def _describe_comparison(key: str) -> str:
    """Describe the comparison with the reference implementation `key`, as a list item."""
    reference, error = (
        comparisons.REFERENCE_IMPLEMENTATIONS[key],
        comparisons.compute_max_error(key),
    )
    mantissa, exponent = f"{error:.1e}".split("e")
    error_text = f"${mantissa} \\times 10^{{{int(exponent)}}}$" if error else "0"
    notes = [f"Bridged by `{x.name}`: {x.summary}" for x in reference.variations]
    return (
        f"- `{reference.path}` {comparisons.get_library_version(key)}{reference.case}: largest gap "
        f"{error_text}. {' '.join([*notes, reference.note])}"
    )


def render_verification() -> str:
    """Render a section for each algorithm, with its reference implementations and its claim."""
    sections = []
    for algorithm in map(optim_ref.get, papers()):
        lines = [f"### {algorithm.definition.title}", ""]
        lines += [
            _describe_comparison(key)
            for key, reference in comparisons.REFERENCE_IMPLEMENTATIONS.items()
            if reference.name == algorithm.name
        ]
        if algorithm.name in comparisons.WITHOUT_REFERENCE:
            lines.append(
                "- No library that we know of has the published rule. It is compared with a second "
                "transcription of our own, to $10^{-10}$, and tested against exact identities."
            )
        claim = read_claim(algorithm.name)
        lines += ["", convert_citations_to_html(claim, _get_page_url(algorithm.name))]
        lines += ["", f"Reproduced on the {_format_link(algorithm)} page."]
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


# By the name in a page's `<!-- generated: NAME -->` marker
RENDERERS: dict[str, Callable[..., str]] = {
    "catalogue": render_catalogue,
    "family_tree": render_family_tree,
    "featured_landscapes": lambda: _format_raw_html(gallery.render_features()),
    "gallery": lambda *layout: _format_raw_html(gallery.render_gallery(*layout)),
    "listing": render_listing,
    "race": render_live_figure,
    "symbols": render_symbol_table,
    "verification": render_verification,
}
