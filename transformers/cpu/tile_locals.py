"""Places the values that a tile group's members hand on in the thread's scratch."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.symbolic import Length, ceil_div, product
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.transformers.loops.instructions import Access, Load, Store
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

_LINE = ALIGNMENT // 4


class Locals:
    """`offsets` has the bytes before each, by its number as an operand. Dead ones give up their
    place, so that a tile takes as little of the cache as it can.

    Scores lie row by row, or else `by_keys`, so that vectors run across the rows.
    """

    def __init__(self, group: Kernel, rows: Length, by_keys: bool) -> None:
        assert group.tiles is not None
        self._row, self._key = len(group.outer) - 1, len(group.outer)
        self._strides: dict[int, dict[int | None, Length]] = {}
        self.offsets: dict[int, Length] = {}
        self.nbytes: Length = 0
        across = ceil_div(rows, _LINE) * _LINE
        members, first = group.tiles.members, group.tiles.operands
        last_use = {
            each.operand: turn
            for turn, member in enumerate(members)
            for each in member.kernel.instructions
            if isinstance(each, Access)
        }
        # The local that has each place at present, and the sizes of the locals.
        tenants: list[int] = []
        sizes: dict[int, tuple[Length, int]] = {}
        for turn, (kernel, roles) in enumerate(members):
            for number, store in enumerate(kernel.instructions):
                if not isinstance(store, Store) or store.operand < first:
                    continue
                steps = zip(roles, store.strides, kernel.extents, strict=True)
                used = [(role, extent) for role, stride, extent in steps if stride]
                is_whole = [role for role, _ in used] == [self._row, self._key]
                if is_whole and by_keys:
                    self._strides[store.operand] = {self._row: 1, self._key: across}
                    count = group.inner[0] * across
                else:
                    row = product(
                        _pitch(n) if r == self._key else n for r, n in used if r != self._row
                    )
                    self._strides[store.operand] = {self._row: row}
                    count = row * (rows if self._row in dict(used) else 1)
                sizes[store.operand] = size = count, store.dtype.itemsize
                free = [
                    old
                    for old in tenants
                    if sizes[old] == size and last_use[old] <= turn
                    if last_use[old] < turn or (is_whole and _is_read_first(kernel, old, number))
                ]
                if free:
                    self.offsets[store.operand] = self.offsets[free[0]]
                    tenants.remove(free[0])
                else:
                    self.offsets[store.operand] = self.nbytes
                    self.nbytes += ceil_div(size[0] * size[1], ALIGNMENT) * ALIGNMENT
                tenants.append(store.operand)

    def strides(self, access: Access, roles: Sequence[int | None]) -> tuple[Length, ...]:
        own, steps = self._strides[access.operand], zip(roles, access.strides, strict=True)
        return tuple([own.get(role, step) if step else 0 for role, step in steps])


def _pitch(length: Length) -> Length:
    """An odd multiple of a cache line, so that neighbouring lines fall into different sets."""
    return (ceil_div(length, 2 * _LINE) * 2 + 1) * _LINE


def _is_read_first(kernel: Kernel, operand: int, store: int) -> bool:
    """Whether a kernel is done with each element of `operand` when it comes to the store."""
    if kernel.kind is not Kind.MAP:
        return False
    own = next(turn for turn, sweep in enumerate(kernel.sweeps) if store in sweep)
    return all(
        (turn, number) < (own, store)
        for turn, sweep in enumerate(kernel.sweeps)
        for number in kernel.needed_by(sweep)
        if isinstance(load := kernel.instructions[number], Load) and load.operand == operand
    )
