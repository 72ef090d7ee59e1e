"""The loop IR: a kernel is a loop nest around a list of instructions, with no names in it.

Equal kernels compare equal, whatever tensors they serve, so each is compiled once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ngraph_ir.op_graph.symbolic import (
    Length,
    hint,
)
from ngraph_ir.transformers.loops.instructions import (
    Access,
    AddTo,
    Arithmetic,
    Hold,
    IndexValue,
    Instruction,
    Nibble,
    Order,
    Product,
    Recur,
    Reduce,
    SparseProduct,
    SparseShape,
    Strided,
)
from ngraph_ir.transformers.loops.statements import Kind

_Found = TypeVar("_Found", bound=Instruction)


class Member(NamedTuple):
    """A kernel of a tile group, as if there were one tile. `roles` has, for each of its loops, the
    number of the group's loop that it is."""

    kernel: Kernel
    roles: tuple[int | None, ...]


class Tiles(NamedTuple):
    """What a tile group runs on each tile, in turn. Its loops are the parts, the batch, the rows,
    and one inner loop over the keys.

    Operands from the number `operands` on are local to a tile. The loops after the parts that are
    `serial` add to the same sums, so a part takes their tiles one after another. Unless `gate` is
    0, the group's two instructions load each row's first key and the one after its last.
    """

    members: tuple[Member, ...]
    operands: int
    serial: tuple[bool, ...]
    gate: Length


class Kernel(NamedTuple):
    """For each point of the `outer` loops, the `sweeps` run in turn over the `inner` ones.

    A sweep lists its effects. Those that do not vary with the inner loops happen once, before
    the others. If `in_parts`, the first outer loop instead divides the inner iterations.
    """

    kind: Kind
    outer: tuple[Length, ...]
    inner: tuple[Length, ...]
    instructions: tuple[Instruction, ...]
    sweeps: tuple[tuple[int, ...], ...]
    in_parts: bool = False
    tiles: Tiles | None = None

    @property
    def extents(self) -> tuple[Length, ...]:
        return self.outer + self.inner

    @property
    def members(self) -> list[Kernel]:
        """The kernels that do its work: itself, unless it is a tile group."""
        return [member.kernel for member in self.tiles.members] if self.tiles else [self]

    @property
    def operations(self) -> int:
        return sum(isinstance(x, Arithmetic) for each in self.members for x in each.instructions)

    def with_lengths(self, change: Callable[[Length], Length]) -> Kernel:
        """A copy with every extent, stride and offset changed. They come in a fixed order."""

        def changed(each: Instruction) -> Instruction:
            if isinstance(each, IndexValue | Nibble):
                each = replace(each, offset=change(each.offset))
            if isinstance(each, Strided):
                strides, scales = tuple(map(change, each.strides)), tuple(map(change, each.scales))
                return replace(each, strides=strides, scales=scales)
            if isinstance(each, SparseProduct):
                rows, columns, features = map(change, each.shape[:3])
                return replace(each, shape=SparseShape(rows, columns, features, *each.shape[3:]))
            return each

        outer, inner = tuple(map(change, self.outer)), tuple(map(change, self.inner))
        instructions = tuple(map(changed, self.instructions))
        if tiles := self.tiles:
            members = [
                Member(kernel.with_lengths(change), roles) for kernel, roles in tiles.members
            ]
            tiles = tiles._replace(members=tuple(members), gate=change(tiles.gate))
        return self._replace(outer=outer, inner=inner, instructions=instructions, tiles=tiles)

    def lengths(self) -> list[Length]:
        found: list[Length] = []

        def noted(length: Length) -> Length:
            found.append(length)
            return length

        self.with_lengths(noted)
        return found

    def access(self, number: int) -> Access:
        """An instruction that is known to be a load or a write."""
        instruction = self.instructions[number]
        assert isinstance(instruction, Access)
        return instruction

    def find(self, kind: type[_Found]) -> tuple[int, _Found]:
        """The first instruction of a class, after its number."""
        return next((n, each) for n, each in enumerate(self.instructions) if isinstance(each, kind))

    def loops_used(self) -> list[int]:
        """For each instruction, a bit mask of the loops that its value varies with."""
        inner = ((1 << len(self.inner)) - 1) << len(self.outer)
        masks: list[int] = []
        for each in self.instructions:
            mask = 0
            for arg in each.args:
                mask |= masks[arg]
            if isinstance(each, Strided):
                mask |= sum(1 << loop for loop, stride in enumerate(each.strides) if stride)
            if isinstance(each, (Reduce, Product)):
                mask = (mask | self.in_parts) & ~inner
            elif isinstance(each, (Recur, AddTo, Order)):
                mask |= inner
            masks.append(mask)
        return masks

    def span_bytes(self, number: int) -> int:
        """From the first to the last element that a load or a store typically reaches."""
        access = self.access(number)
        steps = zip(access.strides, self.extents, strict=True)
        span = 1 + sum(hint(stride) * (hint(extent) - 1) for stride, extent in steps)
        return span * access.dtype.itemsize

    def needed_by(self, roots: Iterable[int]) -> list[int]:
        """The instructions to evaluate for `roots`, in order; earlier sweeps' values excepted."""
        roots = set(roots)
        needed = set(roots)
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed:
                each = self.instructions[number]
                is_earlier = isinstance(each, (Reduce, Hold)) and number not in roots
                if not is_earlier and not isinstance(each, Product):
                    needed.update(each.args)
        return sorted(needed)
