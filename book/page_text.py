"""Extract a page's prose as plain text, for its description and for the search index."""

import html
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from docutils import nodes
from sphinx import addnodes

from book.mathematics import render_tex

ELLIPSIS = "…"  # replaces a formula that is too long to read as a word of its sentence
MAX_FORMULA_LENGTH = 14
MAX_CODE_LENGTH = 24  # a longer inline call or subscript is reduced to its name
_SCRIPT_CHARACTERS = {
    "msub": dict(zip("0123456789+−aehijklmnoprstx", "₀₁₂₃₄₅₆₇₈₉₊₋ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜₓ", strict=True)),
    "msup": dict(zip("0123456789+−∗⋆⊤knt", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻**ᵀᵏⁿᵗ", strict=True)),
}
_RELATIONS = set("=<>≤≥≈→")
_IDENTIFIER = re.compile(r"\b[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]|[a-z][A-Z])\w*")


class TextBlock(NamedTuple):
    """A run of text. A `term` is the heading of one definition, such as a function's name."""

    kind: Literal["title", "heading", "term", "paragraph", "row"]
    text: str
    anchor: str = ""  # the element id of a heading or term


def _convert_mathml(element: ElementTree.Element) -> str:
    """Return MathML as one line of Unicode, with ELLIPSIS for each unsupported construct."""
    tag, parts = element.tag, [_convert_mathml(child) for child in element]
    operands = [part if part.isalnum() else f"({part})" for part in parts]
    match tag:
        case "mi" | "mn" | "mo" | "mtext" if not parts:
            text = (element.text or "").replace("\N{FUNCTION APPLICATION}", " ")
            return f" {text} " if text in _RELATIONS else text
        case "mrow" | "mi" | "mo":
            return "".join(parts)
        case "msub" | "msup":
            base, script = parts
            return base + "".join(_SCRIPT_CHARACTERS[tag].get(x, ELLIPSIS) for x in script.strip())
        case "msqrt":
            return f"√{''.join(operands)}"
        case "mfrac":
            return "/".join(operands)
    return ELLIPSIS


def convert_formula(tex: str) -> str:
    """Return a symbol or short inline formula as Unicode, such as `β₂`, or else ELLIPSIS."""
    try:
        mathml = re.findall(r"(?s)<semantics>(.*)<annotation", render_tex(tex, False))[0]
    except ValueError:  # reported when the page is rendered
        return ELLIPSIS
    text = " ".join(_convert_mathml(ElementTree.fromstring(mathml)).split())
    return text if len(text) <= MAX_FORMULA_LENGTH and ELLIPSIS not in text else ELLIPSIS


def _extract_text(node: nodes.Node) -> str:
    def convert_node(node: nodes.Node) -> str:
        match node:
            case nodes.Text():
                return node.astext()
            case nodes.math() | nodes.math_block():
                return convert_formula(node.astext())
            case nodes.literal() if len(node.astext()) > MAX_CODE_LENGTH:
                return re.sub(r"(?<=\w)[(\[].*", "", node.astext())
            case nodes.raw():
                return html.unescape(re.sub(r"<[^>]*>", "", node.astext()))
        return "".join(map(convert_node, node.children))

    return " ".join(convert_node(node).split())


def _iterate_blocks(node: nodes.Node) -> Iterator[TextBlock]:
    match node:
        case nodes.section() if "references" in node["ids"]:
            pass
        case nodes.title(parent=nodes.section() as section):
            is_page_title = isinstance(section.parent, nodes.document)
            kind: Literal["title", "heading"] = "title" if is_page_title else "heading"
            yield TextBlock(kind, _extract_text(node), section["ids"][0])
        case addnodes.desc_signature() if node["ids"]:
            yield TextBlock("term", node["ids"][0].rpartition(".")[2], node["ids"][0])
        case nodes.term() if node["ids"]:
            yield TextBlock("term", _extract_text(node), node["ids"][0])
        case nodes.row():
            yield TextBlock("row", " · ".join(filter(None, map(_extract_text, node.children))))
        case nodes.paragraph():
            yield TextBlock("paragraph", _extract_text(node))
        case nodes.math_block():
            yield TextBlock("paragraph", ELLIPSIS)
        case nodes.Element() if not isinstance(node, nodes.thead):
            for child in node.children:
                yield from _iterate_blocks(child)


def extract_blocks(doctree: nodes.document) -> list[TextBlock]:
    """Return the page's text, without code blocks, raw HTML and the list of references.

    A sentence that a displayed formula interrupts is joined again, around an ELLIPSIS.
    """
    blocks: list[TextBlock] = []
    for block in _iterate_blocks(doctree):
        follows_paragraph = blocks and blocks[-1].kind == block.kind == "paragraph"
        if follows_paragraph and (
            block.text == ELLIPSIS or (blocks[-1].text[-1] == ELLIPSIS and block.text[:1].islower())
        ):
            blocks[-1] = TextBlock("paragraph", f"{blocks[-1].text} {block.text}")
        elif block.text:
            blocks.append(block)
    return blocks


def extract_identifiers(doctree: nodes.document) -> list[str]:
    """Return the snake_case and CamelCase names in inline code and signatures.

    A code block gives only its attribute names, which excludes its local variables.
    """
    names = [node.astext() for node in doctree.findall(nodes.literal)]
    names += [node.astext() for node in doctree.findall(addnodes.desc_signature)]
    for block in doctree.findall(nodes.literal_block):
        names += re.findall(r"\.\w+", block.astext())
    return sorted(set(_IDENTIFIER.findall(" ".join(names))))
