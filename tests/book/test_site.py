"""The built site, in a real browser. `make book` builds it."""

import re
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from fontTools.ttLib import TTFont
from PIL import Image, ImageStat
from playwright.sync_api import expect

import optim_ref
from book.distribution import WHEEL_NAME
from book.mathematics import render_tex
from book.urls import get_repository
from optim_ref.catalogue import papers
from optim_ref.printers.formats import FORMATS
from optim_ref.printers.listing import build_algorithm_listings
from optim_ref.printers.notation import TEX
from tests.support.browser import SITE_DIRECTORY
from tests.support.settings import get_large_configuration
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


def test_pages_have_valid_links_alt_text_and_no_raw_tex(pages):
    soups = {path: BeautifulSoup(path.read_text(), "html.parser") for path in pages}
    ids = {path: [tag["id"] for tag in soup.select("[id]")] for path, soup in soups.items()}
    for path in pages:  # the frameworks' listings are loaded from a separate file
        if (tabs_path := path.with_suffix(".dialects.txt")).exists():
            ids[path] += re.findall(r' id="([^"]+)"', tabs_path.read_text())
    for path, soup in soups.items():
        assert len(ids[path]) == len(set(ids[path])), f"{path} has duplicate ids"
        for tag in soup.select("[href]:not([rel=canonical]), [src]"):
            link = urlsplit(tag.get("href") or tag.get("src") or "")
            if link.scheme:
                assert tag.name == "a", f"{path} loads {link.geturl()}"
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            assert target.exists(), f"{path} links to {link.geturl()}"
            if link.fragment and not (target.stem == "gallery" and "=" in link.fragment):
                assert link.fragment in ids[target], f"{path}: {link.geturl()}"
        assert all(image.get("alt") for image in soup.select("article img")), path
        for code in soup.select("pre, code, annotation"):
            code.decompose()
        assert not re.findall(r"\$|\\[a-z(]", soup.article.get_text()), f"{path} shows raw TeX"


@pytest.mark.cross_browser
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_listing_and_figure_have_sufficient_contrast(open_page, scheme, tmp_path):
    page = open_page("notebooks/algorithms/adadelta.html", 390, scheme)
    assert page.evaluate("document.fonts.ready.then(() => document.fonts.check('1em KaTeX_Main'))")
    for selector in (".listing", "img.panel"):
        page.locator(selector).first.screenshot(path=tmp_path / "element.png")
        statistics = ImageStat.Stat(Image.open(tmp_path / "element.png").convert("L"))
        background, (darkest, lightest) = statistics.median[0], statistics.extrema[0]
        if scheme == "dark":
            assert background < 40 and lightest > 180
        else:
            assert background > 240 and darkest < 70


def test_install_commands_fit_mobile_viewport(open_page):
    blocks = open_page("book/installation.html", 390).locator("article pre")
    overflows = blocks.evaluate_all("blocks => blocks.map(x => x.scrollWidth - x.clientWidth)")
    assert overflows and not any(overflows)


def click_and_read_clipboard(button):
    """Read the clipboard once the asynchronous write that `button` starts has finished."""
    button.page.evaluate("""() => {
        navigator.clipboard.writeText = (text) =>
            (window.pendingWrite = Clipboard.prototype.writeText.call(navigator.clipboard, text));
    }""")
    button.click()
    return button.page.evaluate("pendingWrite.then(() => navigator.clipboard.readText())")


@pytest.mark.cross_browser
def test_cite_control_copies_each_format(open_page):
    page, adam = open_page("notebooks/algorithms/adam.html"), optim_ref.get("adam")
    control = page.locator("#listing-adam .cite").first
    control.get_by_text("Cite", exact=True).click()
    expected = {
        output_format.title: adam.pseudocode(name) for name, output_format in FORMATS.items()
    }
    for title, text in (expected | {"BibTeX": adam.bibtex()}).items():
        assert click_and_read_clipboard(control.get_by_label(f"Copy as {title}")) == text


def test_cite_control_selects_the_text_if_the_clipboard_is_denied(open_page):
    page = open_page("notebooks/algorithms/adam.html")
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()) }")
    control = page.locator("#listing-adam .cite").first
    control.get_by_text("Cite", exact=True).click()
    control.get_by_label("Copy as BibTeX").click()
    control.get_by_text("Selected: copy it").wait_for()
    selection = page.evaluate("getSelection().toString()")
    assert selection.strip() == optim_ref.get("adam").bibtex().strip()


def test_commands_are_copied_without_a_prompt(open_page):
    block = open_page("book/citing.html").locator("article .highlight").first
    block.hover()
    block.page.evaluate("navigator.clipboard.writeText('')")
    block.locator("button.copybtn").click()
    commands = block.page.evaluate("navigator.clipboard.readText()").splitlines()
    assert commands and all(command.startswith("optim-ref cite ") for command in commands)


def test_bibliography_prints_an_arxiv_id_once(open_page):
    assert open_page("book/citing.html").inner_text("body").count("1212.5701") == 1


def test_every_listing_links_to_its_exports(pages):
    for path in [*pages, *SITE_DIRECTORY.rglob("*.dialects.txt")]:
        for listing in BeautifulSoup(path.read_text(), "html.parser").select("div.algorithm"):
            links = listing.select(".exports a[download]")
            assert len(links) == (1 if "lbfgs" in listing["id"] else 2), listing["id"]
            assert all((path.parent / link["href"]).is_file() for link in links)


def test_export_is_fetched_only_when_downloaded(open_page):
    page = open_page("notebooks/algorithms/amsgrad.html#listing-torch-adam-amsgrad-true")
    assert not page.evaluate("performance.getEntries().some((x) => x.name.includes('/exports/'))")
    for label, title, target, algorithm in [
        ("amsgrad", "optax", "optax", optim_ref.get("amsgrad")),
        ("torch-adam-amsgrad-true", "PyTorch", "torch", optim_ref.get("torch.Adam", amsgrad=True)),
    ]:
        with page.expect_download() as download:
            page.locator(f"#listing-{label} .exports").get_by_text(title).click()
        assert download.value.suggested_filename == f"{label.replace('-', '_')}_{target}.py"
        assert download.value.path().read_text() == algorithm.export_source(target)


def test_listing_and_line_anchors_are_stable(open_page, pages):
    for name in papers():
        html = (SITE_DIRECTORY / f"notebooks/algorithms/{name}.html").read_text()
        label = name.replace("_", "-")
        assert f'id="listing-{label}"' in html and f'id="{label}-line-1"' in html
    page = open_page("notebooks/algorithms/muon.html#muon-vectors-line-4")
    assert "▷ Adam" in page.locator(":target").inner_text()


def test_katex_renders_every_listing_and_rejects_invalid_tex(pages):
    for name in optim_ref.names():
        for listing in build_algorithm_listings(get_large_configuration(name), TEX):
            assert all("katex" in render_tex(line.math) for line in listing.lines)
    with pytest.raises(ValueError, match="Undefined control sequence"):
        render_tex(r"\frak{x} + \nosuch")


@pytest.mark.cross_browser
def test_url_fragment_opens_dialect_tab(open_page):
    page = open_page("notebooks/algorithms/adam.html#keras-adam-line-8")
    expect(page.locator(":target")).to_be_in_viewport()
    page.locator("#listing-keras-adam .cite > summary").click()
    button = page.locator("#listing-keras-adam").get_by_label("Copy as Typst")
    copied = click_and_read_clipboard(button)
    assert copied == optim_ref.get("keras.Adam").pseudocode("typst")


@pytest.mark.parametrize("failure", ["connection", "status"])
def test_dialect_tabs_load_after_a_failed_request(open_page, failure):
    def fail_request(route):
        if failure == "connection":
            route.abort()
        else:
            route.fulfill(status=503, body="<h1>Service Unavailable</h1>")

    page = open_page("notebooks/algorithms/adam.html")
    page.route("**/*.dialects.txt", fail_request, times=1)
    dialects = page.locator("details.dialects")
    dialects.get_by_text("What the frameworks run").click()
    expect(dialects.get_by_role("status")).to_contain_text("The listings did not load")
    assert "Service Unavailable" not in page.inner_text("article")
    open_page.errors.clear()
    dialects.get_by_role("button", name="Try again").click()
    expect(dialects.locator(".listing").first).to_be_visible()
    expect(dialects.locator("summary").first).to_be_focused()


def test_font_subset_contains_every_used_icon(open_page):
    page = open_page("notebooks/algorithms/adam.html")
    get_contents = "(icons) => icons.map((icon) => getComputedStyle(icon, '::before').content)"
    contents = page.locator("[class*=fa-]").evaluate_all(get_contents)
    glyphs = TTFont(next(SITE_DIRECTORY.rglob("fa-solid-900.otf"))).getBestCmap()
    assert len(contents) > 10 and all(ord(content[1]) in glyphs for content in contents)
    assert len(glyphs) < 50


def test_notebooks_are_downloadable_and_launch_buttons_require_repository(pages):
    has_repository = bool(get_repository(SimpleNamespace(srcdir=ROOT)))
    for path in (path for path in pages if "notebooks" in path.parts):
        header_html = path.read_text().partition("<article")[0]
        soup = BeautifulSoup(header_html, "html.parser")
        notebook_path = "_sources" / path.relative_to(SITE_DIRECTORY).with_suffix(".ipynb")
        assert soup.select_one(f"a[href$='{notebook_path.as_posix()}']")
        assert bool(soup.select(".article-header-buttons a[href^=http]")) == has_repository
        assert WHEEL_NAME in nbformat.read(SITE_DIRECTORY / notebook_path, 4).cells[0].source
