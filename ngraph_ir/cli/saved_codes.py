"""The quantised weights of a saved graph, in which plain ops decode them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from ngraph_ir.importers.quantized import Codes
from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, MULTIPLY, SUBTRACT
from ngraph_ir.op_graph.ops.blocks import Nibbles
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.decoding import VIEWS

_PASSING = VIEWS | Cast | Gather | Nibbles


def codes_among(ops: Sequence[Op]) -> dict[Op, Codes]:
    """The stored integers of 8 or 16 bits that become factors, and the biases of their products."""
    readers: defaultdict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        for arg in op.args:
            readers[arg].append(op)
    stored = [op for op in ops if (op.is_constant or op._is_state) and not op.args]
    integers = [op for op in stored if op.dtype.kind in "iu" and op.dtype.itemsize <= 4]
    found = {op: _decoded_size(op, readers) for op in integers if op.axes and op.axes._are_set}
    return {op: Codes(op.dtype.name, op.axes._extents, n) for op, n in found.items() if n > 1}


def _decoded_size(codes: Op, readers: Mapping[Op, Sequence[Op]]) -> int:
    """0 if they are no weights."""

    def later(op: Op) -> list[Op]:
        return [x for x in readers[op] if x.args[0] is op and _passes_codes(x)]

    forms = post_order([codes], later)
    if not any(_takes_as_weight(reader, form) for form in forms for reader in readers[form]):
        return 0
    for form in forms:
        if isinstance(form._primitive, Nibbles):
            # Of a table, only some rows may be unpacked.
            along = form._primitive.axis
            return codes.axes.size * along._extent // max(form.args[0].axes[along.name]._extent, 1)
    return codes.axes.size


def _passes_codes(op: Op) -> bool:
    return isinstance(op._primitive, _PASSING) or op._primitive is SUBTRACT


def _takes_as_weight(reader: Op, form: Op) -> bool:
    if reader._primitive is ADD:
        return not is_float(form.dtype) and any(map(_is_integer_product, reader.args))
    return _is_product(reader) or (reader._primitive is MULTIPLY and is_float(form.dtype))


def _is_product(op: Op) -> bool:
    return isinstance(op._primitive, Dot | Correlation)


def _is_integer_product(op: Op) -> bool:
    while isinstance(op._primitive, VIEWS | Cast):
        op = op.args[0]
    return _is_product(op) and not is_float(op.dtype)


def scales_among(ops: Sequence[Op], codes: Container[Op]) -> set[Op]:
    """The factors that codes and integer products are scaled by."""

    def factors(op: Op) -> Sequence[Op]:
        return op.args if op._primitive is MULTIPLY or isinstance(op._primitive, VIEWS) else ()

    def is_unscaled(op: Op) -> bool:
        while _passes_codes(op):
            op = op.args[0]
        return op in codes or _is_integer_product(op)

    scaled = (op for op in ops if op._primitive is MULTIPLY)
    return set(post_order((x for x in scaled if any(map(is_unscaled, x.args))), factors))
