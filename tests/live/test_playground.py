"""The playground's inputs, tuning, viewport and exports. `make book` builds the site."""

import re

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

import optim_ref
from optim_ref import figures
from optim_ref.sweeps.problems import PROBLEMS
from tests.live.page_helpers import (
    PLAYGROUND_PATH,
    assert_first_run_matches_torch,
    build_link,
    click_button,
    copy_text,
    dispatch_touches,
    get_centre,
    get_figure_property,
    get_trajectories,
    run_exported_program,
    submit_text,
    type_text,
)

pytestmark = pytest.mark.slow


def test_formula_is_applied_and_invalid_input_is_rejected(open_page):
    page = open_page(PLAYGROUND_PATH)
    submit_text(page, "f(x, y) =", "X² + 2y**2 - sin(3x)")
    assert_first_run_matches_torch(page)
    initial_state = get_figure_property(page, "state")
    for label, text, message in [
        ("f(x, y) =", "x + <img src=a onerror=b()>", "  x + <img src=a onerror=b()>\n      ^"),
        ("f(x, y) =", "2^3x", "ambiguous exponent"),
        ("Steps", "1e9", "from 1 to 20,000, got 1000000000"),
        ("Noise", "-1", "noise must be a non-negative number, got -1"),
    ]:
        submit_text(page, label, text)
        assert message in "".join(page.locator("pre.error-message").all_text_contents())
        assert get_figure_property(page, "state") == initial_state


def test_undefined_loss_is_not_reported_as_divergence(open_page):
    page = open_page(PLAYGROUND_PATH, 390)
    submit_text(page, "f(x, y) =", "log(x) + y^2")
    warning = page.get_by_text("The loss is undefined at the start, (−1.5, 2)")
    expect(warning).to_be_in_viewport()
    expect(page.locator(".run-status").first).to_have_text("loss undefined at the start")
    page.locator(".charts canvas").first.click(position={"x": 300, "y": 100})
    expect(warning).to_have_count(0)
    expect(page.locator(".run-status").first).to_contain_text("loss undefined at step")


def test_rejected_text_stays_until_it_is_corrected(open_page):
    page = open_page(PLAYGROUND_PATH, 390)
    formula_input, error = page.get_by_label("f(x, y) ="), page.get_by_text("end of formula")
    submit_text(page, "lr of SGD, typed", "fast")
    submit_text(page, "f(x, y) =", "x^2 +")
    submit_text(page, "Steps", "50")
    click_button(page, "Remove Heavy ball")
    expect(formula_input).to_have_value("x^2 +")
    expect(page.get_by_label("lr of SGD, typed")).to_have_value("fast")
    assert error.evaluate("(element) => element.scrollWidth <= element.clientWidth")
    formula_input.press("Escape")
    expect(formula_input).to_have_value(PROBLEMS["rosenbrock"].loss.text)
    expect(error).to_have_count(0)
    submit_text(page, "f(x, y) =", "x^2 + y^4")
    page.get_by_label("Problem").select_option("beale")
    page.get_by_label("Problem").select_option(label="your own")
    expect(formula_input).to_have_value("x^2 + y^4")


def test_comma_is_a_decimal_separator_except_in_an_integer(open_page):
    page = open_page(PLAYGROUND_PATH)
    for label, text, expression, expected in [
        ("lr of Adam, typed", "0,001", "runs[0].options.lr", 0.001),
        ("Noise", "1,500", "problem.noise", 1.5),
        ("Steps", "1,500", "steps", 1500),
    ]:
        submit_text(page, label, text)
        assert get_figure_property(page, f"state.{expression}") == expected


@pytest.mark.cross_browser
def test_first_click_after_typing_is_not_lost(open_page):
    page = open_page(PLAYGROUND_PATH)
    # An error message, which moves the controls below it, and then a valid value, which removes it
    for text, label in [("many", "SGD"), ("50", "Heavy ball")]:
        type_text(page, "Steps", text)
        click_button(page, f"Remove {label}")
        assert label not in page.locator(".run b").all_text_contents()
    assert get_figure_property(page, "state.steps") == 50


@pytest.mark.cross_browser
def test_keys_on_the_closed_menu_add_nothing_until_confirmed(open_page):
    page = open_page(PLAYGROUND_PATH)
    menu, labels = page.get_by_label("Add an optimizer"), page.locator(".run b")
    for key in "Lion":
        menu.press(key)
    menu.press("ArrowDown")
    menu.press("ArrowUp")
    title = menu.evaluate("(select) => select.selectedOptions[0].text")
    expect(page.get_by_role("button", name="Add", exact=True)).to_be_visible()
    menu.press("Enter")
    expect(labels).to_have_text(["Adam", "Heavy ball", "SGD", title])
    expect(menu).to_be_focused()


def get_window(page):
    return np.reshape(get_figure_property(page, "state.problem.window"), (2, 2))


def test_zoom_keeps_the_start_in_view_and_a_drag_pans(open_page):
    page = open_page(PLAYGROUND_PATH)
    canvas, start = page.locator(".charts canvas").first, [-1.5, 2]
    for _ in range(3):
        click_button(page, "Zoom in")
    window = get_window(page)
    assert (
        np.diff(window) == pytest.approx(0.5)
        and (window[:, 0] < start).all()
        and (start < window[:, 1]).all()
    )

    handle = page.locator(".charts .handle").first
    (handle_x, handle_y), (x, y) = get_centre(handle), get_centre(canvas)
    page.mouse.down()
    page.mouse.move(x + 60, y + 30, steps=3)
    page.mouse.up()
    assert get_centre(handle) == pytest.approx((handle_x + 60, handle_y + 30), abs=1)
    assert get_figure_property(page, "state.problem.start") == start

    for _ in range(5):
        canvas.press("ArrowRight")
    assert get_window(page)[0, 0] > start[0]
    expect(handle).to_be_in_viewport()  # at the edge
    click_button(page, "Fit the trajectories")
    points, window = np.concatenate(get_trajectories(page)).reshape(-1, 2), get_window(page)
    assert ((window[:, 0] < points) & (points < window[:, 1])).all()


def test_pinch_zooms_the_plot(open_page):
    page = open_page(PLAYGROUND_PATH, 390, has_touch=True)
    x, y = get_centre(page.locator(".charts canvas").first)
    dispatch_touches(page, *([(x - offset, y), (x + offset, y)] for offset in (30, 45, 60)))
    assert np.diff(get_window(page)) == pytest.approx(2, rel=0.02)
    assert get_figure_property(page, "state.problem.start") == [-1.5, 2]


def test_tuning_selects_the_best_learning_rate_on_a_shared_grid(open_page):
    page = open_page(PLAYGROUND_PATH)
    page.get_by_label("Problem").select_option("quadratic")
    submit_text(page, "Steps", "40")
    click_button(page, "Tune learning rates")
    expect(page.get_by_text("Tuned over 31 learning rates")).to_be_visible()
    rates = [float(f"{rate:.2g}") for rate in np.logspace(-5, 1, 31)]
    for run in get_figure_property(page, "state.runs"):
        sweep = optim_ref.get(run["name"]).sweep("quadratic", steps=40, lr=rates, paths=True)
        losses = PROBLEMS["quadratic"].loss(*sweep.paths[:, 36:].T).mean(0)
        assert run["options"]["lr"] == rates[np.where(sweep.diverged, np.inf, losses).argmin()]


def test_exported_link_program_and_image_match_the_state(open_page, tmp_path):
    page = open_page(PLAYGROUND_PATH)
    page.get_by_label("Problem").select_option("matrix")
    page.get_by_label("Schedule").select_option("warmup_cosine")
    for label, text in [("Noise", "0.5"), ("Seed", "4000000000"), ("Steps", "50")]:
        submit_text(page, label, text)
    for name in ("muon", "torch.Adafactor", "torch.AdamW", "sam"):
        page.get_by_label("Add an optimizer").select_option(name)
        page.wait_for_function(f"document.querySelector('optim-playground').rules.has('{name}')")
    click_button(page, "Zoom out")
    page.locator(".charts .handle").last.press("ArrowUp")
    state, trajectories = get_figure_property(page, "state"), get_trajectories(page)
    np.testing.assert_allclose(run_exported_program(page, tmp_path), trajectories, atol=1e-9)
    with page.expect_download() as download:
        click_button(page, "Save image")
    image = Image.open(download.value.path()).convert("RGB")
    assert ImageColor.getrgb(figures.colour("adam")) in {rgb for _, rgb in image.getcolors(10**6)}
    link = copy_text(page, "Copy link", "The link")
    restored_page = open_page(link.removeprefix(open_page.base_url))
    assert get_figure_property(restored_page, "state") == state and np.array_equal(
        get_trajectories(restored_page), trajectories
    )


def test_copy_notice_clears_and_a_denied_clipboard_shows_the_text(open_page):
    page = open_page(PLAYGROUND_PATH)
    copy_text(page, "Copy link", "The link")
    page.get_by_label("lr of Adam", exact=True).press("ArrowLeft")
    expect(page.get_by_text("is copied")).to_have_count(0)
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()); }")
    click_button(page, "Copy link")
    expect(page.get_by_label("The link", exact=True)).to_be_focused()
    expect(page.get_by_label("The link", exact=True)).to_have_value(page.url)


def test_exported_program_omits_a_refused_run(open_page, tmp_path):
    runs = [{"name": "torch.Muon", "label": "Muon\nraise ValueError"}, {"name": "sgd"}]
    page = open_page(build_link(runs=runs))
    np.testing.assert_allclose(run_exported_program(page, tmp_path), get_trajectories(page)[1:])
    expect(page.locator("details pre")).to_contain_text(re.compile("# Omitted Muon.*only matrices"))


def test_exported_program_states_where_rounding_separates_the_paths(open_page, tmp_path):
    page = open_page(PLAYGROUND_PATH)
    submit_text(page, "lr of Adam, typed", "2")
    paths, program = run_exported_program(page, tmp_path), page.locator("details pre").inner_text()
    assert re.findall("The run (.*) amplifies", program) == ["Adam"]
    step = int(re.search(r"before step (\d+)", program)[1])
    errors = abs(np.array(paths) - get_trajectories(page)).reshape(3, -1, 2).max(2)
    assert step > 500 and errors[0, :step].max() < 1e-6 and errors[1:].max() < 1e-6
