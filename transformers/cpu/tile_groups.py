"""The driver of a tile group: it calls each member on one tile after another.

A tile's intermediate values lie in the thread's scratch, and so are never all in memory at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    hint,
    least,
    product,
    symbol,
)
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.op_graph.symbolic.length import highest
from ngraph_ir.transformers.cpu.contraction import generate_plain_contraction
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.entry import KernelEntry, MemberEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import Loop, decoded, points
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.sweeps import generate_plain_sweeps
from ngraph_ir.transformers.cpu.tile_locals import Locals
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.loops.factors import factors_of
from ngraph_ir.transformers.loops.instructions import Access, IndexValue, Instruction, Nibble
from ngraph_ir.transformers.loops.kernels import Kernel, Member
from ngraph_ir.transformers.loops.reshaping import as_sweeps, without_single_loops
from ngraph_ir.transformers.loops.statements import Kind

# Where vectors run along the keys, so many rows share the packing of each.
_ROWS_BY_ROWS = 144
# Where they run across the rows, those fill whole panels.
_ROWS_BY_KEYS = {"avx512": 64, "avx2": 48, "neon": 64, "baseline": 48}
# With more keys, that no longer pays.
LONG_KEYS = 192
# A stretch of keys begins at a multiple of this.
_KEY_UNIT = 16


class _Tile(NamedTuple):
    """What each call of a member is told: where each loop begins, and how long the last two are."""

    origins: list[Length]
    rows: Length
    keys: Length

    def symbols(self) -> list[Length]:
        return [*self.origins, self.rows, self.keys]


def _free(name: str, typical: int, may_be_zero: bool = False) -> Length:
    length = symbol(name, may_be_zero=may_be_zero)
    length.atoms()[0].hint = typical
    return length


def generate_tiles(entry: KernelEntry, kernel: Kernel) -> Work:
    return _Driver(entry, kernel).generate()


def _generate_member(entry: KernelEntry, kernel: Kernel) -> Work:
    # The runtime skips only a group with no work, and a member's features may be empty alone.
    if not all(extent >= 1 for extent in kernel.outer):
        return Work(0, 0, 0)
    if kernel.kind is Kind.CONTRACT:
        outer = range(len(kernel.outer))
        is_matrix = all(any(not each.strides[n] for n in outer) for each in factors_of(kernel))
        if is_matrix and all(extent >= 1 for extent in kernel.inner):
            return generate_plain_contraction(entry, kernel)
        kernel = as_sweeps(kernel)
    return generate_plain_sweeps(entry, kernel)


def _suits_vectors_of_rows(group: Kernel) -> bool:
    """Then a short row's softmax has no sums across lanes. But a mask or a bias in memory
    is best read along the keys."""
    assert group.tiles is not None
    (rows, keys), row = group.extents[-2:], len(group.outer) - 1
    if rows == 1 or keys > LONG_KEYS:
        return False
    for kernel, roles in group.tiles.members:
        for each in kernel.instructions:
            if isinstance(each, Access) and each.operand < group.tiles.operands:
                strides = dict(zip(roles, each.strides, strict=True))
                if strides.get(row + 1) and strides.get(row, 0) not in (0, 1):
                    return False
    return True


class _Driver:
    """An item is a tile. Where tiles add to the same sums, it is all of one part's tiles."""

    def __init__(self, entry: KernelEntry, kernel: Kernel) -> None:
        assert kernel.tiles is not None
        self._entry, self._fn, self._kernel, self._tiles = entry, entry.fn, kernel, kernel.tiles
        self._parts, *batch, self._all_rows = kernel.outer
        (self._all_keys,) = kernel.inner
        by_keys = _suits_vectors_of_rows(kernel)
        self._height = _ROWS_BY_KEYS[entry.fn.target.name] if by_keys else _ROWS_BY_ROWS
        self._blocks = ceil_div(self._all_rows, self._height)
        self._most_rows = rows = least(self._all_rows, self._height)
        if not (isinstance(rows, int) and self._all_rows == rows * self._blocks):
            rows = _free("rows", min(hint(self._all_rows), self._height))
        self._skips = self._tiles.gate != 0 and self._all_keys != 0
        keys = _free("keys", hint(self._all_keys)) if self._skips else self._all_keys
        origins = [0 if n == 1 else _free("origin", 0, True) for n in kernel.extents]
        self._tile = _Tile(origins, rows, keys)
        loops = [Loop(number, n) for number, n in enumerate([*batch, self._blocks], 1)]
        turns = list(zip(loops, self._tiles.serial, strict=True))
        self._parallel = [
            Loop(0, self._parts),
            *(loop for loop, is_serial in turns if not is_serial),
        ]
        self._serial = [loop for loop, is_serial in turns if is_serial]
        self._locals = Locals(kernel, self._most_rows, by_keys)

    def generate(self) -> Work:
        entry, fn = self._entry, self._fn
        entry.reserve(self._locals.nbytes)
        works = [self._member(number, member) for number, member in enumerate(self._tiles.members)]
        root = LLVMScope(entry, self._kernel)
        with fn.loop(entry.begin, entry.end) as item:
            scope = decoded(root, self._parallel, item)
            with fn.loop(scope.indices[0], points(self._serial), self._parts) as turn:
                arguments = self._arguments(decoded(scope, self._serial, turn))
                for number in range(len(works)):
                    entry.call_member(f"member{number}", arguments)
        limits = {self._tile.rows: self._most_rows, self._tile.keys: self._all_keys}
        atoms = {
            n.atoms()[0]: most
            for n, most in limits.items()
            if n != most and isinstance(n, Symbolic)
        }
        scratch = sum(highest(work.scratch_bytes, atoms) for work in works)
        tiles = points([*self._parallel[1:], *self._serial])
        typical = hint(tiles) * sum(hint(work.cycles) for work in works)
        cycles = growing_with(product(self._kernel.extents[1:]), typical)
        return Work(points(self._parallel), cycles, entry.scratch_bytes + scratch)

    def _arguments(self, scope: LLVMScope) -> list[Value]:
        fn, row_loop = self._fn, len(self._kernel.outer) - 1
        block = fn.index(scope.indices[row_loop])
        # Early and late rows alternate, since a causal mask makes the late ones more work.
        block = (block & 1).equals(0).select(block >> 1, (self._blocks - 1) - (block >> 1))
        first = block * self._height
        last = (first + self._height).at_most(self._all_rows)
        start, end = self._stretch(scope, first, last) if self._skips else (0, self._all_keys)
        origins = [*(scope.indices[number] for number in range(row_loop)), first, start]
        values: list[Position] = [*origins, last - first, fn.index(end) - start]
        return [fn.index(value) for value, _ in self._told(values)]

    def _told(self, values: Sequence[Position]) -> Iterator[tuple[Position, Atom]]:
        for value, length in zip(values, self._tile.symbols(), strict=True):
            if isinstance(length, Symbolic) and length.judge is None:
                yield value, length.atoms()[0]

    def _stretch(self, scope: LLVMScope, first: Value, last: Value) -> tuple[Value, Value]:
        """The keys that some row of the tile sees."""
        fn, row_loop = self._fn, len(self._kernel.outer) - 1
        start, end = fn.variable(0), fn.variable(self._all_keys)
        with fn.when(fn.index(self._tiles.gate) > 0):
            start.value, end.value = end.value, start.value
            with fn.loop(first, last) as row:
                low, high = (convert(scope.at(row_loop, row).load(n), INT64) for n in range(2))
                start.value, end.value = start.value.at_most(low), end.value.at_least(high)
        return fn.finish(start) & -_KEY_UNIT, fn.finish(end)

    def _member(self, number: int, member: Member) -> Work:
        kernel, starts = self._on_tile(member)
        atoms = [atom for _, atom in self._told(self._tile.symbols())]
        entry = MemberEntry(self._entry, f"member{number}", atoms, starts)
        work = _generate_member(entry, without_single_loops(kernel))
        entry.do_all(work.items)
        return work

    def _on_tile(self, member: Member) -> tuple[Kernel, list[tuple[int | None, Length]]]:
        """The member for one tile. Each of its operands begins so many bytes into one of the
        group's, or else into the scratch."""
        tile, (kernel, roles) = self._tile, member
        starts: dict[tuple[int | None, Length], int] = {}

        def moved(each: Instruction) -> Instruction:
            if not isinstance(each, Access | IndexValue | Nibble):
                return each
            steps = zip(roles, each.strides, strict=True)
            shift = sum(tile.origins[role] * step for role, step in steps if role is not None)
            if not isinstance(each, Access):
                return replace(each, offset=each.offset + shift)
            start: tuple[int | None, Length] = each.operand, shift * each.dtype.itemsize
            if each.operand >= self._tiles.operands:
                start = None, self._locals.offsets[each.operand]
                each = replace(each, strides=self._locals.strides(each, roles))
            return replace(each, operand=starts.setdefault(start, len(starts)))

        lengths = {len(tile.origins) - 2: tile.rows, len(tile.origins) - 1: tile.keys}
        extents = [
            own if role is None else lengths.get(role, 1)
            for own, role in zip(kernel.extents, roles, strict=True)
        ]
        outer = len(kernel.outer)
        kernel = kernel._replace(
            outer=tuple(extents[:outer]),
            inner=tuple(extents[outer:]),
            instructions=tuple(map(moved, kernel.instructions)),
        )
        return kernel, list(starts)
