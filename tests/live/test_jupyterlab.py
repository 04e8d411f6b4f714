"""A live figure of a user-defined rule, and a 3-D landscape, in JupyterLab."""

import os
import re
import secrets
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.browser import TIMEOUT_MS

CELL_SOURCE = """\
import torch
import optim_ref
from optim_ref import figures
from optim_ref.language import sign, steps

@optim_ref.algorithm("Mine </script>")
def mine(theta, grad, *, lr=0.25):
    for t in steps():
        theta = theta - lr * sign(grad(theta))
        yield theta

ax = figures.panel("A path", wide=True)
figures.live(ax, "x^2 + y^2", [mine, "adam"], steps=2)
figures.show(ax, caption="Two steps")
linked = figures.LinkedFigure("x^2 + y^2", [mine], steps=2, lr=figures.Parameter(0.25, "γ", 0, 0.5))
linked.add_sweep("lr", "loss", figures.Axis("loss", 0, 2))
figures.show(linked.draw("The loss against the learning rate"), caption="A sweep")
data = torch.eye(2), torch.eye(2)
surface = optim_ref.landscape(torch.nn.Linear(2, 2), torch.nn.MSELoss(), data, 9)
figures.show(surface.plot("3d", figures.panel("A bowl", three_d=True)), caption="A bowl")
"""


@pytest.fixture
def notebook_url(tmp_path):
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in (CELL_SOURCE, "")], metadata=metadata
    )
    nbformat.write(notebook, tmp_path / "page.ipynb")
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    directories = dict.fromkeys(
        ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"], str(tmp_path / ".jupyter")
    )
    environment = os.environ | directories | {"JUPYTER_TOKEN": token, "OPTIM_REF_LIVE": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as server:
        try:
            assert any(b"is running at" in line for line in server.stderr)
            port = int(re.search(rb"127\.0\.0\.1:(\d+)", next(server.stderr))[1])
            yield f"http://127.0.0.1:{port}/lab/tree/page.ipynb?token={token}"
        finally:
            server.terminate()
            server.communicate()


@pytest.mark.slow
def test_figures_are_live_in_jupyterlab(browser, notebook_url):
    page = browser.browser.new_page(viewport={"width": 1300, "height": 1700})
    page.set_default_timeout(TIMEOUT_MS)
    page.goto(notebook_url)
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    run_status = page.locator("optim-figure .run-status").first
    expect(run_status).to_have_text("loss 0.5")
    page.locator("optim-figure .handle").first.press("ArrowDown")
    expect(run_status).to_have_text("loss 0.426")  # from (1, 0.92)
    page.get_by_label("Add an optimizer").select_option("lion")
    expect(page.locator("optim-figure .run b")).to_have_text(["Mine </script>", "Adam", "Lion"])
    page.get_by_text("Step through the listing").click()
    expect(page.locator("optim-figure [aria-current=step]")).to_contain_text("(0.5, 0.42)")
    expect(page.locator(".stepper-inputs")).to_contain_text("γ = lr = 0.25")
    expect(page.locator(".stepper-listing sub").filter(has_text="t−1").first).to_be_visible()
    assert not re.search(r"[_^{\\]", page.locator(".stepper-listing").inner_text())

    # These keys are also JupyterLab's shortcuts
    page.get_by_label("lr of Mine </script>, typed").fill("0.4")
    page.keyboard.press("Enter")
    expect(run_status).to_have_text("loss 0.0544")  # at (0.2, 0.12)
    slider = page.get_by_label("lr of Mine </script>", exact=True)
    slider.click()
    initial_index = int(slider.input_value())
    for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    expect(slider).to_have_value(str(initial_index - 1))
    expect(slider).to_be_focused()

    linked_loss = page.locator("optim-linked .value")
    page.locator("optim-linked").scroll_into_view_if_needed()
    expect(linked_loss).to_have_text("0.5")
    page.locator("optim-linked .handle").press("ArrowRight")
    expect(linked_loss).to_have_text("0.461")  # at (0.48, 0.48)
    page.get_by_label("γ, typed").fill("0.4")
    page.keyboard.press("Enter")
    expect(linked_loss).to_have_text("0.08")

    page.locator(".jp-RenderedPlotly").hover()  # Plotly renders on first hover
    expect(page.locator(".js-plotly-plot canvas").first).to_be_visible()
    page.close()
