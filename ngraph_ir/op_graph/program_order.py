"""Which writes each read sees in a traced function: those that Python made before it.

A `doall` or a `sequential` overrides that, but only for the tensors that its own writes change.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Print, PrintEach
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.ordering import Order, Version
from ngraph_ir.op_graph.walk import post_order

# A position among the ops, and a number that fits moved ops in after it.
Time = tuple[int, int]


class _Access(NamedTuple):
    time: Time
    is_write: bool
    op: Op
    tensor: Op


class ProgramOrder(Order):
    """`effects` are all the writes and prints under `roots`, in the order of their making.

    An op that is older than `first_serial` counts as made where it is first used.
    """

    def __init__(
        self, roots: Sequence[Op], first_serial: int, is_given: Callable[[Op], bool]
    ) -> None:
        super().__init__(is_given)
        predecessors = self._predecessors
        made = [op for op in post_order(roots, predecessors) if op._serial >= first_serial]
        ops = post_order([*sorted(made, key=attrgetter("_serial")), *roots], predecessors)
        self.effects = [op for op in ops if is_effect(op) and predecessors(op)]
        for op in self.effects:
            if isinstance(op._primitive, Assign):
                self.writes.setdefault(op.args[0], []).append(op)
        self._times: dict[Op, Time] = {op: (position, 0) for position, op in enumerate(ops)}
        self._moves = itertools.count(1)
        self._read_times: dict[tuple[Op, Op], Time] = {}
        # The first write or group that needs each op. No later group can move that op.
        self._owners: dict[Op, Op] = {}
        if self.writes:
            self._follow_groups([op for op in ops if _is_step(op) and predecessors(op)])
        for tensor, writes in self.writes.items():
            writes.sort(key=self._times.__getitem__)
            self._chain(tensor)

    def seen_by(self, reader: Op, tensor: Op) -> Version | None:
        if tensor not in self.writes:
            return None
        time = self._read_time(reader, tensor)
        count = bisect.bisect_left(self.writes[tensor], time, key=self._times.__getitem__)
        return self._chains[tensor][count]

    def _read_time(self, reader: Op, tensor: Op) -> Time:
        return self._read_times.get((reader, tensor), self._times[reader])

    def _follow_groups(self, steps: list[Op]) -> None:
        readers: set[Op] = set()
        for step in steps:
            for op in post_order([step], self._unowned):
                self._owners[op] = step
                if not self.writes.keys().isdisjoint(op.args):
                    readers.add(step)
        nested = {arg for op in steps if isinstance(op._primitive, DoAll) for arg in op.args}
        ends: dict[Op, Time] = {}
        for step in steps:
            if isinstance(step._primitive, Assign) or not step.args:
                continue
            times = [ends.get(arg, self._times[arg]) for arg in step.args]
            ends[step] = max(times)
            if isinstance(step._primitive, DoAll):
                if step not in nested:
                    self._run_together(step)
                continue
            late = _listed_late(step.args, times)
            if late and (step in readers or not all(op._primitive.has_value for op in late)):
                self._run_as_listed(step, late)

    def _unowned(self, op: Op) -> list[Op]:
        return [each for each in self._predecessors(op) if each not in self._owners]

    def _owned(self, root: Op, members: set[Op], seen: set[Op]) -> list[Op]:
        """The ops under `root` that one of `members` is the first to need, less those `seen`."""

        def is_new(op: Op) -> bool:
            return op not in seen and self._owners[op] in members

        roots = filter(is_new, [root])
        found = post_order(roots, lambda op: filter(is_new, self._predecessors(op)))
        seen.update(found)
        return found

    def _run_together(self, group: Op) -> None:
        """What a `doall` computes sees none of its writes."""
        listed = post_order([group], lambda op: op.args if type(op._primitive) is DoAll else ())
        members = {op for op in listed if isinstance(op._primitive, Assign | DoAll)}
        writes = [op for op in listed if isinstance(op._primitive, Assign)]
        firsts: dict[Op, Time] = {}
        lasts: dict[Op, Time] = {}
        for write in writes:
            tensor, time = write.args[0], self._times[write]
            firsts[tensor] = min(time, firsts.get(tensor, time))
            self._land_after(write, lasts)
        for op in self._owned(group, members, set()) if writes else ():
            for tensor in firsts.keys() & op.args:
                self._read_times[op, tensor] = min(self._read_time(op, tensor), firsts[tensor])

    def _run_as_listed(self, group: Op, late: set[Op]) -> None:
        """A `sequential` lists something after what Python made later."""

        def listed(op: Op) -> Sequence[Op]:
            is_group = isinstance(op._primitive, DoAll | Sequential) and not is_settled(op)
            return self._predecessors(op) if is_group else ()

        def is_settled(op: Op) -> bool:
            # A call with a value, such as an optimiser's step, has happened where it was made.
            return op in late and op._primitive.has_value and _is_step(op)

        members = {op for op in post_order([group], listed) if _is_step(op) and not is_settled(op)}
        seen: set[Op] = set()
        elements = [self._accesses(self._owned(each, members, seen)) for each in group.args]
        awaited: defaultdict[Op, list[Time]] = defaultdict(list)
        for accesses in reversed(elements):
            for access in reversed(accesses):
                if access.is_write:
                    awaited[access.tensor].append(access.time)
        lasts: dict[Op, Time] = {}
        for element, accesses in zip(group.args, elements, strict=True):
            for made, is_write, op, tensor in accesses:
                if is_write:
                    awaited[tensor].pop()
                    self._land_after(op, lasts)
                    continue
                time = min([made, *awaited[tensor][-1:]])
                if tensor in lasts and (element in late or time < made):
                    time = self._behind(time, lasts[tensor])
                self._read_times[op, tensor] = time

    def _accesses(self, ops: list[Op]) -> list[_Access]:
        accesses = []
        for op in ops:
            for tensor in self.writes.keys() & op.args:
                accesses.append(_Access(self._read_time(op, tensor), False, op, tensor))
            if isinstance(op._primitive, Assign):
                accesses.append(_Access(self._times[op], True, op, op.args[0]))
        return sorted(accesses, key=attrgetter("time", "is_write"))

    def _land_after(self, write: Op, lasts: dict[Op, Time]) -> None:
        tensor = write.args[0]
        if tensor in lasts:
            self._times[write] = self._behind(self._times[write], lasts[tensor])
        lasts[tensor] = self._times[write]

    def _behind(self, time: Time, other: Time) -> Time:
        return time if time > other else (other[0], next(self._moves))


def is_effect(op: Op) -> bool:
    return isinstance(op._primitive, Assign | Print | PrintEach)


def _is_step(op: Op) -> bool:
    return isinstance(op._primitive, Assign | DoAll | Sequential)


def _listed_late(elements: Sequence[Op], times: Sequence[Time]) -> set[Op]:
    late, latest = set(), times[0]
    for element, time in zip(elements, times, strict=True):
        if time < latest:
            late.add(element)
        latest = max(latest, time)
    return late
