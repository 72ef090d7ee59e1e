"""Adds graphs of ops to a diagram, with their loops and branches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.control.body import Output, Region
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Reread, Seen
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.transformers.loops.attribution import computed_by, only_changes_layout
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.viewing import op_boxes
from ngraph_ir.viewing.diagram import Box, Diagram, Value
from ngraph_ir.viewing.launches import Launches
from ngraph_ir.viewing.op_boxes import is_given, is_in_node, literal, scope_path
from ngraph_ir.viewing.type_names import TypeNames


class Site(NamedTuple):
    """Where ops go: into `box`, which already stands for the scopes `within`."""

    box: Box
    within: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    def box_for(self, line: SourceLine) -> Box:
        box, path = self.box, scope_path(line)
        shared = 0
        while shared < len(self.within) and path[: shared + 1] == self.within[: shared + 1]:
            shared += 1
        for name in path[shared:]:
            box = box.scope(name)
        return box


class Walker:
    """An op gets a box, but the ops of an imported node share one."""

    def __init__(self, types: TypeNames, launches: Launches | None = None) -> None:
        self.diagram, self.types, self._launches = Diagram(), types, launches
        # The loop, branch or whole graph that each node lies in.
        self.bodies: dict[Box, Box] = {}
        self._values: dict[Op, Value] = {}
        # What kernels compute on their way, which each of them does for itself.
        self._inlined: dict[tuple[Box, Op], Value] = {}
        self._state: dict[Hashable, Value] = {}
        self._nodes: dict[tuple[Box, str], Box] = {}

    def program(
        self,
        graph: Graph,
        plan: Plan | None,
        site: Site,
        given: Sequence[Value] = (),
        state: Sequence[Hashable] = (),
    ) -> list[Value]:
        """Adds a graph as it runs, and gives its results.

        A part of a program is `given` its arguments, and has a key for each of its `state`.
        """
        graph = graph if plan is None else plan.graph
        keys = dict(zip(graph.state, state, strict=False))
        self._values.update(zip(graph.arguments, given, strict=False))
        self._values |= {op: self._state[key] for op, key in keys.items() if key in self._state}
        self.graph(Op.ordered_ops(graph.outputs), site, plan)
        self._state |= {key: self._values[op] for op, key in keys.items() if op in self._values}
        for position, op in graph.updates.items():
            update = Box("leaf", "update", graph.state[position]._asked_name or "", site.devices)
            self.diagram.add(site.box_for(op._line), update, self.value(op, site))
        return [self.result(op, site) for op in graph.results]

    def result(self, op: Op, site: Site) -> Value:
        return self.value(op, site)._replace(type=self.types.of(op))

    def output(self, name: str, value: Value, devices: tuple[str, ...] = ()) -> None:
        box = Box("output", "output", name, devices, {"type": value.type})
        self.diagram.add(self.diagram.root, box, value)

    def graph(self, ops: Sequence[Op], site: Site, plan: Plan | None = None) -> None:
        kernels, stored = ({}, {}) if plan is None else self._kernels(plan, site)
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
                self._values[op] = Value(self._values[op.args[0]].node, self.types.of(op), op)
            elif op.args and op in kernels:
                for kernel in kernels[op]:
                    is_copy = stored.get(op) is kernel and not kernel.children
                    value = self._op(op, site, kernel, hides_layout=not is_copy)
                    self._values.setdefault(op, self._inlined.setdefault((kernel, op), value))
            elif plan is None or op.args or is_given(op):
                self._values[op] = self._op(op, site, None, hides_layout=plan is not None)
        for op, kernel in stored.items():
            if not kernel.children:
                source = [self._values[op]] if op in self._values else []
                self.diagram.add(kernel, Box("op", "copy", devices=site.devices), *source)

    def value(self, op: Op, site: Site, beside: Box | None = None) -> Value:
        """A constant gets its node only now, beside its first user, or in each kernel."""
        if beside is not None and beside.kind == "kernel" and not (op.args or is_given(op)):
            if (beside, op) not in self._inlined:
                self._inlined[beside, op] = self._leaf(op, site, beside)
        elif op not in self._values:
            self._values[op] = self._leaf(op, site, beside or site.box)
        return self._inlined.get((beside or site.box, op)) or self._values[op]

    def _leaf(self, op: Op, site: Site, parent: Box) -> Value:
        box = op_boxes.op_box(op, self.types, site.devices)
        return Value(self.diagram.add(parent, box), self.types.of(op), op)

    def _op(self, op: Op, site: Site, kernel: Box | None, hides_layout: bool) -> Value:
        if _only_marks(op) and not op.args[-1].is_constant:
            return self.value(op.args[-1], site, kernel)
        if hides_layout and is_in_node(op) and _is_view_of_data(op):
            # The compiler merges equal views, so this one may serve other nodes than its own.
            value = self.value(op.args[0], site, kernel)
            is_own = value.node.origin == op._line.title
            return value._replace(type=self.types.of(op)) if is_own else value
        parent = kernel or (self.diagram.root if op_boxes.is_input(op) else site.box_for(op._line))
        known = {count for arg in op.args for count in arg.axes._counts}
        reads = [x for x in op.args if not (x.is_constant if is_in_node(op) else literal(x))]
        reads += [count for count in op._counts if count not in known]
        operands = [self.value(x, site, parent) for x in reads]
        node = self._box(op, site, parent)
        self.diagram.connect(node, *operands)
        self.bodies[node] = site.box
        return Value(node, self.types.of(op), op)

    def _box(self, op: Op, site: Site, parent: Box) -> Box:
        if not is_in_node(op):
            return self.diagram.add(parent, op_boxes.op_box(op, self.types, site.devices))
        if (key := (parent, op._line.title)) not in self._nodes:
            node = op_boxes.node_box(op._line, site.devices or op_boxes.devices_of(op))
            self._nodes[key] = self.diagram.add(parent, node)
        op_boxes.add_step(self._nodes[key], op, self.types)
        return self._nodes[key]

    def _region(
        self, op: Op, region: Region, picked: set[int], site: Site, plans: list[Plan] | None
    ) -> None:
        """A group with the bodies, whose results lead to the node of the region itself."""
        outer, line = site.box_for(op._line), op._line
        if is_in_node(op):
            end = op_boxes.node_box(line, site.devices)
        else:
            end = op_boxes.op_box(op, self.types, site.devices)
        group = outer.add(Box("scope", end.label, end.name))
        wanted, ends = sorted({*picked, *range(region.carried)}), []
        for n, (role, body) in enumerate(region.bodies.items()):
            box = group.scope(role) if len(region.bodies) > 1 else group
            inner = Site(box, scope_path(line), site.devices)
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
                    node = Box("leaf", "parameter", devices=site.devices)
                    self.diagram.add(box, node, self.value(arg, site, outer))
                    self._values[parameter] = Value(node, self.types.of(parameter), parameter)
            self.graph(ops, inner, plan)
            ends += [self.value(result, inner) for result in results]
        ends += [self.value(arg, site, outer) for arg in op.args[: len(op.args) - len(parameters)]]
        self._values[op] = Value(self.diagram.add(group, end, *ends), "", op)
        # What its node does after the region gets a box of its own, or there would be a cycle.
        self._nodes.pop((outer, line.title), None)

    def _kernels(self, plan: Plan, site: Site) -> tuple[dict[Op, list[Box]], dict[Op, Box]]:
        """The groups of the kernels that compute each op, and that of the one that stores it."""
        assert self._launches is not None
        bodies = [body for plans in plan.bodies.values() for body in plans]
        nested = {id(launch.ops) for body in bodies for launch in body.work()}
        computing: dict[Op, dict[Box, None]] = {}
        stored: dict[Op, Box] = {}
        for launch, (own, computed) in zip(plan.work(), computed_by(plan), strict=True):
            if id(launch.ops) in nested:
                continue
            costliest, info = self._launches.of(launch)
            # Kernels that write parts of one value share a group.
            group = next((stored[op] for op in own if op in stored), None)
            if group is None:
                group = Box("kernel", "", devices=site.devices, origin=costliest.title)
                site.box_for(costliest).add(group)
            group.kernels.append(info)
            stored |= {op: group for op in own if op not in stored}
            for op in computed:
                computing.setdefault(op, {})[group] = None
        return {op: list(groups) for op, groups in computing.items()}, stored


def _is_view_of_data(op: Op) -> bool:
    return only_changes_layout(op) and len(op.args) == 1 and not op.args[0].is_constant


def _only_marks(op: Op) -> bool:
    """True of the unnamed identities that constructors and derivatives leave behind."""
    return type(op._primitive) in (Identity, Seen, Reread) and op._asked_name is None
