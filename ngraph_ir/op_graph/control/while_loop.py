"""A loop that runs as long as a condition holds."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.backward import pullback
from ngraph_ir.op_graph.control.body import Body, Parameter, Region, copied, outputs, parameter_like
from ngraph_ir.op_graph.control.carries import Carry, Tree, as_predicate, named, tagging
from ngraph_ir.op_graph.control.cond import cond
from ngraph_ir.op_graph.control.ragged import counted_output, size_of
from ngraph_ir.op_graph.control.scan import require_steady, scan
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.logic import AND, LESS, NOT
from ngraph_ir.op_graph.ops.state import sequential
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class While(Region):
    """Of (initial carries, values that every trip shares). The first carry says whether to go on.

    The body itself clears it after `max_trips`. The error for that is an op on the outputs.
    """

    body: Body
    carries: int
    max_trips: int | None

    saved_as = SavedForm("while", body=Body, carries=int, max_trips=int | None)

    @property
    def carried(self) -> int:
        return self.carries

    def check(self, args: Sequence[Op]) -> None:
        super().check(args)
        require_steady(self.body, self.carries)

    def output_type(self, args: Sequence[Op], position: int) -> TensorType:
        """The counts of a trip stay in the body."""
        axes, dtype = super().output_type(args, position)
        if self.body.inside.sizes(self.body.results[position]):
            pairs = zip(axes, args[position].axes, strict=True)
            axes = Axes(
                old if any(map(self.body.inside.holds, new._counts)) else new for new, old in pairs
            )
        return axes, dtype

    def run(self, op: Op, values: Sequence[Array]) -> list[Array]:
        carries = list(values[: self.carries])
        while carries[0]:
            carries = self.body.evaluate([*carries, *values[self.carries :]])
        return carries

    def keeping(self, parameters: Sequence[int], results: Sequence[int]) -> Self:
        return dataclasses.replace(self, carries=len(results))

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        """That of a scan over the bound, whose trips do nothing once the condition has failed."""
        if self.max_trips is None:
            if not any(dtypes.is_float(args[position].dtype) for position in dys):
                return [None] * len(args)
            raise _unbounded("differentiate", "the derivative", ", or use ng.stop_gradient")
        if any(map(self.body.inside.sizes, self.body.parameters)):
            raise _changing_carry("differentiate")
        given = [parameter_like(arg) for arg in args]
        shared = given[self.carries :]
        finals = _bounded(
            lambda state: self.body.applied([*state, *shared]),
            given[: self.carries],
            self.max_trips,
        )
        parameters, gradients = pullback(Body(tuple(given), tuple(finals)), dys)
        done = dict(zip(parameters, [*args, *dys.values()], strict=True))
        return [None if dx is None else copied([dx], done)[0] for dx in gradients]


def _unbounded(action: str, reason: str, other_way: str) -> GraphError:
    return GraphError.at_source(
        f"cannot {action} a while_loop without a bound on its trips: {reason} needs the values "
        "of every trip, whose memory is planned beforehand",
        hint=f"pass max_trips={other_way}",
    )


def _changing_carry(action: str) -> GraphError:
    return GraphError.at_source(
        f"cannot {action} a while_loop whose carry changes its length",
        hint="carry a tensor with room for every trip, and the count of what is filled",
    )


def _bounded(advance: Callable[[list[Any]], list[Any]], start: list[Any], trips: int) -> Any:
    def step(state: list[Any], _: None) -> tuple[Any, None]:
        return cond(state[0], advance, list, state), None

    return scan(step, start, None, Axis(trips))[0]


def _unless_cut_off(values: Sequence[Op], still_holds: Op, bound: int) -> list[Op]:
    problem = (
        f"the condition of this while_loop still holds after max_trips={bound} trips; "
        "raise max_trips, or count the trips in the carry and stop by the condition"
    )
    return [required(x, NOT(still_holds), problem) for x in values]


@intercepted
def while_loop(
    cond_fn: Callable[[Any], Any],
    body_fn: Callable[[Any], Any],
    init: Any,
    max_trips: int | None = None,
    **tags: Unpack[Tags],
) -> Any:
    """Runs `carry = body_fn(carry)` while the scalar `cond_fn(carry)` is not zero.

    `init` is an op, or nested tuples, lists and dicts of them. With `max_trips` the loop can be
    differentiated, and a call raises `CheckError` if the condition still holds after that many.
    """
    origin = tagging(while_loop, tags)
    bound = None if max_trips is None else operator.index(max_trips)
    if bound is not None and bound < 0:
        raise GraphError.at_source(f"max_trips cannot be negative, as {bound} is")
    carry, trip = Carry(init, may_change_lengths=True), Op(Parameter(NO_AXES, INT64))
    scope, parameters, following, _ = carry.trace(trip, lambda carried: (body_fn(carried), None))

    def tested(carried: Any) -> list[Any]:
        """The condition, which sees the writes that the carry has made, and the carry."""
        goes_on = as_predicate(cond_fn(carried), "the condition of while_loop")
        return [sequential([*Tree(carried, "carry").ops(), goes_on]), carried]

    again, _ = tested(carry.tree.holding(following))
    scope.end_body()
    first, start = tested(carry.tree.holding(carry.initial))
    with origin:
        # The loop's own carries: whether to go on, the trip, and under a bound the bare condition.
        own, starts, nexts = (
            [parameter_like(first), trip],
            [first, filled(0, INT64)],
            [again, trip + 1],
        )
        if bound is not None:
            own.append(parameter_like(first))
            starts = [AND(first, LESS(starts[1], bound)), starts[1], first]
            nexts = [AND(again, LESS(nexts[1], bound)), nexts[1], again]
        counts = len(own)
        for (position, place), count in carry.counts.items():
            own.append(count)
            starts.append(size_of(carry.initial[position].axes[place]))
            nexts.append(size_of(following[position].axes[place]))
        closed = scope.close([trip, *carry.counts.values(), *parameters], [*nexts, *following])
        if closed.printed:
            if carry.counts:
                raise _changing_carry("print inside")
            if bound is None:
                raise _unbounded("print inside", "printing comes after the call, and", "")
            cut, final = _bounded(lambda state: tested(body_fn(state[1])), [first, start], bound)
            results = _unless_cut_off(Tree(final, "carry").ops(), cut, bound)
        else:
            carried = (*own, *parameters, *scope.threaded)
            body = Body((*carried, *scope.captured), (*closed.values, *scope.threads_after(closed)))
            args = [*starts, *carry.initial, *scope.threaded.values(), *scope.captured.values()]
            region = Op(While(body, len(carried), bound), *args)
            finals = outputs(region, range(len(carried)))
            results, lengths = (
                finals[len(own) :],
                dict(zip(carry.counts, finals[counts:], strict=False)),
            )
            for position in {position for position, _ in lengths}:
                axes = carry.counted_axes(position, lengths)
                results[position] = counted_output(region, len(own) + position, axes)
            if bound is not None:
                results = _unless_cut_off(results, finals[2], bound)
            results = scope.with_effects(following, results)
    return carry.tree.holding(named(results, tags))
