"""Which writes each read of a tensor sees.

Each element of a `sequential` has a slot, and sets of slots are bit masks. An op is *inside* the
slots by whose end it has appeared, and has *passed* the slots that end before it first appears,
or before something that it is computed from does. A read sees a write if it has passed a slot
that the write is inside. Outer sequentials have the higher bits, so they settle a disagreement.

A *call* is a sequential with a value that lists writes, as layers and optimisers give. Where the
slots say nothing, calls that write one tensor go by the order of their making, so none is lost.
"""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.walk import post_order

# The masks take memory in proportion to slots times ops.
MAX_ORDERED_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Version:
    """A tensor after `write` has landed on `previous`. A whole write has no previous version."""

    write: Op
    previous: Version | None


class Order(ABC):
    """`writes` has each tensor's writes, in the order in which they land.

    `is_given` tells the ops that are computed elsewhere.
    """

    def __init__(self, is_given: Callable[[Op], bool]) -> None:
        self._is_given = is_given
        self.writes: dict[Op, list[Op]] = {}
        self._versions: dict[tuple[Op, Version | None], Version] = {}
        self._chains: dict[Op, list[Version | None]] = {}

    @abstractmethod
    def seen_by(self, reader: Op, tensor: Op) -> Version | None:
        """The version that `reader` gets; None for the one from before the call."""

    def after(self, writes: Iterable[Op], version: Version | None = None) -> Version | None:
        for write in writes:
            assert isinstance(write._primitive, Assign)
            previous = version if write._primitive.is_partial else None
            version = self._versions.setdefault((write, previous), Version(write, previous))
        return version

    def _predecessors(self, op: Op) -> Sequence[Op]:
        return () if self._is_given(op) else op._predecessors()

    def _chain(self, tensor: Op) -> None:
        """Notes the version after each number of the tensor's writes."""
        chain = self._chains[tensor] = [None]
        for write in self.writes[tensor]:
            chain.append(self.after([write], chain[-1]))


class WriteOrder(Order):
    """The order that the graph itself gives."""

    def __init__(self, roots: Sequence[Op], is_given: Callable[[Op], bool]) -> None:
        super().__init__(is_given)
        # The ops that are computed. The others are only ordered before a derivative.
        self._live = set(post_order(roots, lambda op: () if is_given(op) else op._inputs))
        self._inside: defaultdict[Op, int] = defaultdict(int)
        self._passed: defaultdict[Op, int] = defaultdict(int)
        self._uncomputed_slots = 0
        self._calls: dict[Op, Op] = {}
        self._last_calls: dict[Op, int] = {}
        self._under_calls: set[Op] = set()
        ops = post_order(roots, self._predecessors)
        for op in ops:
            if isinstance(op._primitive, Assign):
                self.writes.setdefault(op.args[0], []).append(op)
        if self.writes:
            self._place(ops, self._number_slots(ops))
            self._find_calls(ops)
        for tensor, writes in self.writes.items():
            self._arrange(tensor, writes)

    def seen_by(self, reader: Op, tensor: Op) -> Version | None:
        if tensor not in self.writes or not (self._passed[reader] or tensor in self._last_calls):
            return None
        writes = self.writes[tensor]
        if tensor in self._chains:
            count = bisect.bisect(writes, False, key=lambda write: not self._sees(reader, write))
            return self._chains[tensor][count]
        return self.after(write for write in writes if self._sees(reader, write))

    def _sees(self, reader: Op, write: Op) -> bool:
        evidence = self._inside[write] & self._passed[reader]
        if write not in self._live:
            evidence &= self._uncomputed_slots
        contrary = self._inside[reader] & self._passed[write]
        if evidence or contrary or write not in self._calls or reader not in self._under_calls:
            return evidence > contrary
        return self._calls[write]._serial < reader._serial < self._last_calls.get(write.args[0], 0)

    def _find_calls(self, ops: list[Op]) -> None:
        """Each write's call, and the serial of the last call of each tensor that has several."""
        calls = [op for op in ops if isinstance(op._primitive, Sequential) and op in self._live]
        calls = [op for op in calls if op._primitive.has_value and not self._is_given(op)]
        listed: set[Op] = set()

        def grouped(op: Op) -> Sequence[Op]:
            return op.args if isinstance(op._primitive, DoAll) and op not in listed else ()

        firsts: dict[Op, Op] = {}
        for call in sorted(calls, key=attrgetter("_serial")):
            members = post_order(call.args, grouped)
            for op in members:
                # An imported loop may be built more than once, with the same writes in each.
                if type(op._primitive) is Assign and op not in listed:
                    self._calls[op] = call
                    if firsts.setdefault(op.args[0], call) is not call:
                        self._last_calls[op.args[0]] = call._serial
            listed.update(members)
        if self._last_calls:
            self._under_calls = set(post_order(self._calls.values(), self._predecessors))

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
        has_calls = tensor in self._last_calls

        def is_next(a: Op, b: Op) -> bool:
            if has_calls and b in self._calls and (a not in self._calls or a._serial > b._serial):
                return False
            return self._sees(b, a) and not inside[b] & ~inside[a] and not passed[a] & ~passed[b]

        if self._live.issuperset(writes) and all(is_next(a, b) for a, b in pairwise(writes)):
            self._chain(tensor)
            return
        listed = list(writes)
        writes[:] = post_order(
            listed,
            lambda b: [a for a in listed if self._sees(b, a)] if passed[b] or has_calls else (),
        )


def _union(a: int, b: int) -> int:
    """`a | b`, sharing the object where it can, since most ops have their neighbour's mask."""
    both = a | b
    return b if both == b else a if both == a else both
