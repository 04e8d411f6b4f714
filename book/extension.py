"""The site's Sphinx extension: mathematics, listings, alt text and generated tables."""

import base64
import hashlib
import html
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

from book import (
    bibliography_style,
    dialect_tabs,
    distribution,
    exports,
    gallery,
    generated,
    live,
    mathematics,
    page_metadata,
    page_weight,
    references,
    search_index,
    sidebar,
    solutions,
    urls,
)

logger = logging.getLogger(__name__)

_INLINE_MATH = re.compile(r'<span class="math">\\\((.*?)\\\)</span>')
_CODE_BLOCK = re.compile(r'(?s)<pre><code class="language-(\w+)">(.*?)</code></pre>')
_GENERATED_MARKER = re.compile(r"(?m)^<!-- generated: (\w+)(.*) -->$")


def render_math(tex: str, is_display: bool, node: nodes.Node) -> str:
    try:
        return mathematics.render_tex(tex, is_display)
    except ValueError as error:
        logger.warning("invalid TeX: %s", error, location=node)
        return html.escape(tex)


def visit_math(writer: Any, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        equations = mathematics.split_equations(node.astext())
        markup = "".join(render_math(equation, True, node) for equation in equations)
        writer.body.append(f'<div class="formula" tabindex="0">{markup}</div>')
    else:
        writer.body.append(render_math(node.astext(), False, node))
        following = node.next_node(descend=False, siblings=True)
        if following and following.astext().startswith(tuple(".,;:)")):
            writer.body.append("\N{WORD JOINER}")  # or else the punctuation may start a line
    raise nodes.SkipNode


def postprocess_listings(app: Sphinx, doctree: nodes.document, _docname: str) -> None:
    """Render the mathematics and highlight the code in the raw HTML of each listing."""
    if app.builder.format != "html":
        return
    highlighter: Any = app.builder.highlighter  # type: ignore[attr-defined]

    def replace_math(node: nodes.raw, match: re.Match[str]) -> str:
        return render_math(html.unescape(match[1]), False, node)

    def replace_code(match: re.Match[str]) -> str:
        language, code = match.groups()
        return str(highlighter.highlight_block(html.unescape(code), language))

    for node in list(doctree.findall(nodes.raw)):
        markup = _INLINE_MATH.sub(partial(replace_math, node), node.astext())
        node[:] = [nodes.Text(_CODE_BLOCK.sub(replace_code, markup))]


def parse_citation_math(app: Sphinx, doctree: nodes.document, _docname: str) -> None:
    """Convert text between dollar signs in the bibliography to math nodes."""
    for citation in list(doctree.findall(nodes.citation)):
        for text in [text for text in citation.findall(nodes.Text) if "$" in text]:
            replacements = [
                nodes.math(part, part) if index % 2 else nodes.Text(part)
                for index, part in enumerate(text.split("$"))
            ]
            text.parent.replace(text, replacements)


def add_dialect_tabs(app: Sphinx, doctree: nodes.document) -> None:
    """On an algorithm's page, add tabs with each framework's version below the listing."""
    directory, _, name = app.env.docname.rpartition("/")
    if directory != "notebooks/algorithms":
        return
    anchor = f'id="listing-{name.replace("_", "-")}"'
    raw_nodes = list(doctree.findall(nodes.raw))
    listing = next((node for node in raw_nodes if anchor in node.astext()), None)
    if listing is not None:
        page_html = "".join(node.astext() for node in raw_nodes)
        listing.append(nodes.Text(dialect_tabs.render_dialect_tabs(name, page_html)))


def read_image_metadata(notebook_path: Path) -> dict[str, dict[str, str]]:
    """Return each PNG output's metadata by its SHA-256 hash, which is myst-nb's file name."""
    cells = json.loads(notebook_path.read_text())["cells"]
    return {
        hashlib.sha256(base64.b64decode(output["data"]["image/png"])).hexdigest(): metadata
        for cell in cells
        for output in cell.get("outputs", [])
        if (metadata := output.get("metadata", {}).get("image/png"))
    }


def apply_image_metadata(app: Sphinx, doctree: nodes.document) -> None:
    """Apply each figure's alt text and interactive state, which myst-nb discards."""
    source_path = Path(app.env.doc2path(app.env.docname))
    if source_path.suffix != ".ipynb":
        return
    metadata_by_hash = read_image_metadata(source_path)
    for image in list(doctree.findall(nodes.image)):
        metadata = metadata_by_hash.get(Path(image["uri"]).stem, {})
        image["alt"] = metadata.get("alt") or image.get("alt")
        image["classes"] += ["panel", "dark-light"]
        if not image["alt"]:
            logger.warning("a figure has no alt text; draw it with figures.show", location=image)
        for kind in metadata.keys() & live.TAG_NAMES.keys():
            tags = live.render_tags(kind, metadata[kind], app.env.docname)
            start_tag, end_tag = (nodes.raw("", tag, format="html") for tag in tags)
            image.parent.replace(image, [start_tag, image, end_tag])


def expand_generated_markers(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace each line `<!-- generated: NAME ARG ... -->` by `RENDERERS[NAME](ARG, ...)`."""
    source[0], marker_count = _GENERATED_MARKER.subn(
        lambda match: generated.RENDERERS[match[1]](*match[2].split()), source[0]
    )
    if marker_count:
        app.env.note_reread()


def prepare_notebook(app: Sphinx, docname: str, source: list[str]) -> None:
    """Fold a notebook's solutions, and link its citations to its list of references."""
    if Path(app.env.doc2path(docname)).suffix != ".ipynb":
        return
    notebook = nbformat.reads(source[0], as_version=4)
    solutions.fold_solutions(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = references.convert_citations_to_html(cell.source)
    source[0] = nbformat.writes(notebook)


def remove_thebe(app: Sphinx, page: str, template: str, context: Any, doctree: object) -> None:
    """Remove thebe, which Jupyter Book always adds. It is unused, and throws on every page."""
    for key in ("script_files", "css_files"):
        context[key][:] = [
            file
            for file in context[key]
            if "thebe" not in f"{file.filename} {file.attributes.get('body', '')}".lower()
        ]


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_html_math_renderer("katex", (visit_math, None), (visit_math, None))
    app.add_css_file("katex.min.css")
    bibliography_style.register_style()
    for module in (sidebar, page_metadata, search_index):
        module.register_hooks(app)
    app.connect("builder-inited", lambda app: mathematics.copy_assets(app.outdir / "_static"))
    app.connect("builder-inited", live.write_assets)
    app.connect("html-page-context", live.add_script)
    app.connect("html-page-context", gallery.add_assets)
    app.connect("source-read", expand_generated_markers)
    app.connect("source-read", distribution.substitute_placeholders)
    app.connect("source-read", prepare_notebook)
    app.connect("doctree-read", apply_image_metadata, priority=400)
    app.connect("doctree-read", add_dialect_tabs)
    app.connect("doctree-resolved", exports.add_export_links)
    app.connect("doctree-resolved", postprocess_listings)
    app.connect("doctree-resolved", parse_citation_math)
    app.connect("html-page-context", remove_thebe, priority=900)
    app.connect("html-page-context", urls.add_launch_buttons, priority=600)
    app.connect("build-finished", distribution.build_wheel)
    app.connect("build-finished", distribution.copy_results)
    app.connect("build-finished", distribution.add_install_cells)
    app.connect("build-finished", page_weight.reduce_page_weight, priority=900)
    return {"parallel_read_safe": True}
