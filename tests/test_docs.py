"""The Python examples of the README and the manual run as a reader would type them."""

import re
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def python_blocks(text):
    """Each block's code, padded so that its line numbers are those of the page."""
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in PYTHON_BLOCK.finditer(text)
    ]


def test_only_python_blocks_are_found_and_they_keep_their_line_numbers():
    page = "# Title\n```python\na = 1\n```\n```text\nb\n```\n- item\n  ```python\n  c = 2\n  ```\n"
    assert python_blocks(page) == ["\n" * 2 + "a = 1\n", "\n" * 9 + "c = 2\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)
    # A real module, since dataclasses look theirs up.
    reader = types.ModuleType("reader")
    monkeypatch.setitem(sys.modules, "reader", reader)
    try:
        for code in python_blocks(page.read_text(encoding="utf-8")):
            exec(compile(code, str(page), "exec"), vars(reader))
    finally:
        ng.transformers.set_transformer_factory(None)
