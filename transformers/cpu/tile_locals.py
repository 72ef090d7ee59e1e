"""Places the values that a tile group's members hand on in the thread's scratch."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.symbolic import Length, ceil_div, product
from ngraph_ir.transformers.loops.instructions import Access, Load, Store
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind
from ngraph_ir.transformers.memory import ALIGNMENT

# Rows are an odd multiple of so many keys apart, so that they fall into different cache sets.
_KEY_UNIT = 16


class Locals:
    """`offsets` has the bytes before each, by its number as an operand. Dead ones give up their
    place, so that a tile takes as little of the cache as it can."""

    def __init__(self, group: Kernel, rows: Length) -> None:
        assert group.tiles is not None
        self._row, self._key = len(group.outer) - 1, len(group.outer)
        self._pitch = (ceil_div(group.inner[0], 2 * _KEY_UNIT) * 2 + 1) * _KEY_UNIT
        self._row_strides: dict[int, Length] = {}
        self.offsets: dict[int, Length] = {}
        self.nbytes: Length = 0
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
                row = product(
                    self._pitch if r == self._key else n for r, n in used if r != self._row
                )
                size = row * (rows if self._row in dict(used) else 1), store.dtype.itemsize
                self._row_strides[store.operand], sizes[store.operand] = row, size
                is_whole = [role for role, _ in used] == [self._row, self._key]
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
        pitch = self._row_strides[access.operand]
        steps = zip(roles, access.strides, strict=True)
        return tuple([pitch if role == self._row and step else step for role, step in steps])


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
