"""Adds up the gradients of slices and look-ups in one tensor, each at the cost of its own size."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.slicing import Slice, Update
from ngraph_ir.op_graph.ops.strided import Walk, place
from ngraph_ir.op_graph.ops.views import Relabel, broadcast_to
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.summing import sum_in_runs
from ngraph_ir.transformers.passes.scatters import Lookup, added_into
from ngraph_ir.transformers.passes.sparse_terms import (
    EVERYWHERE,
    SparseSums,
    Term,
    Window,
    is_lookup,
    window_of,
    with_scales_inside,
)


def merge_sparse_sums(roots: Sequence[Op]) -> list[Op]:
    """Slices that lie apart are placed side by side, and the rest are added in place."""
    roots = with_scales_inside(roots)
    sums = SparseSums(roots)
    found: dict[Op, list[Term]] = {}
    for op in reversed(sums.ops):
        if op._primitive is ADD and sums.sparse_terms[op] and op not in sums.inner:
            terms = sums.terms(op)
            # One slice is added as quickly in passing, unless the rest need not be touched at all.
            if sums.sparse_terms[op] > 1 or any(_is_changed_in_place(op, x) for x in terms):
                found[op] = terms
    if not found:
        return list(roots)
    copies: dict[Op, Op] = {}
    for op in sums.ops:
        args = tuple([copies[arg] for arg in op.args])
        if op in found:
            with op._origin():
                copies[op] = _total(_copied(found[op], copies), op.axes, op.dtype)
            copies[op]._asked_name = copies[op]._asked_name or op._asked_name
        else:
            copies[op] = op if args == op.args else rebuilt(op, args)
    return [copies[root] for root in roots]


def _copied(terms: Sequence[Term], copies: dict[Op, Op]) -> tuple[Term, ...]:
    return tuple(
        term._replace(value=copies[term.value], reshaped=_copied(term.reshaped, copies))
        for term in terms
    )


def _is_changed_in_place(total: Op, term: Term) -> bool:
    is_change = isinstance(term.value._primitive, Update | Scatter) and not is_lookup(term.value)
    return is_change and term.value.axes == total.axes and term[1:] == Term.whole(total)[1:]


def _total(terms: Sequence[Term], axes: Axes, dtype: DType) -> Op:
    by_window: dict[Window, list[Term]] = defaultdict(list)
    for term in terms:
        by_window[term.window].append(term)
    whole, zeros = by_window.pop(window_of(axes), []), filled(0, dtype, axes)
    parts = {}
    for window, inside in by_window.items():
        spans = zip(axes, window, strict=True)
        part = Axes(axis if span == EVERYWHERE else sized(axis, len(span)) for axis, span in spans)
        parts[window] = _with_lookups(*_dense_and_lookups(inside, part, dtype), part, dtype)
    dense, lookups = _dense_and_lookups(whole, axes, dtype)
    if not any(_is_changed_in_place(zeros, term) for term in whole) and parts:
        if all(common := _common(list(parts))) and dtypes.is_float(dtype):
            # Where no term adds a zero, a sum of -0.0 stays that.
            cut = {a: r for a, r in zip(axes, common, strict=True) if r not in window_of(Axes(a))}
            edges = filled(0, dtype, Axes(list(cut)))
            dense.append(Op(Update(_items(tuple(cut.values()))), edges, filled(-0.0, dtype)))
        else:
            dense.append(_side_by_side({w: parts.pop(w) for w in _apart(list(parts))}, axes, dtype))
    total = _with_lookups(dense, lookups, axes, dtype)
    for window, value in parts.items():
        items = _items(window)
        total = Op(Update(items), total, Op(Slice(items), total) + value)
    return total


def _items(window: Window) -> tuple[Span, ...]:
    return tuple(Span(r.start, None if r.stop < 0 else r.stop, r.step) for r in window)


def _common(windows: Sequence[Window]) -> Window:
    """The positions that all of them have."""
    common = []
    for spans in zip(*windows, strict=True):
        shortest, *others = sorted(set(spans), key=len)
        kept = [at for at in shortest if all(at in each for each in others)] if others else shortest
        step = kept[1] - kept[0] if len(kept) > 1 else 1
        common.append(range(kept[0], kept[-1] + step, step) if kept else range(0))
    return tuple(common)


def _with_lookups(dense: list[Op], lookups: list[Lookup], axes: Axes, dtype: DType) -> Op:
    start = broadcast_to(sum_in_runs(dense), axes) if dense else filled(0, dtype, axes)
    return added_into(start, lookups)


def _dense_and_lookups(
    terms: Sequence[Term], axes: Axes, dtype: DType
) -> tuple[list[Op], list[Lookup]]:
    """Terms that each cover all of `axes`, under those names."""
    dense, lookups, line = [], [], Axis()
    alike: dict[Hashable, list[Term]] = defaultdict(list)
    for term in terms:
        value, names = term.value, _names(term, axes)
        if term.reshaped:
            alike[names._keys, _reshaping(value)].append(term)
        elif is_lookup(value) and value.axes._size == axes._size:
            lookups.append(Lookup.of(value, names, line))
        else:
            dense.append(Op(Relabel(names), converted(value, dtype)))
    for group in alike.values():
        reshape, inside = group[0].value, [x for term in group for x in term.reshaped]
        total = rebuilt(reshape, [_total(inside, reshape.args[0].axes, dtype)])
        dense.append(Op(Relabel(_names(group[0], axes)), total))
    return dense, lookups


def _reshaping(op: Op) -> Hashable:
    """Equal for reshapes that move elements in the same way, whatever their axes are called."""
    source, primitive = op.args[0].axes, op._primitive
    merged = primitive.parts if isinstance(primitive, Merge) else ()
    return source._lengths, op.axes._lengths, tuple(map(source.index, merged))


def _names(term: Term, axes: Axes) -> Axes:
    """What each axis of a term's value is among `axes`."""
    return Axes(axes[term.along.index(axis)] for axis in term.value.axes)


def _apart(windows: Sequence[Window]) -> list[Window]:
    """Those that are cells of one grid, and so cannot overlap."""
    grid: list[list[tuple[int, int]]] = [[] for _ in windows[0]]
    cells: dict[tuple[tuple[int, int], ...], Window] = {}
    for window in windows:
        cell = tuple((min(r[0], r[-1]), max(r[0], r[-1])) for r in window)
        if cell not in cells and all(map(_fits, grid, cell)):
            cells[cell] = window
            for bands, band in zip(grid, cell, strict=True):
                at = bisect.bisect_left(bands, band)
                if bands[at : at + 1] != [band]:
                    bands.insert(at, band)
    return list(cells.values())


def _fits(bands: list[tuple[int, int]], band: tuple[int, int]) -> bool:
    """Whether a first and last position are among the sorted `bands`, or clear of them all."""
    at = bisect.bisect_left(bands, band)
    near = bands[max(at - 1, 0) : at + 1]
    return all(other == band or other[1] < band[0] or band[1] < other[0] for other in near)


def _side_by_side(parts: dict[Window, Op], axes: Axes, dtype: DType) -> Op:
    pieces = []
    for window, value in parts.items():
        walks = [Walk(r.start, ((a, r.step),)) for r, a in zip(window, value.axes, strict=True)]
        # The sum would have turned -0.0 into 0.0.
        piece = value + 0.0 if dtypes.is_float(dtype) else value
        pieces.append((piece, dict(zip(axes, walks, strict=True))))
    return place(axes, pieces, filled(0, dtype))
