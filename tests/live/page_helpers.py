"""Functions that operate and inspect the first live figure on a Playwright page."""

import io
import json
import runpy
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import optim_ref
from optim_ref.sweeps.problems import Formula

PLAYGROUND_PATH = "book/playground.html"


def get_figure_property(page, expression):
    return page.evaluate(f"document.querySelector('optim-figure, optim-playground').{expression}")


def get_trajectories(page):
    paths = get_figure_property(page, "results.map((result) => [...result.path])")
    return [np.array(path, float) for path in paths]


def assert_first_run_matches_torch(page):
    """Compare the first 50 steps of the first run with those of the torch optimizer."""
    state = get_figure_property(page, "state")
    run, problem = state["runs"][0], state["problem"]
    formula = Formula(problem["formula"])
    algorithm = optim_ref.get(run["name"], **run["options"])
    expected = algorithm.trajectory(lambda point: formula(*point), problem["start"], 50).ravel()
    np.testing.assert_allclose(get_trajectories(page)[0][:102], expected, atol=1e-9)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def submit_text(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def type_text(page, label, text):
    """Replace an input's text by key presses. In Firefox, `fill` causes no `change` event."""
    page.get_by_label(label, exact=True).select_text()
    page.keyboard.type(text)


def expand_details(page, summary):
    page.locator("summary", has_text=summary).first.click()


FORMAT_1_STATE = {
    "format": 1,
    "problem": {"formula": "x^2+9y^2", "start": [1, 1], "window": [-2, 2, -2, 2],
                "minima": [[0, 0]], "noise": 0},
    **{"steps": 60, "seed": 0, "schedule": "constant"},
    "runs": [{"name": "sgd", "label": "SGD", "colour": "#666666", "options": {"lr": 0.05}}],
}  # fmt: skip


def build_link(**changes):
    return f"{PLAYGROUND_PATH}#{quote(json.dumps(FORMAT_1_STATE | changes))}"


def copy_text(page, button_name, subject):
    """Press a copy button, wait for the asynchronous write, and return the clipboard's text."""
    click_button(page, button_name)
    expect(page.get_by_text(f"{subject} is copied")).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def run_exported_program(page, output_directory):
    expand_details(page, "Python that gives")
    (output_directory / "run.py").write_text(
        copy_text(page, "Copy the program", "The program"), "utf-8"
    )
    return [path.ravel() for path in runpy.run_path(output_directory / "run.py")["paths"]]


def take_screenshot(locator):
    return Image.open(io.BytesIO(locator.screenshot())).convert("RGB")


def get_centre(locator):
    """Scroll to the element, and return its centre in the viewport."""
    locator.hover()  # waits until its position is stable
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def dispatch_touches(page, *frames):
    """Press at the points of the first frame, move through the other frames, and release."""
    cdp_session = page.context.new_cdp_session(page)
    event_types = ["touchStart", *["touchMove"] * (len(frames) - 1), "touchEnd"]
    for event_type, frame in zip(event_types, [*frames, []], strict=True):
        points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(frame)]
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})


def reload_page(page):
    page.reload()
    page.wait_for_selector("optim-playground[data-ready]")


@contextmanager
def fail_requests(open_page, page, filename):
    """Answer each request for `filename` with a 404 page."""
    page.route(f"**/{filename}", lambda route: route.fulfill(status=404, body="<h1>Not found</h1>"))
    try:
        yield
    finally:
        page.unroute(f"**/{filename}")
        open_page.errors[:] = [url for url in open_page.errors if not url.endswith(filename)]
