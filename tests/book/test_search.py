"""The site's search, in a real browser."""

import io
import re

import pytest
from PIL import Image, ImageChops
from playwright.sync_api import expect

import optim_ref
from optim_ref.catalogue import papers
from tests.support.browser import SITE_DIRECTORY
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

SEARCH_SCRIPT = """async (queries) => {
  const { searchSite } = await import("./_static/search/engine.js");
  const responses = [];
  for (const query of queries) responses.push(await searchSite(query));
  return responses.map(({ results }) => results.slice(0, 5).map(({ url, excerpt }) => (
    { url, excerpt: excerpt.map((word) => word.text).join(" ") }
  )));
}"""
EXPECTED_PAGES = {
    "keras": "frameworks/porting",
    "tensorflow": "frameworks/porting",
    "jax": "frameworks/porting",
    "lbfgs": "algorithms/lbfgs",
    "keras.Adam": "algorithms/adam",
    "tf.keras.optimizers.Adam": "algorithms/adam",
    "torch.optim.AdamW": "algorithms/adamw",
    "adam epsilon": "frameworks/adam_epsilon",
    "warmup": "course/schedules",
    "warm up": "course/schedules",
    "loss becomes NaN": "course/diverged",
    "why is my loss exploding?": "course/diverged",
    "filter normalization": "landscapes/normalisation",
    "L2 regularisation": "course/weight_decay",
    "loshchilov hutter": "algorithms/adamw",
    "compute_worst_case": "docs/bounds",
    "run_benchmark": "docs/benchmarking",
    "with_options": "book/api",
}


def run_queries(open_page, queries):
    """Return the five best results of each query, as dictionaries of `url` and `excerpt`."""
    results = open_page("search.html").evaluate(SEARCH_SCRIPT, list(queries))
    return dict(zip(queries, results, strict=True))


def find_first_pages(open_page, queries):
    """Return each query's first result, as its directory and page name."""
    return {
        query: re.search(r"(\w+/\w+)\.html", results[0]["url"])[1]
        for query, results in run_queries(open_page, queries).items()
    }


def get_links(page):
    return page.locator(".search-results li a")


def get_status(page):
    return page.locator(".bd-search-container").get_by_role("status")


def open_dialog(page, query):
    page.keyboard.press("Control+k")
    page.keyboard.type(query)


def test_names_spellings_and_symptoms_rank_their_page_first(open_page):
    assert find_first_pages(open_page, EXPECTED_PAGES) == EXPECTED_PAGES


def test_every_algorithm_name_title_and_dialect_ranks_its_page_first(open_page):
    expected = {}
    for name in optim_ref.names():
        definition = optim_ref.get(name).definition
        page_name = name if name in papers() else definition.parents[0]
        expected |= dict.fromkeys([name, definition.title], f"algorithms/{page_name}")
    expected["caffe2.Storm"] = "frameworks/storm_in_caffe2"  # this dialect has its own page
    assert find_first_pages(open_page, expected) == expected


def test_excerpts_are_sentences_without_tex_code_or_navigation(open_page):
    queries = ["condition number", "bias correction", "plot", "figures", "show the code", "import"]
    results = run_queries(open_page, queries)
    excerpts = [result["excerpt"] for query in queries for result in results[query]]
    assert len(excerpts) >= 4 * len(queries)
    for excerpt in excerpts:
        assert not re.search(r"\\[a-z]|[_^]\{|ax\.\w+\(|Show the code|Hide the code|#", excerpt)
    for result in results["bias correction"]:
        assert re.fullmatch(r"[^a-z].*[.:…]", result["excerpt"])


def test_glossary_excerpt_is_the_definition(open_page):
    results = run_queries(open_page, ["warm-up"])["warm-up"]
    (excerpt,) = (x["excerpt"] for x in results if x["url"].endswith("glossary.html#term-warm-up"))
    assert "learning rate" in excerpt


@pytest.mark.cross_browser
def test_query_link_shows_results_and_follows_typing(open_page):
    page = open_page("search.html?q=keras")
    expect(get_links(page).first).to_contain_text("Porting an optimizer")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("warmup")
    expect(get_links(page).first).to_contain_text("Learning rate schedules › Warm-up")
    expect(get_links(page).first.locator("mark").first).to_have_text(re.compile("warm-up", re.I))
    assert page.url.endswith("/search.html?q=warmup")
    page.keyboard.press("Enter")
    expect(get_links(page).first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(":target > :is(h2, h3)").first).to_contain_text("Warm-up")
    expect(page.locator(":target")).to_be_in_viewport()


@pytest.mark.cross_browser
def test_dialog_works_by_keyboard(open_page):
    page = open_page("book/installation.html")
    open_dialog(page, "muon")
    expect(get_links(page).first).to_have_attribute("href", re.compile(r"/muon\.html$"))
    for key, index in [("ArrowDown", 0), ("ArrowDown", 1), ("ArrowUp", 0)]:
        page.keyboard.press(key)
        expect(get_links(page).nth(index)).to_be_focused()
    page.keyboard.press("Backspace")
    expect(page.get_by_role("searchbox")).to_have_value("muo")
    page.keyboard.press("Escape")
    expect(page.locator("#pst-search-dialog")).to_be_hidden()


def test_enter_in_dialog_opens_the_dialect_tab(open_page):
    page = open_page("book/installation.html")
    open_dialog(page, "keras.Adam")
    page.keyboard.press("Enter")
    expect(page.locator("#listing-keras-adam")).to_be_in_viewport()


def test_result_on_current_page_closes_dialog_on_a_phone(open_page):
    page = open_page("book/glossary.html", 390, "dark")
    page.locator(".search-button__button:visible").click()
    page.keyboard.type("weight decay definition")
    page.locator(".search-results a[href*='glossary.html#']").click()
    expect(page.locator("#pst-search-dialog")).to_be_hidden()
    expect(page.locator(":target")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("query", "status", "first_title"),
    [
        ("nestrov", "Showing results for “nesterov”", "Nesterov momentum"),
        ("muon qqzzxx", "No page has every word", "Muon"),
        ("qqzzxx", "No page matches “qqzzxx”", "All the algorithms"),
        ("<qqzzxx>", "No page matches “<qqzzxx>”", "All the algorithms"),
        ("???", "No page matches “???”", "All the algorithms"),
    ],
)
def test_query_without_full_match_offers_pages(query, status, first_title, open_page):
    page = open_page(f"search.html?q={query}")
    expect(get_status(page)).to_contain_text(status)
    expect(get_links(page).first.locator(".search-title")).to_have_text(first_title)


@pytest.mark.parametrize(
    "pattern",
    ["pagefind.js*", "vocabulary.json", "*.pf_meta", "wasm.*", "index/*", "fragment/*"],
)
def test_failed_download_is_reported_and_can_be_retried(pattern, open_page):
    page, url_pattern = open_page("search.html"), f"**/pagefind/{pattern}"
    page.context.route(url_pattern, lambda route: route.abort())
    try:
        page.get_by_role("searchbox").fill("muon")
        expect(get_status(page)).to_contain_text("could not be downloaded")
    finally:
        page.context.unroute(url_pattern)
    page.get_by_role("button", name="Try again").click()
    expect(get_links(page).first.locator(".search-title")).to_have_text("Muon")
    open_page.errors.clear()  # Pagefind leaves the rejection of a failed download unhandled


@pytest.mark.parametrize("path", ["search.html", "book/installation.html"])
def test_icon_does_not_cover_typed_text(path, open_page):
    page = open_page(path)
    if path != "search.html":
        page.keyboard.press("Control+k")
    icon = page.locator("form.bd-search:visible .fa-magnifying-glass")
    screenshots = []
    for text in ("WWWW", "    "):
        page.get_by_role("searchbox").fill(text)
        screenshots.append(Image.open(io.BytesIO(icon.screenshot())).convert("RGB"))
    assert ImageChops.difference(*screenshots).getbbox() is None


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (390, "dark")])
def test_results_pass_axe_and_fit_the_viewport(width, scheme, open_page):
    page = open_page("book/installation.html", width, scheme)
    open_dialog(page, "keras optimizers")
    expect(get_links(page).locator("mark").first).to_be_visible()
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    violations = page.evaluate("axe.run('#pst-search-dialog')")["violations"]
    assert not [(x["id"], x["nodes"][0]["html"]) for x in violations]
    expect(page.locator(".search-results")).to_be_in_viewport(ratio=1)
    assert page.locator(".search-results").evaluate("(x) => x.scrollWidth <= x.clientWidth")


def test_page_loads_no_search_index_before_a_query(open_page):
    page = open_page("book/installation.html")
    urls = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert not [url for url in urls if re.search("pagefind|searchtools|language_data", url)]
    assert not (SITE_DIRECTORY / "searchindex.js").exists()
