"""Which of an optimiser's state a file may lack, and what files of format 1 hold in its place."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping

import numpy as np

from ngraph_ir.op_graph.copying import carry_along
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.primitive import Primitive

# Float32 copies of 16-bit variables. One that disagrees with its variable is made again from it.
copies: weakref.WeakSet[Op] = weakref.WeakSet()

# Counts that format 1 lacks, each with the tensor that held its value there, if one did.
added_counts: weakref.WeakKeyDictionary[Op, Op | None] = weakref.WeakKeyDictionary()
carry_along(__name__, "copies", "added_counts")

# The state that a step had in format 1 and no longer uses, by the primitive of one of its writes,
# which the graph keeps under `jit`.
retired: weakref.WeakKeyDictionary[Primitive, list[Op]] = weakref.WeakKeyDictionary()


def state_in_format_1(ops: Iterable[Op]) -> list[Op]:
    """The tensors that a file of format 1 holds for the graph `ops`."""
    listed = [each for op in ops for each in (op, *retired.get(op._primitive, ()))]
    kept = (op for op in listed if op._is_state and op not in copies and op not in added_counts)
    return list(dict.fromkeys(kept))


def completed(read: Mapping[Op, Array], state: Iterable[Op]) -> dict[Op, Array]:
    """A value for each of `state`: what was `read` for it or its forerunner, or else its first."""
    values = {}
    for tensor in state:
        former = added_counts.get(tensor)
        if tensor in read:
            values[tensor] = read[tensor]
        elif former is not None:
            values[tensor] = np.full(tensor.axes._extents, read[former])
        elif None not in tensor.axes.lengths:
            assert isinstance(tensor._primitive, Storage)
            values[tensor] = tensor._primitive.first_value(tensor.axes)
    return values
