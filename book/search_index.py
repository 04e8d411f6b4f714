"""Build the site's search index with Pagefind, in place of Sphinx's own."""

import json
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config

import optim_ref
from book.dialect_tabs import get_dialects
from book.live import NODE_MODULES
from book.page_metadata import PageRecord, load_records
from book.page_text import TextBlock
from optim_ref.catalogue import papers
from optim_ref.printers.attribution import describe_source
from optim_ref.printers.bibliography import format_citation

# Pagefind weights a word by its heading level
_TAG_NAMES = {"title": "h1", "heading": "h2", "term": "h6", "paragraph": "p", "row": "li"}
# Pagefind's own interfaces, which book/static/search replaces
_UNUSED_FILE_PATTERNS = ("*-ui.*", "pagefind-highlight.js")


def add_templates(app: Sphinx, config: Config) -> None:
    config.templates_path.append(str(Path(__file__).with_name("templates")))


def disable_sphinx_index(app: Sphinx) -> None:
    app.builder.search = False  # type: ignore[attr-defined]


def list_search_page(app: Sphinx) -> Iterator[tuple[str, dict[str, Any], str]]:
    yield "search", {}, "search.html"


def add_catalogue_names(record: PageRecord) -> PageRecord:
    """Add an algorithm's name, authors and dialects as keywords, and a section for each dialect."""
    directory, _, name = record.docname.rpartition("/")
    if directory != "notebooks/algorithms" or name not in papers():
        return record
    citation = format_citation(optim_ref.get(name).definition.cite)  # "Kingma and Ba, 2015"
    surnames = citation.rpartition(",")[0].removesuffix(" et al.").split(" and ")
    keywords, blocks = [name, *surnames, *record.keywords], [*record.blocks]
    for dialect in get_dialects(name):
        if dialect.definition.parents == (name,):
            keywords.append(dialect.name)
        blocks.append(TextBlock("term", dialect.name, f"listing-{dialect.label}"))
        blocks.append(TextBlock("paragraph", describe_source(dialect)))
    return replace(record, keywords=keywords, blocks=blocks)


def _get_metadata(record: PageRecord) -> dict[str, str]:
    """Pagefind searches these fields, and keeps them out of the page's text."""
    return {
        "title": record.title,
        "description": record.description,
        "keywords": " | ".join(record.keywords),
        "identifiers": " ".join(record.identifiers),
    }


def render_document(record: PageRecord) -> str:
    """Render the text to index. Each block has an id, so that Pagefind records where it starts."""
    head = "".join(
        f'<meta data-pagefind-meta="{key}[content]" content="{escape(content)}">'
        for key, content in _get_metadata(record).items()
    )
    body = "\n".join(
        f'<{_TAG_NAMES[kind]} id="{escape(anchor) or index}">{escape(text)}</{_TAG_NAMES[kind]}>'
        for index, (kind, text, anchor) in enumerate(record.blocks)
    )
    return f'<html lang="en"><head><meta charset="utf-8">{head}</head><body>{body}</body></html>'


def list_vocabulary(records: Iterable[PageRecord]) -> list[str]:
    """Return the indexed words, most frequent first, for correcting a query's spelling.

    As in Pagefind, `warm-up` gives `warmup`, `warm` and `up`.
    """
    counts: Counter[str] = Counter()
    for record in records:
        texts = [*_get_metadata(record).values(), *(block.text for block in record.blocks)]
        for token in " ".join(texts).lower().split():
            counts.update([re.sub(r"\W", "", token), *re.findall(r"[^\W_]{2,}", token)])
    return [word for word, _ in counts.most_common() if word]


def write_index(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    records = [add_catalogue_names(record) for record in load_records(app)]
    output_directory = Path(app.outdir, "pagefind")
    shutil.rmtree(output_directory, ignore_errors=True)
    with TemporaryDirectory() as input_directory:
        for record in records:
            path = Path(input_directory, f"{record.docname}.html")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render_document(record))
        options = ["--site", input_directory, "--output-path", str(output_directory)]
        command = [str(NODE_MODULES / ".bin" / "pagefind"), "--silent", "--keep-index-url"]
        subprocess.run([*command, *options], check=True)
    for pattern in _UNUSED_FILE_PATTERNS:
        for path in output_directory.glob(pattern):
            path.unlink()
    vocabulary = json.dumps(list_vocabulary(records), ensure_ascii=False, separators=(",", ":"))
    (output_directory / "vocabulary.json").write_text(vocabulary)


def register_hooks(app: Sphinx) -> None:
    app.add_css_file("search.css")
    app.add_js_file("search/main.js", type="module")
    app.connect("config-inited", add_templates)
    app.connect("builder-inited", disable_sphinx_index)
    app.connect("html-collect-pages", list_search_page)
    app.connect("build-finished", write_index)
