"""The layers are checked by `lint-imports`. This checks the modules inside each layer too."""

import subprocess
import sys
from graphlib import TopologicalSorter

import pytest


def test_no_modules_import_each_other():
    """Imports inside functions count. On a cycle, the error lists its modules."""
    grimp = pytest.importorskip("grimp", reason="it comes with import-linter, in the lint extra")
    graph = grimp.build_graph("dasksr", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("dasksr.methods.base") < order.index("dasksr.models.model")


def test_a_second_run_compiles_nothing_and_imports_nothing_heavy():
    program = """
import sys, numpy, dasksr
from dasksr.methods.conv.kernel import sweep
dasksr.upscale(numpy.eye(9, dtype="u1") * 99, labels=False)
heavy = {"dask", "zarr", "torch", "scipy.linalg", "numba.np.arraymath"} & {*sys.modules}
print(sum(sweep.stats.cache_hits.values()), *heavy)
"""
    runs = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert runs[1] == "1\n"
