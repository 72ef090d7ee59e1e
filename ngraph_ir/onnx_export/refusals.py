"""Lists, in one error, all that a graph does and ONNX cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.fourier import Fourier
from ngraph_ir.op_graph.ops.identity import Print, PrintEach
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.ops.state import Assign
from ngraph_ir.saving.keys import named_state

_HINTS = {
    "a write to": "ONNX has no state: export the results alone, built under "
    "nn.Layer.inference_mode_on(), and pass caches and carried states as inputs and results",
    "a print": "take ng.PrintOp out, or make the value a result",
    "the sparse placeholder": "feed the matrix as an ordinary placeholder",
    "the call of Python for": "export the parts before and after it",
}
_MOST_NAMES = 4


def require_onnx_forms(roots: Sequence[Op]) -> None:
    ops = Op.ordered_ops(roots)
    names = {tensor: name for name, tensor in named_state(ops).items()}
    # By source line and kind, the names of the tensors that it concerns.
    found: dict[tuple[str, str], Counter[str]] = {}
    for op in with_nested(ops):
        if isinstance(op._primitive, Assign) and op.args[0]._is_state:
            kind, name = "a write to", names[op.args[0]]
        elif isinstance(op._primitive, Print | PrintEach) and op.args:
            kind, name = "a print", ""
        elif is_sparse(op):
            kind, name = "the sparse placeholder", op._asked_name or ""
        elif isinstance(op._primitive, HostCall) and not isinstance(op._primitive, Fourier):
            kind, name = "the call of Python for", op._primitive.label
        else:
            continue
        found.setdefault((op._line.quoted, kind), Counter())[name] += 1
    if not found:
        return
    lines = ["cannot export: ONNX has no form for"]
    for (line, kind), tensors in found.items():
        listed = [repr(name) for name in tensors if name]
        more = f" and {len(listed) - _MOST_NAMES} more" * (len(listed) > _MOST_NAMES)
        lines.append(
            f"{f'{kind} ' + ', '.join(listed[:_MOST_NAMES])}".rstrip() + f"{more}, at {line}"
        )
    lines += [f"hint: {_HINTS[kind]}" for kind in dict.fromkeys(kind for _, kind in found)]
    raise GraphError("\n  ".join(lines))
