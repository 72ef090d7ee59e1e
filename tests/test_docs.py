"""The Python examples of the README and the manual run as a reader would type them."""

import re
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that is marked as downloading is run by `tests/parity/test_readme.py`.
PYTHON_BLOCK = re.compile(
    r"(?<!<!-- downloads a model -->\n)^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL
)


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


@pytest.mark.skipif("avx2" not in usable_targets(), reason="the page shows the code for AVX2")
@pytest.mark.parametrize("stage", ["graph", "simplified", "loops", "llvm", "assembly"])
def test_the_architecture_shows_the_real_text_of_each_stage(stage, monkeypatch):
    monkeypatch.setenv("NGRAPH_INSTRUCTION_SET", "avx2")
    page, example = (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), {}
    exec(python_blocks(page)[0], example)
    shown = re.search(rf"\*\*`{stage}`\..*?```text\n(.*?)```", page, re.DOTALL)[1]

    def lines(text):
        """Which registers LLVM picks, and so the operands in assembly, vary with its version."""
        text = re.sub(r"  # .*", "", re.sub(r"%v\d+", "%v", text))
        words = (line.split() for line in text.splitlines() if line.strip() not in ("", "..."))
        return [each[:1] if stage == "assembly" else each for each in words]

    real = iter(lines(example["run"].ir(stage)))
    assert [line for line in lines(shown) if line not in real] == []
