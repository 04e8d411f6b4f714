"""Every notebook has its required sections and outputs, and nbval detects stale outputs."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import nbformat
import pytest

from book.generated import read_claim
from book.references import HEADING, update_references
from book.solutions import is_solution
from optim_ref.catalogue import papers
from optim_ref.experiments import study
from optim_ref.figures.display import COLUMN_WIDTH
from tests.support.notebooks import NOTEBOOKS, get_figure_outputs, read_code_cells
from tests.support.tools import ROOT

# The parts of an algorithm's page, in order. A page may have other sections between them.
SECTION_PATTERNS = [
    "## The algorithm",
    "## (Derivation|Motivation)",
    "## Convergence guarantee",
    r"> \*\*Claim\*\*",
    "## Training a network",
    "## The landscape on Fashion-MNIST",
    "## In practice",
    "## Exercises",
    "## References",
]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_fully_executed_under_size_limit_and_without_stderr(path):
    cells = read_code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(output.get("name") == "stderr" for cell in cells for output in cell.outputs)
    assert not re.search("NBVAL_|nbval-|PYTEST_VALIDATE", path.read_text(encoding="utf-8"))
    surface_allowance = 400_000 * (path.parent.name == "algorithms")  # for four large panels
    assert path.stat().st_size < 550_000 + surface_allowance


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_ends_with_current_references(path):
    notebook = nbformat.read(path, 4)
    stored_sources = [cell.source for cell in notebook.cells]
    assert stored_sources[-1].startswith(HEADING), "the page cites no entry of references.bib"
    update_references(notebook)
    assert stored_sources == [cell.source for cell in notebook.cells], (
        f"run `python -m book.refresh --no-run {path.relative_to(ROOT)}`"
    )


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_exercise_has_a_solution_that_starts_with_an_explanation(path):
    cells = nbformat.read(path, 4).cells
    first_cells = [b for a, b in pairwise(cells) if is_solution(b) and not is_solution(a)]
    exercises = "\n".join(cell.source for cell in cells).partition("## Exercises")[2]
    assert len(first_cells) == len(re.findall(r"(?m)^\*\*\d+\.\*\*", exercises))
    assert all(cell.cell_type == "markdown" and cell.source for cell in first_cells)
    code_cells = [cell for cell in cells if is_solution(cell) and cell.cell_type == "code"]
    assert not [line for cell in code_cells for line in re.findall(r"(?m)^ *#.*", cell.source)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_lone_panel_is_wide(path):
    for outputs in map(get_figure_outputs, read_code_cells(path)):
        widths = [output.metadata["image/png"]["width"] for output in outputs]
        assert len(widths) != 1 or widths == [COLUMN_WIDTH], outputs[0].data["text/plain"]


@pytest.mark.parametrize("name", papers())
def test_algorithm_notebook_opens_with_live_figure_and_listing_and_keeps_the_section_order(name):
    cells = nbformat.read(ROOT / "notebooks" / "algorithms" / f"{name}.ipynb", 4).cells
    title, figure, introduction, listing = cells[:4]
    assert len(title.source.split("\n\n")) == 3, "expected the title, the purpose and the paper"
    assert len(title.source.split()) <= 70 and len(introduction.source.split()) <= 110
    assert figure.metadata.tags == ["hide-input"]
    assert ["live" in x.metadata["image/png"] for x in get_figure_outputs(figure)] == [True]
    assert 'id="listing-' in listing.outputs[0].data["text/html"]
    assert len(listing.source.splitlines()) <= 2
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    positions = {x: re.search(f"(?m)^{x}", markdown).start() for x in SECTION_PATTERNS}
    assert sorted(positions, key=positions.get) == SECTION_PATTERNS


@pytest.mark.parametrize("name", papers())
def test_algorithm_notebook_has_required_sections(name):
    cells = nbformat.read(ROOT / "notebooks" / "algorithms" / f"{name}.ipynb", 4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    solutions = [cell for cell in cells if is_solution(cell) and cell.cell_type == "code"]
    anchor = f'id="listing-{name.replace("_", "-")}"'
    assert any(anchor in output.get("text/html", "") for output in outputs)
    assert any("**Protocol.**" in output.get("text/markdown", "") for output in outputs)
    device = study.load_run(name).landscapes.principal.about["device"]
    captions = [output.get("text/markdown", "") for output in outputs]
    assert sum("points were computed on" in text and device in text for text in captions) == 2
    assert len(solutions) == 2 and all("assert " in cell.source for cell in solutions)
    assert read_claim(name)


def copy_cell(cell, id_suffix, **fields):
    return nbformat.from_dict({**cell, "id": f"{cell.id}-{id_suffix}", **fields})


@pytest.mark.slow
def test_nbval_detects_changed_rule_changed_figure_and_stripped_output(tmp_path):
    """The notebooks are excerpts of the Adadelta page: its imports, listing and first figure."""
    original = nbformat.read(ROOT / "notebooks" / "algorithms" / "adadelta.ipynb", 4)
    cells = [cell for cell in original.cells if cell.cell_type == "code"]
    figure_cell = cells[0]
    listing_cell = next(cell for cell in cells if 'id=\\"listing-' in json.dumps(cell.outputs))
    imports = "\n".join(re.findall(r"(?m)^(?:import|from) .*", figure_cell.source))
    shutil.copy(ROOT / "conftest.py", tmp_path)

    def write_notebook(name, *cells, preamble=""):
        import_cell = nbformat.v4.new_code_cell(preamble + imports, execution_count=1)
        notebook = nbformat.v4.new_notebook(cells=[import_cell, *cells], metadata=original.metadata)
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")

    # The extra line changes only the image, and no assertion or text output
    changed_source = figure_cell.source.replace("figures.show(", "ax.axhline(0.5)\nfigures.show(")
    changed_cell = copy_cell(figure_cell, "changed", source=changed_source)
    stripped_cell = copy_cell(listing_cell, "stripped", outputs=[], execution_count=None)
    write_notebook("page", listing_cell, figure_cell, changed_cell, stripped_cell)

    mutant_directory = tmp_path / "mutant"
    shutil.copytree(ROOT / "optim_ref", mutant_directory / "optim_ref")
    rule_path = mutant_directory / "optim_ref" / "algorithms" / "adadelta.py"
    rule_path.write_text(rule_path.read_text("utf-8").replace("theta - lr", "theta + lr"), "utf-8")
    preamble = f"import sys; sys.path.insert(0, {str(mutant_directory)!r})\n"
    write_notebook("rule", listing_cell, figure_cell, preamble=preamble)

    command = [sys.executable, "-m", "pytest", "--nbval", "-v", "page.ipynb", "rule.ipynb"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    environment["PYTHONPATH"] = str(ROOT)  # conftest.py imports from `book`
    report = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    outcomes = re.findall(r"::Cell \d+ (PASSED|FAILED)", report)
    assert outcomes == [*["PASSED"] * 3, *["FAILED"] * 2, "PASSED", *["FAILED"] * 2], report[-3000:]
    assert "A figure differs" in report and "execution_count is None" in report
