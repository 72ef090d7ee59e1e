"""Writes docs/imported-ops.md from the importers' registries: `python tools/list_ops.py`."""

import textwrap
from pathlib import Path

from ngraph_ir.importers.caffe2 import c2_op
from ngraph_ir.importers.onnx import onnx_op
from ngraph_ir.importers.onnx.functions import expanded_ops
from ngraph_ir.importers.registry import Operators
from ngraph_ir.importers.tensorflow import tf_op

PAGE = Path(__file__).parents[1] / "docs" / "imported-ops.md"
INTRODUCTION = """`tools/list_ops.py` writes this page from the code.
[Importers](importers.md) says how to add an op.
[TensorFlow](tensorflow.md) also has placeholders, variables, calls and control flow."""


def paragraph(lead: str, names: list[str]) -> str:
    return textwrap.fill(f"{lead}: {', '.join(f'`{name}`' for name in sorted(names))}.", 100)


def is_listed(name: str, operators: Operators) -> bool:
    """Not the readers' internal nodes, complex forms, or ops that were registered from outside."""
    modules = [each.function.__module__ for each in operators.entries[name].values()]
    is_own = any(module.startswith(("ngraph_ir.", "functools")) for module in modules)
    return is_own and not name.startswith("_") and name != "WriteBack" and " " not in name


def page() -> str:
    parts = ["# Imported ops", INTRODUCTION]
    for operators in (c2_op, tf_op, onnx_op):
        names = [name for name in operators.entries if is_listed(name, operators)]
        parts += [f"## {operators.format}", paragraph(f"{len(names)} ops", names)]
    expanded = expanded_ops(onnx_op.entries)
    parts.append(
        paragraph("These are built from the function bodies in the `onnx` package", expanded)
    )
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
