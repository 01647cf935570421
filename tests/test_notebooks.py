"""The notebooks, run in a real kernel. Their own assertions check what their text claims."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NAMES = ["1-first-steps", "2-the-two-papers", "3-your-sensor-on-a-cluster"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks" / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), "clear its outputs"

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    (folder := tmp_path / "work").mkdir()
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    if "cluster" in name:
        assert any("Dashboard: http://127.0.0.1:" in output.get("text", "") for output in outputs)
    assert not any(folder.iterdir())
