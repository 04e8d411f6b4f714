"""Order the algorithms' pages by family, and group them under its name in the sidebar."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from bs4 import BeautifulSoup
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from book.generated import list_algorithms_by_year


@cache
def get_docnames_by_family() -> dict[str, list[str]]:
    """Return the algorithms' docnames, with families and their members in order of publication."""
    families: dict[str, list[str]] = {}
    for algorithm in list_algorithms_by_year():
        docname = f"notebooks/algorithms/{algorithm.name}"
        families.setdefault(algorithm.definition.family, []).append(docname)
    return families


def sort_docnames(docnames: Iterable[str]) -> list[str]:
    """Sort the algorithms' pages by family. Any other pages precede them, in their given order."""
    ordered = (name for family in get_docnames_by_family().values() for name in family)
    indices = {docname: index for index, docname in enumerate(ordered)}
    return sorted(docnames, key=lambda docname: indices.get(docname, -1))


def sort_toctrees(app: Sphinx, doctree: nodes.document) -> None:
    """Sort the pages that a glob in _toc.yml matches. The previous and next links follow."""
    for toctree in doctree.findall(addnodes.toctree):
        if toctree["glob"]:
            titles = {docname: title for title, docname in toctree["entries"]}
            toctree["entries"] = [(titles[name], name) for name in sort_docnames(titles)]
            toctree["includefiles"] = sort_docnames(toctree["includefiles"])
            app.env.note_reread()  # the order depends on the catalogue


def group_families(app: Sphinx, page: str, template: str, context: Any, doctree: object) -> None:
    """Wrap the theme's `generate_toctree_html`, so that each family is one labelled list."""
    generate_toctree_html = context["generate_toctree_html"]

    def generate_grouped_html(*args: Any, **kwargs: Any) -> BeautifulSoup:
        soup = generate_toctree_html(*args, **kwargs)
        items_by_url = {link["href"]: link.parent for link in soup.find_all("a")}
        for family, docnames in get_docnames_by_family().items():
            urls = map(context["pathto"], docnames)
            if items := [items_by_url[url] for url in urls if url in items_by_url]:
                group = items[0].wrap(soup.new_tag("li", attrs={"class": "family"}))
                members = soup.new_tag("ul")
                members.extend(items)
                group.extend([soup.new_tag("span", string=family), members])
        if soup.details and not soup.find(class_="current"):
            soup.details["open"] = "open"  # this page is in no part, so expand the first
        return soup

    context["generate_toctree_html"] = generate_grouped_html


def register_hooks(app: Sphinx) -> None:
    app.add_css_file("sidebar.css")
    app.add_js_file("sidebar.js", loading_method="defer")
    app.connect("doctree-read", sort_toctrees, priority=400)  # before Sphinx collects the entries
    app.connect("html-page-context", group_families, priority=600)
