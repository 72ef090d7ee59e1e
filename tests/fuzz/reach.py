"""What a checked computation did along free lengths, to show that the fuzzer gets there."""

from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.windows import namesakes
from ngraph_ir.op_graph.symbolic import Symbolic
from ngraph_ir.transformers.loops.statements import Kind


def reached(computation):
    """Names of primitives, of kinds of windows and of kinds of kernels."""
    found = set()
    for op in with_nested(computation._pure.graph.ops()):
        found.update(_of_op(op))
    plan = computation._program().plan
    for kernel in (launch.kernel for launch in plan.launches()) if plan else ():
        for side, extents in ("outer", kernel.outer), ("inner", kernel.inner):
            if any(isinstance(extent, Symbolic) for extent in extents):
                found.add(f"{kernel.kind.name.lower()} kernel, free {side} loop")
        if kernel.kind is Kind.SPARSE and _has_free_length(kernel):
            found.add("sparse kernel")
        if kernel.in_parts and isinstance(kernel.outer[0], Symbolic):
            found.add("kernel in parts")
    return found


def _has_free_length(kernel):
    return kernel.with_lengths(lambda length: length if isinstance(length, int) else 0) != kernel


def _of_op(op):
    primitive = op._primitive
    if isinstance(primitive, Scan):
        if not primitive.axis._is_set:
            yield "scan, reversed" if primitive.reverse else "scan"
    elif isinstance(primitive, Correlation):
        x, y = op.args
        if not namesakes(x, primitive.sliding)._are_set:
            kind = f"correlation for the {primitive.gives}"
            yield kind
            if any(slide.keeps_length and slide.stride > 1 for slide in primitive.slides):
                yield f"{kind}, same with strides"
            if matched := x.axes & y.axes & op.axes - primitive.sliding:
                is_depthwise = len(y.axes - matched - primitive.sliding) == 0
                yield f"{kind}, {'depthwise' if is_depthwise else 'grouped'}"
    elif not all(each.axes._are_set for each in (op, *op.args)):
        yield primitive.label
