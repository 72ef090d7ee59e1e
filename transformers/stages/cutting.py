"""Cuts a graph into as few steps as its counts allow. Each op is computed as late as it can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph_ir.op_graph.control.body import (
    Body,
    CountedOutput,
    Output,
    Parameter,
    Region,
    copied,
    with_nested,
)
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.rebuild import rebuilt_as
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.graph import Graph, Input


@dataclass(eq=False)
class Cut:
    """Ops that are compiled together. They read the values of `inputs`, and give `results`."""

    inputs: dict[Op, None] = field(default_factory=dict)
    results: dict[Op, None] = field(default_factory=dict)


@dataclass(eq=False)
class Driven:
    """A region that Python runs. It needs the values of `given`, its first arguments, and its
    bodies use the others directly. `outputs` are the ops that pick its values."""

    op: Op
    given: Sequence[Op]
    outputs: list[Op] = field(default_factory=list)
    bodies: dict[str, Steps] = field(default_factory=dict)


class Steps(NamedTuple):
    """Once `steps` have run on the values of `parameters`, `results` have theirs."""

    parameters: Sequence[Op]
    steps: list[Cut | Driven]
    results: Sequence[Op]


def needs_stages(graph: Graph) -> bool:
    return any(op._counts or _is_driven(op) for op in graph.ops())


def cut(graph: Graph, drives_all: bool) -> list[Cut | Driven]:
    """The last step gives the graph's outputs, and so is the only one that changes state.

    If it `drives_all`, no region that `has_counted_lengths` is left within a cut.
    """
    cutter = _Cutter(graph.arguments, drives_all)
    steps = cutter.before(graph.outputs, ())
    return [*steps, cutter.computing(graph.outputs)]


def reads(step: Cut | Driven) -> list[Op]:
    """The values that a step needs, other than counts."""
    if isinstance(step, Cut):
        return list(step.inputs)
    inner = [op for body in step.bodies.values() for each in body.steps for op in reads(each)]
    return [*step.given, *inner, *(op for body in step.bodies.values() for op in body.results)]


def has_counted_lengths(op: Op) -> bool:
    """Whether it is a region whose bodies a count may not suit, although they need not run."""
    return isinstance(op._primitive, Region) and any(
        x._counts or x.axes._counts for x in with_nested([op])
    )


def _is_driven(op: Op) -> bool:
    return isinstance(op._primitive, Region) and op._primitive.changes_lengths


def _driven(op: Op) -> Driven:
    region = op._primitive
    assert isinstance(region, Region)
    leading = len(op.args) - len(next(iter(region.bodies.values())).parameters)
    sequences = region.sequences if isinstance(region, Scan) else 0
    return Driven(op, op.args[: leading + region.carried + sequences])


def _fitted(arg: Op, parameter: Op) -> Op:
    """No stage holds the region itself, so a view checks the lengths that its body relies on."""
    if arg.axes._lengths == parameter.axes._lengths:
        return arg
    return rebuilt_as(parameter, Broadcast(parameter.axes), [arg])


class _Cutter:
    def __init__(self, arguments: Iterable[Op], drives_all: bool) -> None:
        self._drives_all = drives_all
        # The cut that computes each op, or None if a call or a driven region gives its value.
        self._homes: dict[Op, Cut | None] = dict.fromkeys(arguments)
        # Ops that no input goes into.
        self._constant: set[Op] = set()
        self._scheduled: set[Op] = set()

    def before(self, roots: Sequence[Op], known_counts: Collection[Op]) -> list[Cut | Driven]:
        """The steps after which one cut can compute `roots`."""
        scheduled = self._scheduled
        rounds: defaultdict[Op, int] = defaultdict(int)
        counts: defaultdict[int, dict[Op, None]] = defaultdict(dict)
        driven: dict[Op, Driven] = {}
        ops = post_order(roots, lambda op: () if op in scheduled else op._inputs)
        # Such a region gives a count along with its values, even if no parameter decides it.
        ragged = {op.args[0] for op in ops if isinstance(op._primitive, CountedOutput)}
        for op in ops:
            if op in scheduled:
                continue
            scheduled.add(op)
            awaited = [rounds[arg] + (arg in driven) for arg in op.args]
            for count in op._counts:
                is_given = count in known_counts or self._homes.get(count, True) is None
                awaited.append(rounds[count] + (not is_given))
                if not is_given:
                    counts[rounds[count]][count] = None
            rounds[op] = max(awaited, default=0)
            if op in ragged or _is_driven(op) or (self._drives_all and has_counted_lengths(op)):
                driven[op] = _driven(op)
            elif op.args and op.args[0] in driven:
                driven[op.args[0]].outputs.append(op)
                self._homes[op] = None
            elif not isinstance(op._primitive, HostCall | Input | Parameter | Region):
                self._constant.update([op] if self._constant.issuperset(op.args) else [])

        regions: defaultdict[int, list[Driven]] = defaultdict(list)
        for op, region in driven.items():
            regions[rounds[op]].append(region)
        steps: list[Cut | Driven] = []
        known = set(known_counts)
        for turn in sorted({*counts, *regions}):
            wanted = list(counts[turn])
            for region in regions[turn]:
                wanted += [*region.given, *self._sources(region.op.args[len(region.given) :])]
            steps += self._giving(wanted)
            known.update(counts[turn])
            for region in regions[turn]:
                assert isinstance(region.op._primitive, Region)
                for role, body in region.op._primitive.bodies.items():
                    region.bodies[role] = self._body(body, region, known)
                steps.append(region)
        return steps

    def computing(self, wanted: Sequence[Op]) -> Cut:
        made, own = Cut(results=dict.fromkeys(wanted)), []
        for op in post_order(wanted, lambda op: () if self._is_passed(op) else op.args):
            if self._is_passed(op):
                made.inputs[op] = None
                self._export(op)
            elif not self._is_repeated(op):
                own.append(op)
        self._homes |= dict.fromkeys(own, made)
        return made

    def _giving(self, wanted: Sequence[Op]) -> list[Cut]:
        """The cut, if one is needed, after which `wanted` have their values."""
        for op in filter(self._is_passed, wanted):
            self._export(op)
        missing = [op for op in wanted if not self._is_passed(op)]
        return [self.computing(missing)] if missing else []

    def _body(self, body: Body, region: Driven, known_counts: Collection[Op]) -> Steps:
        shared = region.op.args[len(region.given) :]
        own = body.parameters[: len(body.parameters) - len(shared)]
        self._homes |= dict.fromkeys(own)
        fitted = map(_fitted, shared, body.parameters[len(own) :])
        results = copied(body.results, dict(zip(body.parameters, (*own, *fitted), strict=True)))
        steps = self.before(results, known_counts)
        return Steps(own, [*steps, *self._giving(results)], results)

    def _sources(self, roots: Sequence[Op]) -> list[Op]:
        """The values from which any cut can make `roots`."""
        ops = post_order(roots, lambda op: op.args if self._is_repeated(op) else ())
        return [op for op in ops if not self._is_repeated(op)]

    def _is_repeated(self, op: Op) -> bool:
        """Each cut has its own views and constants, and so copies no weights and can pack them."""
        primitive = op._primitive
        is_state = isinstance(primitive, Input) and primitive.is_state
        return (
            is_state or op in self._constant or isinstance(primitive, Broadcast | Relabel | Slice)
        )

    def _is_passed(self, op: Op) -> bool:
        """Whether it has been computed, as all the outputs of a region are at once."""
        is_output = isinstance(op._primitive, Output)
        return op in self._homes or (is_output and op.args[0] in self._homes)

    def _export(self, op: Op) -> None:
        if (home := self._homes[op if op in self._homes else op.args[0]]) is not None:
            home.results[op] = None
