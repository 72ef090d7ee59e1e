"""A loop along an axis."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, AxisPick, GeneratedName, renamed_axis
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.backward import (
    Gradients,
    gradient_parameter,
    other_terms,
    zero_gradient,
)
from ngraph_ir.op_graph.control.body import (
    Body,
    Output,
    Parameter,
    Region,
    copied,
    outputs,
    parameter_like,
    with_nested,
)
from ngraph_ir.op_graph.control.carries import Carry, Tree, named, tagging
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scores import scores_among
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, Array
from ngraph_ir.op_graph.enough import Enough
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import meet, pick_axis, refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.ops.operands import converted, valued
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, with_names
from ngraph_ir.op_graph.primitive import Identity, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.summing import SHORT_SUM, total_dtype
from ngraph_ir.op_graph.symbolic import is_at_most
from ngraph_ir.op_graph.walk import post_order


@dataclass(frozen=True, eq=False)
class Scan(Region):
    """Of (initial carries, sequences along `axis`, values that every trip shares).

    The body's results are the next carries, then values to stack along `axis`, then values to
    sum over it. No op of the body has an axis with the name of `axis`.
    """

    body: Body
    axis: Axis
    carries: int
    sequences: int
    sums: int
    reverse: bool

    saved_as = SavedForm(
        "scan", body=Body, axis=Axis, carries=int, sequences=int, sums=int, reverse=bool
    )

    @property
    def carried(self) -> int:
        return self.carries

    @property
    def sequence_positions(self) -> range:
        return range(self.carries, self.carries + self.sequences)

    @property
    def stack_positions(self) -> range:
        return range(self.carries, len(self.body.results) - self.sums)

    def check(self, args: Sequence[Op]) -> None:
        sequences = [args[position] for position in self.sequence_positions]
        for x in sequences:
            meet(self.axis, x.axes[x.axes.index(self.axis)], "scan", sequences)
        self.body.require_fits([arg.axes - self.axis for arg in args], args, "use this in scan")
        require_steady(self.body, self.carries)

    def output_type(self, args: Sequence[Op], position: int) -> TensorType:
        result = args[position] if position < self.carries else self.body.results[position]
        is_stacked = position in self.stack_positions
        return self.axis + result.axes if is_stacked else result.axes, result.dtype

    def run(self, op: Op, values: Sequence[Array]) -> list[Array]:
        length, stacks = self.axis._extent, self.stack_positions
        given, results = list(values), list(values[: self.carries])
        for position, result in enumerate(self.body.results[self.carries :], self.carries):
            leading = (length,) if position in stacks else ()
            dtype = result.dtype if leading else total_dtype(result.dtype, length)
            results.append(np.zeros(leading + result.axes._extents, dtype))
        for trip in range(length)[:: -1 if self.reverse else 1]:
            for i in self.sequence_positions:
                given[i] = np.moveaxis(values[i], op.args[i].axes.index(self.axis), 0)[trip, ...]
            for position, value in enumerate(self.body.evaluate(given)):
                if position < self.carries:
                    given[position] = results[position] = value
                elif position in stacks:
                    results[position][trip] = value
                else:
                    results[position] += value
        for position in range(stacks.stop, len(results)):
            results[position] = results[position].astype(self.body.results[position].dtype)
        return results

    def keeping(self, parameters: Sequence[int], results: Sequence[int]) -> Self:
        return dataclasses.replace(
            self,
            carries=sum(position < self.carries for position in results),
            sequences=sum(position in self.sequence_positions for position in parameters),
            sums=sum(position >= self.stack_positions.stop for position in results),
        )

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in super().attributes().items() if value}

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        """A scan in the other direction, which carries the gradients of the carries."""
        body, forward = self.body, Loop.of(self, args)
        backward = Loop(self.axis, not self.reverse)
        seeds = []
        for position, dy in dys.items():
            if position >= self.carries:
                is_stacked = position in self.stack_positions
                stand_in = backward.sequence(dy) if is_stacked else backward.share(dy)
                seeds.append((body.results[position], stand_in))
        # The gradient of a carry that never changes is a sum over the trips, as a weight's is.
        changing = [
            k for k in range(self.carries) if _source(body.results[k]) is not body.parameters[k]
        ]
        carried = {k: gradient_parameter(body.parameters[k]) for k in dys if k in changing}
        # A carry with no gradient stays out: zeros would turn infinite partials into NaN.
        while True:
            gradients = Gradients([*seeds, *((body.results[k], p) for k, p in carried.items())])
            found = [gradients.of(parameter) for parameter in body.parameters]
            reached = [k for k in changing if found[k] is not None and k not in carried]
            if not reached:
                break
            carried |= {k: gradient_parameter(body.parameters[k]) for k in reached}
        # If there is a trip, and it passes nothing back to a carry, then nothing reaches its start.
        trips = self.axis._length
        cut_off = [k for k in carried if found[k] is None and isinstance(trips, int) and trips]
        for k, stand_in in carried.items():
            found[k] = zero_gradient(stand_in) if found[k] is None else found[k]
        flowing = {position: dx for position, dx in enumerate(found) if dx is not None}
        inner = _on_residuals(op, forward, backward, list(flowing.values()))
        results = dict(zip(flowing, inner, strict=True))
        for k, stand_in in carried.items():
            start = dys[k] if k in dys else zero_gradient(stand_in)
            backward.carries[stand_in] = Thread(start, results.pop(k))
        if not is_at_most(trips, SHORT_SUM):
            for stand_in in carried.values():
                _widen_if_a_total(backward, stand_in)
        for position, dx in results.items():
            if position in self.sequence_positions:
                backward.stacked.append(dx)
            else:
                backward.summed.append(converted(dx, dtypes.widened(dx.dtype)))
        made = backward.build()
        stacks, sums = map(made.stack, backward.stacked), iter(made.sums())
        by_position = dict(zip(carried, made.finals(), strict=False))
        by_position |= {k: next(stacks if k in self.sequence_positions else sums) for k in results}
        for k, dy in dys.items():
            if k < self.carries and k not in changing:
                by_position[k] = by_position[k] + dy if k in by_position else dy
        return [None if k in cut_off else by_position.get(k) for k in range(len(args))]


def _widen_if_a_total(loop: Loop, carry: Op) -> None:
    """A float32 carry that is only added to follows a float64 total, which becomes a last carry."""
    start, following = loop.carries[carry]
    if carry.dtype == FLOAT32 and (terms := other_terms(following, carry)):
        total = Op(Parameter(carry.axes, FLOAT64))
        grown = total + converted(sum(terms[1:], terms[0]), FLOAT64)
        loop.carries[total] = Thread(converted(start, FLOAT64), grown)
        loop.carries[carry] = Thread(start, converted(grown, FLOAT32))


def _source(op: Op) -> Op:
    """What `op` is only a copy of, whichever branches are taken."""
    primitive = op._primitive
    if type(primitive) is Identity:
        return _source(op.args[0])
    if isinstance(primitive, Output) and isinstance(cond := op.args[0]._primitive, Cond):
        sources = []
        for body in cond.bodies.values():
            given = dict(zip(body.parameters, op.args[0].args[1:], strict=True))
            sources.append(given.get(_source(body.results[primitive.position])))
        if sources[0] is not None and sources[0] is sources[1]:
            return _source(sources[0])
    return op


def require_steady(body: Body, carries: int) -> None:
    for old, new in zip(body.parameters[:carries], body.results, strict=False):
        assert (old.axes, old.dtype) == (new.axes, new.dtype)
        refine(old.axes, new.axes, "carry this to the next trip", [old, new])


def _on_residuals(op: Op, forward: Loop, backward: Loop, roots: Sequence[Op]) -> list[Op]:
    """`roots`, with the forward values that they use passed in as arguments of `backward`.

    Values that vary are stacked by the forward loop. Views and nested regions are run again,
    and so are attention's scores, and whatever has a length that the body decides.
    """
    made, varying, inside = Built(op), forward.varying(), forward.inside()
    scores = scores_among(forward.ops())

    def is_passed(x: Op) -> bool:
        is_redone = isinstance(x._primitive, Identity | Broadcast | Relabel | Region | Enough)
        is_redone |= x in scores
        return x in forward.shared or (x in varying and not (is_redone or inside.sizes(x)))

    done: dict[Op, Op] = {}
    for x in post_order(roots, lambda x: () if is_passed(x) else inside(x)):
        if x in forward.shared:
            done[x] = backward.share(forward.shared[x])
        elif x in forward.sequences:
            done[x] = backward.sequence(forward.sequences[x])
        elif is_passed(x):
            done[x] = backward.sequence(made.stack(x))
        elif isinstance(x._primitive, Parameter):
            done[x] = x
    return copied(roots, done)


class Thread(NamedTuple):
    initial: Op
    following: Op


class Loop:
    """A scan taken apart, or not yet put together. Its dicts are keyed by parameters."""

    def __init__(self, axis: Axis, reverse: bool) -> None:
        self.axis = axis
        self.reverse = reverse
        self.carries: dict[Op, Thread] = {}
        self.sequences: dict[Op, Op] = {}
        self.shared: dict[Op, Op] = {}
        self.stacked: list[Op] = []
        self.summed: list[Op] = []

    @classmethod
    def of(cls, scan: Scan, args: Sequence[Op]) -> Loop:
        loop, results = cls(scan.axis, scan.reverse), scan.body.results
        for position, (parameter, arg) in enumerate(zip(scan.body.parameters, args, strict=True)):
            if position < scan.carries:
                loop.carries[parameter] = Thread(arg, results[position])
            else:
                kind = loop.sequences if position in scan.sequence_positions else loop.shared
                kind[parameter] = arg
        loop.stacked = [results[position] for position in scan.stack_positions]
        loop.summed = list(results[scan.stack_positions.stop :])
        return loop

    def sequence(self, arg: Op) -> Op:
        """A new parameter, for one position of `arg` on each trip."""
        parameter = Op(Parameter(arg.axes - self.axis, arg.dtype))
        self.sequences[parameter] = arg
        return parameter

    def share(self, arg: Op) -> Op:
        """A new parameter, for all of `arg` on every trip."""
        parameter = parameter_like(arg)
        self.shared[parameter] = arg
        return parameter

    def ops(self) -> list[Op]:
        following = [thread.following for thread in self.carries.values()]
        return post_order([*following, *self.stacked, *self.summed], self.inside())

    def inside(self) -> Under:
        return Under({*self.carries, *self.sequences, *self.shared})

    def varying(self) -> set[Op]:
        return dependents(self.ops(), [*self.carries, *self.sequences])

    def build(self) -> Built:
        """Every value of the body is on offer as a stack: derivatives pick those that they need,
        and compiling drops the others."""
        following = [thread.following for thread in self.carries.values()]
        listed = set(self.stacked)
        values = dict.fromkeys([*self.carries, *self.ops()])
        others = [x for x in values if x not in listed and not isinstance(x._primitive, Region)]
        others = list(itertools.filterfalse(self.inside().sizes, others))
        body = Body(
            (*self.carries, *self.sequences, *self.shared),
            (*following, *self.stacked, *others, *self.summed),
        )
        counts = len(self.carries), len(self.sequences), len(self.summed)
        initial = [thread.initial for thread in self.carries.values()]
        args = [*initial, *self.sequences.values(), *self.shared.values()]
        return Built(Op(Scan(body, self.axis, *counts, self.reverse), *args))


def dependents(ops: Iterable[Op], sources: Iterable[Op]) -> set[Op]:
    """`sources`, and those of `ops`, which are in order, that are computed from them."""
    found = set(sources)
    for op in ops:
        if not found.isdisjoint(op._inputs):
            found.add(op)
    return found


class Built:
    """Picks the outputs of a scan."""

    def __init__(self, op: Op) -> None:
        assert isinstance(op._primitive, Scan)
        self.op = op
        self._scan = scan = op._primitive
        self._positions = {scan.body.results[i]: i for i in reversed(scan.stack_positions)}

    def finals(self) -> list[Op]:
        return outputs(self.op, range(self._scan.carries))

    def stack(self, value: Op) -> Op:
        return Op(Output(self._positions[value]), self.op)

    def sums(self) -> list[Op]:
        stacks_end = self._scan.stack_positions.stop
        return outputs(self.op, range(stacks_end, stacks_end + self._scan.sums))


@intercepted
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    axis: AxisPick,
    reverse: bool = False,
    **tags: Unpack[Tags],
) -> tuple[Any, Any]:
    """Runs `carry, y = step(carry, x)` for each position `x` of `xs` along `axis`.

    Gives the last carry, and the `y`s stacked along `axis`, which comes first. `init`, `xs` and
    `y` are ops, or nested tuples, lists and dicts of them, or None. With `reverse` the trips go
    from the last position to the first, and each `y` still lands at the position of its `x`.
    """
    origin = tagging(scan, tags)
    carry, inputs = Carry(init), Tree(xs, "xs")
    sequences = [valued(x) for x in inputs.ops()]
    along = _scanned_axis(sequences, axis)
    trip = Op(Parameter(NO_AXES, INT64))
    items = [Op(Parameter(x.axes - along, x.dtype)) for x in sequences]

    def call(carried: Any) -> tuple[Any, Tree]:
        pair = step(carried, inputs.holding(items))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise GraphError.at_source(
                f"the step of a scan must return a pair (carry, y), not {pair!r}",
                hint="return (carry, None) if there is nothing to stack",
            )
        return pair[0], Tree(pair[1], "y")

    scope, parameters, following, ys = carry.trace(trip, call)
    with origin:
        roots = [*following, *_stackable(ys, along)]
        closed = scope.close([*parameters, *items], roots)
        count = len(parameters)
        starts = dict(zip(parameters, carry.initial, strict=True)) | scope.threaded
        nexts = [*closed.values[:count], *scope.threads_after(closed)]
        inside = Under({trip, *starts, *items, *scope.captured})
        inner = [*starts, *items, *post_order([*nexts, *closed.values, *closed.printed], inside)]

        loop = Loop(_unused_axis(along, inner), bool(reverse))
        for (parameter, start), new in zip(starts.items(), nexts, strict=True):
            loop.carries[parameter] = Thread(start, new)
        for item, x in zip(items, sequences, strict=True):
            loop.sequences[item] = with_names(x, [loop.axis if a == along else a for a in x.axes])
        loop.sequences[trip] = Op(Iota(loop.axis))
        loop.shared = scope.captured
        loop.stacked = [*closed.values[count:], *closed.printed]
        for y in filter(loop.inside().sizes, loop.stacked):
            raise AxisError.at_source(
                f"cannot {'print' if y in set(closed.printed) else 'stack'} this: "
                "each trip may give it another length",
                [y],
                "reduce it, or give it a fixed length, as ng.nonzero's `length` does",
            )
        made = loop.build()

        finals = made.finals()
        stacks = [Op(Relabel(along + y.axes), made.stack(y)) for y in closed.values[count:]]
        printed = map(made.stack, closed.printed)
        results = scope.with_effects(roots, [*finals[:count], *stacks, *finals[count:], *printed])
    results = named(results, tags)
    return carry.tree.holding(results[:count]), ys.holding(results[count:])


def _scanned_axis(sequences: Sequence[Op], axis: AxisPick) -> Axis:
    if isinstance(axis, Axes) and len(axis) == 1:
        axis = axis[0]
    if not sequences:
        if not isinstance(axis, Axis):
            raise AxisError.at_source(
                f"cannot scan along {axis!r}: without xs, only an Axis can give the length",
                hint="pass ng.make_axis(trips, name)",
            )
        return axis
    along = pick_axis(sequences[0], axis, "scan along")
    for x in sequences[1:]:
        along = meet(along, pick_axis(x, axis, "scan along"), "scan", [sequences[0], x])
    return along


def _stackable(ys: Tree, axis: Axis) -> list[Op]:
    values = ys.ops()
    for position, y in enumerate(values):
        if axis in y.axes:
            raise AxisError.at_source(
                f"cannot stack {ys.path(position)} along {axis.name!r}: it already has that axis",
                [y],
                "give its own a new name with ng.rename",
            )
    return values


def _unused_axis(axis: Axis, ops: Sequence[Op]) -> Axis:
    """As long as `axis`, with a name that lets any of `ops` be stacked along it."""
    if isinstance(axis.name, GeneratedName):
        return renamed_axis(axis, Axis())
    return renamed_axis(axis, unused_name(f"{axis.name}'", names_in(ops)))


def names_in(ops: Iterable[Op]) -> set[str]:
    """Those of the axes that `ops` and their bodies have or loop over."""
    ops = list(with_nested(ops))
    taken = {name for op in ops for name in op.axes.names}
    return taken | {op._primitive.axis.name for op in ops if isinstance(op._primitive, Scan)}


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "'"
    return name
