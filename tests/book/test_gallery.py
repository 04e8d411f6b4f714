"""The landscape gallery in a real browser: what it draws, against the stored arrays."""

import json
import re
from functools import cache
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

import matplotlib
import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.colors import LogNorm, Normalize, to_rgb
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from optim_ref.experiments import showpieces, study
from optim_ref.landscapes.surface import load_surface
from optim_ref.plot_style import STYLE, colour
from tests.support.browser import SITE_DIRECTORY, TIMEOUT_MS
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

GALLERY_PATH = "book/gallery.html"
ENTRY_DIRECTORY = SITE_DIRECTORY / "_static" / "gallery" / "entries"
COLORMAP = matplotlib.colormaps[STYLE["image.cmap"]]
load_run = cache(study.load_run)


def wait_until_drawn(page):
    page.wait_for_selector("landscape-gallery[data-ready]")
    return page


def open_gallery(open_page, fields="", *args, **page_options):
    fragment = f"#{fields}&format=1" if fields else ""
    return wait_until_drawn(open_page(GALLERY_PATH + fragment, *args, **page_options))


def get_panel(page, index):
    return page.locator(".gallery-panel").nth(index)


def get_selected_ids(page):
    return page.locator(".gallery-panel select").evaluate_all("all => all.map(x => x.value)")


def read_pixels(element):
    element.evaluate("element => element.scrollIntoView({ block: 'center', behavior: 'instant' })")
    return np.array(Image.open(BytesIO(element.screenshot())).convert("RGB"), int)


def find_coloured_pixels(pixels):
    """Return a mask of the pixels that are not grey, without the thin strokes of text."""
    return ndimage.binary_opening(np.ptp(pixels, axis=2) > 35, iterations=2)


def get_centre(element):
    box = element.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def read_readout(panel):
    """Return the loss and the coordinates that the panel's readout shows."""
    text = panel.locator(".readout").inner_text().replace("−", "-")
    return list(map(float, re.match(r"Loss (\S+) at \((\S+), (\S+)\)", text).groups()))


class DrawnPlane:
    """A panel's screenshot, in which the coloured rectangle locates the plane's coordinates."""

    def __init__(self, panel, surface):
        viewport = panel.locator(".viewport")
        self.pixels, self.surface, box = read_pixels(viewport), surface, viewport.bounding_box()
        rows, columns = find_coloured_pixels(self.pixels).nonzero()
        self.origin = np.array([columns.min(), rows.max() + 1])
        self.size = np.array([columns.max() + 1, rows.min()]) - self.origin
        self.pixels_per_unit = self.size / [np.ptp(surface.x), np.ptp(surface.y)]
        self.page_offset = np.array([box["x"], box["y"]])

    def to_pixel(self, x, y):
        return self.origin + self.pixels_per_unit * [x - self.surface.x[0], y - self.surface.y[0]]


@pytest.mark.cross_browser
@pytest.mark.cross_browser
@pytest.mark.parametrize(
    ("width", "scheme", "plane", "scale"),
    [(1280, "light", "principal", "log"), (390, "dark", "random", "linear")],
)
def test_colours_and_readouts_match_the_stored_losses(open_page, width, scheme, plane, scale):
    fields = f"left=images/adagrad&right=images/soap&plane={plane}&scale={scale}"
    page = open_gallery(open_page, fields, width, scheme)
    surfaces = [getattr(load_run(name).landscapes, plane) for name in ("adagrad", "soap")]
    losses = np.concatenate([x.loss for s in surfaces for x in (s, *s.paths.values())], axis=None)
    norm = (LogNorm if scale == "log" else Normalize)(losses.min(), losses.max())
    pixel_scales = []
    for index, surface in enumerate(surfaces):
        drawn = DrawnPlane(get_panel(page, index), surface)
        pixel_scales.append(drawn.pixels_per_unit)
        errors = []
        for row, column in np.ndindex(surface.loss[1:-1, 1:-1].shape):
            x, y = drawn.to_pixel(surface.x[column + 1], surface.y[row + 1]).astype(int)
            expected = COLORMAP(norm(surface.loss[row + 1, column + 1]), bytes=True)[:3]
            errors.append(abs(drawn.pixels[y - 1 : y + 2, x - 1 : x + 2] - expected).max(2).min())
        # The trajectory and the contour lines cover the other grid points
        assert np.quantile(errors, 0.9) <= 4
        for row, column in (3, 27), (25, 8):
            point = surface.x[column], surface.y[row]
            page.mouse.move(*(drawn.page_offset + drawn.to_pixel(*point)))
            loss, *coordinates = read_readout(get_panel(page, index))
            assert loss == pytest.approx(surface.loss[row, column], rel=5e-4)
            assert coordinates == pytest.approx(point, rel=6e-3)
    np.testing.assert_allclose(*pixel_scales, rtol=0.02)

    bar = page.locator(".colour-bar")
    pixels, left = read_pixels(bar), bar.bounding_box()["x"]
    assert bar.locator("span").count() >= 3
    for label in bar.locator("span").all():
        column = np.clip(round(get_centre(label)[0] - left), 2, pixels.shape[1] - 3)
        expected = COLORMAP(norm(float(label.inner_text())), bytes=True)[:3]
        np.testing.assert_allclose(pixels[len(pixels) // 2, column], expected, atol=6)
    first, second = (get_panel(page, index).bounding_box() for index in range(2))
    assert (first["y"] == second["y"]) == (width == 1280) and first["width"] > 300


def test_checkpoint_links_the_trajectories_and_the_curves(open_page):
    page = open_gallery(open_page, "left=images/adam&right=images/rprop&axes=separate")
    runs, checkpoint = [load_run("adam"), load_run("rprop")], 9
    page.get_by_label("Checkpoint").fill(str(checkpoint))
    for index, run in enumerate(runs):
        surface, trial = run.landscapes.principal, run.trials[0]
        drawn, path = DrawnPlane(get_panel(page, index), surface), surface.paths[run.name]
        marker = get_panel(page, index).locator(".checkpoint-marker")
        expected = drawn.page_offset + drawn.to_pixel(*path.points[checkpoint])
        np.testing.assert_allclose(get_centre(marker), expected, atol=2)
        cells = page.locator(".curve-legend tr").nth(index + 1).locator("td").all_inner_texts()
        columns = trial.step_counts, trial.train_losses, trial.validation_losses, path.plane_loss
        assert list(map(float, cells)) == pytest.approx([x[checkpoint] for x in columns], rel=6e-3)

    # The dot that ends Adam's curve has the same linear map from the log loss in both charts
    charts_element, heights, losses = page.locator(".curves .columns"), [], []
    for checkpoint in 2, 9, 25:
        page.get_by_label("Checkpoint").fill(str(checkpoint))
        trial = runs[0].trials[0]
        charts = np.array_split(read_pixels(charts_element), 2, axis=1)
        for pixels, split in zip(
            charts, [trial.train_losses, trial.validation_losses], strict=True
        ):
            is_adam = abs(pixels - 255 * np.array(to_rgb(colour("adam")))).max(2) < 30
            row, column = ndimage.center_of_mass(ndimage.binary_erosion(is_adam, np.ones((4, 4))))
            heights.append(row)
            losses.append(np.log(split[checkpoint]))
    fit = np.polynomial.Polynomial.fit(losses, heights, 1)
    np.testing.assert_allclose(heights, fit(np.array(losses)), atol=1)
    assert heights[0] < heights[-2] - 20

    page.get_by_label("Checkpoint").fill("0")
    step_cell = page.locator(".curve-legend td").first
    charts_element.hover(position={"x": pixels.shape[1] + column, "y": row})
    expect(step_cell).to_have_text(f"{trial.step_counts[checkpoint]:,}")
    page.mouse.move(0, 0)
    expect(step_cell).to_have_text("0")
    page.get_by_label("Checkpoint").fill("28")
    page.get_by_role("button", name="Replay").click()
    expect(step_cell).to_have_text(f"{trial.step_counts[-1]:,}")


def test_3d_view_has_one_camera_that_the_link_restores(open_page):
    fields = "left=digits/plain-56&right=digits/plain-56&scale=linear"
    page = open_gallery(open_page, fields, 1280, "dark")
    assert not page.evaluate("'Plotly' in window")
    page.get_by_label("3-D", exact=True).check()
    wait_until_drawn(page)

    def read_silhouettes():
        page.evaluate("new Promise((x) => requestAnimationFrame(() => requestAnimationFrame(x)))")
        mask = find_coloured_pixels(read_pixels(page.locator(".panels")))
        width = round(get_panel(page, 0).bounding_box()["width"])
        return mask[:, :width], mask[:, -width:]

    def compute_overlap(first, second):
        return (first & second).sum() / (first | second).sum()

    initial, _ = read_silhouettes()
    assert initial.mean() > 0.07
    centre = get_centre(get_panel(page, 0).locator(".scene-plot"))
    page.mouse.move(*centre)
    page.mouse.down()
    page.mouse.move(*(centre + np.array([90, 80])))
    page.mouse.up()
    page.wait_for_url(re.compile("camera=-75,68,"))
    first, second = read_silhouettes()
    assert compute_overlap(first, second) > 0.97 and compute_overlap(first, initial) < 0.8
    link = page.url
    page.get_by_role("button", name="Reset camera").click()
    page.wait_for_url(lambda url: url != link)
    page.goto(link)
    assert compute_overlap(read_silhouettes()[1], first) > 0.97

    panel, surface = get_panel(page, 1), load_surface(showpieces.STORED_DIRECTORY / "plain-56.npz")
    pointer = get_centre(panel.locator(".scene-plot")) + np.array([45, -30])
    page.mouse.move(*pointer, steps=2)
    expect(panel.locator(".readout")).to_contain_text("Loss ")
    loss, x, y = read_readout(panel)
    expected = surface.loss[abs(surface.y - y).argmin(), abs(surface.x - x).argmin()]
    assert loss == pytest.approx(expected, rel=5e-4)
    np.testing.assert_allclose(get_centre(panel.locator(".probe-marker")), pointer, atol=8)


def test_3d_without_webgl_falls_back_to_2d(open_page):
    page = open_gallery(open_page)
    page.evaluate("""() => {
        const { getContext } = HTMLCanvasElement.prototype;
        HTMLCanvasElement.prototype.getContext = function (type) {
            return type === "2d" ? getContext.call(this, type) : null;
        };
    }""")
    page.get_by_label("3-D", exact=True).click()
    expect(page.locator(".notice")).to_contain_text("3-D needs WebGL")
    expect(page.get_by_label("2-D", exact=True)).to_be_checked()
    assert find_coloured_pixels(read_pixels(page.locator(".viewport").first)).mean() > 0.4


def test_url_follows_every_control_and_restores_the_view(open_page):
    page = open_gallery(open_page)
    page.locator(".thumbnails").get_by_role("button", name="Lion").click()
    expect(page.locator(".viewport").last).to_be_in_viewport()
    page.get_by_label("First landscape").select_option("images/sgd")
    page.get_by_label("Swap").click()
    for label in "Random plane", "Linear", "Fit each":
        page.get_by_label(label).check()
    wait_until_drawn(page).get_by_label("Checkpoint").fill("7")
    page.wait_for_url(re.compile("checkpoint=7"))
    expected = {"left": "images/lion", "right": "images/sgd", "plane": "random", "format": "1"}
    assert expected.items() <= dict(parse_qsl(urlsplit(page.url).fragment)).items()
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.url

    selectors = ".panels", ".curves .columns"
    page.mouse.move(0, 0)
    screenshots = [read_pixels(page.locator(selector)) for selector in selectors]
    page.reload()
    for selector, screenshot in zip(selectors, screenshots, strict=True):
        np.testing.assert_array_equal(
            read_pixels(wait_until_drawn(page).locator(selector)), screenshot
        )
    expect(page.get_by_role("link", name="Read about Lion")).to_have_attribute(
        "href", "../notebooks/algorithms/lion.html"
    )
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()) }")
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_label("The link")).to_have_value(page.url)


def test_damaged_link_shows_a_message_and_a_usable_gallery(open_page):
    page = open_gallery(open_page, "left=images/sgd&right=<img src=x>")
    notice = page.locator(".notice")
    expect(notice).to_contain_text("right=<img src=x>")
    expect(notice).to_be_in_viewport()
    for fragment, message, first_id in [
        ("left=images/lion&right=images/mu", "is incomplete", "images/lion"),
        ("left=images/lion&format=2", "has format “2”", "images/adam"),
        ("camera=1,2&checkpoint=-1&format=1", "“camera=1,2”, “checkpoint=-1”", "images/adam"),
        ("%E0%A4%A", "is incomplete", "images/adam"),
    ]:
        page.evaluate("fragment => { location.hash = fragment }", fragment)
        expect(notice).to_contain_text(message)
        assert get_selected_ids(page) == [first_id, "images/muon"]
    wait_until_drawn(page).get_by_label("Swap").click()
    expect(notice).to_be_empty()
    page.wait_for_url(re.compile("#left=images/muon&right=images/adam"))


def test_documented_links_are_valid(open_page):
    page = open_gallery(open_page)
    page.route("**/plotly-gl3d.min.js", lambda route: route.abort(), times=1)  # saves drawing
    html = "".join(
        (SITE_DIRECTORY / f"book/{name}.html").read_text() for name in ("index", "gallery")
    )
    links = [x["href"] for x in BeautifulSoup(html, "html.parser").select("a[href*='#left=']")]
    links += re.findall(r"\S+#left=\S+", (ROOT / "docs" / "gallery.md").read_text())
    assert len(links) >= 7
    for fragment in (urlsplit(link).fragment for link in links):
        page.evaluate("fragment => { location.hash = fragment }", fragment)
        fields = dict(parse_qsl(fragment))
        expect(page.get_by_label("First landscape")).to_have_value(fields["left"])
        expect(page.get_by_label("Second landscape")).to_have_value(fields["right"])
        assert not page.locator(".notice").inner_text()


def test_failed_downloads_offer_a_retry(open_page):
    page = open_gallery(open_page)
    panel = get_panel(page, 1)
    page.route("**/sgd.json", lambda route: route.fulfill(status=503, body="Busy"), times=1)
    page.get_by_label("Second landscape").select_option("images/sgd")
    expect(panel).to_contain_text("Could not load this landscape: HTTP status 503")
    assert open_page.errors.pop().endswith("/sgd.json")
    page.route("**/sgd.json", lambda route: route.fulfill(body="<h1>Log in</h1>"), times=1)
    panel.get_by_role("button", name="Retry").click()
    expect(panel).to_contain_text("the response is not this landscape's data")
    panel.get_by_role("button", name="Retry").click()
    expect(panel.locator(".plane")).to_be_visible()

    page.route("**/plotly-gl3d.min.js", lambda route: route.abort(), times=1)
    page.get_by_label("3-D", exact=True).check()
    expect(panel).to_contain_text("Could not load the 3-D library")
    expect(panel.get_by_role("button", name="Retry")).to_be_visible()
    page.get_by_label("2-D", exact=True).check()
    expect(panel.locator(".plane")).to_be_visible()


def test_slow_response_never_shows_stale_data(open_page):
    page, pending_routes = open_gallery(open_page), []
    viewport = get_panel(page, 1).locator(".viewport")
    page.route("**/lion.json", lambda route: pending_routes.append(route), times=1)
    page.get_by_label("Second landscape").select_option("images/lion")
    expect(viewport).to_contain_text("Loading")
    assert not find_coloured_pixels(read_pixels(viewport)).any()
    assert "Muon" not in page.locator(".curves, .gallery-caption").evaluate_all(
        "all => all.map(x => x.innerText).join()"
    )
    page.get_by_label("Second landscape").select_option("images/sgd")
    expected = read_pixels(wait_until_drawn(page).locator(".panels"))
    with page.expect_request_finished():
        pending_routes[0].continue_()
    np.testing.assert_array_equal(read_pixels(page.locator(".panels")), expected)


def test_caption_states_the_provenance_and_the_caveats(open_page):
    page, run = open_gallery(open_page), load_run("adam")
    caption = page.locator(".gallery-caption")
    expect(caption).to_contain_text(study.descriptions.describe_task(run.results, ["adam"]))
    expect(caption).to_contain_text(
        study.descriptions.describe_tuning(run.results).replace("*", "")
    )
    expect(caption).to_contain_text("The trajectory is a projection")

    page.get_by_label("Second landscape").select_option("pretrained/distilgpt2-lora")
    expect(page.locator(".remark")).to_contain_text("not comparable")
    expect(page.get_by_label("Principal plane")).to_be_disabled()
    for key in "ArrowUp", "ArrowUp", "ArrowLeft":
        get_panel(page, 0).locator(".plane").press(key)
    loss = run.landscapes.random.loss
    expected = loss[len(loss) // 2 + 1, len(loss) // 2 - 1]
    assert read_readout(get_panel(page, 0))[0] == pytest.approx(expected, rel=5e-4)

    entry = json.loads((ENTRY_DIRECTORY / "images" / "sgd.json").read_text()) | {"planes": {}}
    entry["curves"][0]["hasDiverged"] = True
    page.route("**/sgd.json", lambda route: route.fulfill(json=entry), times=1)
    page.get_by_label("Second landscape").select_option("images/sgd")
    expect(get_panel(page, 1)).to_contain_text("No surface is stored")
    expect(page.locator(".curve-legend tr").last).to_contain_text("diverged")


def test_static_figure_is_visible_without_javascript(browser):
    with browser.browser.new_page(java_script_enabled=False) as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(browser.base_url + GALLERY_PATH)
        for selector in ".fallback img", ".thumbnail-family button":
            assert find_coloured_pixels(read_pixels(page.locator(selector).first)).mean() > 0.15
        expect(page.locator(".fallback")).to_contain_text("The trajectory is a projection")


def test_front_page_is_small_and_accessible(open_page):
    page = wait_until_drawn(open_page("book/index.html", 390, "dark"))
    features = page.locator(".featured-landscapes")
    expect(features).to_be_in_viewport(ratio=1)
    assert find_coloured_pixels(read_pixels(features.locator("img").first)).mean() > 0.25
    page.locator(".thumbnails").get_by_role("button", name="Adam", exact=True).hover()
    page.wait_for_load_state("networkidle")
    sizes = page.evaluate("performance.getEntries().map(x => [x.name, x.decodedBodySize ?? 0])")
    assert sum(size for _, size in sizes) < 1_500_000
    assert sum("/entries/" in url for url, _ in sizes) == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    violations = page.evaluate("axe.run('landscape-gallery, .featured-landscapes')")["violations"]
    assert not [(x["id"], node["html"][:150]) for x in violations for node in x["nodes"]]


def test_algorithm_pages_do_not_load_the_gallery(pages):
    names = [path.stem for path in pages if "_static/gallery/gallery." in path.read_text()]
    assert names == ["gallery", "index"]
