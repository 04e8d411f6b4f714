"""The book's notebooks, and their stored outputs."""

import nbformat

from tests.support.tools import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*/*.ipynb"))


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def get_figure_outputs(cell):
    return [output for output in cell.get("outputs", []) if "image/png" in output.get("data", {})]
