"""From the user's graph to a private, pure copy of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.axes import Axes, Axis, FrozenAxis
from ngraph_ir.op_graph.control.body import Body, Output, Parameter, Region, escaped
from ngraph_ir.op_graph.control.custom_vjp import CustomVjp
from ngraph_ir.op_graph.control.effects import EffectResolver, Source
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import Verdict
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream, next_key, stream_at
from ngraph_ir.op_graph.ops.sparse import Addresses, address_type, is_sparse
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt, with_count
from ngraph_ir.transformers.passes.graph import Graph, Initial, Input
from ngraph_ir.transformers.passes.pruning import prune


@dataclass(frozen=True)
class Purified:
    """`graph.results` are the values that were asked for, one for each assertion, and then two for
    each of `prefixes`.
    """

    graph: Graph
    tensors: tuple[Op, ...]
    parameter_axes: tuple[Axes, ...]
    prefixes: tuple[str | None, ...]

    def show(self, results: Sequence[Array]) -> None:
        """Prints what the call's print ops have asked for."""
        printed = results[len(results) - 2 * len(self.prefixes) :]
        for prefix, mask, values in zip(self.prefixes, printed[::2], printed[1::2], strict=True):
            for value in values[mask]:
                print(*([] if prefix is None else [prefix]), value)


def purify(
    results: Sequence[Op], parameters: Sequence[Op], random_key: Callable[[], Op]
) -> Purified:
    """Copy the graph as it is now, axes included. `tensors` are the user's ops for its state."""
    return _Purifier(results, parameters, random_key).purified


class _Purifier(EffectResolver):
    def __init__(
        self, results: Sequence[Op], parameters: Sequence[Op], random_key: Callable[[], Op]
    ) -> None:
        for op in filter(is_sparse, results):
            valued(op)
        super().__init__(results)
        self._random_key = random_key
        self._axes = _private_axes(results, parameters, self._values)
        self._state: dict[Op, Op] = {}
        self._draws = 0
        self._has_regions = False

        placeholders = [op for op in parameters if op.is_placeholder]
        arguments = [self._input(op, position) for position, op in enumerate(placeholders)]
        self._values.update(zip(placeholders, arguments, strict=True))
        self._build([op for op in parameters if op._is_state])
        returned, final = self._resolve(results)
        written = {tensor: version for tensor, version in final.items() if tensor._is_state}
        self._build([*written, *written.values()])

        updates = {tensor: self._value(version) for tensor, version in written.items()}
        if self._draws:
            with random_key()._origin():
                updates[random_key()] = next_key(self._state[random_key()])
        asserted = [
            self._value(write)
            for tensor, writes in self._order.writes.items()
            for write in writes
            if isinstance(tensor._primitive, Verdict) and write in self._values
        ]
        graph = Graph(
            tuple(arguments),
            tuple(self._state.values()),
            (
                *returned,
                *asserted,
                *(op for each in self.prints for op in (each.mask, each.values)),
            ),
            {position: updates[t] for position, t in enumerate(self._state) if t in updates},
        )
        self.purified = Purified(
            prune(graph) if self._has_regions else graph,
            tuple(self._state),
            tuple(map(self._axes_of, parameters)),
            tuple(each.prefix for each in self.prints),
        )

    def _axes_of(self, tensor: Op) -> Axes:
        return Axes(map(self._axes, tensor.axes))

    def _copy(self, op: Op, needs: Sequence[Source]) -> Op | None:
        primitive = op._primitive
        if isinstance(primitive, Storage):
            return self._tensor(op, primitive)
        if isinstance(primitive, Identity | Sequential | Assign | Addresses):
            value = self._values[needs[-1]]
            if value is not None and value._asked_name is None:
                value._asked_name = op._asked_name
            return value
        if not primitive.has_value:
            return None
        if isinstance(primitive, RandomBits | RandomStream):
            self._build([self._random_key()])
            self._draws += 1
            stream = stream_at(self._value(self._random_key()), self._draws)
            return primitive.with_axes(self._axes).drawn(stream)
        if isinstance(primitive, Parameter):
            raise escaped(op)
        self._has_regions |= isinstance(primitive, Region)
        return _plain(op, [self._value(need) for need in needs], self._axes)

    def _tensor(self, tensor: Op, storage: Storage) -> Op:
        if tensor._is_state:
            return self._state.setdefault(tensor, self._input(tensor, len(self._state)))
        if tensor.is_placeholder and storage.initial is None:
            raise GraphError(
                f"the computation needs the placeholder {tensor._describe()}, which is not among "
                "its parameters\n  hint: list it as a parameter, or give it an initial_value"
            )
        return Op(Initial(storage, self._axes_of(tensor)))

    def _input(self, tensor: Op, position: int) -> Op:
        kind = address_type() if is_sparse(tensor) else (self._axes_of(tensor), tensor.dtype)
        with tensor._origin():
            copy = Op(Input(position, tensor._is_state, *kind, is_sparse(tensor)))
        copy._asked_name = tensor._asked_name
        return copy


def _private_axes(
    results: Sequence[Op], parameters: Sequence[Op], copies: Mapping[Source, Op | None]
) -> AxisMap:
    """Copies of the axes. An unset N of state follows the parameters' N, if they have just one.

    State outlives the graph that made it, and the next graph may bring another object for its N.
    """

    def batch_axes(ops: Iterable[Op]) -> list[Axis]:
        return list({id(axis): axis for op in ops for axis in op.axes.batch_axes()}.values())

    pairs = []
    if len(fed := batch_axes(parameters)) == 1 and type(fed[0]) is Axis:
        held = batch_axes(op for op in Op.ordered_ops(results) if op._is_state)
        unset = [axis for axis in held if type(axis) is Axis and not axis._is_set]
        copy = _frozen(fed[0])
        pairs = [(axis, copy) for axis in (*fed, *unset)]
    return AxisMap(lambda axis: with_count(axis, copies) if axis._counts else _frozen(axis), pairs)


def _frozen(axis: Axis) -> Axis:
    """A length that a trace has left free is unset here."""
    length = axis._length
    return FrozenAxis(length if isinstance(length, int) else None, axis.name)


def _plain(op: Op, args: list[Op], axes: AxisMap) -> Op:
    """A copy in its stable form. Its bodies lose the ops that only derivatives care about."""

    def in_body(inner: Op, inner_args: list[Op]) -> Op:
        is_marker = isinstance(inner._primitive, Identity)
        return inner_args[-1] if is_marker else _plain(inner, inner_args, axes)

    def plain_body(body: Body) -> Body:
        return body.mapped(in_body)

    with op._origin():
        if isinstance(op._primitive, CustomVjp):
            return Op(DoAll(), *args)  # It only holds the values until its outputs have taken them.
        if isinstance(op._primitive, Output) and isinstance(args[0]._primitive, DoAll):
            return args[0].args[op._primitive.position]
        if isinstance(op._primitive, Region):
            return Op(op._primitive.with_own_axes(axes).with_bodies(plain_body), *args)
        copy = rebuilt(op, args, axes)
        stable = op._primitive.stable_form(copy)
    return copy if stable is None else stable
