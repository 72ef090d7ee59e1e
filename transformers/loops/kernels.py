"""The loop IR: a kernel is a loop nest around a list of instructions, with no names in it.

Equal kernels compare equal, whatever tensors they serve, so each is compiled once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ngraph_ir.op_graph.dtypes import DType, short_name
from ngraph_ir.transformers.loops.statements import Kind


class Access(NamedTuple):
    """An element of an operand: a stride for each loop, and one for each computed index.

    The computed indices are the instruction's last arguments.
    """

    operand: int
    strides: tuple[int, ...]
    scales: tuple[int, ...] = ()


class Instruction(NamedTuple):
    """`args` are the numbers of earlier instructions. Besides elementwise functions, `name` is:

    const    `detail` is the value's repr, which tells -0.0 from 0.0
    index    the position that `detail`, an Access whose operand is an offset, would read
    load     of the Access `detail`
    store    args[0] to the Access `detail`; `add_to` adds it there
    reduce   args[0] over the inner loops by the function `detail`; known after its sweep
    hold     args[0], kept for later sweeps
    recur    args[0] + args[1] * its own previous value
    product  the sum over the inner loops of the loads args[0] * args[1]
    order    the positions that sort the load args[0], descending if `detail`
    sparse_product  of the matrix and the dense rows at the two loads; `detail` has their shape
    """

    name: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = None


MEMORY = frozenset({"const", "index", "load", "store", "hold"})


class Kernel(NamedTuple):
    """For each point of the `outer` loops, the `sweeps` run in turn over the `inner` ones.

    A sweep lists its effects. Those that do not vary with the inner loops happen once, before
    the others. If `in_parts`, the first outer loop instead divides the inner iterations.
    """

    kind: Kind
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    sweeps: tuple[tuple[int, ...], ...]
    in_parts: bool = False

    @property
    def extents(self) -> tuple[int, ...]:
        return self.outer + self.inner

    @property
    def operations(self) -> int:
        return sum(instruction.name not in MEMORY for instruction in self.instructions)

    def loops_used(self) -> list[int]:
        """For each instruction, a bit mask of the loops that its value varies with."""
        inner = ((1 << len(self.inner)) - 1) << len(self.outer)
        masks: list[int] = []
        for name, _, args, detail in self.instructions:
            mask = 0
            for arg in args:
                mask |= masks[arg]
            if isinstance(detail, Access):
                mask |= sum(1 << loop for loop, stride in enumerate(detail.strides) if stride)
            if name in ("reduce", "product"):
                mask = (mask | self.in_parts) & ~inner
            elif name in ("recur", "add_to", "order"):
                mask |= inner
            masks.append(mask)
        return masks

    def span_bytes(self, number: int) -> int:
        """From the first to the last element that a load or a store reaches by its strides."""
        _, dtype, _, access = self.instructions[number]
        steps = zip(access.strides, self.extents, strict=True)
        return (1 + sum(abs(stride) * (extent - 1) for stride, extent in steps)) * dtype.itemsize

    def needed_by(self, roots: Iterable[int]) -> list[int]:
        """The instructions to evaluate for `roots`, in order; earlier sweeps' values excepted."""
        roots = set(roots)
        needed = set(roots)
        for number in range(max(needed, default=-1), -1, -1):
            name, _, args, _ = self.instructions[number]
            is_known = name == "product" or (name in ("reduce", "hold") and number not in roots)
            if number in needed and not is_known:
                needed.update(args)
        return sorted(needed)

    def __str__(self) -> str:
        loops = [f"i{loop}<{extent}" for loop, extent in enumerate(self.extents)]
        outer, inner = (", ".join(x) for x in (loops[: len(self.outer)], loops[len(self.outer) :]))
        lines = [f"parallel {outer}:" if outer else "once:"]
        shown: set[int] = set()
        for sweep in self.sweeps:
            parts = " (part i0)" if self.in_parts else ""
            lines.append(f"  sweep {inner}{parts}:" if inner else "  do:")
            pending = [arg for n in self.needed_by(sweep) for arg in self._operands_and_self(n)]
            lines += [f"    {self._text(n)}" for n in pending if n not in shown]
            shown.update(pending)
        return "\n".join(lines)

    def _operands_and_self(self, number: int) -> tuple[int, ...]:
        name, _, args, _ = self.instructions[number]
        return (*args, number) if name == "product" else (number,)

    def _text(self, number: int) -> str:
        name, dtype, args, detail = self.instructions[number]
        values = [f"v{arg}" for arg in args]
        if isinstance(detail, Access):
            place = _position_text(detail, values[len(values) - len(detail.scales) :])
            if name in ("store", "add_to"):
                return f"p{detail.operand}[{place}] {'=' if name == 'store' else '+='} {values[0]}"
            text = (
                f"p{detail.operand}[{place}]" if name == "load" else f"{place} + {detail.operand}"
            )
        elif name == "const":
            text = detail
        else:
            text = f"{name}({', '.join(values if detail is None else [*values, str(detail)])})"
        return f"v{number}: {short_name(dtype)} = {text}"


def _position_text(access: Access, computed: Sequence[str]) -> str:
    terms = [(f"i{loop}", stride) for loop, stride in enumerate(access.strides)]
    terms += zip(computed, access.scales, strict=True)
    return " + ".join(x if k == 1 else f"{k}*{x}" for x, k in terms if k) or "0"
