"""Run notebooks and store their outputs: `python -m book.refresh [--no-run] [NOTEBOOK ...]`."""

from __future__ import annotations

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from book.kernels import use_fork_server
from book.references import update_references
from book.solutions import is_solution
from optim_ref.experiments.study import storage

ROOT = Path(__file__).resolve().parent.parent
KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
SOLUTION_METADATA = {
    "tags": ["solution"],
    "jupyter": {"source_hidden": True, "outputs_hidden": True},
}


def normalize_notebook(notebook: nbformat.NotebookNode) -> None:
    """Make the notebook's metadata, and each cell's id and metadata, deterministic."""
    language = {"name": "python", "pygments_lexer": "ipython3", "file_extension": ".py"}
    notebook.metadata = {"kernelspec": KERNELSPEC, "language_info": language}
    for index, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags", [])
        cell.id = f"cell-{index}"
        if is_solution(cell):
            cell.metadata = SOLUTION_METADATA
        else:
            cell.metadata = {"tags": tags} if tags else {}


def refresh_notebook(path: Path, execute: bool) -> str:
    """Update the references, run the cells if `execute`, and save the notebook.

    Return a line with the duration and size. A failing cell leaves the file unchanged.
    """
    start_time = time.perf_counter()
    notebook = nbformat.read(path, as_version=4)
    update_references(notebook)
    if execute:
        NotebookClient(
            notebook, kernel_name="python3", record_timing=False, coalesce_streams=True
        ).execute(cwd=path.parent)
    normalize_notebook(notebook)
    nbformat.write(notebook, path)
    seconds = time.perf_counter() - start_time
    return f"{seconds:5.1f} s  {path.stat().st_size // 1000:4} kB  {path}"


def main() -> int:
    """Return 1 if any notebook failed, and 0 otherwise."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: every page")
    parser.add_argument("--no-run", action="store_true", help="keep the stored outputs")
    arguments = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"  # whether a progress bar appears depends on the CPU's speed
    os.environ["OPTIM_REF_LIVE"] = "0"  # the site serves the script, so outputs need not embed it
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # one notebook per core
    storage.MANIFEST_PATH.write_text(storage.format_manifest(ROOT / "results"))
    paths = arguments.notebooks or sorted(Path("notebooks").glob("*/*.ipynb"))
    with ProcessPoolExecutor(initializer=use_fork_server) as pool:
        futures = [pool.submit(refresh_notebook, path, not arguments.no_run) for path in paths]
        for path, future in zip(paths, futures, strict=True):
            error = future.exception()
            print(f"{path} failed:\n{error}" if error else future.result())
    return int(any(future.exception() for future in futures))


if __name__ == "__main__":
    sys.exit(main())
