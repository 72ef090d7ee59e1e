"""Looks for lengths of a graph's inputs at which all its ops fit.

Ops on free lengths put off their checks until a call, so a graph can be built that no call fits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ngraph_ir import progress
from ngraph_ir.cli.kinds import Kind
from ngraph_ir.cli.lengths import Dimension, Lengths
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.control.body import Parameter, bodies_of
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt

# Large ones come first, since a length that is too small for one window may be so for the next.
_CANDIDATES = (*range(1024, 0, -1), *range(1280, 2**16 + 1, 256), *range(2000, 10**5, 1000))
_MOST_MISFITS = 32

# Each free axis, by its id: axes compare by name.
_Free = dict[int, Dimension]


@progress.stage("looking for lengths that fit")
def fitted(results: Sequence[Op], inputs: Mapping[str, Op], first: Lengths) -> Lengths:
    """`first`, changed until it fits. Or else this raises the error of an op that does not fit.

    Each op that does not fit has some of its own lengths changed, so that it and the earlier such
    ops do. That cannot find every solution.
    """
    ops, misfits = Op.ordered_ops(results), list[Op]()
    free = {
        id(axis): dimension
        for name, x in inputs.items()
        for axis, dimension in zip(x.axes, first[name], strict=True)
        if not axis._is_set
    }
    while found := _first_misfit(ops, _setting(free)):
        misfits.insert(0, found[0])
        others = _variations(free, found[0]) if len(misfits) <= _MOST_MISFITS else ()
        if not (free := next((each for each in others if _all_fit(misfits, each)), {})):
            raise found[1]
    shapes = {name: Axes(map(_setting(free), x.axes))._extents for name, x in inputs.items()}
    return first | {
        name: [own._replace(length=n) for own, n in zip(first[name], shape, strict=True)]
        for name, shape in shapes.items()
    }


def _setting(free: _Free) -> AxisMap:
    return AxisMap(
        lambda axis: Axis(free[id(axis)].length, axis.name) if id(axis) in free else axis
    )


def _first_misfit(ops: Iterable[Op], setting: AxisMap) -> tuple[Op, GraphError] | None:
    copies: dict[Op, Op] = {}
    for op in ops:
        try:
            copies[op] = rebuilt(op, [copies[arg] for arg in op.args], setting)
        except GraphError as error:
            inner = (_first_misfit(body.ops, setting) for body in bodies_of(op))
            return next(filter(None, inner), (op, error))
    return None


def _all_fit(ops: Iterable[Op], free: _Free) -> bool:
    """Each is tried apart from the rest of the graph, which is quick."""
    setting = _setting(free)
    try:
        for op in ops:
            args = [Op(Parameter(Axes(map(setting, x.axes)), x.dtype)) for x in op.args]
            rebuilt(op, args, setting)
    except GraphError:
        return False
    return True


def _variations(free: _Free, op: Op) -> Iterator[_Free]:
    """A length that `op` depends on changes: with those that equal it, with its namesakes, or
    alone. A batch changes only if nothing else helps."""
    yield _matched(free, op)
    axes = [axis for x in (op, *op.args) for axis in x.axes]
    sources = [key for key in _source_ids(axes) if key in free and free[key].kind]
    batches = [key for key in sources if free[key].kind is Kind.BATCH]
    for own in [key for key in sources if key not in batches], batches:
        equal = (tuple(k for k in free if free[k][:2] == free[each][:2]) for each in own)
        alike = (tuple(k for k in free if free[k].key == free[each].key) for each in own)
        groups = dict.fromkeys([*equal, *alike, *((key,) for key in own)])
        usual = [n for key in own for n in free[key].usual]
        likely = sorted({*_lengths(axes, free), *(x.length for x in free.values())}, reverse=True)
        for length in dict.fromkeys([*usual, *likely, *_CANDIDATES]):
            for group in groups:
                yield _with(free, group, length)


def _matched(free: _Free, op: Op) -> _Free:
    """Several may be wrong at once. Each operand's axis gets the length that another fixes."""
    axes = [axis for x in op.args for axis in x.axes]
    fixed = {axis.name: axis.length for axis in axes if axis._is_set}
    for axis in axes:
        keys = [key for key in _source_ids([axis]) if key in free and free[key].kind]
        if (wanted := fixed.get(axis.name)) and len(keys) == 1:
            lengths = (free[keys[0]].length, *free[keys[0]].usual, *sorted(_CANDIDATES))
            tries = (_with(free, keys, length) for length in lengths)
            free = next((each for each in tries if wanted in _lengths([axis], each)), free)
    return free


def _with(free: _Free, keys: Iterable[int], length: int) -> _Free:
    return free | {key: free[key]._replace(length=length) for key in keys}


def _lengths(axes: Iterable[Axis], free: _Free) -> Iterator[int]:
    setting = _setting(free)
    for axis in axes:
        try:
            length = setting(axis).length
        except GraphError:
            continue
        if length and length > 0:
            yield length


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
