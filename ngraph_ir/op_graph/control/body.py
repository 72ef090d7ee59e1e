"""Bodies, the ops that run them, and the ops that pick their values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import BOOL, Array, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.rebuild import Recounter, rebuilt
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.walk import post_order


@dataclass(frozen=True, eq=False)
class Parameter(Primitive):
    """Stands for a value that a body is given each time it runs."""

    axes: Axes
    dtype: DType

    saved_as = SavedForm("parameter", axes=Axes, dtype=np.dtype)

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, self.dtype

    def attributes(self) -> dict[str, Any]:
        return {}

    def key(self) -> Hashable:
        return self


def parameter_like(op: Op) -> Op:
    return Op(Parameter(op.axes, op.dtype))


def escaped(parameter: Op) -> GraphError:
    return GraphError.at_source(
        "a value from inside a loop's body is used outside it, where it has none",
        [parameter],
        "return it from the body or from ng.vmap's function, in the carry or as an output",
    )


def copied(
    roots: Iterable[Op], done: dict[Op, Op], copy: Callable[[Op, list[Op]], Op] = rebuilt
) -> list[Op]:
    """The graph under `roots`, with `copy(op, new args)` for each op that is not yet `done`."""
    roots, inputs, recounted = list(roots), Under(done), Recounter(done)
    for op in post_order(roots, lambda op: () if op in done else inputs(op)):
        if op not in done:
            done[op] = copy(recounted(op), [done[arg] for arg in op.args])
    return [done[root] for root in roots]


@dataclass(frozen=True, eq=False)
class Body:
    """A pure graph in which all that comes from outside is a parameter or a length."""

    parameters: tuple[Op, ...]
    results: tuple[Op, ...]

    saved_as = SavedForm("body", parameters=tuple[Op, ...], results=tuple[Op, ...])

    @cached_property
    def ops(self) -> list[Op]:
        """Dependencies first, beginning with the parameters."""
        return post_order((*self.parameters, *self.results), self.inside)

    @cached_property
    def inside(self) -> Under:
        return Under(set(self.parameters))

    @cached_property
    def counts(self) -> list[Op]:
        """Its own, and those of the graph around it."""
        return list(dict.fromkeys(count for op in self.ops for count in op._counts))

    def mapped(self, copy: Callable[[Op, list[Op]], Op]) -> Body:
        done: dict[Op, Op] = {}
        recounted = Recounter(done)
        for op in self.ops:
            done[op] = copy(recounted(op), [done[arg] for arg in op.args])
        return Body(*(tuple(map(done.__getitem__, ops)) for ops in (self.parameters, self.results)))

    def applied(self, args: Sequence[Op]) -> list[Op]:
        """The results, as ops on `args`."""
        return copied(self.results, dict(zip(self.parameters, args, strict=True)))

    def evaluate(self, arguments: Sequence[Array]) -> list[Array]:
        values = dict(zip(self.parameters, arguments, strict=True))
        for op in self.ops[len(values) :]:
            values[op] = np.asarray(op._primitive.reference(op, *(values[x] for x in op.args)))
        return [values[op] for op in self.results]

    def require_fits(self, axes: Iterable[Axes], args: Sequence[Op], action: str) -> None:
        """Checks the lengths that the parameters are given, which a call may have decided."""
        for parameter, given, arg in zip(self.parameters, axes, args, strict=True):
            assert (parameter.axes, parameter.dtype) == (given, arg.dtype)
            refine(parameter.axes, given, action, [parameter, arg])


class Region(Primitive):
    """An op with bodies, whose parameters match its last arguments. `Output` picks its values."""

    @property
    def bodies(self) -> dict[str, Body]:
        return {name: value for name, value in self.__dict__.items() if isinstance(value, Body)}

    @property
    def carried(self) -> int:
        """How many of the first results are the next values of the first parameters."""
        return 0

    def result_type(self, *args: Op) -> TensorType:
        self.check(args)
        return NO_AXES, BOOL

    def check(self, args: Sequence[Op]) -> None:
        for body in self.bodies.values():
            given = args[len(args) - len(body.parameters) :]
            body.require_fits([arg.axes for arg in given], given, f"use this in {self.label}")

    def counts(self) -> tuple[Op, ...]:
        bodies = self.bodies.values()
        outer = [count for body in bodies for count in body.counts if not body.inside.holds(count)]
        return (*super().counts(), *outer)

    @property
    def changes_lengths(self) -> bool:
        """Whether the lengths within it depend on which body runs, or on what that computes."""
        return any(
            any(map(body.inside.holds, body.counts))
            or any(
                isinstance(x._primitive, Region) and x._primitive.changes_lengths for x in body.ops
            )
            for body in self.bodies.values()
        )

    def output_type(self, args: Sequence[Op], position: int) -> TensorType:
        result = next(iter(self.bodies.values())).results[position]
        return result.axes, result.dtype

    def run(self, op: Op, values: Sequence[Array]) -> list[Array]:
        """Every output, by NumPy."""
        raise NotImplementedError

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        """The gradient of each argument, from those of the outputs at some positions."""
        raise NotImplementedError

    def keeping(self, parameters: Sequence[int], results: Sequence[int]) -> Self:
        """The attributes for bodies that are left with these parameters and results."""
        return self

    def reference(self, op: Op, *values: Array) -> Array:
        return np.fromiter(self.run(op, values), object)

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        assert isinstance(dy._primitive, Cotangents)
        return self.pull_back(op, args, dict(zip(dy._primitive.positions, dy.args, strict=True)))

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if not isinstance(value, Body)}

    def with_bodies(self, change: Callable[[Body], Body]) -> Self:
        return dataclasses.replace(self, **{name: change(b) for name, b in self.bodies.items()})

    def with_own_axes(self, replace: Callable[[Axis], Axis]) -> Self:
        return super().with_axes(replace)

    def with_axes(self, replace: Callable[[Axis], Axis]) -> Self:
        def copy(op: Op, args: list[Op]) -> Op:
            return rebuilt(op, args, replace)

        return self.with_own_axes(replace).with_bodies(lambda body: body.mapped(copy))


@dataclass(frozen=True, eq=False)
class Output(Primitive):
    """One of the values of a region."""

    position: int

    saved_as = SavedForm("output", position=int)

    def result_type(self, *args: Op) -> TensorType:
        (region,) = args
        assert isinstance(region._primitive, Region)
        return region._primitive.output_type(region.args, self.position)

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0][self.position]


@dataclass(frozen=True, eq=False)
class CountedOutput(Output):
    """A value of a region that decides lengths of `axes`. Other outputs are their counts."""

    axes: Axes

    saved_as = SavedForm("counted_output", position=int, axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        own, dtype = super().result_type(*args)
        if own != self.axes:
            raise GraphError.at_source(f"an output with the axes {own} cannot have {self.axes}")
        # Within one program, kernels would take the count for the length of the region's buffer.
        refine(self.axes, own, "take this output", ())
        return self.axes, dtype


def outputs(region: Op, positions: Iterable[int]) -> list[Op]:
    return [Op(Output(position), region) for position in positions]


def outputs_for(region: Op, wanted: Iterable[object | None]) -> list[Op | None]:
    """The outputs in turn, with None wherever `wanted` has None."""
    made = (Op(Output(position), region) for position in itertools.count())
    return [None if each is None else next(made) for each in wanted]


@dataclass(frozen=True, eq=False)
class Cotangents(Primitive):
    """The gradient of a region, on its way to the region's rule: those of some outputs."""

    positions: tuple[int, ...]


def bodies_of(op: Op) -> Iterable[Body]:
    return op._primitive.bodies.values() if isinstance(op._primitive, Region) else ()


def with_nested(ops: Iterable[Op]) -> Iterator[Op]:
    """`ops`, each after the ops of its bodies."""
    for op in ops:
        for body in bodies_of(op):
            yield from with_nested(body.ops)
        yield op
