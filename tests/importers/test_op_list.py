"""The manual's list of imported ops is the one that the code gives."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_ops.py"))
    # The last paragraph depends on the version of the onnx package.
    written, current = (
        text.rpartition("\n\n")[0] for text in (tool["PAGE"].read_text("utf-8"), tool["page"]())
    )
    assert written == current, "run python tools/list_ops.py"
