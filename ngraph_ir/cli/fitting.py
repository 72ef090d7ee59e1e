"""Looks for lengths of a graph's inputs at which all its ops fit.

Ops on free lengths put off their checks until a call, so a graph can be built that no call fits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.control.body import Parameter, bodies_of
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt

_IMAGE_SIDE, _SEQUENCE_LENGTH = 224, 128
# Large ones come first, since a length that is too small for one window may be so for the next.
_CANDIDATES = (*range(1024, 0, -1), *range(1280, 2**16 + 1, 256), *range(2000, 10**5, 1000))
_MOST_MISFITS = 32

# The length of each free axis, by its id: axes compare by name.
_Lengths = dict[int, int]


def fitting_shapes(results: Sequence[Op], inputs: Sequence[Op]) -> list[tuple[int, ...]]:
    """A shape for each input. If none are found, this raises the error of an op that does not fit.

    Each op that does not fit has some of its own lengths changed, so that it and the earlier such
    ops do. That cannot find every solution.
    """
    ops, misfits = Op.ordered_ops(results), list[Op]()
    lengths = {
        id(axis): _first_guess(x, axis) for x in inputs for axis in x.axes if not axis._is_set
    }
    while found := _first_misfit(ops, _setting(lengths)):
        misfits.insert(0, found[0])
        others = _variations(lengths, found[0]) if len(misfits) <= _MOST_MISFITS else ()
        if not (lengths := next((each for each in others if _all_fit(misfits, each)), {})):
            raise found[1]
    return [Axes(map(_setting(lengths), x.axes))._extents for x in inputs]


def _first_guess(x: Op, axis: Axis) -> int:
    if axis.name == "N" or axis is x.axes[0]:
        return 1
    return _IMAGE_SIDE if len(x.axes) > 3 else _SEQUENCE_LENGTH


def _setting(lengths: _Lengths) -> AxisMap:
    return AxisMap(lambda axis: Axis(lengths[id(axis)], axis.name) if id(axis) in lengths else axis)


def _first_misfit(ops: Iterable[Op], setting: AxisMap) -> tuple[Op, GraphError] | None:
    copies: dict[Op, Op] = {}
    for op in ops:
        try:
            copies[op] = rebuilt(op, [copies[arg] for arg in op.args], setting)
        except GraphError as error:
            inner = (_first_misfit(body.ops, setting) for body in bodies_of(op))
            return next(filter(None, inner), (op, error))
    return None


def _all_fit(ops: Iterable[Op], lengths: _Lengths) -> bool:
    """Each is tried apart from the rest of the graph, which is quick."""
    setting = _setting(lengths)
    try:
        for op in ops:
            args = [Op(Parameter(Axes(map(setting, x.axes)), x.dtype)) for x in op.args]
            rebuilt(op, args, setting)
    except GraphError:
        return False
    return True


def _variations(lengths: _Lengths, op: Op) -> Iterator[_Lengths]:
    """A length that `op` depends on changes, alone or with those that equal it."""
    axes = [axis for x in (op, *op.args) for axis in x.axes]
    own = [key for key in _source_ids(axes) if key in lengths]
    equal = (tuple(key for key in lengths if lengths[key] == lengths[each]) for each in own)
    groups = dict.fromkeys([*equal, *((key,) for key in own)])
    likely = [*lengths.values(), *(axis.length for axis in axes if axis.length)]
    for length in dict.fromkeys([*likely, *_CANDIDATES]):
        for group in groups:
            yield lengths | dict.fromkeys(group, length)


def _source_ids(axes: Iterable[Axis]) -> list[int]:
    """Of these axes, and of all that their lengths follow from."""
    pending = list(axes)
    seen = dict.fromkeys(map(id, pending))
    for axis in pending:
        for source in axis._sources if isinstance(axis, DerivedAxis) else ():
            if id(source) not in seen:
                seen[id(source)] = None
                pending.append(source)
    return list(seen)
