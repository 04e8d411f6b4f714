"""The wheel and the results that are published with the site, and how notebooks get them."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from sphinx.application import Sphinx

from book.urls import get_repository, get_site_url

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WHEEL_NAME = f"{PROJECT['name']}-{PROJECT['version']}-py3-none-any.whl"
WHEEL_PATH = f"wheels/{WHEEL_NAME}"  # relative to the site's root
INSTALL_CODE = """\
# For other ways to install, see {site_url}book/installation.html
import importlib.util
import os

os.environ.setdefault("OPTIM_REF_RESULTS", "{site_url}results/")
if not importlib.util.find_spec("optim_ref"):
    %pip install --quiet "{requirement}\""""
INSTALL_MARKDOWN = """\
This notebook needs optim_ref, which is not on PyPI. Download `{wheel_name}` from the book's \
Installation page into this notebook's directory, and run this in a cell:

`%pip install "{requirement}"`"""
RESULTS_MARKDOWN = """

It also downloads stored results from the site. Give it the site's address, followed by `results/`:

`%env OPTIM_REF_RESULTS=http://localhost:8000/results/`"""


def build_wheel(app: Sphinx, error: Exception | None) -> None:
    """Build the wheel offline, by way of an sdist so that no stale file in build/ gets into it."""
    if error or app.builder.format != "html":
        return
    target = Path(app.outdir, WHEEL_PATH)
    target.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "build", "-qq", "--no-isolation", "-o", output_directory]
        subprocess.run([*command, ROOT], cwd=output_directory, check=True)
        Path(output_directory, WHEEL_NAME).move(target)


def copy_results(app: Sphinx, error: Exception | None) -> None:
    if not error and app.builder.format == "html":
        shutil.copytree(ROOT / "results", Path(app.outdir, "results"), dirs_exist_ok=True)


def get_requirement(site_url: str, extras: str = "") -> str:
    """Return pip's argument: the wheel's URL or, if `site_url` is empty, the downloaded file."""
    if site_url:
        return f"{PROJECT['name']}{extras} @ {site_url}{WHEEL_PATH}"
    return f"./{WHEEL_NAME}{extras}"


def substitute_placeholders(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace each `@NAME@` in book/*.md. MyST's own substitutions skip code blocks."""
    if not docname.startswith("book/"):
        return
    site_url, repository = get_site_url(app), get_repository(app)
    values = {
        "@REPOSITORY_LINK@": (
            f"<https://github.com/{repository}>" if repository else "the repository"
        ),
        "@VERSION@": PROJECT["version"],
        "@WHEEL_PATH@": WHEEL_PATH,
        "@REQUIREMENT@": get_requirement(site_url),
        "@NOTEBOOKS_REQUIREMENT@": get_requirement(site_url, "[notebooks]"),
        "@INSTALL_STEP@": (
            "Install the package from this site:"
            if site_url
            else "Download the wheel, and install it from the directory where you saved it:"
        ),
        "@BIBTEX_URL@": site_url and f"\n  url = {{{site_url}}},",
    }
    for placeholder, value in values.items():
        source[0] = source[0].replace(placeholder, value)


def add_install_cells(app: Sphinx, error: Exception | None) -> None:
    """Prepend a cell to each notebook's download, so that the pages do not depend on the URL."""
    if error:
        return
    site_url = get_site_url(app)
    requirement = get_requirement(site_url, "[notebooks]")
    for path in Path(app.outdir, "_sources").rglob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        if site_url:
            code = INSTALL_CODE.format(site_url=site_url, requirement=requirement)
            cell = nbformat.v4.new_code_cell(code, id="install")
        else:
            markdown = INSTALL_MARKDOWN.format(wheel_name=WHEEL_NAME, requirement=requirement)
            reads_results = any("study.load_" in other.source for other in notebook.cells)
            markdown += RESULTS_MARKDOWN * reads_results
            cell = nbformat.v4.new_markdown_cell(markdown, id="install")
        notebook.cells = [cell, *(other for other in notebook.cells if other.id != cell.id)]
        nbformat.write(notebook, path)
