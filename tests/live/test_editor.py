"""The playground's rule editor, which runs in Pyodide. `make book` builds the site."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.live.page_helpers import (
    build_link,
    click_button,
    expand_details,
    fail_requests,
    get_figure_property,
    get_trajectories,
    reload_page,
    run_exported_program,
)

pytestmark = pytest.mark.slow


def test_editor_runs_a_rule_and_reports_errors(open_page, tmp_path):
    page = open_page("notebooks/algorithms/adam.html")
    page.get_by_role("link", name="Edit this rule").click()
    textarea, status = page.get_by_label("The rule's Python"), page.locator(".editor [role=status]")
    expect(textarea).to_have_value(re.compile("def adam"))
    expect(textarea).to_be_in_viewport(ratio=1)
    original = textarea.input_value()
    textarea.fill(
        original.replace("u = m_hat / (sqrt(v_hat) + eps)", "u = m_hat / (v_hat**0.25 + eps)")
    )
    click_button(page, "Run")
    expect(page.locator(".run b").last).to_have_text("Adam (yours)")
    expect(page.locator(".stepper-listing")).to_contain_text("0.25")
    trajectories = get_trajectories(page)
    assert not np.allclose(trajectories[0], trajectories[-1])
    np.testing.assert_allclose(
        run_exported_program(page, tmp_path)[-1][:102], trajectories[-1][:102], atol=1e-9
    )

    line_number = original[: original.index("theta - lr")].count("\n") + 1
    for invalid_source, message in [
        ("theta - lrr", "Did you mean lr"),
        ("theta - - )", "unmatched"),
    ]:
        textarea.fill(original.replace("theta - lr", invalid_source))
        expect(status).to_contain_text(re.compile(f"Line {line_number}: .*{message}"))
        expect(page.locator(".line-numbers mark")).to_have_text(str(line_number))
    long_loop = "for j in upto(1e15):\n            u = -u\n        theta = theta - lr"
    textarea.fill(
        "from optim_ref.language import upto\n" + original.replace("theta = theta - lr", long_loop)
    )
    expect(page.locator(".run-status").last).to_contain_text("limit of 5,000,000 loop iterations")
    textarea.fill("while True: pass")
    expect(status).to_have_text("Running…")
    click_button(page, "Stop")
    expect(status).to_have_text("Stopped.")


def test_editor_recovers_from_a_failed_download_and_an_infinite_loop(open_page):
    page = open_page("notebooks/algorithms/lookahead.html")
    page.get_by_role("link", name="Edit this rule").click()
    textarea, status = page.get_by_label("The rule's Python"), page.locator(".editor [role=status]")
    expect(textarea).to_have_value(re.compile("def lookahead"))
    with open_page.freeze_clock(page):
        with fail_requests(open_page, page, "pyodide.asm.wasm"):
            click_button(page, "Run")
            expect(status).to_contain_text(re.compile("Failed to load Python.*HTTP 404"))
        click_button(page, "Run")
        expect(page.locator(".run b").last).to_have_text("Lookahead around Heavy ball (yours)")
        trajectories = get_trajectories(page)
        assert np.array_equal(trajectories[0], trajectories[-1])
        textarea.fill("while True: pass")
        click_button(page, "Run")
        expect(status).to_have_text("Running…")
        page.clock.run_for(30_000)
        expect(status).to_contain_text("infinite loop")
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()


def test_starting_again_takes_the_options_of_that_run_and_discards_the_edits(open_page):
    runs = [
        {"name": "adam", "label": "Adam", "options": {"lr": 0.03}},
        {"name": "keras.Adam", "label": "Keras", "options": {"learning_rate": 0.2, "beta_1": 0.5}},
    ]
    page = open_page(build_link(runs=[*runs, {"name": "edited"}], python="# draft"))
    textarea, menu = page.get_by_label("The rule's Python"), page.get_by_label("Start again from")
    with open_page.freeze_clock(page):
        page.once("dialog", lambda dialog: dialog.accept())
        menu.select_option(label="Keras")
        expect(textarea).to_have_value(re.compile("def edited"))
        reload_page(page)
        assert get_figure_property(page, "state.python") is None
        expect(page.locator(".run b")).to_have_text(["Adam", "Keras"])

        expand_details(page, "Edit a rule")
        page.wait_for_function("document.querySelector('.editor').open")
        menu.select_option(label="Keras")
        expect(textarea).to_have_value(re.compile("def edited"))
        click_button(page, "Run")
        expect(page.get_by_label("lr of keras.Adam (yours), typed")).to_have_value("0.2")
        np.testing.assert_allclose(*get_trajectories(page)[1:], atol=1e-12)
        menu.select_option(label="Adam")
        expect(page.get_by_label("lr of Adam (yours), typed")).to_have_value("0.03")

        # The manual's recipe for an option that has no slider
        textarea.fill(textarea.input_value() + 'mine = optim_ref.get("keras.Adam", clipnorm=1.0)')
        click_button(page, "Run")
        expect(page.get_by_label("clipnorm of keras.Adam (yours), typed")).to_have_value("1")
        expect(page.get_by_label("learning_rate of keras.Adam (yours), typed")).to_have_value(
            "0.03"
        )


def test_new_line_keeps_the_indentation(open_page):
    page = open_page(build_link(python="def f():"))
    textarea = page.get_by_label("The rule's Python")
    for key in ("End", "Enter", "a", "Enter", "b"):
        textarea.press(key)
    assert get_figure_property(page, "state.python") == "def f():\n    a\n    b"
