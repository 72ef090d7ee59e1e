"""Lets an elementwise or row kernel write a result over a buffer that it is the last to read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import Length, hint
from ngraph_ir.transformers.loops.arena import Lifetime
from ngraph_ir.transformers.loops.expressions import Buffer
from ngraph_ir.transformers.loops.instructions import Access, Load, Reduce, Store
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

# A store that waits holds its row in scratch memory, which only a buffer this large repays.
_WORTH_WAITING_BYTES = 2**17


class Overwrite(NamedTuple):
    """`new` takes the memory of `old`. If it `waits`, its store must follow the other effects."""

    new: Buffer
    old: Buffer
    waits: bool


def overwrites(
    kernel: Kernel,
    operands: Sequence[tuple[Buffer, Length]],
    step: int,
    lifetimes: Mapping[Buffer, Lifetime],
) -> Iterator[Overwrite]:
    """Pairs each buffer that begins at this step with one that ends there, and is read at the
    same positions. An operand is a buffer and an element offset."""
    if kernel.kind is not Kind.MAP:
        return
    dying: dict[Hashable, list[tuple[Buffer, int]]] = defaultdict(list)
    born = []
    for buffer, number in _whole_accesses(kernel, [each for each, _ in operands], lifetimes):
        access = kernel.access(number)
        positions = (
            buffer.nbytes,
            access.dtype.itemsize,
            operands[access.operand][1],
            access.strides,
        )
        if isinstance(access, Load) and lifetimes[buffer].last == step:
            dying[positions].append((buffer, number))
        elif isinstance(access, Store) and lifetimes[buffer].first == step:
            born.append((buffer, number, positions))
    has_rows = len(kernel.outer) > 0 and not kernel.in_parts
    for new, store, positions in born:
        may_wait = not kernel.inner or (has_rows and hint(new.nbytes) >= _WORTH_WAITING_BYTES)
        for old, load in dying[positions]:
            waits = not _is_read_before(kernel, load, store)
            if may_wait or not waits:
                dying[positions].remove((old, load))
                yield Overwrite(new, old, waits)
                break


def _whole_accesses(
    kernel: Kernel, operands: Sequence[Buffer], lifetimes: Mapping[Buffer, Lifetime]
) -> Iterator[tuple[Buffer, int]]:
    """The buffers that one instruction alone accesses, each element at one point of the loops."""
    accesses: dict[Buffer, list[int]] = defaultdict(list)
    for number, each in enumerate(kernel.instructions):
        if isinstance(each, Access) and operands[each.operand] in lifetimes:
            accesses[operands[each.operand]].append(number)
    for buffer, (number, *others) in accesses.items():
        access = kernel.access(number)
        if not others and not access.scales and all(access.strides[kernel.in_parts :]):
            yield buffer, number


def _is_read_before(kernel: Kernel, load: int, store: int) -> bool:
    """Whether nothing after the store needs the load, even where held values are computed again."""
    dependents = {load}
    for number, each in enumerate(kernel.instructions):
        sources = (arg for arg in each.args if not isinstance(kernel.instructions[arg], Reduce))
        if not dependents.isdisjoint(sources):
            dependents.add(number)
    own = next(at for at, sweep in enumerate(kernel.sweeps) if store in sweep)
    return load < store and all(map(dependents.isdisjoint, kernel.sweeps[own + 1 :]))
