"""A function of one position of an axis, applied to all positions at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Unpack

from ngraph_ir.functional.leaves import is_integer_number, is_number, with_tensors
from ngraph_ir.functional.tracing import ops_in
from ngraph_ir.functional.transforming import transformed, with_tags
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, AxisPick, renamed_axis
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.body import Body, Parameter
from ngraph_ir.op_graph.control.carries import Tree
from ngraph_ir.op_graph.control.mapping import mapped
from ngraph_ir.op_graph.control.scan import names_in, unused_name
from ngraph_ir.op_graph.control.scope import Scope
from ngraph_ir.op_graph.dtypes import BOOL, INT64
from ngraph_ir.op_graph.errors import AxisError, GraphError, did_you_mean
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import meet
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import Verdict
from ngraph_ir.op_graph.ops.leaves import Iota, Storage, filled
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.ops.views import along, broadcast_to, relabelled
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.primitive import IDENTITY

# The calls whose functions are running, the outermost first.
_active: ContextVar[tuple[_Mapping, ...]] = ContextVar("ngraph_ir.vmap", default=())


def vmap(
    function: Callable[..., Any], axis: AxisPick | Iterable[AxisPick], **tags: Unpack[Tags]
) -> Callable[..., Any]:
    """`function` at each position of `axis`, which it does not see. A list maps over several.

    Arguments that lack the axis are shared. Each result gets it as its first axis, and each
    position has random draws of its own. If no argument has the axis, give an Axis with a length.
    """
    if not callable(function):
        raise TypeError(f"ng.vmap takes a function, not {function!r}")
    if isinstance(axis, Iterable) and not isinstance(axis, str):
        picks = list(Axes(axis) if isinstance(axis, dict) else axis)
        return with_tags("vmap", tags, functools.reduce(vmap, reversed(picks), function))
    if not isinstance(axis, str | Axis):
        raise TypeError(f"ng.vmap maps over an axis or its name, not {axis!r}")

    def build(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _call(function, axis, *with_tensors((args, kwargs)))

    @functools.wraps(function, updated=())
    def at_each_position(*args: Any, **kwargs: Any) -> Any:
        return transformed(build, args, kwargs)

    return with_tags("vmap", tags, at_each_position)


def member(state: Op) -> Op:
    """Within `vmap`, the part of a variable at the position at hand. It can be read and written.

    A variable that lacks the mapped axes is itself.
    """
    mappings = [each for each in _active.get() if each.axis in state.axes]
    for position, mapping in enumerate(mappings):
        if all(inner.axis != mapping.axis for inner in mappings[position + 1 :]):
            state = mapping.stand_in(state)
    return state


@intercepted
def _call(function: Callable[..., Any], pick: AxisPick, args: Any, kwargs: Any) -> Any:
    origin, given = current_origin(), Tree((args, kwargs), "arguments")
    mapping = _Mapping(_mapped_axis(ops_in(given.leaves), pick))
    args, kwargs = given.holding([mapping.stand_in(x) for x in given.leaves])
    scope = Scope(mapping.position)
    token = _active.set((*_active.get(), mapping))
    try:
        returned = Tree(with_tensors(function(*args, **kwargs)), "result")
    finally:
        _active.reset(token)
    for place, y in enumerate(returned.leaves):
        if is_number(y) and not is_integer_number(y):
            returned.leaves[place] = returned.op(place, y)
    for place, y in enumerate(returned.leaves):
        if isinstance(y, Op) and y._primitive.has_value and mapping.axis in y.axes:
            raise AxisError.at_source(
                f"cannot stack {returned.path(place)} along {mapping.axis.name!r}: "
                "it already has that axis",
                [y],
                "pass what has the axis as an argument, or rename its own with ng.rename",
            )
    with Origin(origin.line, origin.metadata):
        made = iter(mapping.results(scope, ops_in(returned.leaves)))
    return returned.holding([next(made) if isinstance(y, Op) else y for y in returned.leaves])


def _mapped_axis(arguments: Sequence[Op], pick: AxisPick) -> Axis:
    having = [valued(x) for x in arguments if pick in x.axes and not is_sparse(x)]
    found = [x.axes[x.axes.index(pick)] for x in having]
    if not found and isinstance(pick, str):
        raise AxisError.at_source(
            f"cannot map over {pick!r}: no argument has an axis of that name",
            hint=did_you_mean(pick, {name for x in arguments for name in x.axes.names}),
        )
    axis = found[0] if found else pick
    assert isinstance(axis, Axis)
    for other in (*found[1:], *([pick] if isinstance(pick, Axis) else [])):
        axis = meet(axis, other, "map over this axis", having)
    return axis


class _Mapping:
    """One call. `position` is the parameter that tells the positions' random draws apart."""

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.position = Op(Parameter(NO_AXES, INT64))
        self._stand_ins: dict[Op, Op] = {}
        self._wholes: dict[Op, Op] = {}

    def stand_in(self, x: Any) -> Any:
        """What the function sees of `x`. That of a variable is a variable, to allow writes."""
        if not (isinstance(x, Op) and self.axis in x.axes):
            return x
        if is_sparse(x):
            raise GraphError.at_source("cannot map over an axis of a sparse matrix", [x])
        if x not in self._stand_ins:
            axes, kind = x.axes - self.axis, x._storage_kind
            one = Storage(kind, axes, x.dtype) if kind and x._is_state else Parameter(axes, x.dtype)
            self._stand_ins[x] = Op(one)
            self._wholes[self._stand_ins[x]] = x
        return self._stand_ins[x]

    def results(self, scope: Scope, roots: Sequence[Op]) -> list[Op]:
        items = [x for x in self._wholes if not x._is_state]
        closed = scope.close(items, roots)
        outer = {item: item for item in items} | scope.captured | scope.threaded
        results = (*closed.values, *scope.threads_after(closed), *closed.printed)
        body = Body((self.position, *outer), results)
        # The function may use an axis of the same name, as when it reads a whole data set.
        name = unused_name(self.axis.name, names_in(body.ops))
        hidden = self.axis if name == self.axis.name else renamed_axis(self.axis, name)

        def argument(x: Op) -> Op:
            whole = self._wholes.get(x, x)
            # The writes depend on this one read, so no op of the function is ordered after them.
            read = Op(IDENTITY, whole) if x in scope.written else whole
            return read if whole is x else _renamed(read, self.axis, hidden)

        arguments = {x: argument(x) for x in outer.values()}
        given = [Op(Iota(hidden)), *(arguments[x] for x in outer.values())]
        made = iter(mapped(body, given, hidden))
        values = [_renamed(along(hidden, next(made)), hidden, self.axis) for _ in closed.values]
        writes = [self._write(x, next(made), next(made), hidden) for x in scope.written]
        printed = [along(hidden, x) for x in made]
        return scope.with_writes(roots, values, list(filter(None, writes)), printed)

    def _write(self, tensor: Op, value: Op, mask: Op, hidden: Axis) -> tuple[Op, Op, Op] | None:
        if tensor in self._wholes:
            value, mask = (_renamed(along(hidden, x), hidden, self.axis) for x in (value, mask))
            whole = self._wholes[tensor]
            return whole, broadcast_to(value, whole.axes), broadcast_to(mask, whole.axes)
        if hidden not in value.axes | mask.axes:
            return tensor, value, mask
        if isinstance(tensor._primitive, Verdict):
            return tensor, total(along(hidden, value), Axes(hidden)), filled(1, BOOL)
        if tensor._storage_kind == "temporary" and tensor._serial > self.position._serial:
            return None
        raise GraphError.at_source(
            f"each position of {self.axis.name!r} would write its own value to this "
            f"{tensor._storage_kind}, which they all share",
            [tensor],
            "return the values and write outside ng.vmap; put a layer with running statistics "
            "into inference mode",
        )


def _renamed(x: Op, old: Axis, new: Axis) -> Op:
    if old is new:
        return x
    return relabelled(x, [new if axis == old else axis for axis in x.axes])
