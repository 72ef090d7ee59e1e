"""Makes a plan: orders the kernels of a graph, and gives each buffer a place in memory."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from ngraph_ir import progress
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import (
    Length,
    hint,
)
from ngraph_ir.transformers.loops.arena import Lifetime, lay_out
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Index,
    LoadExpr,
    Var,
    position,
)
from ngraph_ir.transformers.loops.fusion import alone, fuse
from ngraph_ir.transformers.loops.kernel_building import build_kernel
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.layout import choose_layouts
from ngraph_ir.transformers.loops.lowering import Lowered, lower
from ngraph_ir.transformers.loops.overwriting import overwrites
from ngraph_ir.transformers.loops.plan import Check, Host, Launch, Place, Plan, Step
from ngraph_ir.transformers.loops.scheduling import in_place_updates, readers_of, schedule
from ngraph_ir.transformers.loops.statements import Group, Kind, Statement
from ngraph_ir.transformers.loops.verify import verify_plan
from ngraph_ir.transformers.machine import Machine
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.tiles.grouping import in_tile_groups
from ngraph_ir.transformers.passes.tiles.streaming import in_streams
from ngraph_ir.transformers.passes.verify import is_verifying

# A step's kernel, if it has one, and the buffer and the element offset of each operand.
_Uses = tuple[Kernel | None, Sequence[tuple[Buffer, Length]]]


@progress.stage("planning kernels")
def make_plan(graph: Graph, machine: Machine, is_body: bool = False) -> Plan:
    """Lower, fuse, order, lay out and place a simplified graph."""
    graph = in_streams(graph) if machine.streams_tiles else in_tile_groups(graph)
    lowered = lower(graph, machine)
    if is_body:  # Its state is a carry, which nobody sees after an error.
        for statement in lowered.statements:
            statement.is_check = False
    groups = schedule(fuse(lowered.statements))
    choose_layouts(groups, machine)
    plan = _Planner(lowered, groups).plan(graph)
    if is_verifying():
        verify_plan(plan)
    return plan


class _Planner:
    def __init__(self, lowered: Lowered, groups: list[Group]) -> None:
        readers = readers_of(groups)
        self._in_place = in_place_updates(groups, readers)
        self._kept = {*readers, *lowered.results, *lowered.updates.values()}
        self._kept.update(buffer for each in lowered.statements for buffer in each.outputs)
        # Buffers that share memory are represented by the first of them.
        self._owners: dict[Buffer, Buffer] = {}
        for buffer, donor in self._in_place.items():
            self._owners[buffer] = self._owner(donor)
        self._places: dict[Buffer, Place] = {}
        for space, buffers in [
            ("argument", lowered.arguments),
            ("state", lowered.state),
            ("result", lowered.results),
        ]:
            self._places |= {self._owner(b): Place(space, n) for n, b in enumerate(buffers)}
        self._groups = [group for group in groups if self._has_work(group)]
        for state, new in lowered.updates.items():
            if self._owner(new) is not state and state.size:
                self._groups.append(_copy_back(new, state))
                self._kept.add(state)
        self._constants: list[Array] = []

    def plan(self, graph: Graph) -> Plan:
        uses = [self._uses(group) for group in self._groups]
        arena_bytes, largest = self._lay_out(uses)
        steps: list[Step] = []
        for group, (kernel, used) in zip(self._groups, uses, strict=True):
            for buffer, _ in used:
                if buffer.data is not None and buffer not in self._places:
                    self._places[buffer] = Place("constant", len(self._constants))
                    self._constants.append(buffer.data)
            places = [self._place(buffer, offset) for buffer, offset in used]
            ops = [statement.op for statement in group.statements]
            if nest := group.statements[0].nest:
                located = {buffer: place for (buffer, _), place in zip(used, places, strict=True)}
                steps += nest.steps(located, self._constants)
            elif kernel:
                steps.append(Launch(kernel, places, ops, [_bounds(*operand) for operand in used]))
            elif group.kind is Kind.HOST:
                steps.append(Host([places[-1], *places[:-1]], ops))
            else:
                steps.append(Check(ops[0], *places))
        nests = [group.statements[0].nest for group in self._groups]
        bodies = {nest.op: nest.plans for nest in nests if nest}
        return Plan(graph, steps, self._constants, arena_bytes, largest, bodies)

    def _lay_out(self, uses: list[_Uses]) -> tuple[Length, Op | None]:
        """Places what needs the arena. Gives its size, and the op with the largest buffer."""
        lifetimes: dict[Buffer, Lifetime] = {}
        for step, (_, used) in enumerate(uses):
            for owner in (self._owner(buffer) for buffer, _ in used):
                if owner in lifetimes:
                    lifetimes[owner] = lifetimes[owner]._replace(last=step)
                elif owner.data is None and owner not in self._places:
                    lifetimes[owner] = Lifetime(owner.nbytes, step, step)
        hosts = self._overwrite(uses, lifetimes)
        for buffer, host in hosts.items():
            lifetimes[host] = lifetimes[host]._replace(last=lifetimes.pop(buffer).last)
        offsets, nbytes = lay_out(list(lifetimes.values()))
        for buffer, offset in zip(lifetimes, offsets, strict=True):
            self._places[buffer] = Place("arena", 0, offset)
        self._places |= {buffer: self._places[host] for buffer, host in hosts.items()}
        largest = max(lifetimes, key=lambda buffer: hint(lifetimes[buffer].nbytes), default=None)
        return nbytes, largest.op if largest else None

    def _overwrite(
        self, uses: list[_Uses], lifetimes: dict[Buffer, Lifetime]
    ) -> dict[Buffer, Buffer]:
        """For each buffer that is written over others, the first. Kernels may be built again."""
        hosts: dict[Buffer, Buffer] = {}
        for step, (kernel, used) in enumerate(uses):
            operands = [(self._owner(buffer), offset) for buffer, offset in used]
            found = list(overwrites(kernel, operands, step, lifetimes)) if kernel else []
            hosts |= {new: hosts.get(old, old) for new, old, _ in found}
            if any(each.waits for each in found):
                in_place = ChainMap(self._in_place, hosts)
                uses[step] = build_kernel(self._groups[step], self._kept, in_place)
        return hosts

    def _uses(self, group: Group) -> _Uses:
        if group.kind in (Kind.GUARD, Kind.HOST, Kind.REGION):
            (statement,) = group.statements
            read = [value.buffer for value in statement.values if value.buffer]
            return None, [(buffer, 0) for buffer in (*read, *statement.outputs)]
        if tiles := group.statements[0].tiles:
            return tiles.kernel()
        return build_kernel(group, self._kept, self._in_place)

    def _has_work(self, group: Group) -> bool:
        if group.kind in (Kind.JOIN, Kind.GUARD, Kind.HOST, Kind.REGION, Kind.TILES):
            return group.kind is not Kind.JOIN
        first = group.statements[0]
        if first.copies_donor and first.buffer in self._in_place:
            return False
        written = [s.buffer for s in group.statements if s.buffer in self._kept]
        return any(buffer.size for buffer in written if buffer)

    def _owner(self, buffer: Buffer) -> Buffer:
        return self._owners.get(buffer, buffer)

    def _place(self, buffer: Buffer, elements: Length) -> Place:
        place = self._places[self._owner(buffer)]
        return place._replace(offset=place.offset + elements * buffer.dtype.itemsize)


def _bounds(buffer: Buffer, elements: Length) -> tuple[Length, Length]:
    before = elements * buffer.dtype.itemsize
    return -before, buffer.nbytes - before


def _copy_back(new: Buffer, state: Buffer) -> Group:
    """Writes state whose old value was still needed when the new one was computed."""
    flat = Var("element", state.size)
    # The new value is row-major, so its last dimension can run over all of it.
    index = (*[Index()] * (len(new.shape) - 1), position(flat))[: len(new.shape)]
    loops = (flat,) if state.size != 1 else ()
    group = alone(
        Statement(Kind.MAP, new.op, state, (position(flat),), (LoadExpr(new, index),), loops)
    )
    group.order = loops
    return group
