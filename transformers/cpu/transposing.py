"""Code for elementwise kernels that read some operands across the direction that they write in.

Such operands are loaded square by square, and turned in registers.
"""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import widened
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    hint,
    is_at_most,
    product,
)
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import Loop, decoded, points
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.loops.instructions import Load
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

_MIN_SIDE, _MIN_POINTS, _MAX_TURNED = 8, 4096, 4


def transposed(rows: list[Value], size: int) -> list[Value]:
    """Interleaving the first half of the rows with the second, log2(size) times, transposes."""
    rows = rows + [rows[0].fn.constant(0, rows[0].dtype, size)] * (size - len(rows))
    half = size // 2
    picks = [[first + n // 2 + n % 2 * size for n in range(size)] for first in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [rows[n].shuffle(pick, rows[n + half]) for n in range(half) for pick in picks]
    return rows


def line_starts(start: Value, step_bytes: Length, lanes: Lanes) -> list[Value]:
    """Where each lane's line begins. If their count is free, idle lanes repeat the last line."""
    if isinstance(active := lanes.active, int):
        return [start.offset(lane * step_bytes) for lane in range(active)]
    return [start.offset((active - 1).at_most(lane) * step_bytes) for lane in range(lanes.width)]


def crossing_loop(kernel: Kernel, vector: int | None) -> int | None:
    """The loop along which the loads that `vector` would gather are contiguous, if any."""
    if kernel.kind is not Kind.MAP or kernel.inner or vector is None:
        return None
    if hint(kernel.outer[vector]) < _MIN_SIDE or is_at_most(product(kernel.outer), _MIN_POINTS - 1):
        return None
    loops = [loop for loop, extent in enumerate(kernel.outer) if hint(extent) >= _MIN_SIDE]
    return next((loop for loop in loops if _turned(kernel, vector, loop)), None)


def _turned(kernel: Kernel, vector: int, cross: int) -> list[int]:
    def crosses(load: Load) -> bool:
        return load.strides[cross] == 1 and hint(load.strides[vector]) > 4 and not load.scales

    loads = [(n, each) for n, each in enumerate(kernel.instructions) if isinstance(each, Load)]
    found = [n for n, each in loads if each.dtype.itemsize > 1 and crosses(each)]
    return found[:_MAX_TURNED]


def generate_transposing(entry: KernelEntry, kernel: Kernel, vector: int, cross: int) -> Work:
    """An item is a strip: one square's length of `cross`, and all of `vector`."""
    fn, root, numbers = entry.fn, LLVMScope(entry, kernel), _turned(kernel, vector, cross)
    length, rest = kernel.outer[cross], range(len(kernel.instructions))
    size = max(widened(kernel.instructions[number].dtype).itemsize for number in numbers)
    side = min(max(fn.target.vector_bytes // size, 2), 1 << (hint(length).bit_length() - 1))
    squares = {number: entry.reserve(side * side * size) for number in numbers}
    others = [Loop(n, extent) for n, extent in enumerate(kernel.outer) if n not in (vector, cross)]
    strips = ceil_div(length, side)
    with fn.loop(entry.begin, entry.end) as item:
        strip = decoded(root, others, fn.index(item) / strips)
        wanted = fn.index(item) % strips * side
        # The last square moves back to fit, and its first rows are then skipped. Or it is masked.
        first = wanted.at_most(length - side) if isinstance(length, int) else wanted
        height = side if isinstance(length, int) else (length - first).at_most(side)
        for column in Loop(vector, kernel.outer[vector], side).over(strip):
            for number, square in squares.items():
                _turn(column.at(cross, first), number, square, Lanes(side, height))
            column.hoist(rest)
            with fn.loop(wanted - first, height) as row:
                point = column.at(cross, first + row)
                for number, square in squares.items():
                    dtype = widened(kernel.instructions[number].dtype)
                    at = square.offset(row * side * dtype.itemsize)
                    point.values[number] = fn.load(at, dtype, point.lanes.width)
                for number in rest:
                    if number not in point.values:
                        point.evaluate(number)
    size_of_all = product(kernel.outer)
    cycles = hint(size_of_all) / side * (len(kernel.instructions) + 8 * len(numbers))
    return Work(strips * points(others), growing_with(size_of_all, cycles), entry.scratch_bytes)


def _turn(corner: LLVMScope, number: int, square: Value, down: Lanes) -> None:
    load = corner.kernel.access(number)
    assert corner.vector is not None
    start, step = corner.address(number), load.strides[corner.vector] * load.dtype.itemsize
    side = down.width
    lines = [access.load(at, load.dtype, 1, down) for at in line_starts(start, step, corner.lanes)]
    for row, value in enumerate(transposed(lines, side)):
        corner.fn.store(square.offset(row * side * value.dtype.itemsize), value)
