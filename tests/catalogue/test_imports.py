"""The import graph has no cycle, counting type-only and function-level imports."""

from graphlib import TopologicalSorter

import pytest

grimp = pytest.importorskip("grimp")  # import-linter's, which checks the layers


def test_import_graph_is_acyclic():
    graph = grimp.build_graph("optim_ref", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "optim_ref.training.optimizer" in imports["optim_ref.definition"]
    TopologicalSorter(imports).prepare()  # raises CycleError
