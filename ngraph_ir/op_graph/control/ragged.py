"""Values that leave a region with lengths that it decides. Those leave too, as further results."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.axes import (
    Axes,
    Axis,
    CountedAxis,
    DerivedAxis,
    FlattenedAxis,
    renamed_axis,
)
from ngraph_ir.op_graph.control.body import CountedOutput, Output
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.ops.stretching import may_differ


def size_of(axis: Axis) -> Op:
    return Op(Size(Axes(axis)))


class RaggedResults:
    """Of the results of each body, of which one runs. `inside` tells the bodies' own counts."""

    def __init__(self, alternatives: Sequence[Sequence[Op]], inside: Under) -> None:
        self._results = alternatives[0]
        # For each length that leaves, its axis in each body.
        self._leaving: list[tuple[Axis, ...]] = []
        self._numbers: dict[tuple[int, int], int] = {}
        numbers: dict[tuple[object, ...], int] = {}
        for position, results in enumerate(zip(*alternatives, strict=True)):
            for place, axes in enumerate(zip(*(x.axes for x in results), strict=True)):
                is_inner = any(inside.holds(count) for axis in axes for count in axis._counts)
                if is_inner or any(may_differ(axes[0], axis) for axis in axes[1:]):
                    number = numbers.setdefault(tuple(a._length for a in axes), len(numbers))
                    self._numbers[position, place] = number
                    self._leaving[number : number + 1] = [axes]

    def __bool__(self) -> bool:
        return bool(self._leaving)

    def sizes(self, body: int) -> list[Op]:
        """What follows the other results of that body."""
        return [size_of(axes[body]) for axes in self._leaving]

    def outputs(self, region: Op) -> list[Op]:
        """One for each of the results, without the sizes."""
        counted = [
            CountedAxis(Op(Output(position), region), axes[0].name)
            for position, axes in enumerate(self._leaving, len(self._results))
        ]
        return [
            counted_output(
                region,
                position,
                [
                    named_after(counted[self._numbers[position, place]], axis)
                    if (position, place) in self._numbers
                    else None
                    for place, axis in enumerate(x.axes)
                ],
            )
            for position, x in enumerate(self._results)
        ]


def named_after(counted: Axis, namesake: Axis) -> Axis:
    """A flattened axis gives its name alone, since the lengths of its parts stay in the body."""
    while isinstance(namesake, DerivedAxis) and not namesake.is_flattened:
        namesake = namesake._namesake
    if isinstance(namesake, FlattenedAxis):
        return renamed_axis(counted, FlattenedAxis(_bare(namesake.axes)))
    return counted if counted == namesake else renamed_axis(counted, namesake.name)


def _bare(axes: Axes) -> list[Axis]:
    return [
        FlattenedAxis(_bare(axis.axes))
        if isinstance(axis, FlattenedAxis)
        else Axis(name=axis.name)
        if axis._counts
        else axis
        for axis in axes
    ]


def counted_output(region: Op, position: int, counted: Sequence[Axis | None]) -> Op:
    """An output with these axes, or its own where there is None."""
    output = Op(Output(position), region)
    if not any(counted):
        return output
    axes = Axes(new or own for new, own in zip(counted, output.axes, strict=True))
    return Op(CountedOutput(position, axes), region)
