"""Add download links for each listing's exported torch and optax modules."""

import html
import json
import re
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

import optim_ref
from optim_ref.compiler.passes import UnsupportedRuleError
from optim_ref.definition import Algorithm

EXPORT_DIRECTORY = "exports"  # relative to the site's root
TARGET_TITLES = {"torch": "PyTorch", "optax": "optax"}
# A listing of the catalogue, up to the end of its controls. A page's own rule has no `data-call`
_LISTING = re.compile(r'(?s)data-call="(?P<call>[^"]+)".*?(?=</div>\n<div class="rule">)')


def write_exports(algorithm: Algorithm, site_directory: Path, root_url: str) -> str:
    """Write the algorithm's modules, and return the paragraph that links to them."""
    links, refusals = [], []
    for target, title in TARGET_TITLES.items():
        path = f"{EXPORT_DIRECTORY}/{algorithm.label.replace('-', '_')}_{target}.py"
        try:
            source = algorithm.export_source(target)
        except UnsupportedRuleError as error:
            refusals.append(f'<span class="refusal">{html.escape(str(error))}.</span>')
            continue
        (site_directory / EXPORT_DIRECTORY).mkdir(exist_ok=True)
        (site_directory / path).write_text(source, "utf-8")
        links.append(f'<a download href="{root_url}{path}">{title}</a>')
    return f'<p class="exports">Download as one file: {" ".join(links + refusals)}</p>\n'


def add_export_links(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    if app.builder.format != "html":
        return

    def add_links(match: re.Match[str]) -> str:
        call = json.loads(html.unescape(match["call"]))
        algorithm = optim_ref.get(call["name"], **call["options"])
        return match[0] + write_exports(algorithm, Path(app.outdir), "../" * docname.count("/"))

    for node in list(doctree.findall(nodes.raw)):
        node[:] = [nodes.Text(_LISTING.sub(add_links, node.astext()))]
