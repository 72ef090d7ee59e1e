"""The two operands of a kernel's product. One may be decoded from narrow codes as it is read."""

from __future__ import annotations

from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import Length, hint
from ngraph_ir.transformers.loops.instructions import IndexValue, Load, Nibble, Product
from ngraph_ir.transformers.loops.kernels import Kernel


class Factor(NamedTuple):
    """`numbers` are the instructions that give it, in order, and `load` is that of its codes.

    `strides` count codes, as if a load that goes by blocks had an element for each position.
    """

    numbers: tuple[int, ...]
    load: int
    strides: tuple[Length, ...]

    @classmethod
    def of(cls, kernel: Kernel, number: int) -> Factor:
        load = user = number
        while not isinstance(kernel.instructions[load], Load):
            load, user = kernel.instructions[load].args[0], load
        access = kernel.access(load)
        strides = access.strides
        for arg, scale in zip(access.computed, access.scales, strict=True):
            block = kernel.instructions[arg]
            assert isinstance(block, IndexValue)
            pairs = zip(strides, block.strides, strict=True)
            strides = tuple([own * block.divisor + scale * inner for own, inner in pairs])
        if isinstance(nibble := kernel.instructions[user], Nibble):
            # Along an axis of one byte, only the nibble moves.
            strides = tuple(
                [own or half for own, half in zip(strides, nibble.strides, strict=True)]
            )
        return cls(tuple(kernel.needed_by([number])), load, strides)

    @property
    def is_decoded(self) -> bool:
        return len(self.numbers) > 1

    def operands(self, kernel: Kernel) -> set[int]:
        read = (kernel.instructions[number] for number in self.numbers)
        return {each.operand for each in read if isinstance(each, Load)}

    def span(self, kernel: Kernel) -> int:
        """The codes from the first to the last that it typically reaches."""
        steps = zip(self.strides, kernel.extents, strict=True)
        return 1 + sum(hint(stride) * (hint(extent) - 1) for stride, extent in steps)


def factors_of(kernel: Kernel) -> list[Factor]:
    return [Factor.of(kernel, number) for number in kernel.find(Product)[1].args]
