"""The example notebooks run in a real kernel, and show their figures and their progress."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from references.measured import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, resources={"metadata": {"path": Path.cwd()}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2
    assert any("Fitting:" in output.get("text", "") for output in outputs)
