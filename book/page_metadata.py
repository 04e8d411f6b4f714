"""Each page's description and keywords, and the meta tags from which a link's preview is made."""

import pickle
import posixpath
import re
import textwrap
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import yaml
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.osutil import relative_uri

from book import previews
from book.page_text import ELLIPSIS, TextBlock, extract_blocks, extract_identifiers
from book.urls import get_site_url

MIN_DESCRIPTION_LENGTH, MAX_DESCRIPTION_LENGTH = 110, 280
_FIRST_FIGURE = re.compile(r'<img [^>]*?\bsrc="([^":]+\.(?:png|jpe?g|webp))"')


@dataclass(frozen=True)
class PageRecord:
    docname: str
    title: str
    description: str
    keywords: list[str]
    identifiers: list[str]
    blocks: list[TextBlock]
    figure_path: str | None  # relative to the site's root


@cache
def read_page_settings() -> dict[str, dict[str, Any]]:
    """Return the optional `keywords` and `description` in pages.yml, by docname."""
    return yaml.safe_load(Path(__file__).with_name("pages.yml").read_text())


def extract_description(blocks: list[TextBlock]) -> str:
    """Return the first paragraph's leading sentences, until they reach MIN_DESCRIPTION_LENGTH."""
    paragraph = next((block.text for block in blocks if block.kind == "paragraph"), "")
    description, *sentences = re.split(r"(?<=[.?!])(?<!\bal\.) ", paragraph)
    for sentence in sentences:
        extended = f"{description} {sentence}"
        is_complete = ELLIPSIS not in sentence and not sentence.endswith(":")
        is_too_long = len(extended) > MAX_DESCRIPTION_LENGTH
        if len(description) >= MIN_DESCRIPTION_LENGTH or is_too_long or not is_complete:
            break
        description = extended
    return textwrap.shorten(description, MAX_DESCRIPTION_LENGTH, placeholder=ELLIPSIS)


def create_record(docname: str, doctree: nodes.document, body: str) -> PageRecord:
    blocks, settings = extract_blocks(doctree), read_page_settings().get(docname, {})
    title = next((block.text for block in blocks if block.kind == "title"), docname)
    figure = _FIRST_FIGURE.search(body)
    return PageRecord(
        docname=docname,
        title=title,
        description=settings.get("description") or extract_description(blocks) or title,
        keywords=settings.get("keywords", []),
        identifiers=extract_identifiers(doctree),
        blocks=blocks,
        figure_path=posixpath.normpath(f"{docname}/../{figure[1]}") if figure else None,
    )


def _get_record_path(app: Sphinx, docname: str) -> Path:
    """Records are stored, because an incremental build renders only the changed pages."""
    return Path(app.doctreedir, f"{docname}.record")


def load_record(app: Sphinx, docname: str) -> PageRecord:
    return pickle.loads(_get_record_path(app, docname).read_bytes())


def load_records(app: Sphinx) -> list[PageRecord]:
    return [load_record(app, docname) for docname in sorted(app.env.found_docs)]


def render_meta_tags(record: PageRecord, site_title: str, site_url: str, page: str) -> str:
    """Render the tags that describe `record`, for the head of the page with the docname `page`.

    Open Graph requires absolute URLs. If `site_url` is empty, the image's is relative to `page`.
    There is no `og:url`, which could replace a shared link and lose the state in its fragment.
    """
    image_path = previews.get_preview_path(record.docname)
    image_url = site_url + image_path if site_url else relative_uri(f"{page}.html", image_path)
    contents = {
        "description": record.description,
        "og:type": "website",
        "og:site_name": site_title,
        "og:title": record.title,
        "og:description": record.description,
        "og:image": image_url,
        "og:image:width": str(previews.WIDTH),
        "og:image:height": str(previews.HEIGHT),
        "og:image:alt": f"{record.title}. {record.description}",
        "twitter:card": "summary_large_image",  # the card's other fields default to Open Graph's
    }
    return "".join(
        f'<meta {"property" if key.startswith("og:") else "name"}="{key}" '
        f'content="{escape(content)}">\n'
        for key, content in contents.items()
    )


def add_meta_tags(
    app: Sphinx, page: str, template: str, context: Any, doctree: nodes.document | None
) -> None:
    """Store the page's record, and add its tags. A generated page gets the front page's."""
    if doctree is None:
        record = load_record(app, app.config.root_doc)
    else:
        record = create_record(page, doctree, context["body"])
        _get_record_path(app, page).write_bytes(pickle.dumps(record))
    tags = render_meta_tags(record, app.config.html_title, get_site_url(app), page)
    context["metatags"] = context.get("metatags", "") + tags


def write_root_redirect(app: Sphinx, error: Exception | None) -> None:
    """Redirect the site's root to the front page, with its tags: crawlers do not follow it."""
    if error or app.builder.format != "html" or app.config.root_doc == "index":
        return
    record = load_record(app, app.config.root_doc)
    tags = render_meta_tags(record, app.config.html_title, get_site_url(app), "index")
    Path(app.outdir, "index.html").write_text(
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n{tags}'
        f'<meta http-equiv="refresh" content="0; url={record.docname}.html">\n'
        f"<title>{escape(record.title)}</title>\n"
    )


def write_previews(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    for record in load_records(app):
        output_path = Path(app.outdir, previews.get_preview_path(record.docname))
        output_path.parent.mkdir(parents=True, exist_ok=True)
        figure_path = Path(app.outdir, record.figure_path) if record.figure_path else None
        image = previews.draw_preview(
            app.config.html_title, record.title, record.description, figure_path
        )
        image.save(output_path, quality=88, subsampling=0)


def register_hooks(app: Sphinx) -> None:
    app.connect("html-page-context", add_meta_tags)
    app.connect("build-finished", write_root_redirect)
    app.connect("build-finished", write_previews, priority=800)  # after any figure is written
