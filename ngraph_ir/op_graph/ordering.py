"""Which writes each read of a tensor sees.

Each element of a `sequential` has a slot, and sets of slots are bit masks. An op is *inside* the
slots by whose end it has appeared, and has *passed* the slots that end before it first appears,
or before something that it is computed from does. A read sees a write if it has passed a slot
that the write is inside. Outer sequentials have the higher bits, so they settle a disagreement.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.state import Assign, Sequential
from ngraph_ir.op_graph.walk import post_order

# The masks take memory in proportion to slots times ops.
MAX_ORDERED_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Version:
    """A tensor after `write` has landed on `previous`. A whole write has no previous version."""

    write: Op
    previous: Version | None


class WriteOrder:
    """`live` holds the ops that are computed; the others are only ordered before a derivative."""

    def __init__(
        self, roots: Sequence[Op], live: Container[Op], predecessors: Callable[[Op], Sequence[Op]]
    ) -> None:
        self._live = live
        self._predecessors = predecessors
        self._inside: defaultdict[Op, int] = defaultdict(int)
        self._passed: defaultdict[Op, int] = defaultdict(int)
        self._uncomputed_slots = 0
        self._versions: dict[tuple[Op, Version | None], Version] = {}
        self._chains: dict[Op, list[Version | None]] = {}
        self.writes: dict[Op, list[Op]] = {}
        ops = post_order(roots, predecessors)
        for op in ops:
            if isinstance(op._primitive, Assign):
                self.writes.setdefault(op.args[0], []).append(op)
        if self.writes:
            self._place(ops, self._number_slots(ops))
        for tensor, writes in self.writes.items():
            self._arrange(tensor, writes)

    def seen_by(self, reader: Op, tensor: Op) -> Version | None:
        """The version that `reader` gets; None for the one from before the call."""
        if tensor not in self.writes or not self._passed[reader]:
            return None
        writes = self.writes[tensor]
        if tensor in self._chains:
            count = bisect.bisect(writes, False, key=lambda write: not self._sees(reader, write))
            return self._chains[tensor][count]
        return self.after(write for write in writes if self._sees(reader, write))

    def after(self, writes: Iterable[Op], version: Version | None = None) -> Version | None:
        for write in writes:
            assert isinstance(write._primitive, Assign)
            previous = version if write._primitive.is_partial else None
            version = self._versions.setdefault((write, previous), Version(write, previous))
        return version

    def _sees(self, reader: Op, write: Op) -> bool:
        evidence = self._inside[write] & self._passed[reader]
        if write not in self._live:
            evidence &= self._uncomputed_slots
        return evidence > self._inside[reader] & self._passed[write]

    def _number_slots(self, ops: list[Op]) -> dict[Op, int]:
        """The first slot of each sequential that has a write under it."""
        first_slots: dict[Op, int] = {}
        writing: set[Op] = set()
        count = 0
        for op in ops:
            if isinstance(op._primitive, Assign) or not writing.isdisjoint(self._predecessors(op)):
                writing.add(op)
                if isinstance(op._primitive, Sequential):
                    first_slots[op] = count
                    count += len(op.args)
        if count > MAX_ORDERED_STEPS:
            raise GraphError(
                f"the sequentials of this computation order {count} steps around writes, and the "
                f"limit is {MAX_ORDERED_STEPS}; call a smaller computation repeatedly"
            )
        return first_slots

    def _place(self, ops: list[Op], first_slots: dict[Op, int]) -> None:
        if not first_slots:
            return
        inside, passed = self._inside, self._passed
        slots = {op: ((1 << len(op.args)) - 1) << first for op, first in first_slots.items()}
        member: defaultdict[Op, int] = defaultdict(int)
        for op in reversed(ops):
            for earlier in self._predecessors(op):
                inside[earlier] = _union(inside[earlier], inside[op])
                member[earlier] = _union(member[earlier], member[op])
            if op in slots:
                for slot, step in enumerate(op.args, first_slots[op]):
                    inside[step] |= slots[op] >> slot << slot
                    member[step] = _union(member[step], slots[op])
                if op not in self._live:
                    self._uncomputed_slots |= slots[op]
        for op in ops:
            # A tensor is not read where it is mentioned, so it passes nothing on to its readers.
            if op._storage_kind is None and not op.is_constant:
                mask = member[op] & ~inside[op] | slots.get(op, 0)
                for earlier in self._predecessors(op):
                    mask = _union(mask, passed[earlier])
                passed[op] = mask

    def _arrange(self, tensor: Op, writes: list[Op]) -> None:
        """Put the writes in landing order. If each follows the last, reads can bisect them."""
        inside, passed = self._inside, self._passed
        if all(write in self._live for write in writes) and all(
            self._sees(b, a) and not inside[b] & ~inside[a] and not passed[a] & ~passed[b]
            for a, b in pairwise(writes)
        ):
            chain: list[Version | None] = [None]
            for write in writes:
                chain.append(self.after([write], chain[-1]))
            self._chains[tensor] = chain
            return
        listed = list(writes)
        writes[:] = post_order(
            listed, lambda b: [a for a in listed if self._sees(b, a)] if passed[b] else ()
        )


def _union(a: int, b: int) -> int:
    """`a | b`, sharing the object where it can, since most ops have their neighbour's mask."""
    both = a | b
    return b if both == b else a if both == a else both
