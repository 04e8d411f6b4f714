"""Time the built site's live figures in Chromium: `python -m benchmarks.live [PAGE]`."""

import json
import sys
from statistics import median
from urllib.parse import quote

import optim_ref
from optim_ref.catalogue import papers
from optim_ref.live.bundle import build_figure_state
from optim_ref.sweeps.problems import PROBLEMS
from tests.support.browser import open_browser

LEARNING_RATES = {
    "sgd": 1e-3,
    "heavy_ball": 3e-4,
    "rmsprop": 0.01,
    "adam": 0.1,
    "lion": 0.01,
    "nadam": 0.1,
}
# getImageData forces the browser to finish rasterizing
TIME_REDRAWS_SCRIPT = """() => {
  const figure = document.querySelector("optim-playground");
  return Array.from({ length: 200 }, (_, i) => {
    const startTime = performance.now();
    figure.state.problem.start = [-1.5 + i / 100, 2 - i / 200];
    figure.update();
    for (const view of [figure.contourView, figure.lossView])
      view.chart.context.getImageData(0, 0, 1, 1);
    return performance.now() - startTime;
  });
}"""
# Each parameter moves across the middle half of its range
TIME_LINKED_REDRAWS_SCRIPT = """(figure) => Object.entries(figure.state.parameters).map(
  ([name, { low, high, log }]) => [name, Array.from({ length: 40 }, (_, i) => {
    const startTime = performance.now();
    const fraction = 0.25 + i / 80;
    const value = log ? low * (high / low) ** fraction : low + (high - low) * fraction;
    figure.setValues({ [name]: value });
    for (const view of figure.views) view.chart.context.getImageData(0, 0, 1, 1);
    return performance.now() - startTime;
  })])"""
OBSERVE_READY_SCRIPT = """new MutationObserver(() => { window.readyTime ??= performance.now(); })
  .observe(document, { subtree: true, attributeFilter: ["data-ready"] })"""
OBSERVE_GALLERY_READY_SCRIPT = """new MutationObserver(() => {
  if (document.querySelector("landscape-gallery[data-ready]"))
    window.readyTime ??= performance.now();
}).observe(document, { subtree: true, attributeFilter: ["data-ready"] })"""
TIME_GALLERY_UPDATES_SCRIPT = """(updates) => updates.map((changes) => {
  const gallery = document.querySelector("landscape-gallery");
  const startTime = performance.now();
  gallery.update(changes);
  for (const canvas of gallery.querySelectorAll("canvas"))
    canvas.getContext("2d").getImageData(0, 0, 1, 1);
  return performance.now() - startTime;
})"""
GET_LOAD_METRICS_SCRIPT = """[
  window.readyTime,
  performance.getEntries().reduce((total, entry) => total + (entry.decodedBodySize ?? 0), 0),
]"""


def benchmark_redraw(open_page):
    runs = {name: optim_ref.get(name, lr=lr) for name, lr in LEARNING_RATES.items()}
    state = build_figure_state(PROBLEMS["rosenbrock"], runs, 1000, 0, "constant")
    page = open_page(f"book/playground.html#{quote(json.dumps(state))}")
    times = sorted(page.evaluate(TIME_REDRAWS_SCRIPT))
    print(f"ms to redraw: median {median(times):.1f}, 95th percentile {times[189]:.1f}")


def benchmark_linked_redraws(open_page):
    medians = {}
    for chapter in ("step_size", "momentum", "adaptivity"):
        figures = open_page(f"notebooks/course/{chapter}.html").locator("optim-linked").all()
        for number, figure in enumerate(figures, 1):
            for name, times in figure.evaluate(TIME_LINKED_REDRAWS_SCRIPT):
                medians[f"{name} in figure {number} of {chapter}"] = median(times)
    slowest = max(medians, key=medians.get)
    print(
        f"ms to redraw a linked figure: median {median(medians.values()):.1f}, "
        f"slowest parameter {medians[slowest]:.1f}, {slowest}"
    )


def benchmark_page_loads(open_page, page_names):
    metrics_by_page = {}
    for name in page_names:
        page = open_page.browser.new_page()  # a new context, with an empty cache
        page.add_init_script(OBSERVE_READY_SCRIPT)
        page.goto(f"{open_page.base_url}notebooks/algorithms/{name}.html", wait_until="networkidle")
        page.wait_for_function("window.readyTime")  # the network can go idle first
        metrics_by_page[name] = page.evaluate(GET_LOAD_METRICS_SCRIPT)
        page.close()
    for index, label in enumerate(["ms until live", "bytes, uncompressed"]):
        values = {name: row[index] for name, row in metrics_by_page.items()}
        median_value, max_page = median(values.values()), max(values, key=values.get)
        print(f"{label}: median {median_value:,.0f}, max {values[max_page]:,.0f} {max_page}")


def benchmark_gallery(open_page):
    for name in "index", "gallery":
        page = open_page.browser.new_page()
        page.add_init_script(OBSERVE_GALLERY_READY_SCRIPT)
        page.goto(f"{open_page.base_url}book/{name}.html", wait_until="networkidle")
        page.wait_for_function("window.readyTime")
        ready_time, byte_count = page.evaluate(GET_LOAD_METRICS_SCRIPT)
        print(f"{name}: gallery drawn after {ready_time:,.0f} ms, {byte_count:,} bytes")
    for key, values in ("checkpoint", range(31)), ("plane", ["random", "principal"] * 15):
        times = page.evaluate(TIME_GALLERY_UPDATES_SCRIPT, [{key: value} for value in values])
        print(f"ms to change the gallery's {key}: median {median(times):.1f}, max {max(times):.1f}")


if __name__ == "__main__":
    with open_browser() as open_page:
        benchmark_redraw(open_page)
        benchmark_gallery(open_page)
        benchmark_linked_redraws(open_page)
        benchmark_page_loads(open_page, sys.argv[1:] or papers())
