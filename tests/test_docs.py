"""Run the ``python`` blocks of the README and the manual. Blocks marked ``py`` are only shown."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pymc_markov as pmk

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python\b[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def run_page(page):
    """Run a page's blocks in order in one namespace, and return it."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + textwrap.dedent(block[1]), page, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run_page(page)
    plt.close("all")


def test_blocks_share_a_namespace_and_fail_at_their_own_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n```py\nx = 0\n```\n  ```python\n  x += 1\n  ```\n")
    assert run_page(page)["x"] == 2
    page.write_text("Text\n\n```python\nx = 1\n1 / 0\n```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 5


def test_the_manual_builds_without_warnings(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    reference = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    public = [name for name in pmk.__all__ if not name.startswith("_")]
    assert [name for name in public if f'id="pymc_markov.{name}"' not in reference] == []
