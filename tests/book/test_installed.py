"""The site's wheel installs with the documented commands, and works outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from types import SimpleNamespace

import nbformat
import pytest
from bs4 import BeautifulSoup

from book import distribution
from book.urls import get_site_url
from tests.support.browser import SITE_DIRECTORY
from tests.support.http_server import serve_directory
from tests.support.tools import ROOT

SMOKE_TEST_CODE = """
import os
import optim_ref
from optim_ref.experiments import showpieces
from optim_ref.live.bundle import bundle_script
assert optim_ref.__file__.startswith(os.environ["PYTHONPATH"])
assert "customElements" in bundle_script()
assert "@inproceedings" in optim_ref.get("adam").bibtex()
assert optim_ref.get("sgd").sweep("x^2", steps=500).loss < 1e-6
showpieces.load(showpieces.NAMES[0])
"""


@pytest.fixture
def wheel(pages):
    """The file that the installation page links to."""
    page = BeautifulSoup((SITE_DIRECTORY / "book/installation.html").read_text(), "html.parser")
    return SITE_DIRECTORY / "book" / page.select_one("article a[download]")["href"]


@pytest.fixture
def site_url(pages):
    with serve_directory(SITE_DIRECTORY.parent) as base_url:
        yield f"{base_url}{SITE_DIRECTORY.name}/"


@pytest.fixture
def make_app(tmp_path, monkeypatch):
    """Build a stub of the Sphinx application from the settings that determine the site's URL."""

    def make_app(base_url="", repository_url="", github_repository=""):
        monkeypatch.setenv("GITHUB_REPOSITORY", github_repository)
        (tmp_path / "_config.yml").write_text(f'repository: {{url: "{repository_url}"}}')
        config = SimpleNamespace(html_baseurl=base_url)
        return SimpleNamespace(srcdir=tmp_path, outdir=tmp_path, config=config)

    return make_app


def get_instructions(app):
    """Return the installation page's Markdown, and the first cell of a downloaded notebook."""
    source = [(ROOT / "book/installation.md").read_text()]
    distribution.substitute_placeholders(app, "book/installation", source)
    path = app.outdir / "_sources/page.ipynb"
    path.parent.mkdir()
    nbformat.write(nbformat.v4.new_notebook(), path)
    distribution.add_install_cells(app, None)
    return source[0], nbformat.read(path, 4).cells[0]


def install_package(requirement, target, cwd=None):
    options = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", "--target", target]
    command = [sys.executable, "-m", "pip", "install", *options, requirement]
    subprocess.run(command, cwd=cwd, check=True)
    (package,) = distributions(path=[str(target)])
    return package


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ""),
        ({"repository_url": "https://github.com/Ada/Book.git"}, "https://ada.github.io/Book/"),
        ({"repository_url": "https://github.com/Ada/ada.github.io"}, "https://ada.github.io/"),
        ({"github_repository": "fork/book"}, "https://fork.github.io/book/"),
        (
            {"repository_url": "https://github.com/ada/book", "github_repository": "fork/book"},
            "https://ada.github.io/book/",
        ),
        (
            {"base_url": "https://example.org/book", "github_repository": "fork/book"},
            "https://example.org/book/",
        ),
    ],
)
def test_site_url_follows_configuration(make_app, settings, expected):
    assert get_site_url(make_app(**settings)) == expected


@pytest.mark.parametrize("base_url", ["", "https://example.org/"])
def test_book_bibtex_has_site_url_if_known(make_app, base_url):
    source = [(ROOT / "book/citing.md").read_text()]
    distribution.substitute_placeholders(make_app(base_url), "book/citing", source)
    assert re.findall(r"(?m)^  url = \{(.*)\},$", source[0]) == ([base_url] if base_url else [])
    assert not re.search(r"@[A-Z_]+@", source[0])


@pytest.mark.parametrize("repository_url", ["", "https://github.com/ada/book"])
def test_installation_page_has_repository_url_if_known(make_app, repository_url):
    page, _ = get_instructions(make_app(repository_url=repository_url))
    assert "".join(re.findall(r"clone of <(.*?)>", page)) == repository_url
    assert not re.search(r"@[A-Z_]+@", page)


@pytest.mark.slow
@pytest.mark.parametrize("is_url_known", [True, False])
def test_every_install_command_installs_the_wheel(
    make_app, site_url, wheel, tmp_path, is_url_known
):
    page, cell = get_instructions(make_app(site_url if is_url_known else ""))
    assert cell.cell_type == ("code" if is_url_known else "markdown")
    pattern = r'pip install [^"\n]*"(.*)"'
    library, notebooks = re.findall(pattern, page)
    assert re.findall(pattern, cell.source) == [notebooks] and "[notebooks]" in notebooks
    for index, requirement in enumerate([library, notebooks]):
        directory = tmp_path if is_url_known else wheel.parent
        package = install_package(requirement, tmp_path / str(index), directory)
        assert package.name == "optim_ref"
        assert "notebooks" in package.metadata.get_all("Provides-Extra")


def test_wheel_contains_exactly_the_package_files(wheel):
    sources = (path for path in ROOT.glob("optim_ref/**/*.*") if "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {path.relative_to(ROOT).as_posix() for path in sources}


@pytest.mark.slow
def test_installed_wheel_works_and_requires_no_build_tool(wheel, tmp_path):
    target = tmp_path / "site-packages"
    package = install_package(wheel, target)
    assert not re.findall("jupyter|sphinx|nbval|pytest", " ".join(package.requires))

    notebook = nbformat.read(ROOT / "notebooks/algorithms/adadelta.ipynb", 4)
    first_cell = next(cell.source for cell in notebook.cells if cell.cell_type == "code")
    (cli_arguments,) = re.findall(
        r"(?m)^optim-ref (.*)", (ROOT / "book/installation.md").read_text()
    )
    environment = os.environ | {"PYTHONPATH": str(target), "OPTIM_REF_LIVE": "1"}
    for command in (
        [sys.executable, "-c", SMOKE_TEST_CODE + first_cell],
        [target / "bin/optim-ref", *shlex.split(cli_arguments)],
    ):
        assert subprocess.check_output(command, cwd=tmp_path, env=environment)
