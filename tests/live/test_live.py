"""The controls of the live figures, in a browser. `make book` builds the site."""

import re

import numpy as np
import pytest
from PIL import ImageStat
from playwright.sync_api import expect

import optim_ref
from optim_ref.catalogue import papers
from tests.live.page_helpers import (
    PLAYGROUND_PATH,
    assert_first_run_matches_torch,
    build_link,
    click_button,
    dispatch_touches,
    expand_details,
    fail_requests,
    get_centre,
    get_figure_property,
    get_trajectories,
    submit_text,
    take_screenshot,
)
from tests.support.browser import SITE_DIRECTORY, TIMEOUT_MS
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


def wait_for_start(page, condition):
    """Wait until the start point `[x, y]` satisfies the JavaScript expression `condition`."""
    start = "document.querySelector('optim-playground').state.problem.start"
    page.wait_for_function(f"(([x, y]) => {condition})({start})")


@pytest.mark.parametrize("name", papers())
def test_algorithm_page_opens_with_its_live_figure(name, open_page):
    page = open_page(f"notebooks/algorithms/{name}.html")
    run_name = get_figure_property(page, "state.runs[0].name")
    assert get_figure_property(page, f"rules.get({run_name!r}).name") == name
    expect(page.get_by_role("link", name="Edit this rule").first).to_be_visible()
    assert not any(get_figure_property(page, "results.map((result) => result.error)"))
    assert (
        page.evaluate("document.querySelector('optim-figure, article img').localName")
        == "optim-figure"
    )
    expand_details(page, "Step through")
    expect(page.locator("[aria-current=step] .value").first).to_contain_text(re.compile(r"\w"))
    assert not re.search(
        "pyodide|plotly", str(page.evaluate("performance.getEntries().map((e) => e.name)"))
    )


@pytest.mark.cross_browser
@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (390, "dark")])
def test_mouse_and_keyboard_move_the_start_point(width, scheme, open_page):
    page = open_page(PLAYGROUND_PATH, width, scheme)
    handle, canvas = page.locator(".handle").first, page.locator(".charts canvas").first
    initial_image = take_screenshot(canvas)  # before the hover, since it may scroll the page
    handle.hover()
    canvas_box = canvas.bounding_box()
    target = (
        canvas_box["x"] + 0.7 * canvas_box["width"],
        canvas_box["y"] + 0.6 * canvas_box["height"],
    )
    page.mouse.down()
    page.mouse.move(*target, steps=3)
    page.mouse.up()
    handle_box, (x, y) = handle.bounding_box(), get_figure_property(page, "state.problem.start")
    assert (handle_box["x"] + 20, handle_box["y"] + 20) == pytest.approx(target, abs=1.5) and x > 0
    assert take_screenshot(canvas) != initial_image
    for key in ("ArrowLeft", "ArrowUp", "ArrowUp"):
        handle.press(key)
    assert get_figure_property(page, "state.problem.start") == pytest.approx(
        [x - 0.08, y + 0.16], abs=1e-5
    )
    assert_first_run_matches_torch(page)
    luminance = ImageStat.Stat(take_screenshot(canvas).convert("L"))
    assert (luminance.median[0] < 100) == (scheme == "dark")


def test_touch_drag_moves_the_start_point(open_page):
    page = open_page(PLAYGROUND_PATH, 390, has_touch=True)
    x, y = get_centre(page.locator(".handle").first)
    dispatch_touches(page, *([(x + offset, y + offset)] for offset in (0, 40, 100)))
    wait_for_start(page, "x > -0.5 && y < 0.5")
    assert_first_run_matches_torch(page)


def test_tap_sets_the_start_point(open_page):
    """Separate from the drag: tap recognition can depend on the previous gesture."""
    page = open_page(PLAYGROUND_PATH, 390, has_touch=True)
    page.locator(".charts canvas").first.tap(position={"x": 330, "y": 20})
    wait_for_start(page, "x > 1.5 && y > 1.5")
    assert_first_run_matches_torch(page)


def test_editing_options_and_adding_and_removing_runs(open_page):
    page = open_page(PLAYGROUND_PATH)
    page.get_by_label("beta1 of Adam", exact=True).press("ArrowLeft")
    assert 0.85 < get_figure_property(page, "state.runs[0].options.beta1") < 0.9
    submit_text(page, "lr of Adam, typed", "2E-2")
    submit_text(page, "beta2 of Adam, typed", "1")
    expect(page.get_by_text('beta2 must be a number in [0, 1), got "1"')).to_be_visible()
    assert get_figure_property(page, "state.runs[0].options.lr") == 0.02
    assert_first_run_matches_torch(page)
    click_button(page, "Remove SGD")
    page.get_by_label("Add an optimizer").select_option("torch.SGD")
    click_button(page, "Options of torch.SGD")
    page.get_by_label("nesterov of torch.SGD").check()
    expect(page.locator(".run-status").last).to_contain_text("nesterov needs a momentum")
    submit_text(page, "momentum of torch.SGD, typed", "0.5")
    expected = optim_ref.get("torch.SGD", momentum=0.5, nesterov=True)
    np.testing.assert_allclose(
        get_trajectories(page)[2][:102], expected.trajectory("rosenbrock", steps=50).ravel()
    )
    submit_text(page, "lr of torch.SGD, typed", "1")
    expect(page.locator(".run-status").last).to_contain_text("diverged at step")
    assert_first_run_matches_torch(page)


@pytest.mark.parametrize("motion", ["no-preference", "reduce"])
def test_play_pause_and_seek(motion, open_page):
    page = open_page(PLAYGROUND_PATH, reduced_motion=motion)
    assert get_figure_property(page, "currentStep") == 1000  # there is no autoplay
    with open_page.freeze_clock(page):
        click_button(page, "Play")
        page.clock.fast_forward(2400)
        # 1,000 steps take 6 seconds, which reduced motion rounds down to whole seconds
        expected_step = 333 if motion == "reduce" else 400
        assert get_figure_property(page, "currentStep") == expected_step
        click_button(page, "Pause")
        page.clock.fast_forward(2400)
        assert get_figure_property(page, "currentStep") == expected_step
        page.get_by_label("Step", exact=True).press("Home")
        expect(page.locator(".run-status").first).to_have_text("loss 12.5")


def test_stepper_highlights_each_line_with_its_values(open_page):
    page = open_page(PLAYGROUND_PATH)
    expand_details(page, "Step through")
    expect(page.locator(".stepper-listing .katex").first).to_be_visible()
    click_button(page, "From the start")
    current_value, values = page.locator("[aria-current=step] .value"), []
    for _ in range(9):
        click_button(page, "Next line")
        values.append(current_value.inner_text().replace("−", "-"))
    # At (-1.5, 2) the gradient is (-155, -50), and Adam's first step has the size of lr, 0.1
    assert values[1:3] == ["(-155, -50)", "(-15.5, -5)"]
    assert (
        values[6:8] == ["(-1, -1)", "(-1.4, 2.1)"] and get_figure_property(page, "currentStep") == 2
    )
    click_button(page, "Previous line")
    assert (
        current_value.inner_text() == "(−1.4, 2.1)"
        and get_figure_property(page, "currentStep") == 1
    )


def test_stepper_shows_its_inputs_and_a_small_term(open_page):
    page = open_page("notebooks/algorithms/ademamix.html")
    expand_details(page, "Step through")
    page.get_by_label("Step", exact=True).press("Home")
    page.keyboard.press("ArrowRight")
    state, inputs = get_figure_property(page, "state"), page.locator(".stepper-inputs")
    (x, y), options = state["problem"]["start"], state["runs"][0]["options"]
    expect(inputs).to_contain_text(state["problem"]["formula"])
    expect(inputs).to_contain_text(f"= ({x:g}, {y:g})".replace("-", "−"))
    expect(inputs.locator("li", has_text="γ")).to_contain_text(f"= lr = {options['lr']}")
    # The first update direction is ±1 for Adam, and the slow average adds to it
    direction = 1 + options["alpha"] * (1 - options["beta3"])
    expect(page.locator(".stepper-listing")).to_contain_text(f"{direction:g}")


def test_stepper_shows_a_dialects_options_and_the_schedule_factor(open_page):
    runs = [{"name": "keras.Adam", "options": {"learning_rate": 0.4}}]
    page = open_page(build_link(runs=runs, schedule="linear", steps=2))
    expand_details(page, "Step through")
    items = page.locator(".stepper-inputs li")
    expect(items.filter(has_text="(linear)")).to_contain_text("schedule factor = 0.25")
    expect(items.filter(has_text="γ")).to_contain_text("= learning_rate × schedule factor = 0.1")


@pytest.mark.parametrize(
    ("path", "scheme"), [("landscapes/skip_connections", "light"), ("algorithms/adam", "dark")]
)
def test_surface_plot_rotates_and_zooms(path, scheme, open_page):
    page = open_page(f"notebooks/{path}.html", scheme=scheme)
    assert not page.evaluate("window.Plotly")
    click_button(page, "View in 3-D")
    view = page.locator(".surface-plot canvas").first
    view.hover()
    scene = "document.querySelector('.surface-plot')._fullLayout?.scene?._scene"
    page.wait_for_function(f"Boolean({scene}?.camera)")
    eye = f"{scene}.getCamera().eye"
    initial_eye = page.evaluate(eye)
    page.mouse.down()
    page.mouse.move(300, 300, steps=4)
    page.mouse.up()
    page.wait_for_function(f"Math.abs({eye}.x - {initial_eye['x']}) > 0.05")
    distance = f"Math.hypot(...Object.values({eye}))"
    initial_distance = page.evaluate(distance)
    view.hover()
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"{distance} < 0.98 * {initial_distance}")
    image = take_screenshot(view)
    assert len(image.getcolors(10**6)) > 1000
    assert (np.array(image.convert("HSV"))[..., 1] > 50).mean() > 0.05  # the surface has colour
    static_image = page.locator("optim-surface img").first
    expect(static_image).to_be_hidden()
    click_button(page, "Back to the image")
    expect(static_image).to_be_visible()
    expect(page.locator(".surface-plot")).to_have_count(0)


def test_surface_keeps_its_image_if_the_plot_is_unavailable(open_page):
    page = open_page("notebooks/algorithms/adam.html")
    surface = page.locator("optim-surface").first
    with fail_requests(open_page, page, "plotly-gl3d.min.js"):
        click_button(page, "View in 3-D")
        expect(surface.get_by_role("alert")).to_contain_text("retry")
    page.evaluate("() => { HTMLCanvasElement.prototype.getContext = () => null; }")
    surface.get_by_role("button", name="View in 3-D").click()
    expect(surface.get_by_role("alert")).to_contain_text("needs WebGL")
    expect(surface.locator("img")).to_be_visible()


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (390, "dark")])
@pytest.mark.parametrize("path", [PLAYGROUND_PATH, "notebooks/algorithms/muon.html"])
def test_axe_finds_no_accessibility_violations(path, width, scheme, open_page):
    page = open_page(path, width, scheme)
    page.evaluate(
        "for (const x of document.querySelectorAll('[data-ready] details')) x.open = true"
    )
    expect(page.locator(".stepper-listing .katex").first).to_be_visible()
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    violations = page.evaluate("axe.run('article.bd-article')")["violations"]
    assert not [
        (violation["id"], node["html"][:150])
        for violation in violations
        for node in violation["nodes"]
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_static_image_is_visible_without_javascript(browser):
    page = browser.browser.new_page(java_script_enabled=False)
    page.set_default_timeout(TIMEOUT_MS)
    page.goto((SITE_DIRECTORY / "notebooks/algorithms/adam.html").as_uri())
    assert page.locator("optim-figure img").first.is_visible()
    page.close()
