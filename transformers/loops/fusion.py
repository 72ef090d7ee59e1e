"""Gathers statements into groups that each become one kernel.

Groups are ranked so that each follows all that it reads. A statement joins a group only if that
keeps the ranking valid, so fusion needs no search for cycles and takes linear time.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.symbolic import (
    product,
)
from ngraph_ir.transformers.loops.expressions import Buffer, Index, Substitution, Var, position
from ngraph_ir.transformers.loops.statements import Group, Kind, Statement

# Larger kernels spill their registers, and take longer than linear time to compile.
_MAX_GROUP_SIZE = 160

Renaming = dict[Var, Var]


def fuse(statements: Sequence[Statement]) -> list[Group]:
    latest_reader: dict[Buffer, Statement] = {}
    for statement in statements:
        _place(statement, latest_reader)
        latest_reader.update(dict.fromkeys(statement.buffers_read(), statement))
    groups = list(dict.fromkeys(statement.group for statement in statements))
    for group in groups:
        group.statements.sort(key=lambda statement: statement.number)
    return groups


def _place(statement: Statement, latest_reader: dict[Buffer, Statement]) -> None:
    own = statement.group = alone(statement)
    producers = list(dict.fromkeys(earlier.group for earlier in statement.prerequisites()))
    latest = max((group.rank for group in producers), default=(-1, 0))
    own.rank = (latest[0] + 1, statement.number)
    if own.is_open and statement.kind in (Kind.MAP, Kind.REDUCE):
        # A group that nothing reads yet can be postponed until the other producers have run.
        hosts = [g for g in producers if g.rank == latest or g.first_reader[0] == math.inf]
        hosts.sort(key=lambda group: (group.kind is Kind.CONTRACT, group.rank), reverse=True)
        hosts += [g for g in _siblings(statement, latest_reader) if g.rank > latest]
        for host in hosts:
            if _join(statement, host):
                host.rank = own.rank if host.rank < latest else host.rank
                break
    home = statement.group
    for producer in producers:
        if producer is not home and not _sink(producer, home):
            producer.first_reader = min(producer.first_reader, home.rank)


def alone(statement: Statement) -> Group:
    kind = Kind.MAP if statement.kind is Kind.REDUCE else statement.kind
    is_open = kind in (Kind.MAP, Kind.CONTRACT) and not statement.is_solitary
    outer, inner = frozenset(statement.loops), frozenset(statement.serial)
    return Group(kind, [statement], outer, inner, statement.part, is_open, statement.size)


def _siblings(statement: Statement, latest_reader: dict[Buffer, Statement]) -> list[Group]:
    """Loops that already pass over a full-sized operand of `statement`."""
    points = product(var.extent for var in statement.loops + statement.serial)
    shared = [b for b in statement.buffers_read() if b.size == points and b in latest_reader]
    return [latest_reader[b].group for b in shared if latest_reader[b].group.kind is Kind.MAP]


def _join(statement: Statement, host: Group) -> bool:
    """Move a new statement into `host`, renaming its loops to those of the values that it reads."""
    renaming: Renaming = {}
    if not (host.is_open and _match_reads([statement], host, renaming)):
        return False
    guest = statement.group
    loops, serial = (
        tuple(renaming.get(var, var) for var in part)
        for part in (statement.loops, statement.serial)
    )
    renamed = Group(
        guest.kind, [], frozenset(loops), frozenset(serial), guest.part, True, guest.size
    )
    if len(renamed.outer | renamed.inner) < len(loops + serial) or not _fits(renamed, host):
        return False
    if (loops, serial) != (statement.loops, statement.serial):
        substitute = Substitution({old: position(new) for old, new in renaming.items()})
        statement.values = tuple(map(substitute, statement.values))
        statement.index = tuple(map(substitute.index, statement.index))
        statement.loops, statement.serial = loops, serial
        statement.find_loads()
    renamed.statements = [statement]
    _absorb(renamed, host)
    return True


def _sink(producer: Group, host: Group) -> bool:
    """Move an earlier group into `host`, if nothing needs its values sooner."""
    if not (producer.is_open and host.is_open and producer.kind is Kind.MAP):
        return False
    if producer.first_reader < host.rank or not _fits(producer, host):
        return False
    renaming: Renaming = {}
    if not _match_reads(host.statements, producer, renaming):
        return False
    if any(old != new for old, new in renaming.items()):
        return False
    host.first_reader = min(host.first_reader, producer.first_reader)
    _absorb(producer, host)
    return True


def _fits(guest: Group, host: Group) -> bool:
    """Whether the two run over the same loops."""
    if guest.size + host.size > _MAX_GROUP_SIZE:
        return False
    if host.kind is Kind.CONTRACT:
        return not guest.inner and guest.outer == host.outer
    if guest.inner and host.inner:
        return (guest.outer, guest.inner, guest.part) == (host.outer, host.inner, host.part)
    is_once_per_row = bool(host.inner) and host.part is None and guest.outer == host.outer
    return is_once_per_row or guest.outer | guest.inner == host.outer | host.inner


def _absorb(guest: Group, host: Group) -> None:
    if guest.inner:
        host.outer, host.inner, host.part = guest.outer, guest.inner, guest.part
    host.statements += guest.statements
    host.size += guest.size
    for statement in guest.statements:
        statement.group = host


def _match_reads(readers: Iterable[Statement], group: Group, renaming: Renaming) -> bool:
    """Whether, under one renaming of loops, they read each element of `group` as it is made."""
    for reader in readers:
        for load in reader.loads:
            writer = load.buffer.producer if load.buffer else None
            if writer is not None and writer.group is group:
                pairs = zip(load.index, writer.index, strict=True)
                if writer.part or reader.kind is Kind.CONTRACT:
                    return False
                if not all(_match(read, written, renaming) for read, written in pairs):
                    return False
    return True


def _match(read: Index, written: Index, renaming: Renaming) -> bool:
    by_coefficient = {coefficient: var for var, coefficient in written.terms}
    if read.offset != written.offset or len(read.terms) != len(written.terms):
        return False
    for var, coefficient in read.terms:
        target = by_coefficient.pop(coefficient, None)
        if not (isinstance(var, Var) and isinstance(target, Var) and var.extent == target.extent):
            return False
        if renaming.setdefault(var, target) != target:
            return False
    return True
