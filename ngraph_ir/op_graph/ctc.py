"""Connectionist temporal classification, as a scan that is differentiated like any other."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.control.checkpoint import checkpoint
from ngraph_ir.op_graph.control.scan import scan
from ngraph_ir.op_graph.dtypes import FLOAT64
from ngraph_ir.op_graph.lengths import Least, Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import FLOOR, MAXIMUM, MINIMUM
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Gather, checked_indices
from ngraph_ir.op_graph.ops.joining import pad
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER, LESS, LESS_EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.positional import of_rank
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.softmax import log_softmax
from ngraph_ir.op_graph.ops.transcendental import EXP, LOG
from ngraph_ir.op_graph.ops.views import broadcast_to, relabelled, with_names
from ngraph_ir.op_graph.ops.windows import count, sized
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import Length

# The logarithm of a chance of zero. Unlike -inf, it gives no NaN in a difference or a gradient.
_NEVER = -1e100


@dataclass(frozen=True)
class Prefixes:
    """How many prefixes, the empty one included, a sequence within all the lengths can have."""

    saved_as = SavedForm("prefixes")

    def __call__(self, *lengths: Length) -> Length:
        return Least()(*lengths) + 1


def _either(a: Op, b: Op) -> Op:
    """The sum of two chances, all as logarithms."""
    shift = stop_gradient(MAXIMUM(a, b))
    return shift + LOG(EXP(a - shift) + EXP(b - shift))


def _shifted(x: Op, axis: Axis, by: int) -> Op:
    """`x[i - by]` along `axis`, and 0 beyond its ends."""
    padded = pad(x, [(max(by, 0), max(-by, 0)) if own == axis else 0 for own in x.axes])
    kept = slice(-by) if by > 0 else slice(-by, None)
    return relabelled(slice_along_axis(padded, axis, kept), x.axes)


def _last_labels(labels: Op, lengths: Op, prefix: Axis, symbols: Axis) -> tuple[Op, Op]:
    """For each sample and prefix of its labels: its last label, and whether there is one."""
    ends = DerivedAxis(Axis(name="sum of label_lens"), Total(1), labels.axes)
    end = checked_indices(cumsum(lengths, "N"), ends, wraps=False)
    size = Op(Iota(prefix))
    exists = AND(GREATER(size, 0), LESS_EQUAL(size, lengths))
    padded = pad(labels, [(1, 0)])
    last = Op(Gather(padded.axes[0]), padded, select(exists, end - lengths + size, 0))
    return checked_indices(last, symbols, wraps=False), exists


@constructor
def ctc(
    activations: Op,
    labels: Op,
    activation_lens: Op,
    label_lens: Op,
    max_label_len: int | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Each sample's negative log-likelihood, or `inf` with no gradient if its labels cannot fit.

    `activations` is (REC, N, V) before the softmax, and symbol 0 is the blank. `labels` has all
    samples' labels end to end, `label_lens` of each. `activation_lens` is the percentage of the
    frames that each sample uses. `max_label_len`, a bound on `label_lens`, saves time and memory.
    """
    x = with_names(of_rank(activations, "activations", "REC N V"), ["REC", "N", "V"])
    frames, samples, symbols = x.axes
    labels = with_names(of_rank(labels, "labels", "labels"), ["labels"])
    percent = relabelled(of_rank(activation_lens, "activation_lens", "N"), samples)
    lengths = relabelled(of_rank(label_lens, "label_lens", "N"), samples)
    bounds = list(labels.axes)
    if max_label_len is not None:
        bounds.append(sized(bounds[0], count(max_label_len, "max_label_len", least=0)))
    allowed = DerivedAxis(Axis(name="label_lens"), Prefixes(), bounds)
    lengths = checked_indices(lengths, allowed, wraps=False)
    prefix = DerivedAxis(Axis(name="prefix"), Prefixes(), [*bounds, frames])
    last, exists = _last_labels(labels, lengths, prefix, symbols)
    repeats = EQUAL(last, _shifted(last, prefix, -1))

    # In float32 the logarithms of long paths would lose the digits that the gradient depends on.
    used = FLOOR(converted(percent, FLOAT64) * Op(Size(Axes(frames))) / 100)
    is_used = LESS(Op(Iota(frames)), used)
    wide = converted(x, dtypes.widened(dtypes.as_float(x.dtype)))
    scores = log_softmax(select(is_used, wide, 0), symbols)
    scores = MAXIMUM(converted(scores, FLOAT64), _NEVER)
    # An unused frame is surely a blank, which changes no prefix's chance.
    never = filled(_NEVER, FLOAT64)
    scores = select(is_used, scores, select(EQUAL(Op(Iota(symbols)), 0), 0, never))

    def step(paths: tuple[Op, Op], frame: Op) -> tuple[tuple[Op, Op], None]:
        """The chance of having spelt each prefix, with a blank or with its label at the end."""
        in_blank, in_label = paths
        spelt = _either(in_blank, in_label)
        arriving = _shifted(select(repeats, in_blank, spelt), prefix, 1)
        label = select(exists, Op(Gather(symbols), frame, last), _NEVER)
        return (
            spelt + slice_along_axis(frame, symbols, 0),
            _either(in_label, arriving) + label,
        ), None

    axes = Axes([samples, prefix])
    start = select(EQUAL(Op(Iota(prefix)), 0), 0, never)
    initial = broadcast_to(start, axes), broadcast_to(never, axes)
    paths, _ys = scan(checkpoint(step), initial, scores, frames)
    longest = Op(Size(Axes(prefix))) - 1
    chance = Op(Gather(prefix), _either(*paths), MINIMUM(lengths, longest))
    cannot_fit = OR(GREATER(lengths, longest), LESS(chance, _NEVER / 2))
    cost = converted(select(cannot_fit, math.inf, 0 - chance), dtypes.as_float(x.dtype))
    return relabelled(cost, activations.axes[1])
