"""The layers are checked by `lint-imports`. This checks the modules inside each layer too."""

from graphlib import TopologicalSorter

import pytest


def test_no_modules_import_each_other():
    """Imports inside functions count. On a cycle, the error lists its modules."""
    grimp = pytest.importorskip("grimp", reason="it comes with import-linter, in the lint extra")
    graph = grimp.build_graph("dasksr", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("dasksr.methods.base") < order.index("dasksr.models.model")
