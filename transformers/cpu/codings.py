"""Takes a product's constant operand apart into codes, a zero point and a scale."""

from __future__ import annotations

import math
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, is_half
from ngraph_ir.transformers.loops.instructions import (
    Apply,
    Cast,
    Const,
    IndexValue,
    Load,
    Nibble,
    Strided,
)
from ngraph_ir.transformers.loops.kernels import Kernel

# A panel has 4-bit codes with a sign, and so this much less.
NIBBLE_ZERO = 8
# A longer run repeats its parameters, and a shorter one would be mostly parameters.
_LONGEST_RUN, _SHORTEST_RUN = 256, 8


class Coding(NamedTuple):
    """`(codes - zero) * scale`, by the numbers of instructions. The two stay the same for each
    `run` of steps, and those in `heading` are stored with it. If it `is_packed`, codes are nibbles,
    and if it `is_centred`, their sign stands for the zero point."""

    codes: int
    zero: int | None
    scale: int | None
    heading: tuple[int, ...]
    run: int
    is_packed: bool
    is_centred: bool


def coding_of(kernel: Kernel, number: int, last: int) -> Coding | None:
    """Of the factor `number` of a float32 product, whose sum has the innermost loop `last`."""
    instructions = kernel.instructions

    def uncast(number: int) -> int:
        while isinstance(cast := instructions[number], Cast) and cast.dtype in (FLOAT32, INT32):
            source = instructions[cast.args[0]].dtype
            if source.itemsize > 4 or (cast.dtype == INT32 and source.kind not in "iu"):
                break
            number = cast.args[0]
        return number

    def peeled(number: int, function: str) -> tuple[int, int | None]:
        each = instructions[number]
        is_step = isinstance(each, Apply) and each.function == function
        if is_step and (each.dtype == FLOAT32 or (each.dtype, function) == (INT32, "subtract")):
            return uncast(each.args[0]), uncast(each.args[1])
        return number, None

    centred, scale = peeled(uncast(number), "multiply")
    codes, zero = peeled(centred, "subtract")
    stored = instructions[codes]
    is_narrow = stored.dtype.itemsize == 1 or is_half(stored.dtype)
    if not (isinstance(stored, Load | Nibble) and is_narrow):
        return None
    is_packed, is_centred = isinstance(stored, Nibble), False
    if is_packed and zero is not None and isinstance(known := instructions[zero], Const):
        is_centred = float(known.text) == NIBBLE_ZERO
    zero = None if is_centred else zero
    masks = kernel.loops_used()
    heading = tuple(n for n in (zero, scale) if n is not None and masks[n])
    run = math.gcd(*(_run(kernel, n, last) for n in kernel.needed_by(heading))) or _LONGEST_RUN
    run = run if run <= _LONGEST_RUN else math.gcd(run, _LONGEST_RUN)
    if run < _SHORTEST_RUN or any(instructions[n].dtype.kind == "b" for n in heading):
        return None
    return Coding(codes, zero, scale, heading, run, is_packed, is_centred)


def _run(kernel: Kernel, number: int, loop: int) -> int:
    """The instruction's own position changes only at multiples of this, or never if it is 0."""
    each = kernel.instructions[number]
    if not isinstance(each, Strided) or not each.strides[loop]:
        return 0
    if not isinstance(each, IndexValue) or each.strides[loop] != 1 or each.scales:
        return 1
    others = [int(stride) for at, stride in enumerate(each.strides) if at != loop]
    return math.gcd(each.divisor, int(each.offset), *others)
