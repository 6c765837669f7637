"""Run each example notebook from top to bottom, and check the outputs that it is stored with."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
LOCAL_PATH = re.compile(r"/(?:tmp|home|Users|root|work)/|site-packages")

pytestmark = pytest.mark.parametrize(
    "path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem
)


def test_notebook_runs(path, tmp_path, monkeypatch):
    # Notebooks read this to run at a reduced size.
    monkeypatch.setenv("PMK_QUICK", "1")
    shutil.copytree(EXAMPLES / "data", tmp_path / "data")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, kernel_name="python3").execute(cwd=str(tmp_path))


def test_notebook_is_stored_with_clean_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert all(output.output_type != "error" for output in outputs)
    # An encoded image can spell anything by chance.
    images = [output.get("data", {}).pop("image/png", None) for output in outputs]
    assert any(images), "No plot is stored."
    assert not LOCAL_PATH.findall(str(cells))
