"""The order of kernels, and which buffers are updated in place."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ngraph_ir.transformers.loops.expressions import Buffer
from ngraph_ir.transformers.loops.statements import Group, Kind

# Stands for "every index check has run" among the things that a group would like to wait for.
_CHECKS = object()


def readers_of(groups: Sequence[Group]) -> dict[Buffer, list[Group]]:
    """For each buffer, the groups that read it from memory, in the order of `groups`."""
    readers: dict[Buffer, list[Group]] = defaultdict(list)
    for group in groups:
        for buffer in dict.fromkeys(b for s in group.statements for b in s.buffers_read()):
            if buffer.producer is None or buffer.producer.group is not group:
                readers[buffer].append(group)
    return readers


def _wanted_donor(buffer: Buffer | None) -> Buffer | None:
    if buffer is None or buffer.donor is None or buffer.donor.home is not buffer.home:
        return None
    return buffer.donor


def _is_state(buffer: Buffer) -> bool:
    return buffer.home is not None and buffer.home.producer is None


def schedule(groups: Sequence[Group]) -> list[Group]:
    """Dependencies first, and otherwise in the graph's order.

    A group that could overwrite a buffer waits for the buffer's other readers, and one that could
    overwrite state also waits for the index checks, so that a failed call changes nothing.
    Where such waits form a cycle, the earliest group goes ahead, and gets new memory instead.
    """
    readers = readers_of(groups)
    users: dict[Group, list[Group]] = defaultdict(list)
    blockers: Counter[Group] = Counter()
    wishes: dict[object, list[Group]] = defaultdict(list)
    open_wishes: Counter[Group] = Counter()
    checks = [group for group in groups if group.is_check]
    for group in groups:
        needed = {earlier.group for s in group.statements for earlier in s.prerequisites()}
        for earlier in needed - {group}:
            users[earlier].append(group)
            blockers[group] += 1
        donors = {d for s in group.statements if (d := _wanted_donor(s.buffer))}
        awaited: set[object] = {g for donor in donors for g in readers[donor] if g is not group}
        if checks and any(map(_is_state, donors)):
            awaited.add(_CHECKS)
        open_wishes[group] = len(awaited)
        for event in awaited:
            wishes[event].append(group)

    ready: list[tuple[bool, int]] = []
    by_number = {group.statements[0].number: group for group in groups}

    def offer(group: Group) -> None:
        if not blockers[group]:
            heapq.heappush(ready, (open_wishes[group] > 0, group.statements[0].number))

    for group in groups:
        offer(group)
    done: dict[Group, None] = {}
    checks_left = len(checks)
    while ready:
        group = by_number[heapq.heappop(ready)[1]]
        if group in done:
            continue
        done[group] = None
        for user in users[group]:
            blockers[user] -= 1
            offer(user)
        checks_left -= group.is_check
        is_last_check = group.is_check and not checks_left
        for waiting in wishes[group] + (wishes[_CHECKS] if is_last_check else []):
            open_wishes[waiting] -= 1
            if not open_wishes[waiting]:
                offer(waiting)
    assert len(done) == len(groups), "fusion made a cycle"
    return list(done)


def in_place_updates(
    groups: Sequence[Group], readers: Mapping[Buffer, Sequence[Group]]
) -> dict[Buffer, Buffer]:
    """Maps each buffer that can safely take over its donor's memory to that donor."""
    time = {group: step for step, group in enumerate(groups)}
    last_check = max((time[group] for group in groups if group.is_check), default=-1)
    granted: dict[Buffer, Buffer] = {}
    given_up: set[Buffer] = set()
    for buffer in dict.fromkeys(s.buffer for group in groups for s in group.statements if s.buffer):
        donor = _wanted_donor(buffer)
        if donor is None or donor in given_up:
            continue
        first = min((writer.group for writer in buffer.writers), key=time.__getitem__)
        if _is_state(buffer) and time[first] < last_check:
            continue
        last_read = max((time[group] for group in readers.get(donor, ())), default=-1)
        if last_read < time[first] or (
            last_read == time[first] and _reads_where_it_writes(first, donor, buffer)
        ):
            granted[buffer] = donor
            given_up.add(donor)
    return granted


def _reads_where_it_writes(group: Group, donor: Buffer, buffer: Buffer) -> bool:
    writers = [statement for statement in group.statements if statement.buffer is buffer]
    if len(writers) > 1 or group.kind not in (Kind.MAP, Kind.CONTRACT):
        return False
    written = buffer.address(writers[0].index)
    for statement in group.statements:
        for load in statement.loads:
            if load.buffer is donor:
                read = donor.address(load.index)
                is_same = (read.offset, set(read.terms)) == (written.offset, set(written.terms))
                if not is_same or statement.kind is Kind.CONTRACT:
                    return False
    return True
