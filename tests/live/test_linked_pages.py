"""The linked figures of the course, in a browser. `make book` builds the site."""

import json

import numpy as np
import pytest
from PIL import ImageColor, ImageStat
from playwright.sync_api import expect

import optim_ref
from optim_ref.figures.linked.formulas import NamedFormula
from optim_ref.figures.linked.model import Axis, Measurement, RunSpec
from optim_ref.figures.linked.simulation import Simulator
from tests.live.page_helpers import dispatch_touches, get_centre, take_screenshot
from tests.support.browser import SITE_DIRECTORY
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

MOMENTUM_PATH = "notebooks/course/momentum.html"
PLANE_INDEX = 1  # of the figure with the (learning rate, momentum) plane and every eigenvalue
# The curve of each trace, and the current value of each measurement, after a change of values
EVALUATE_LAYERS_SCRIPT = """(figure, values) => {
  figure.setValues(values);
  return figure.views.flatMap((view) => view.layers).map(({ spec, ys }) =>
    spec.measurement
      ? [figure.simulators[spec.measurement.run].measure(spec.measurement, figure.values)]
      : [...(ys ?? [])]);
}"""
GET_POINT_SCRIPT = "(figure, [index, x, y]) => figure.views[index].chart.toPixels(x, y)"


def open_plane_figure(open_page, *arguments, **options):
    figure = (
        open_page(MOMENTUM_PATH, *arguments, **options).locator("optim-linked").nth(PLANE_INDEX)
    )
    figure.locator("canvas").first.scroll_into_view_if_needed()
    expect(figure).to_have_attribute("data-refined", "")
    return figure


def get_values(figure):
    return figure.evaluate("(figure) => figure.values")


def get_plane_position(figure, lr, momentum):
    """Return the position of a point of the plane in the viewport."""
    box = figure.locator("canvas").first.bounding_box()
    x, y = figure.evaluate(GET_POINT_SCRIPT, [0, lr, momentum])
    return box["x"] + x, box["y"] + y


def measure_colour_error(figure, view_index, point, colour):
    """Return the largest channel error of the best screen pixel within 1 px of a view's `point`.

    The neighbours count because a screenshot rounds the canvas's position.
    """
    pixels = np.asarray(take_screenshot(figure.locator("canvas").nth(view_index)), int)
    x, y = map(int, figure.evaluate(GET_POINT_SCRIPT, [view_index, *point]))
    return abs(pixels[y - 1 : y + 2, x - 1 : x + 2] - ImageColor.getrgb(colour)).max(-1).min()


def compute_rate(lr, momentum, eigenvalue):
    return abs(np.roots([1, lr * eigenvalue - 1 - momentum, momentum])).max()


def assert_views_match_theory(figure):
    """Compare the readout with the closed form, and the pixels with it and the torch optimizer."""
    values = get_values(figure)
    lr, momentum, kappa = values["lr"], values["momentum"], values["kappa"]
    rate = max(compute_rate(lr, momentum, eigenvalue) for eigenvalue in (1, 1 / kappa))
    readout = figure.locator(".heading .value").inner_text()
    assert float(readout.split(": ")[1]) == pytest.approx(-1 / np.log10(rate), rel=0.02)
    path = optim_ref.get("heavy_ball", lr=lr, momentum=momentum).trajectory(
        lambda point: (point[0] ** 2 / kappa + point[1] ** 2) / 2,
        [values["start_x"], values["start_y"]],
        80,
    )
    views = json.loads(figure.get_attribute("data-state"))["views"]
    for view_index, layer_index, point in [
        (1, 1, path[-1]),
        (2, 0, (0.002, compute_rate(lr, momentum, 0.002))),
        (3, 0, (79.7, abs(path[-1, 0]))),
    ]:
        colour = views[view_index]["layers"][layer_index]["colour"]
        assert measure_colour_error(figure, view_index, point, colour) < 60


def parse_state(figure):
    def parse_object(fields):
        is_formula = fields.keys() == {"text", "slots"}
        return NamedFormula(**fields) if is_formula else fields

    return json.loads(figure.get_attribute("data-state"), object_hook=parse_object)


def evaluate_layer(state, layer, values):
    """Return what EVALUATE_LAYERS_SCRIPT must return for `layer`, from the Python backend."""
    runs = [RunSpec(**run) for run in state["runs"]]
    algorithms = [optim_ref.get(run.name, **run.options) for run in runs]
    simulator = Simulator(runs, algorithms, state["minimum"], state["seed"])
    if "measurement" in layer:
        return [simulator.measure(Measurement(**layer["measurement"]), values)]
    curves = []
    for run in layer.get("runs", []):
        paths = simulator.compute_paths(run, values, state["steps"])
        curves.append(simulator.evaluate_steps(run, layer["y"], values, paths)[:, 0])
    return np.sum(curves, axis=0) if curves else []


@pytest.mark.parametrize("chapter", ["step_size", "momentum", "adaptivity"])
def test_every_curve_and_measurement_matches_python(chapter, open_page):
    figures = open_page(f"notebooks/course/{chapter}.html").locator("optim-linked").all()
    assert len(figures) >= 3
    for figure in reversed(figures):  # each is removed after its check
        state = parse_state(figure)
        values = state["values"] | {"eigenvalue": 0.3}
        values |= {
            name: Axis(**axis).interpolate(0.7) for name, axis in state["parameters"].items()
        }
        layers = [layer for view in state["views"] for layer in view["layers"]]
        results = figure.evaluate(EVALUATE_LAYERS_SCRIPT, values)
        expect(figure.get_by_role("alert", include_hidden=True)).to_be_empty()
        for layer, result in zip(layers, results, strict=True):
            actual, expected = np.array(result, float), evaluate_layer(state, layer, values)
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, err_msg=str(layer))
        figure.evaluate("(figure) => figure.remove()")  # ends its refinement


@pytest.mark.cross_browser
def test_mouse_drag_in_the_plane_updates_every_view(open_page):
    figure = open_plane_figure(open_page)
    page, handle = figure.page, figure.locator(".handle").first
    handle.hover()
    target = get_plane_position(figure, 0.8, 0.2)
    page.mouse.down()
    page.mouse.move(*target, steps=2)
    page.mouse.up()
    centre = get_centre(handle)  # which may scroll the page, and so move the target
    assert centre == pytest.approx(get_plane_position(figure, 0.8, 0.2), abs=1.5)
    values = get_values(figure)
    assert (values["lr"], values["momentum"]) == pytest.approx((0.8, 0.2), abs=0.02)
    assert_views_match_theory(figure)


def test_touch_drag_in_the_plane_updates_every_view(open_page):
    figure = open_plane_figure(open_page, 390, has_touch=True)
    start = get_centre(figure.locator(".handle").first)
    frames = [[get_plane_position(figure, lr, 0.2)] for lr in (1.5, 0.8)]
    dispatch_touches(figure.page, [start], *frames)
    figure.page.wait_for_function("(figure) => figure.values.lr < 0.9", arg=figure.element_handle())
    assert_views_match_theory(figure)


def test_keyboard_presets_and_reset(open_page):
    figure = open_plane_figure(open_page)
    initial_values, initial_image = (
        get_values(figure),
        take_screenshot(figure.locator("canvas").last),
    )
    plane_handle, start_handle = figure.locator(".handle").all()
    for key in ("ArrowLeft", "ArrowDown", "ArrowDown"):
        plane_handle.press(key)
    start_handle.press("ArrowUp")
    figure.get_by_label("condition number κ", exact=True).press("PageUp")
    changes = {"lr": 2.42, "momentum": 0.46, "start_y": 0.47, "kappa": 186}
    assert get_values(figure) == pytest.approx(initial_values | changes, rel=0.02)
    assert_views_match_theory(figure)

    text_input = figure.get_by_label("momentum μ, typed")
    text_input.fill("1")
    text_input.press("Enter")
    expect(figure).to_contain_text('momentum μ must be a number in [0, 0.99], got "1"')
    figure.get_by_role("button", name="Reset").click()
    assert get_values(figure) == initial_values
    assert take_screenshot(figure.locator("canvas").last) == initial_image
    figure.get_by_role("button", name="Optimum").click()
    assert get_values(figure)["momentum"] == pytest.approx((9 / 11) ** 2)


def test_map_colours_follow_the_closed_form_after_a_change_of_problem(open_page):
    figure = open_plane_figure(open_page)
    text_input = figure.get_by_label("condition number κ, typed")
    text_input.fill("20")
    text_input.press("Enter")
    expect(figure).to_have_attribute("data-refined", "")
    layer = parse_state(figure)["views"][0]["layers"][0]
    low, high = layer["scale"]["low"], layer["scale"]["high"]
    for lr, momentum in [(0.4, 0.15), (1.5, 0.75), (3.5, 0.15)]:
        rate = max(compute_rate(lr, momentum, eigenvalue) for eigenvalue in (1, 1 / 20))
        colour = layer["non_finite_colour"]
        if rate < 1:
            fraction = np.log(-1 / np.log10(rate) / low) / np.log(high / low)
            colour = layer["colours"][int(fraction * len(layer["colours"]))]
        assert measure_colour_error(figure, 0, (lr, momentum), colour) < 12


def test_figure_is_legible_and_accessible_on_a_dark_phone(open_page):
    figure = open_plane_figure(open_page, 390, "dark")
    luminance = ImageStat.Stat(take_screenshot(figure.locator("canvas").last).convert("L"))
    assert luminance.median[0] < 50 and luminance.extrema[0][1] > 150
    assert all(canvas.bounding_box()["width"] > 320 for canvas in figure.locator("canvas").all())
    overflow_script = """[...document.querySelectorAll("optim-linked :is(.heading > *, .legend)")]
      .filter((element) => element.scrollWidth > element.clientWidth).map((x) => x.textContent)"""
    assert not figure.page.evaluate(overflow_script)
    figure.page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    violations = figure.evaluate("(figure) => axe.run(figure)")["violations"]
    assert not [violation["id"] for violation in violations]


def test_off_screen_figures_are_not_simulated_and_print_their_image(open_page):
    page = open_page(MOMENTUM_PATH)
    figure = page.locator("optim-linked").last
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert figure.evaluate("(figure) => figure.views[0].chart.width") == 0
    expect(figure.locator("img")).to_be_hidden()
    page.emulate_media(media="print")
    expect(figure.get_by_alt_text("The noise floor of the heavy ball")).to_be_visible()
    page.emulate_media(media="null")


def test_algorithm_pages_do_not_load_the_linked_script(pages):
    assert "linked.js" in (SITE_DIRECTORY / MOMENTUM_PATH).read_text()
    assert "linked.js" not in (SITE_DIRECTORY / "notebooks/algorithms/adam.html").read_text()
