"""A reader who changes a setting in a notebook still gets its figure, and no unexplained error."""

import ast
import base64
import io
import re

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image

from book.kernels import use_fork_server
from optim_ref.figures.assertions import CHANGED_SETTINGS_MESSAGE, assume_original_settings
from tests.support.notebooks import NOTEBOOKS, get_figure_outputs, read_code_cells

LEARNING_RATE_NAMES = {"lr", "learning_rate"}
EDIT_FACTOR = 10  # makes many of the runs diverge
# (old, new) for each page whose first figure uses no literal learning rate that is passed in a call
OTHER_EDITS = {
    "adadelta": ("steps=300)", "steps=3)"),
    "acceleration": ("L=25, ell=1", "L=2.5, ell=1"),
    "choosing": ("200, 10", "20, 10"),
    "comparison": ("(0.07, 0.34)", "(0.07, 0.1)"),
    "errata": ("eps1 = torch.finfo(torch.float32).eps", "eps1 = 1e-5"),
    "norms": ("[0.95, 0.31]", "[0.31, 0.95]"),
    "scaling": ("5e-5, 0.2", "5e-5, 2"),
    "schedules": ("compute_expected_loss(0.5 * shape)", "compute_expected_loss(5 * shape)"),
    "sharpness": ('"0.4": 0.4', '"4": 4'),
    "skip_connections": ("TOP = 14", "TOP = 5"),
    "testing": ("params, lr=0.01", "params, lr=0.1"),
    "your_model": (
        "surface.plot(ax=contour_panel)",
        "surface.plot(ax=contour_panel, limits=(0, 1))",
    ),
}


def find_nodes(tree, node_type):
    return [node for node in ast.walk(tree) if isinstance(node, node_type)]


def find_learning_rates(tree):
    """Return the literal learning rates in source order, with the functions' defaults last."""
    functions = {node.name: node.args.args for node in find_nodes(tree, ast.FunctionDef)}
    bindings = [(node.arg, node.value) for node in find_nodes(tree, ast.keyword)]
    for node in find_nodes(tree, ast.Dict):
        bindings += zip(
            (getattr(key, "value", None) for key in node.keys), node.values, strict=True
        )
    for node in find_nodes(tree, ast.Call):
        bindings += zip(
            (x.arg for x in functions.get(ast.unparse(node.func), [])), node.args, strict=False
        )
    bindings.sort(key=lambda binding: (binding[1].lineno, binding[1].col_offset))
    for node in find_nodes(tree, ast.arguments):
        parameters = reversed([x.arg for x in node.args + node.kwonlyargs])
        bindings += zip(parameters, reversed(node.defaults + node.kw_defaults), strict=False)
    return [
        value
        for name, value in bindings
        if name in LEARNING_RATE_NAMES and isinstance(value, ast.Constant)
    ]


def edit_first_hyperparameter(page_name, cells):
    for cell in cells:
        tree = ast.parse(cell.source)
        if page_name in OTHER_EDITS:
            old, new = OTHER_EDITS[page_name]
            if old in cell.source:
                cell.source = cell.source.replace(old, new, 1)
                return
        elif learning_rates := find_learning_rates(tree):
            learning_rates[0].value *= EDIT_FACTOR
            cell.source = ast.unparse(tree)
            return
    pytest.fail(f"found nothing to edit in {page_name}; set its entry in OTHER_EDITS")


def decode_figures(cell):
    """Return the pixels of all the cell's figures, as one flat array."""
    files = (io.BytesIO(base64.b64decode(x.data["image/png"])) for x in get_figure_outputs(cell))
    return np.concatenate([np.ravel(Image.open(file).convert("RGB")) for file in files]).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [path for path in NOTEBOOKS if '"image/png"' in path.read_text("utf-8")],
    ids=lambda path: path.stem,
)
def test_first_figure_is_redrawn_after_editing_its_first_hyperparameter(path):
    cells = read_code_cells(path)
    figure_cell = next(filter(get_figure_outputs, cells))
    cells = cells[: cells.index(figure_cell) + 1]
    stored_pixels = decode_figures(figure_cell)
    edit_first_hyperparameter(path.stem, cells)

    use_fork_server()
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute(cwd=path.parent)

    for output in (output for cell in notebook.cells for output in cell.outputs):
        if output.output_type == "error":
            assert CHANGED_SETTINGS_MESSAGE in (report := "\n".join(output.traceback)), report
    assert get_figure_outputs(notebook.cells[-1]), "the figure was not drawn"
    assert (abs(decode_figures(notebook.cells[-1]) - stored_pixels) > 40).sum() > 300


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_assertion_has_a_message(path):
    for cell in read_code_cells(path):
        tree = ast.parse(cell.source)
        explained_assertions = [
            assertion
            for block in find_nodes(tree, ast.With)
            if ast.unparse(block.items[0]) == "figures.assume_original_settings()"
            for assertion in find_nodes(block, ast.Assert)
        ]
        for assertion in find_nodes(tree, ast.Assert):
            assert assertion.msg or assertion in explained_assertions, (
                f"put `{ast.unparse(assertion)}` under `with figures.assume_original_settings():`"
            )


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_nothing_is_asserted_before_a_cell_shows_its_figures(path):
    asserting_functions = set()
    for cell in read_code_cells(path):
        tree = ast.parse(cell.source)
        functions = find_nodes(tree, ast.FunctionDef)
        asserting_functions |= {x.name for x in functions if find_nodes(x, ast.Assert)}
        if get_figure_outputs(cell):
            calls = {node: ast.unparse(node.func) for node in find_nodes(tree, ast.Call)}
            show_line = max(x.lineno for x, name in calls.items() if re.search(r"\.show", name))
            assertions = find_nodes(tree, ast.Assert)
            assertions += [x for x, name in calls.items() if name in asserting_functions]
            assert not [ast.unparse(x) for x in assertions if x.lineno < show_line]


def test_bare_assertion_error_gets_the_message():
    with pytest.raises(AssertionError) as error, assume_original_settings():
        raise AssertionError
    assert str(error.value) == CHANGED_SETTINGS_MESSAGE


def test_other_error_keeps_its_message_and_gets_a_note():
    with pytest.raises(IndexError, match="out of range") as error, assume_original_settings():
        raise IndexError("index out of range")
    assert error.value.__notes__ == [CHANGED_SETTINGS_MESSAGE]
