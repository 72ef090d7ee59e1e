"""Tells the ops that only widen a narrow tensor. They are left for the kernels that read them."""

from __future__ import annotations

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, MULTIPLY, SUBTRACT
from ngraph_ir.op_graph.ops.blocks import Nibbles, PerBlock
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.strided import Strided
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.transformers.passes.rewriting import rule

VIEWS = Broadcast | Relabel | Slice | Strided | Merge | Split
# A scale or a zero point serves at least so many codes.
_SHARED_BY = 2
_MAX_STEPS = 24


def codes_of(op: Op) -> Op | None:
    """The narrower tensor that `op` is made of by casts, views, zero points and scales alone.

    Each of those steps has the codes as its first argument.
    """
    wide, steps = op.dtype.itemsize, []
    for _ in range(_MAX_STEPS):
        primitive = op._primitive
        if isinstance(primitive, Nibbles | PerBlock):
            break
        if isinstance(primitive, Cast):
            (source,) = op.args
            if source.dtype == dtypes.BOOL or source.dtype.itemsize > op.dtype.itemsize:
                return None
            if source.dtype.itemsize < min(wide, 4):
                break
        elif primitive in (ADD, SUBTRACT, MULTIPLY):
            steps.append(op)
        elif not isinstance(primitive, VIEWS):
            return None
        op = op.args[0]
    else:
        return None
    if not all(_is_shared(step.args[1], step) for step in steps):
        return None
    (codes,) = op.args
    return codes if (packed := codes_of(codes)) is None else packed


def _is_shared(parameter: Op, op: Op) -> bool:
    """Whether it has one value for many elements of `op`."""
    while isinstance(parameter._primitive, Cast | Relabel | Broadcast):
        parameter = parameter.args[0]
    if isinstance(parameter._primitive, PerBlock):
        return True
    has_fewer = len(parameter.axes) < len(op.axes)
    return has_fewer and hint(parameter.axes._size) * _SHARED_BY <= hint(op.axes._size)


def is_narrow_constant(op: Op) -> bool:
    """Whether it decodes a constant, with zero points and scales that are constant too."""
    if (codes := codes_of(op)) is None:
        return False
    while op is not codes:
        if not all(arg.is_constant or is_narrow_constant(arg) for arg in op.args[1:]):
            return False
        op = op.args[0]
    return codes.is_constant


@rule(ADD, MULTIPLY)
def codes_first(op: Op) -> Op | None:
    """scale * codes -> codes * scale, which is the form that is looked for."""
    x, y = op.args
    is_turned = codes_of(y) is not None and _is_shared(x, op) and not _is_shared(y, op)
    return Op(op._primitive, y, x) if is_turned else None
