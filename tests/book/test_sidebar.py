"""The order of the algorithms' pages, and their groups in the sidebar."""

import re

import pytest
from playwright.sync_api import expect

import optim_ref
from book import pdf
from optim_ref.catalogue import papers
from tests.support.browser import SITE_DIRECTORY
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

READ_FAMILIES_SCRIPT = r"""(groups) => groups.map((group) => [
  group.firstElementChild.textContent,
  [...group.querySelectorAll("a")].map((link) => link.pathname.match(/(\w+)\.html/)[1]),
])"""


def open_sidebar(open_page, path, width, scheme="light"):
    page = open_page(path, width, scheme)
    if width < 960:
        page.locator(".primary-toggle:visible").click()
    return page


def test_sidebar_next_links_and_pdf_list_algorithms_by_family(open_page):
    page = open_page("notebooks/algorithms/sgd.html")
    families = page.locator(".bd-links .family").evaluate_all(READ_FAMILIES_SCRIPT)
    assert len(families) == len(dict(families))
    for family, members in families:
        assert {optim_ref.get(name).definition.family for name in members} == {family}
    names = [name for _, members in families for name in members]
    assert sorted(names) == sorted(papers()) and names[0] == "sgd"

    def read_next_name(name):
        html = (SITE_DIRECTORY / f"notebooks/algorithms/{name}.html").read_text()
        return re.search(r'class="right-next"\s+href="(\w+)\.html"', html)[1]

    assert list(map(read_next_name, names[:-1])) == names[1:]
    printed_docnames = pdf.read_table_of_contents()["Algorithms"]
    assert printed_docnames == [f"notebooks/algorithms/{name}" for name in names]


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (390, "dark")])
def test_sidebar_is_short_accessible_and_shows_current_page(width, scheme, open_page):
    open_page("search.html", width, scheme)  # the theme stores this page's scroll position
    page = open_sidebar(open_page, "notebooks/algorithms/prodigy.html", width, scheme)
    navigation = page.locator("nav.bd-links")
    expect(navigation.get_by_role("link", name="Prodigy")).to_be_in_viewport()
    assert navigation.bounding_box()["height"] < 2 * page.viewport_size["height"]
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    violations = page.evaluate("axe.run('nav.bd-links')")["violations"]
    assert not [(x["id"], x["nodes"][0]["html"]) for x in violations]


def test_every_part_is_on_a_phone_screen_and_expands_by_keyboard(open_page):
    page = open_sidebar(open_page, "search.html", 390, "dark")
    navigation = page.locator("nav.bd-links")
    expect(navigation.get_by_role("link", name="Playground")).to_be_in_viewport()
    expect(navigation.locator("summary").last).to_be_in_viewport()
    expect(navigation.get_by_role("link", name="SGD", exact=True)).to_be_hidden()
    navigation.locator("summary", has_text="Algorithms").press("Enter")
    expect(navigation.get_by_role("link", name="SGD", exact=True)).to_be_in_viewport()
