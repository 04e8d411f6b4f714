"""Print the built site as one PDF, with static figures: `python -m book.pdf`."""

import posixpath
import shutil
from collections.abc import Collection
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml
from bs4 import BeautifulSoup
from playwright.sync_api import Page, sync_playwright
from pypdf import PdfReader

from book.sidebar import sort_docnames
from optim_ref.archive import open_atomic

ROOT = Path(__file__).resolve().parent.parent
SITE_DIRECTORY = ROOT / "_build" / "html"
SCREEN_ONLY_PAGES = {"book/playground"}
# Interactive controls, hidden plotting code, and navigation links
EXCLUDED_SELECTOR = (
    ".cite, .exports, .dialects, .headerlink, .toctree-wrapper, .tag_hide-input details, summary, "
    "script"
)
FOOTER_TEMPLATE = '<p style="width:100%; text-align:center; font-size:9px" class="pageNumber"></p>'
SET_PAGE_NUMBERS_SCRIPT = """(pageNumbers) => {
  for (const link of document.querySelectorAll(".contents-list a")) {
    link.dataset.page = pageNumbers[link.hash.slice(1)];
  }
}"""


def read_table_of_contents() -> dict[str, list[str]]:
    """Return the docnames of each part of _toc.yml by its caption, in print order."""

    def list_docnames(chapter: dict[str, str]) -> list[str]:
        paths = [ROOT / chapter["file"]] if "file" in chapter else ROOT.glob(chapter["glob"])
        docnames = (path.relative_to(ROOT).with_suffix("").as_posix() for path in sorted(paths))
        return [docname for docname in sort_docnames(docnames) if docname not in SCREEN_ONLY_PAGES]

    first_part, *other_parts = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
    parts = [*other_parts, first_part | {"caption": "Index and bibliography"}]
    return {
        part["caption"]: [name for chapter in part["chapters"] for name in list_docnames(chapter)]
        for part in parts
    }


def parse_page(docname: str) -> Any:
    return BeautifulSoup((SITE_DIRECTORY / f"{docname}.html").read_text(), "html.parser")


def extract_article(docname: str, printed_docnames: Collection[str]) -> Any:
    """Return the page's content, with ids, links and images rewritten for the single document."""
    article = parse_page(docname).select_one("article.bd-article")

    def resolve_path(path: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(docname), path))

    for element in article.select(EXCLUDED_SELECTOR):
        element.extract()
    for element in article.select("details"):
        element.unwrap()
    for element in article.select("[id]"):
        element["id"] = f"{docname}:{element['id']}"
    for image in article.select("img"):
        image.attrs |= {"src": resolve_path(image["src"]), "loading": "eager"}
    for link in article.select("a[href]"):
        url = urlsplit(link["href"])
        if url.scheme:
            continue
        target = resolve_path(url.path).removesuffix(".html") if url.path else docname
        if target in printed_docnames:
            anchor = "" if "=" in url.fragment else url.fragment  # a gallery view is no element
            link["href"] = f"#{target}:{anchor}"
        else:
            del link["href"]
    article["id"] = f"{docname}:"
    return article


def build_document() -> str:
    """Return one HTML document with a cover, the table of contents and every printed page."""
    index_page, docnames_by_part = parse_page("book/index"), read_table_of_contents()
    docnames = [docname for part in docnames_by_part.values() for docname in part]
    articles = {docname: extract_article(docname, docnames) for docname in docnames}

    def format_link(docname: str) -> str:
        return f'<a href="#{docname}:">{escape(articles[docname].h1.get_text())}</a>'

    contents = "".join(
        f"<div><p><b>{escape(caption)}</b></p>{''.join(map(format_link, part))}</div>"
        for caption, part in docnames_by_part.items()
    )
    stylesheets = "".join(map(str, index_page.select("link[rel=stylesheet]"))).replace('"../', '"')
    title = escape(index_page.h1.get_text().removesuffix("#"))
    cover = f"<h1>{title}</h1>{index_page.select_one('article p')}"
    cover += f'<nav class="contents-list">{contents}</nav>'
    return (
        f'<!doctype html><html lang="en" data-theme="light"><meta charset="utf-8">{stylesheets}'
        f'<title>{title}</title><body class="printed-book bd-content">'
        f'<article class="bd-article">{cover}</article>{"".join(map(str, articles.values()))}'
    )


def render_pdf(page: Page) -> bytes:
    return page.pdf(
        format="A4",
        scale=0.8,
        margin={"top": "18mm", "bottom": "18mm", "left": "20mm", "right": "20mm"},
        print_background=True,
        display_header_footer=True,
        header_template="<p></p>",
        footer_template=FOOTER_TEMPLATE,
        outline=True,
        tagged=True,
    )


def add_page_numbers(page: Page) -> None:
    """Add page numbers to the table of contents, from the link destinations of a draft PDF."""
    draft = PdfReader(BytesIO(render_pdf(page)))
    page_numbers = {
        unquote(name.removeprefix("/")): (draft.get_destination_page_number(destination) or 0) + 1
        for name, destination in draft.named_destinations.items()
    }
    page.evaluate(SET_PAGE_NUMBERS_SCRIPT, page_numbers)


def write_pdf(output_path: Path) -> None:
    html_path = SITE_DIRECTORY / "print.html"
    html_path.write_text(build_document())
    candidates = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    executable_path = next(filter(None, candidates), None)
    try:
        with sync_playwright() as playwright, open_atomic(output_path) as file:
            page = playwright.chromium.launch(executable_path=executable_path).new_page()
            page.goto(html_path.as_uri(), timeout=0)
            page.emulate_media(media="screen")  # the theme's print style assumes a single article
            page.evaluate("document.fonts.ready")
            add_page_numbers(page)
            file.write(render_pdf(page))
    finally:
        html_path.unlink()


if __name__ == "__main__":
    write_pdf(ROOT / "_build" / "book.pdf")
    print("wrote _build/book.pdf")
