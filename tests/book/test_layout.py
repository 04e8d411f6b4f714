"""What a reader sees of the layout, on a desktop and on a phone."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from book.mathematics import split_equations
from tests.support.browser import SITE_DIRECTORY

pytestmark = pytest.mark.slow

ADAM_PATH = "notebooks/algorithms/adam.html"
DESKTOP_WIDTH, PHONE_WIDTH = 1280, 390
WAIT_FOR_LAYOUT = """async () => {
  await document.fonts.ready;
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
}"""
# Number each element that clips its content, whether or not overflow.js knows its kind
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll("article *:not(.katex *)")]
  .filter((x) => x.clientWidth > 1 && x.scrollWidth > x.clientWidth + 1)
  .filter((x) => !x.matches("input, textarea, select") && x.checkVisibility())
  .filter((x) => getComputedStyle(x).overflowX !== "visible")
  .map((x, index) => ({
    index: (x.dataset.clipped = index),
    kind: [x.parentElement.className, x.tagName, x.className].join(" "),
    hasCueStyle: getComputedStyle(x).backgroundImage.includes("gradient"),
  }))"""


def get_boxes(locator):
    return locator.evaluate_all("(all) => all.map((x) => x.getBoundingClientRect().toJSON())")


def get_cue_sides(locator):
    """Return the sides of the element whose edge is blue over most of its visible height."""
    locator.evaluate("(x) => x.scrollIntoView({block: 'center', behavior: 'instant'})")
    image = locator.page.screenshot(clip=locator.bounding_box())
    red, _, blue = np.asarray(Image.open(io.BytesIO(image)).convert("RGB"), int).transpose(2, 0, 1)
    is_blue = (blue - red > 90).mean(axis=0) > 0.6
    return ["left"] * bool(is_blue[:4].any()) + ["right"] * bool(is_blue[-4:].any())


def test_no_page_clips_content_without_a_cue_on_a_phone(pages, open_page):
    """Every clipped element has the cue's style, and the first of each kind shows its pixels."""
    checked_kinds = set()
    for path in pages:
        page = open_page(path.relative_to(SITE_DIRECTORY).as_posix(), PHONE_WIDTH, "dark")
        page.locator(".solution > details").evaluate_all("(all) => all.map((x) => x.open = true)")
        page.evaluate(WAIT_FOR_LAYOUT)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH, path
        boxes = get_boxes(page.locator("article :is(p, img, .listing):not(.clipped-right *)"))
        assert all(box["right"] <= PHONE_WIDTH + 1 for box in boxes), path
        for element in page.evaluate(FIND_CLIPPED_ELEMENTS):
            assert element["hasCueStyle"], (path, element)
            if element["kind"] not in checked_kinds:
                checked_kinds.add(element["kind"])
                locator = page.locator(f"[data-clipped='{element['index']}']")
                assert get_cue_sides(locator) == ["right"], (path, element)
    assert checked_kinds


@pytest.mark.cross_browser
def test_table_of_algorithms_is_compact_and_its_cue_follows_scrolling(open_page):
    page = open_page("book/algorithms.html", PHONE_WIDTH)
    page.evaluate(WAIT_FOR_LAYOUT)
    assert max(box["height"] for box in get_boxes(page.locator("article tr"))) < 75
    container = page.locator(".pst-scrollable-table-container")
    for offset, expected in [(0, ["right"]), (100, ["left", "right"]), (10_000, ["left"])]:
        container.evaluate(f"(x) => x.scrollTo({offset}, 0)")
        page.evaluate(WAIT_FOR_LAYOUT)
        assert get_cue_sides(container) == expected


@pytest.mark.cross_browser
@pytest.mark.parametrize("name", ["step_size", "momentum"])
def test_formulas_break_or_shrink_to_fit_a_phone(open_page, name):
    page = open_page(f"notebooks/course/{name}.html", PHONE_WIDTH)
    page.evaluate(WAIT_FOR_LAYOUT)
    boxes = get_boxes(page.locator("section > .formula .katex-base"))
    assert boxes and all(0 <= box["left"] <= box["right"] <= PHONE_WIDTH for box in boxes)


@pytest.mark.parametrize(
    ("tex", "expected"),
    [
        (r"a = 1, \qquad b_{t} = \{2", ["a = 1, ", r" b_{t} = \{2"]),
        (r"a \leftarrow 1 \qquad b", [r"a \leftarrow 1 ", " b"]),
        (r"\left(a \qquad b\right) {c \qquad d}", None),
        (r"\begin{aligned} a \qquad b \\ c \end{aligned}", None),
    ],
)
def test_display_splits_only_outside_groups(tex, expected):
    assert split_equations(tex) == (expected or [tex])


@pytest.mark.cross_browser
def test_wrapped_listing_line_starts_beside_its_number(open_page):
    page = open_page("notebooks/algorithms/adafactor.html", 300)
    lines = page.locator("#listing-adafactor .line")
    numbers, steps = get_boxes(lines.locator(".number")), get_boxes(lines.locator(".step"))
    first, *_, last = get_boxes(page.locator("#adafactor-line-6 .katex-base"))
    assert last["top"] > first["top"] + 10
    for number, step in zip(numbers, steps, strict=True):
        assert step["top"] < number["bottom"] and step["left"] >= number["right"] - 1


@pytest.mark.cross_browser
@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_figures_fill_the_column(open_page, width):
    page = open_page(ADAM_PATH, width)
    (column,) = get_boxes(page.locator("article > section"))
    assert column["width"] >= (860 if width == DESKTOP_WIDTH else 350)
    panel_counts = set()
    for output in page.locator(".cell_output:has(.panel)").filter(visible=True).all():
        panels = get_boxes(output.locator("> :is(.panel, optim-figure, optim-surface)"))
        panel_counts.add(len(panels))
        row_length = min(len(panels), 2) if width == DESKTOP_WIDTH else 1
        assert len({panel["top"] for panel in panels[:row_length]}) == 1
        for box in panels + get_boxes(output.locator("img").filter(visible=True)):
            assert box["width"] == pytest.approx(column["width"] / row_length, abs=1)
    assert panel_counts >= {1, 2}


def test_listing_stands_beside_its_source_and_prose_is_narrower(open_page):
    page = open_page(ADAM_PATH, DESKTOP_WIDTH)
    listing, source = get_boxes(page.locator("#listing-adam > div"))
    assert listing["top"] == source["top"] and listing["right"] < source["left"]
    assert max(box["width"] for box in get_boxes(page.locator("article section > p"))) < 720


def test_images_load_without_shifting_the_page(open_page):
    page = open_page(ADAM_PATH, PHONE_WIDTH)
    page.evaluate(WAIT_FOR_LAYOUT)
    images, get_height = page.locator("article img"), "document.documentElement.scrollHeight"
    assert not images.last.evaluate("(image) => image.naturalWidth")
    height = page.evaluate(get_height)
    images.evaluate_all("(all) => Promise.all(all.map((x) => (x.loading = 'eager') && x.decode()))")
    assert page.evaluate(get_height) == pytest.approx(height, abs=images.count())  # rounding


@pytest.mark.cross_browser
def test_contents_drawer_leads_to_a_section(open_page):
    page = open_page(ADAM_PATH, DESKTOP_WIDTH)
    link = page.locator(".page-toc").get_by_text("In practice")
    expect(link).to_be_hidden()
    page.locator("button.secondary-toggle").click()
    link.click()
    expect(page.locator("#in-practice h2")).to_be_in_viewport()
    expect(link).to_be_hidden()
