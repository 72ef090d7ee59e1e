"""From ops, or a compiled program, to a diagram."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.comm_nodes import Transfer
from ngraph_ir.op_graph.control.body import Output, Parameter, Region
from ngraph_ir.op_graph.dtypes import short_name
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Reread, Seen
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.hetr.program import PartitionedProgram
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Buffer, Message, Segment, Start
from ngraph_ir.transformers.loops.plan import Host, Launch, Plan
from ngraph_ir.transformers.loops.text import kernel_text
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.passes.placement import assigned, has_placement
from ngraph_ir.transformers.profiling import KernelProfile, Profile
from ngraph_ir.transformers.program import Program
from ngraph_ir.viewing.diagram import Box, Diagram, Edge

MAX_NODES = 50_000
_MAX_SCOPE_DEPTH = 12
_OPS_IN_LABEL = 4
_POSITIONAL_NAME = re.compile(r"(?<=[\[ ])POS_[\w.']+=")
# They say little about what a kernel does.
_UNLABELLED = {"broadcast", "constant", "merge", "mosaic", "relabel", "slice", "split", "strided"}


def of_ops(results: Sequence[Op]) -> Diagram:
    collector = _Collector()
    site = _Site(collector.diagram.root)
    collector.graph(Op.ordered_ops(results), site)
    for result in results:
        collector.value(result, site)
    return collector.finished()


def of_computation(computation: Computation, profile: Profile | None) -> Diagram:
    if (call := computation._versions.latest) is None or computation._is_staged:
        graph, program, collector = computation._pure.graph, None, _Collector()
    else:
        graph, assumptions, *_ = call.version.bound()
        program, lengths = call.program, call.version.domain.lengths(call.shapes)
        collector = _Collector(cache(lambda length: assumptions.formula([length])(lengths)[0]))
    site = _Site(collector.diagram.root)
    plan = None if program is None else program.plan
    if profile is not None and not computation._is_staged:
        if plan is None or len(plan.work()) != len(profile.kernels):
            raise GraphError("this profile is not that of the computation's latest call")
        pairs = zip(plan.work(), profile.kernels, strict=True)
        collector.times = {id(launch.ops): figures for launch, figures in pairs}
    if isinstance(program, PartitionedProgram):
        collector.partitions(program, graph)
    else:
        for n, result in enumerate(collector.program(graph, program, site, {})):
            collector.result(n, result, site)
    return collector.finished()


class _Site(NamedTuple):
    """Where ops go: into `box`, which already stands for the scopes `within`."""

    box: Box
    within: tuple[str, ...] = ()
    device: str = ""

    def box_for(self, op: Op) -> Box:
        box, path = self.box, _scope_path(op)
        shared = 0
        while shared < len(self.within) and path[: shared + 1] == self.within[: shared + 1]:
            shared += 1
        for name in path[shared:]:
            box = box.scope(name)
        return box


def _scope_path(op: Op) -> tuple[str, ...]:
    names = [name for name in op._line.scope.split("/", _MAX_SCOPE_DEPTH) if name]
    return ("gradient", *names) if op._line.derivative_of else tuple(names)


class _Value(NamedTuple):
    """The node that gives a value, and its type."""

    node: Box
    type: str


class _Collector:
    """`evaluated` gives the value of a length in the latest call, if there has been one."""

    def __init__(self, evaluated: Callable[[Length], int] | None = None) -> None:
        self.diagram, self._evaluated = Diagram(), evaluated
        # By the identity of a launch's list of ops, which its copies in outer plans share.
        self.times: dict[int, KernelProfile] = {}
        self._values: dict[Op, _Value] = {}

    def finished(self) -> Diagram:
        _tidy(self.diagram.root)
        return self.diagram

    def node(self, parent: Box, node: Box, operands: Iterable[_Value]) -> Box:
        if len(self.diagram.nodes) == MAX_NODES:
            raise GraphError(f"cannot draw more than {MAX_NODES:,} ops\n  hint: draw a part")
        self.diagram.nodes.append(parent.add(node))
        self.diagram.edges += [Edge(x.node, node, x.type) for x in dict.fromkeys(operands)]
        return node

    def result(self, number: int, value: _Value, site: _Site) -> None:
        self.node(site.box, Box("leaf", f"result {number}", device=site.device), [value])

    def program(
        self, graph: Graph, program: Program | None, site: _Site, given: Mapping[int, _Value]
    ) -> list[_Value]:
        """Adds a graph as it runs, and gives its results. `given` stand for some arguments."""
        plan = None if program is None else program.plan
        graph = graph if plan is None else plan.graph
        self._values |= {graph.arguments[position]: value for position, value in given.items()}
        self.graph(Op.ordered_ops(graph.outputs), site, plan)
        for position, op in graph.updates.items():
            update = Box("leaf", "update", graph.state[position]._asked_name or "", site.device)
            self.node(site.box_for(op), update, [self.value(op, site)])
        return [self.value(op, site) for op in graph.results]

    def partitions(self, program: PartitionedProgram, graph: Graph) -> None:
        root, schedule = self.diagram.root, program.schedule
        held: dict[Buffer, _Value] = {}
        for buffer, position, _ in schedule.feeds:
            op = graph.arguments[position]
            node = self.node(root, self._op_box(op, str(buffer.device)), [])
            held[buffer] = _Value(node, self._type_of(op))
        reductions: dict[Bucket, Box] = {}
        for step in schedule.steps:
            site = _Site(root, (), str(step.device))
            match step:
                case Segment():
                    given = {}
                    for n, buffer in enumerate(step.inputs):
                        given[n] = held[buffer]._replace(
                            type=self._type_of(step.graph.arguments[n])
                        )
                    results = self.program(step.graph, program.programs.get(step), site, given)
                    held.update(zip((buffer for _, buffer in step.outputs), results, strict=True))
                case Start(_, Message(source, target)):
                    send = Box("transfer", f"send to {target.device}", device=site.device)
                    held[target] = _Value(self.node(root, send, [held[source]]), held[source].type)
                case Await(_, Message(source, target)):
                    receive = Box("transfer", f"receive from {source.device}", device=site.device)
                    self.node(root, receive, [held[target]])
                    held[target] = held[target]._replace(node=receive)
                case Start(device, Bucket() as bucket):
                    if bucket not in reductions:
                        reductions[bucket] = self.node(root, Box("transfer", "all-reduce"), [])
                    for buffer, (node, type_text) in held.items():
                        if buffer.within is bucket.buffers[device]:
                            self.diagram.edges.append(Edge(node, reductions[bucket], type_text))
                            held[buffer] = _Value(reductions[bucket], type_text)
        for buffer, number in schedule.results.items():
            self.result(number, held[buffer], _Site(root, (), str(buffer.device)))

    def graph(self, ops: Sequence[Op], site: _Site, plan: Plan | None = None) -> None:
        kernels = {} if plan is None else self._kernels(set(ops), plan, site)
        picked: dict[Op, set[int]] = {}
        for op in ops:
            if isinstance(op._primitive, Output):
                picked.setdefault(op.args[0], set()).add(op._primitive.position)
        for op in ops:
            primitive = op._primitive
            if op in self._values or op.is_constant:
                continue
            if isinstance(primitive, Region):
                plans = None if plan is None else plan.bodies.get(op)
                self._region(op, primitive, picked.get(op, set()), site, plans)
            elif isinstance(primitive, Output):
                self._values[op] = _Value(self._values[op.args[0]].node, self._type_of(op))
            elif _only_marks(op) and not op.args[-1].is_constant:
                self._values[op] = self._values[op.args[-1]]
            else:
                self._op(op, site, kernels.get(op) if op.args else None)
        for op, kernel in kernels.items():
            if not kernel.children:
                source = [self._values[op]] if op in self._values else []
                self.node(kernel, Box("op", "copy", device=site.device), source)

    def _op(self, op: Op, site: _Site, kernel: Box | None = None) -> None:
        box = kernel or site.box_for(op)
        operands = [self.value(arg, site, box) for arg in op.args if _literal(arg) is None]
        known = {count for arg in op.args for count in arg.axes._counts}
        operands += [self.value(count, site, box) for count in op._counts if count not in known]
        node = self.node(box, self._op_box(op, site.device), operands)
        self._values[op] = _Value(node, self._type_of(op))

    def value(self, op: Op, site: _Site, beside: Box | None = None) -> _Value:
        """A constant gets its node only now, beside its first user."""
        if op not in self._values:
            node = self.node(beside or site.box, self._op_box(op, site.device), [])
            self._values[op] = _Value(node, self._type_of(op))
        return self._values[op]

    def _region(
        self, op: Op, region: Region, picked: set[int], site: _Site, plans: list[Plan] | None
    ) -> None:
        """A group with the bodies, whose results lead to the node of the region itself."""
        outer = site.box_for(op)
        group = outer.add(Box("scope", region.label, op._asked_name or ""))
        wanted, ends = sorted({*picked, *range(region.carried)}), []
        for n, (role, body) in enumerate(region.bodies.items()):
            box = group.scope(role) if len(region.bodies) > 1 else group
            inner = _Site(box, _scope_path(op), site.device)
            if plans is None:
                plan, parameters = None, body.parameters
                results = [body.results[position] for position in wanted]
            else:
                plan = plans[n]
                parameters, results = plan.parameters, list(plan.graph.outputs)
            ops = Op.ordered_ops(results)
            used = set(ops)
            for parameter, arg in zip(parameters, op.args[-len(parameters) :], strict=False):
                if parameter in used:
                    node = Box("leaf", "parameter", device=site.device)
                    self.node(box, node, [self.value(arg, site, outer)])
                    self._values[parameter] = _Value(node, self._type_of(parameter))
            self.graph(ops, inner, plan)
            ends += [self.value(result, inner) for result in results]
        ends += [self.value(arg, site, outer) for arg in op.args[: len(op.args) - len(parameters)]]
        self._values[op] = _Value(self.node(group, self._op_box(op, site.device), ends), "")

    def _kernels(self, ops: set[Op], plan: Plan, site: _Site) -> dict[Op, Box]:
        """The group of each op that a kernel stores, or else is the first to compute on its way."""
        bodies = [body for plans in plan.bodies.values() for body in plans]
        nested = {id(launch.ops) for body in bodies for launch in body.work()}
        launches = [launch for launch in plan.work() if id(launch.ops) not in nested]
        stored = [[op if op in ops else _start_of(op) for op in each.ops] for each in launches]
        groups: dict[Op, Box] = {}
        for launch, own in zip(launches, stored, strict=True):
            # Kernels that write parts of one value share a group.
            group = next((groups[op] for op in own if op in groups), None)
            if group is None:
                group = site.box_for(own[0]).add(Box("kernel", "", device=site.device))
            groups |= {op: group for op in own if op not in groups}
            self._describe(group, launch)

        def inlined(op: Op) -> list[Op]:
            return [x for x in op.args if x.args and not (x in groups or _ends_region(x))]

        for own in stored:
            for op in post_order(own, inlined):
                groups.setdefault(op, groups[own[0]])
        return groups

    def _describe(self, group: Box, launch: Launch | Host) -> None:
        if isinstance(launch, Host):
            group.code += "host: Python computes it, between kernels\n"
        else:
            group.code += f"{launch.kernel.kind.value}:\n{kernel_text(launch.kernel)}\n"
        if (figures := self.times.get(id(launch.ops))) is not None:
            group.seconds = (group.seconds or 0) + figures.seconds
            speed = f"{figures.gflops:.1f} GFLOP/s, {figures.gigabytes_per_second:.1f} GB/s"
            runs = f", {figures.launches} runs" if figures.launches != 1 else ""
            group.facts[figures.description] = speed + runs

    def _type_in_call(self, op: Op) -> str:
        """With the numbers of the latest call for free lengths, which it does not pin."""
        if not op._primitive.has_value or self._evaluated is None:
            return op._type_text()
        axes = Axes(sized(axis, self._evaluated(axis._length)) for axis in op.axes)
        return f"{short_name(op.dtype)}{axes}"

    def _type_of(self, op: Op) -> str:
        """Axes that only stand for positions, as in imported models, show just their lengths."""
        return _POSITIONAL_NAME.sub("", self._type_in_call(op)) if op._primitive.has_value else ""

    def _op_box(self, op: Op, device: str) -> Box:
        primitive, line = op._primitive, op._line
        label = primitive.label
        literals = list(map(_literal, op.args))
        if any(literals) and not isinstance(primitive, Region):
            label += f"({', '.join(text or '·' for text in literals)})"
        facts = {"type": "" if isinstance(primitive, Region) else self._type_in_call(op)}
        if facts["type"] not in ("", op._type_text()):
            facts["in any call"] = op._type_text()
        if not isinstance(primitive, Input | Parameter):
            facts |= {key: str(value) for key, value in primitive.attributes().items()}
        facts |= {"scope": line.scope, "derivative of": line.derivative_of}
        facts["line"] = f"{line}  {line.text}"
        kind = "transfer" if isinstance(primitive, Transfer) else "op" if op.args else "leaf"
        device = device or (str(assigned(op)) if has_placement(op) else "")
        return Box(kind, label, op._asked_name or "", device, {k: v for k, v in facts.items() if v})


def _start_of(op: Op) -> Op:
    """A kernel that fills a loop's carry computes the carry's initial value."""
    if isinstance(op._primitive, Output) and isinstance(loop := op.args[0]._primitive, Region):
        position = op._primitive.position
        return op.args[0].args[position] if position < loop.carried else op
    return op


def _ends_region(op: Op) -> bool:
    return isinstance(op._primitive, Output | Region)


def _only_marks(op: Op) -> bool:
    """True of the unnamed identities that constructors and derivatives leave behind."""
    return type(op._primitive) in (Identity, Seen, Reread) and op._asked_name is None


def _literal(op: Op) -> str | None:
    """A number is written into the label of each op that uses it."""
    primitive = op._primitive
    if not isinstance(primitive, Constant) or primitive.value.ndim or op._asked_name:
        return None
    return f"{primitive.value.item():.4g}"


def _tidy(box: Box) -> None:
    """Labels kernels, and lets the only box in a scope take the scope's place and name."""
    for key, child in list(box.children.items()):
        _tidy(child)
        inside = list(child.children.values())
        if child.kind == "scope" and not inside:
            del box.children[key]
        elif child.kind == "scope" and len(inside) == 1:
            box.children[key] = only = inside[0]
            if only.kind == "scope":
                only.label = f"{child.label}/{only.label}"
            elif only.kind == "kernel" or not only.name:
                only.name = child.label
        elif child.kind == "kernel":
            labels = list(dict.fromkeys(node.label.partition("(")[0] for node in inside))
            labels = [label for label in labels if label not in _UNLABELLED] or labels
            child.label = ", ".join([*labels[:_OPS_IN_LABEL], "…"][: len(labels)])
