"""Writes docs/imported-ops.md from the importers' registries: `python tools/list_ops.py`."""

import textwrap
from pathlib import Path

from ngraph_ir.importers.caffe2 import c2_op
from ngraph_ir.importers.onnx import onnx_op
from ngraph_ir.importers.onnx.functions import expanded_ops
from ngraph_ir.importers.tensorflow import tf_op

PAGE = Path(__file__).parents[1] / "docs" / "imported-ops.md"


def paragraph(lead: str, names: list[str]) -> str:
    return textwrap.fill(f"{lead}: {', '.join(f'`{name}`' for name in sorted(names))}.", 100)


def page() -> str:
    parts = [
        "# Imported ops",
        "`tools/list_ops.py` writes this page from the code. "
        "[Importers](importers.md) says how to add an op.",
    ]
    for operators in (c2_op, tf_op, onnx_op):
        # Ops that a user or a test has registered are not the package's own.
        names = [
            name
            for name, versions in operators.entries.items()
            if any(
                str(each.function.__module__).startswith(("ngraph_ir.", "functools"))
                for each in versions.values()
            )
        ]
        parts += [f"## {operators.format}", paragraph(f"{len(names)} ops", names)]
    parts.append(
        paragraph("These are built from the function bodies in the `onnx` package", expanded_ops())
    )
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
