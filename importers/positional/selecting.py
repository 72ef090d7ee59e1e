"""Selections that are as long as the data decides."""

from __future__ import annotations

import weakref

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers.computed import computed_lengths, note_source
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.positional.leaves import constant, fill_of, iota, length_op
from ngraph_ir.importers.positional.maths import reduce
from ngraph_ir.importers.positional.naming import axis_at, labelled, named, names, shape
from ngraph_ir.importers.positional.shaping import reshape, squeeze
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.nonzero import listed
from ngraph_ir.op_graph.suppression import surviving
from ngraph_ir.op_graph.symbolic import Length, product

# Exporters search one mask again for each tensor that it selects from.
_searched: weakref.WeakValueDictionary[Op, Op] = weakref.WeakValueDictionary()


def nonzero(x: Op) -> list[Op]:
    """`np.nonzero`: for each dimension, a vector of int64 positions."""
    lengths = shape(x)
    if len(lengths) == 1 and fill_of(x):
        return [iota(lengths[0])]  # Older exporters write a range in this way.
    if (value := known_or_none(x)) is not None:
        return [constant(each, INT64) for each in np.nonzero(value)]
    note_source(x)
    if (flat := _searched.get(x)) is None:
        line = labelled(reshape(x, [product(lengths)]), ["POS_0"])
        flat = _searched[x] = ng.cast(listed(line, line.axes[0]), INT64)
    places = []
    for length in lengths[:0:-1]:
        divisor = ng.maximum(length_op(length), 1)
        flat, place = flat // divisor, flat % divisor
        places.append(place)
    return [flat, *places[::-1]]


def count_for(indices: Op) -> Length:
    """How many rows it takes to have one for each index."""
    highest = reduce(ng.max, ng.cast(indices, INT64), None)
    return computed_lengths(ng.maximum(highest, -1) + 1)[0]


def unique(x: Op, position: int, is_sorted: bool) -> list[Op]:
    """The distinct slices; as int64, their first positions, each slice's place, and the counts."""
    along = axis_at(x, position)
    note_source(x)
    values, *others = ng.unique(x, along, True, True, True, sorted=is_sorted)
    kept = [None if axis is along else name for axis, name in zip(x.axes, names(x), strict=True)]
    return [named(values, kept), *(named(ng.cast(each, INT64), [None]) for each in others)]


def suppressed(
    boxes: Op, scores: Op, max_overlap: Operand, max_count: Op | int, min_score: Operand | None
) -> tuple[Op, Op]:
    """Non-maximum suppression along the last dimension of `scores`. `boxes` broadcast against them,
    with four coordinates more. Gives rows of int32 positions, and how many in each row count."""
    labels = [f"POS_row{place}" for place in range(len(scores.axes))]
    shared = [place for place, length in enumerate(shape(boxes)[:-2]) if length == 1]
    own = [label for place, label in enumerate(labels) if place not in shared]
    corners, ranked = (
        labelled(squeeze(boxes, shared), [*own, "POS_corner"]),
        labelled(scores, labels),
    )
    kept, counts = surviving(corners, ranked, ranked.axes[-1], max_overlap, max_count, min_score)
    return named(kept), named(counts)
