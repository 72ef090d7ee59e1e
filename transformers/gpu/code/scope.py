"""The values of a kernel's instructions at one point of its loop nest."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence

from ngraph_ir.transformers.gpu.code import scalars
from ngraph_ir.transformers.gpu.code.routines import Call, Use
from ngraph_ir.transformers.gpu.code.writer import Writer
from ngraph_ir.transformers.loops.kernels import Access, Instruction, Kernel

STORES = frozenset({"store", "add_to"})
ACCESSES = STORES | {"load"}


class Scope:
    """`indices` and `values` hold C expressions. A `hold` is computed again where it is needed,
    since a GPU has more arithmetic to spare than registers."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        accesses = [each.detail for each in kernel.instructions if each.name in ACCESSES]
        reaches = [len(_elements(access, kernel.extents)) for access in accesses]
        self.out = Writer(max([math.prod(filter(None, kernel.extents)), *reaches]))
        self.indices: dict[int, str] = {}
        self.values: dict[int, str] = {}

    def child(self, indices: Mapping[int, str] | None = None) -> Scope:
        inner = copy.copy(self)
        inner.indices, inner.values = {**self.indices, **(indices or {})}, dict(self.values)
        return inner

    def at(self, point: str, loops: Sequence[int], width: int = 1) -> Scope:
        """Inside `loops`, at their row-major `point`. The last moves in steps of `width`."""
        within = 1
        for loop in reversed(loops):
            step = width if loop == loops[-1] else 1
            steps = self.kernel.extents[loop] // step
            text = point + f" / {within}" * (within > 1) + f" % {steps}" * (loop != loops[0])
            self.out.line(f"const index i{loop} = {text}{f' * {step}' * (step > 1)};")
            within *= steps
        return self.child({loop: f"i{loop}" for loop in loops})

    def missing(self, roots: Iterable[int]) -> list[int]:
        """The instructions that `roots` need and that have no value here yet, in order."""
        needed = {root for root in roots if root not in self.values}
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed:
                args = self.kernel.instructions[number].args
                needed.update(arg for arg in args if arg not in self.values)
        return sorted(needed)

    def value(self, number: int) -> str:
        for missing in self.missing([number]):
            self.evaluate(missing)
        return self.values[number]

    def evaluate(self, number: int) -> None:
        """Its arguments must have values."""
        name, dtype, numbers, detail = self.kernel.instructions[number]
        args = [self.values[arg] for arg in numbers]
        if name in STORES:
            total = f"add({self._load(number)}, {args[0]})" if name == "add_to" else args[0]
            self.out.line(f"write({self.address(number)}, {scalars.to_memory(total, dtype)});")
            self.values[number] = args[0]
        elif name == "hold":
            self.values[number] = args[0]
        elif name == "const":
            self.define(number, scalars.literal(scalars.parsed(detail, dtype), dtype))
        elif name == "index":
            self.define(number, f"{self._position(number, 'll')} + {detail.operand}ll")
        elif name == "load":
            self.define(number, self._load(number))
        elif name == "cast":
            source = self.kernel.instructions[numbers[0]].dtype
            self.define(number, scalars.cast(args[0], source, dtype))
        else:
            self.define(number, scalars.apply(name, dtype, *args))

    def define(self, number: int, text: str) -> None:
        kind = scalars.register_type(self.kernel.instructions[number].dtype)
        self.out.line(f"const {kind} v{number} = {text};")
        self.values[number] = f"v{number}"

    def address(self, number: int) -> str:
        return f"p{self.kernel.instructions[number].detail.operand} + ({self._position(number)})"

    def call(
        self, label: str, blocks: int, threads: int, numbers: Iterable[int] | None = None
    ) -> Call:
        """The finished function, which accesses memory by the instructions `numbers`, or by all."""
        return self.out.call(label, blocks, threads, pointers(self.kernel, numbers))

    def _load(self, number: int) -> str:
        dtype = self.kernel.instructions[number].dtype
        return scalars.from_memory(f"read({self.address(number)})", dtype)

    def _position(self, number: int, suffix: str = "") -> str:
        _, _, args, access = self.kernel.instructions[number]
        terms = [(self.indices[loop], step) for loop, step in enumerate(access.strides) if step]
        computed = [self.values[arg] for arg in args[len(args) - len(access.scales) :]]
        terms += zip(computed, access.scales, strict=True)
        texts = [x if step == 1 and not suffix else f"{x} * {step}{suffix}" for x, step in terms]
        return " + ".join(texts) or "0"


def pointers(kernel: Kernel, numbers: Iterable[int] | None = None) -> list[tuple[str, Use]]:
    """The declaration and the use of each operand that some instructions access."""
    by_operand: dict[int, list[Instruction]] = {}
    for number in range(len(kernel.instructions)) if numbers is None else numbers:
        if (instruction := kernel.instructions[number]).name in ACCESSES:
            by_operand.setdefault(instruction.detail.operand, []).append(instruction)
    return [
        (f"{scalars.stored_type(accesses[0].dtype)}* p{operand}", _use(kernel, operand, accesses))
        for operand, accesses in sorted(by_operand.items())
    ]


def _use(kernel: Kernel, operand: int, accesses: Sequence[Instruction]) -> Use:
    is_written = any(each.name in STORES for each in accesses)
    if any(each.detail.scales for each in accesses):
        return Use(operand, None, is_written)
    spans, size = (
        [_elements(a.detail, kernel.extents) for a in accesses],
        accesses[0].dtype.itemsize,
    )
    reach = range(min(span.start for span in spans) * size, max(span.stop for span in spans) * size)
    return Use(operand, reach, is_written)


def _elements(access: Access, extents: Sequence[int]) -> range:
    ends = [step * max(n - 1, 0) for step, n in zip(access.strides, extents, strict=True)]
    return range(sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1)
