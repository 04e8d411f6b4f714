"""Generate the markup of the site's live figures, and write the assets that they load."""

import json
import shutil
import zipfile
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.osutil import relative_uri

import optim_ref
from book.page_rules import collect_page_rules, get_rule_name
from optim_ref import figures
from optim_ref.live import bundle
from optim_ref.live.description import describe_algorithm, get_editable_source
from optim_ref.live.linked_bundle import bundle_linked_script, embed_rules
from optim_ref.plot_style import INTERACTIVE_STATES


class FigureSpec(NamedTuple):
    kind: str  # a key of TAGS
    problem: str
    steps: int
    learning_rates: dict[str, float]  # by algorithm name


logger = logging.getLogger(__name__)
NODE_MODULES = Path(__file__).resolve().parent.parent / "node_modules"
PYODIDE_FILES = [
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
]
TAG_NAMES = {
    "linked": "optim-linked",
    "live": "optim-figure",
    "plotly": "optim-surface",
    "playground": "optim-playground",
}
# The figures of the Markdown pages, by page name
PAGE_FIGURES = {
    "index": FigureSpec("live", "beale", 300, {"adam": 0.06, "heavy_ball": 0.002, "sgd": 0.004}),
    "playground": FigureSpec(
        "playground", "rosenbrock", 1000, {"adam": 0.1, "heavy_ball": 4e-4, "sgd": 1e-3}
    ),
}


@cache
def _draw_page_figure(page_name: str) -> Any:
    spec = PAGE_FIGURES[page_name]
    ax = figures.panel(
        f"The paths of three optimizers over the contours of the {spec.problem} function.",
        wide=True,
    )
    algorithms = [optim_ref.get(name, lr=lr) for name, lr in spec.learning_rates.items()]
    figures.live(ax, spec.problem, algorithms, spec.steps)
    ax.legend()
    return ax


@cache
def _describe_by_name(name: str) -> dict[str, Any]:
    return describe_algorithm(optim_ref.get(name))


def render_page_figure(name: str) -> str:
    """Return the HTML of the live figure for the page `name` in PAGE_FIGURES."""
    ax = _draw_page_figure(name)
    start_tag, end_tag = render_tags(
        PAGE_FIGURES[name].kind, INTERACTIVE_STATES[ax][1], f"book/{name}"
    )
    image = f'<img alt="{ax.figure.get_label()}" src="../_static/live/{name}.webp" width="880">'
    return start_tag + image + end_tag


def render_tags(kind: str, state: str, page: str) -> tuple[str, str]:
    """Return the custom element's start and end tags, which wrap a figure's static image."""
    dataset = {"assets": relative_uri(f"{page}.html", "_static/live/")}
    if kind == "live":
        dataset["playground"] = relative_uri(f"{page}.html", "book/playground.html")
        # Inline the descriptions, so that the figure renders before the theme's scripts run
        state, dataset["rules"] = _resolve_rules(state, page)
    dataset["state"] = embed_rules(state) if kind == "linked" else state
    attributes = "".join(f' data-{key}="{escape(value)}"' for key, value in dataset.items())
    return f"<{TAG_NAMES[kind]}{attributes}>", f"</{TAG_NAMES[kind]}>"


def _resolve_rules(state_json: str, page: str) -> tuple[str, str]:
    """Return JSON of the state, with the run names that links use, and of its rules."""
    state, rules = json.loads(state_json), {}
    stored_rules = state.pop("rules", {})
    for run in state["runs"]:
        if (stored_rule := stored_rules.get(run["name"])) is None:
            rules[run["name"]] = _describe_by_name(run["name"])
        elif (name := get_rule_name(page, stored_rule)) in collect_page_rules():
            run["name"], rules[name] = name, collect_page_rules()[name]
        else:
            rules[run["name"]] = stored_rule
            message = "the playground cannot open %r: define it with a top-level def, or with vary"
            logger.warning(message, stored_rule["name"], location=page)
    return json.dumps(state), json.dumps(rules)


def add_script(app: Sphinx, page: str, template: str, context: Any, doctree: object) -> None:
    if "<optim-" in context.get("body", ""):
        app.add_js_file("live/live.js", type="module")
    if "<optim-linked" in context.get("body", ""):
        app.add_js_file("live/linked.js", type="module")


def write_assets(app: Sphinx) -> None:
    output_directory = app.outdir / "_static" / "live"
    for subdirectory in ("rules", "pyodide"):
        (output_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    (output_directory / "live.js").write_text(bundle.bundle_script())
    (output_directory / "linked.js").write_text(bundle_linked_script())
    worker_script = (bundle.SCRIPT_DIRECTORY / "worker.js").read_bytes()
    (output_directory / "worker.js").write_bytes(worker_script)
    for name in PAGE_FIGURES:
        _draw_page_figure(name).figure.savefig(output_directory / f"{name}.webp", dpi=220)
    for name in optim_ref.names():
        rule = _describe_by_name(name) | {"source": get_editable_source(optim_ref.get(name))}
        (output_directory / "rules" / f"{name}.json").write_text(json.dumps(rule))
    for name, rule in collect_page_rules().items():
        rule_path = output_directory / "rules" / f"{name}.json"
        rule_path.parent.mkdir(exist_ok=True)
        rule_path.write_text(json.dumps(rule))
    for name in PYODIDE_FILES:
        shutil.copy(NODE_MODULES / "pyodide" / name, output_directory / "pyodide")
    shutil.copy(NODE_MODULES / "katex" / "dist" / "katex.min.js", output_directory)
    shutil.copy(NODE_MODULES / "plotly.js-gl3d-dist-min" / "plotly-gl3d.min.js", output_directory)
    _write_package_archive(output_directory / "optim_ref.zip")


def _write_package_archive(archive_path: Path) -> None:
    """Zip the package's sources, for Pyodide to import."""
    package_directory = Path(optim_ref.__file__).parent
    paths = [*package_directory.rglob("*.py"), package_directory / "references.bib"]
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(paths):
            archive.write(path, path.relative_to(package_directory.parent))
