"""The playground's URL: links, reloads, and Back and Forward. `make book` builds the site."""

import json
import re
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import ImageColor
from playwright.sync_api import expect

from optim_ref.plot_style import CONTOUR_BAND_COLOURS
from tests.live.page_helpers import (
    FORMAT_1_STATE,
    PLAYGROUND_PATH,
    build_link,
    click_button,
    copy_text,
    expand_details,
    fail_requests,
    get_figure_property,
    get_trajectories,
    reload_page,
    run_exported_program,
    submit_text,
    take_screenshot,
    type_text,
)

pytestmark = pytest.mark.slow


def get_url_state(page):
    return json.loads(unquote(page.evaluate("location.hash")[1:]))


def test_link_is_drawn_in_its_own_colour_over_the_books_contours(open_page):
    run = FORMAT_1_STATE["runs"][0] | {"colour": "#E69F00"}  # the first release's orange
    image = take_screenshot(open_page(build_link(runs=[run])).locator(".contour-view").first)
    expected = ["#E69F00", *CONTOUR_BAND_COLOURS[1:]]
    assert {*map(ImageColor.getrgb, expected)} <= {rgb for _, rgb in image.getcolors(10**6)}


def test_format_1_link_opens(open_page):
    assert get_trajectories(open_page(build_link()))[0][-2:] == pytest.approx(
        [0.9**60, 0.1**60], rel=1e-9, abs=0
    )


def build_released_link(formula, schedule):
    """Return a link as the format 1 playground wrote it, for 4 steps of SGD from (1, 1)."""
    return (
        f"{PLAYGROUND_PATH}#%7B%22format%22%3A1%2C%22problem%22%3A%7B%22formula%22%3A%22{formula}"
        "%22%2C%22start%22%3A%5B1%2C1%5D%2C%22window%22%3A%5B-2%2C2%2C-2%2C2%5D%2C%22minima%22%3A"
        "%5B%5D%2C%22noise%22%3A0%7D%2C%22steps%22%3A4%2C%22seed%22%3A0%2C%22schedule%22%3A%22"
        f"{schedule}%22%2C%22runs%22%3A%5B%7B%22name%22%3A%22sgd%22%2C%22label%22%3A%22SGD%22%2C"
        "%22colour%22%3A%22%23666666%22%2C%22options%22%3A%7B%22lr%22%3A0.05%7D%7D%5D%7D"
    )


# The final points are those that the format 1 release computes
@pytest.mark.parametrize(
    ("formula", "schedule", "expected"),
    [
        ("e%5E2x%2By%5E2", "constant", [-0.4778112197861299, 0.6561]),
        ("2%5E3x%2B2%5Exy", "e%5E-2x", [0.8736746294836406, 0.9737155317000408]),
        ("x%5E2y", "1-x%2B2y", [0.8185495674037732, 0.9121423175436159]),
    ],
)
def test_format_1_link_keeps_its_values_and_is_copied_as_format_2(
    formula, schedule, expected, open_page
):
    page = open_page(build_released_link(formula, schedule))
    assert get_trajectories(page)[0][-2:] == pytest.approx(expected, rel=1e-12)
    link = copy_text(page, "Copy link", "The link")
    assert json.loads(unquote(link.partition("#")[2]))["format"] == 2
    restored_page = open_page(link.removeprefix(open_page.base_url))
    assert get_trajectories(restored_page)[0][-2:] == pytest.approx(expected, rel=1e-12)


def test_format_2_link_is_not_migrated(open_page):
    page = open_page(build_link(format=2, schedule="e^-2x"))
    assert get_figure_property(page, "state.schedule") == "e^-2x"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (build_link()[:-9], "truncated"),
        (build_link(format=3), "newer version"),
        (build_link(format=0), "format must be 1 or 2, got 0"),
        (build_link(steps=10**9), "from 1 to 20,000"),
        (build_link(runs=[{"name": "../live"}]), 'optimizer in the catalogue, got "../live"'),
        (build_link(runs=[{"name": "sgd", "options": {"lr": "alert(1)"}}]), "lr must be in"),
        (build_link(schedule="alert(1)"), "expected x, y"),
        (build_link(schedule="x - 0.5"), "schedule must be finite and non-negative"),
        (build_link(format=2, schedule="1 - y"), "schedule must be a formula in x only"),
    ],
    ids=range(9),
)
def test_invalid_link_shows_an_error(path, message, open_page):
    page = open_page(path)
    banner = page.get_by_role("alert").filter(has_text=message)
    expect(banner).to_be_in_viewport(ratio=1)
    assert get_figure_property(page, "state.steps") == 1000 and page.url.endswith(path)
    submit_text(page, "Steps", "7")
    expect(banner).to_have_count(0)
    assert get_url_state(page)["steps"] == 7


def test_link_text_is_escaped_and_its_python_is_not_run(open_page):
    label = "<img src=a onerror=b()>"
    runs = [{"name": "sgd", "label": label, "colour": "url(x)"}, {"name": "edited", "label": "x"}]
    page = open_page(
        build_link(
            runs=runs, python="raise ValueError('ran')", rules={"sgd": {"programs": ["b()"]}}
        )
    )
    expect(page.locator(".run b").first).to_have_text(label)
    expect(page.get_by_label("The rule's Python")).to_have_value("raise ValueError('ran')")
    with open_page.freeze_clock(page):
        page.get_by_label("The rule's Python").press("Space")
        page.clock.run_for(60_000)  # fires any debounce timer
        expect(page.locator(".editor [role=status]")).to_contain_text("Read it, then press Run")
        assert not page.workers and not page.locator("optim-playground img").count()


@pytest.mark.cross_browser
def test_reload_keeps_edits_that_follow_a_notice(open_page):
    page = open_page(build_link(runs=FORMAT_1_STATE["runs"] * 8))
    page.get_by_label("Add an optimizer").select_option("adam")
    notice = page.get_by_text("at most 8 runs")
    expect(notice).to_be_visible()
    type_text(page, "Steps", "7")
    page.keyboard.press("Enter")
    expect(notice).to_have_count(0)
    expand_details(page, "Edit a rule")
    textarea = page.get_by_label("The rule's Python")
    expect(textarea).to_have_value(re.compile("def sgd"))
    textarea.fill("# draft")
    reload_page(page)
    expect(page.get_by_label("Steps", exact=True)).to_have_value("7")
    expect(textarea).to_have_value("# draft")


def test_reload_keeps_an_edit_whose_write_is_throttled(open_page):
    page = open_page(PLAYGROUND_PATH)
    with open_page.freeze_clock(page):
        submit_text(page, "Steps", "7")
        submit_text(page, "Steps", "8")
        assert get_url_state(page)["steps"] == 7
        reload_page(page)
        assert get_figure_property(page, "state.steps") == get_url_state(page)["steps"] == 8
        submit_text(page, "Steps", "9")
        submit_text(page, "Steps", "10")
        page.clock.run_for(1000)
        assert get_url_state(page)["steps"] == 10


def test_state_follows_back_and_forward_and_survives_a_heading_link(open_page):
    page = open_page(PLAYGROUND_PATH)
    steps_input = page.get_by_label("Steps", exact=True)
    page.goto(open_page.base_url + build_link())
    expect(steps_input).to_have_value("60")
    page.go_back()
    expect(steps_input).to_have_value("1000")
    page.go_forward()
    expect(steps_input).to_have_value("60")
    page.locator("h2 .headerlink").first.dispatch_event("click")
    expect(page).to_have_url(re.compile("#%7B%22format%22%3A2"))
    reload_page(page)
    expect(steps_input).to_have_value("60")


def test_failed_rule_download_keeps_the_link_and_can_be_retried(open_page):
    page = open_page(PLAYGROUND_PATH)
    runs = [{"name": "lion", "label": "Lion", "options": {"lr": 0.25}}]
    message = page.get_by_text("Failed to load the rule lion (HTTP 404).")
    with fail_requests(open_page, page, "lion.json"):
        page.get_by_label("Add an optimizer").select_option("lion")
        expect(message).to_be_visible()
        page.goto(open_page.base_url + build_link(runs=runs))
        expect(page.locator(".run-status")).to_have_text(["its rule failed to load"])
        expect(message).to_be_visible()
        submit_text(page, "Steps", "2")
    click_button(page, "Retry")
    expect(page.locator(".run-status")).to_have_text(["loss 2.5"])  # at (0.5, 0.5)
    expect(message).to_have_count(0)


@pytest.mark.parametrize("path", ["algorithms/sgd", "algorithms/lookahead", "course/constraints"])
def test_figure_with_its_own_rules_opens_in_the_playground(path, open_page, tmp_path):
    page = open_page(f"notebooks/{path}.html")
    expected = get_trajectories(page)
    page.get_by_role("link", name="Open in the playground").first.click()
    page.wait_for_selector("optim-playground[data-ready]")
    assert np.array_equal(get_trajectories(page), expected)
    np.testing.assert_allclose(run_exported_program(page, tmp_path), expected, atol=1e-9)
