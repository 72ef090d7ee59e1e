"""From TensorFlow's nodes to those of a Net, which are pure but for explicit order.

A control input matters only if a write of a variable comes before it. Each such node has a token,
a tensor that stands for those writes, and reads and writes name the tokens that they follow.

An assertion is a write too, but values do not pass its token on, so that feeding a tensor cuts off
the assertions before it. To follow a node that has some behind it is to compute that node.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.nodes import NetNode, Subnet
from ngraph_ir.importers.tensorflow import counting, state
from ngraph_ir.importers.tensorflow.graph import (
    FORWARDING,
    START_SUFFIX,
    SWITCHES,
    Body,
    Nodes,
    Ref,
    TFNode,
    ancestry,
    consumers,
    forwarded,
    maker,
)
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.tensors import DataType, Tensor
from ngraph_ir.importers.translation import needed_nodes

GRADIENT_SCOPES = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_COUNTS = {
    "Split": "num_split",
    "SplitV": "num_split",
    "Unpack": "num",
    "ShapeN": "N",
    "DynamicPartition": "num_partitions",
}
# Values of these types are objects of the importer's own.
_HANDLES = ("resource", "variant")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
# The check that tf.losses makes of its weights' shape needs sets. Broadcasting checks it as well.
_SHAPE_CHECK = re.compile(r"(^|/)assert_broadcastable(_\d+)?/")
_READ_HANDLES = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")


class Lowering:
    """`leaves` names the nodes that are inputs or weights of the Net."""

    def __init__(self, nodes: Nodes, leaves: Collection[str]) -> None:
        self.nodes, self.leaves = nodes, leaves
        self.updated = state.updated_variables(nodes)
        self.users = consumers(nodes)
        self._variables: dict[Ref | None, TFNode | None] = {}
        self._further_outputs = 0
        self._used_ports: dict[str, int] = {}
        for ref in self.users:
            self._used_ports[ref.node] = max(self._used_ports.get(ref.node, 0), ref.port + 1)

    def lower(self, outermost: Sequence[TFNode]) -> list[NetNode]:
        return list(dict.fromkeys(_Scope(self, outermost, 0).made_by.values()))

    def variable_of(self, ref: Ref) -> TFNode | None:
        """Asked in the graph's order, it follows each link of a chain of copies only once."""
        source = forwarded(self.nodes[ref.node], ref.port) if ref.node in self.nodes else None
        if source in self._variables:
            self._variables[ref] = self._variables[source]
        else:
            self._variables[ref] = state.variable_of(self.nodes, ref)
        return self._variables[ref]

    def is_used(self, ref: Ref) -> bool:
        """Whether the model itself uses a value, and not only TensorFlow's gradient of it."""
        pending = [ref]
        for each in pending:
            for user in self.users.get(each, []):
                kind = user.attributes.get("element_dtype")
                keeps_lists = isinstance(kind, DataType) and kind.name == "variant"
                if user.is_inlined and forwarded(user, 0):
                    pending += [Ref(user.name, k) for k, r in enumerate(user.inputs) if r == each]
                elif not (keeps_lists or GRADIENT_SCOPES.search(user.name)):
                    return True
        return False

    def output_count(self, node: TFNode) -> int:
        if node.bodies:
            return len(node.bodies[-1].results)
        if node.op == "IdentityN" or node.op in SWITCHES:
            return len(node.inputs) if node.op == "IdentityN" else 2
        count = node.attributes.get(_COUNTS.get(node.op, ""))
        if not isinstance(count, int):
            count = max(
                len(tf_op.output_names.get(node.op, ())), self._used_ports.get(node.name, 0)
            )
        return max(count, 1)

    def outputs(self, node: TFNode) -> list[str]:
        count = self.output_count(node)
        self._further_outputs += count - 1
        if self._further_outputs > limits.MAX_NODES:
            raise ModelFileError(f"the graph's nodes have more than {limits.MAX_NODES} outputs")
        return [str(Ref(node.name, port)) for port in range(count)]


def inside(nodes: Nodes, region: TFNode) -> list[TFNode]:
    """The nodes of the bodies of a `While` or a `Case`, each after its sources."""
    ends = [ref for body in region.bodies for ref in (*body.results, *body.controls)]
    return ancestry(nodes, ends, (*region.sources, *region.parameters))


def described(node: TFNode) -> tuple[str, dict[str, Any]]:
    """A node's op and attributes as its entry takes them. A type that has no dtype joins the op."""
    entry = tf_op.entry(node.op)
    op, attributes = node.op, {}
    for name, value in node.attributes.items():
        types = [v for v in (value if type(value) is list else [value]) if isinstance(v, DataType)]
        foreign = [each.name for each in types if not (each.is_numeric or each.name in _HANDLES)]
        if foreign and (entry or op.startswith(("Placeholder", *state.VARIABLES))):
            op = f"{node.op} of type {foreign[0]}"
        # A type that the entry does not ask for restates that of an input.
        if not types or (entry and name in entry.attributes):
            is_dtype = isinstance(value, DataType) and value.is_numeric
            attributes[name] = value.dtype if is_dtype else value
    return op, attributes


class _Scope:
    """The outermost graph, or the bodies of one node."""

    def __init__(self, lowering: Lowering, ordered: Sequence[TFNode], depth: int) -> None:
        limits.require_nesting(depth)
        self._lowering, self._nodes, self._depth = lowering, lowering.nodes, depth
        self.made_by: dict[str, NetNode] = {}
        self._tokens: dict[str, str] = {}
        # For each node with assertions behind it, the tensor that runs them.
        self._checks: dict[str, str] = {}
        for node in ordered:
            if node.name not in lowering.leaves:
                self._lower(node)
            else:
                self._pass_checks_on(node, self.checks(node.controls))

    def tokens(self, refs: Iterable[Ref]) -> list[str]:
        return list(dict.fromkeys(self._tokens[r.node] for r in refs if r.node in self._tokens))

    def checks(self, refs: Iterable[Ref]) -> list[str]:
        return list(dict.fromkeys(self._checks[r.node] for r in refs if r.node in self._checks))

    def emit(
        self,
        op: str,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        after: Sequence[str] = (),
    ) -> str:
        made = NetNode(op, name, inputs, outputs, attributes or {}, after=after)
        self.made_by.update((output, made) for output in outputs if output)
        return outputs[0]

    def subnet(self, inputs: Iterable[object], outputs: Iterable[object]) -> Subnet:
        given, results = [str(each) for each in inputs], [str(each) for each in outputs]
        needed = needed_nodes(results, self.made_by, dict.fromkeys(given))
        return Subnet(needed, given, results)

    def _lower(self, node: TFNode) -> None:
        after, token = self.tokens(node.sources), f"^{node.name}"
        outputs = self._lowering.outputs(node)
        # A constant is no node of the Net, so its users follow what it should.
        constants = [ref for ref in node.inputs if ref.node in self._lowering.leaves]
        checks, behind = self.checks([*node.controls, *constants]), self.checks(node.sources)
        if state.is_write(node):
            self._write(node, token, after + checks)
            behind = behind and [token]
        elif node.bodies:
            behind += self._region(node, token, after + checks)
        elif node.op == "Assert" and not _SHAPE_CHECK.search(node.name):
            condition, message = self._read(node, node.inputs[0], after), self._message(node)
            self.emit("Assert", node.name, [condition], outputs, message, after + checks)
            behind = outputs
        elif node.op in ("NoOp", "Assert"):
            self.emit("NoOp", node.name, [], outputs, after=after + checks)
        else:
            self._compute(node, outputs, after, checks)
            if (behind or node.op in _CHECKS) and self._is_supported(node):
                behind = [self.emit("_Computed", node.name, outputs[:1], [f"{token}:computed"])]
        is_start = node.is_inlined and node.name.endswith(START_SUFFIX)
        if not (is_start or _SHAPE_CHECK.search(node.name)):
            self._pass_checks_on(node, behind)
        if token not in self.made_by and len(after) > 1:
            self.emit("NoOp", node.name, [], [token], after=after)
        if token in self.made_by or after:
            self._tokens[node.name] = token if token in self.made_by else after[0]

    def _pass_checks_on(self, node: TFNode, checks: Sequence[str]) -> None:
        if len(checks) > 1:
            checks = [self.emit("NoOp", node.name, [], [f"^{node.name}:checks"], after=checks)]
        if checks:
            self._checks[node.name] = checks[0]

    def _is_supported(self, node: TFNode) -> bool:
        """Summaries and prints are not, and so pass on the checks of what they are given."""
        return bool(node.inputs and (node.op in FORWARDING or tf_op.entry(described(node)[0])))

    def _message(self, assertion: TFNode) -> dict[str, str]:
        """The constant text among what it would print."""
        data = (maker(self._nodes, ref).attributes.get("value") for ref in assertion.inputs[1:])
        texts = [text for each in data if isinstance(each, Tensor) for text in each.strings]
        return {"message": b" ".join(texts).decode(errors="replace")}

    def _compute(
        self, node: TFNode, outputs: list[str], after: list[str], checks: list[str]
    ) -> None:
        """An op that has only values. Those of its controls that write or check run with it."""
        if controls := self.tokens(node.controls) + checks:
            for output in outputs:
                self.emit("_After", node.name, [f"{output}:raw"], [output], after=controls)
            outputs = [f"{output}:raw" for output in outputs]
        if node.gradient:
            sources = [self._read(node, ref, after) for ref in node.inputs]
            for output in outputs:
                inputs, name = [f"{output}:plain", *sources], {"gradient": node.gradient}
                self.emit("_OwnGradient", node.name, inputs, [output], name)
            node, outputs = replace(node, gradient=""), [f"{output}:plain" for output in outputs]
        if forwarded(node, 0):
            for port, output in enumerate(outputs):
                if source := forwarded(node, port):
                    self.emit("Identity", node.name, [self._read(node, source, after)], [output])
        else:
            op, attributes = described(node)
            inputs = [self._read(node, ref, after) for ref in node.inputs]
            self.emit(op, node.name, inputs, outputs, attributes)

    def _read(self, user: TFNode, ref: Ref, after: list[str]) -> str:
        """An input. A variable that may change is read at the place of the node that uses it."""
        variable = self._lowering.variable_of(ref)
        if variable is None or not (after or variable.name in self._lowering.updated):
            return str(ref)
        if variable.op == "VarHandleOp" and user.op not in _READ_HANDLES:
            return str(Ref(variable.name))
        read = f"{user.name}:reads:{variable.name}"
        return self.emit("_Read", user.name, [str(Ref(variable.name))], [read], after=after)

    def _write(self, node: TFNode, token: str, after: list[str]) -> None:
        op, attributes = described(node)
        variable = state.variable_of(self._nodes, node.inputs[0])
        target = str(Ref(variable.name) if variable else node.inputs[0])
        values = [self._read(node, ref, after) for ref in node.inputs[1:]]
        self.emit(op, node.name, [target, *values], [token], attributes, after)
        if state.has_no_output(node):
            self.emit("NoOp", node.name, [], [str(Ref(node.name))], after=[token])
        else:
            self.emit("_Read", node.name, [target], [str(Ref(node.name))], after=[token])

    def _region(self, node: TFNode, token: str, after: list[str]) -> list[str]:
        """Up to three nodes, so that unused or unsupported results do the others no harm.

        It gives the tensors that run the assertions inside.
        """
        ordered = inside(self._nodes, node)
        inner = _Scope(self._lowering, ordered, self._depth + 1)
        is_loop = node.op == "While"
        groups: dict[tuple[bool, bool], list[int]] = {(False, False): []}
        for port in range(len(node.bodies[-1].results)):
            needed = inner._needed(node, inner._live(node, [port]))
            is_unused = not self._lowering.is_used(Ref(node.name, port))
            groups.setdefault((bool(tf_op.unsupported(needed)), is_unused), []).append(port)
        checks = []
        for number, (_, ports) in enumerate(sorted(groups.items())):
            live = inner._live(node, ports)
            outputs = [str(Ref(node.name, port)) * (port in ports) for port in live]
            results = [[str(body.results[port]) for port in live] for body in _stepping(node)]
            firsts = [node.inputs[port] for port in live] if is_loop else node.inputs[:1]
            inputs = [self._read(node, ref, after) for ref in firsts]
            writes = [
                inner.tokens([*body.controls, *(body.results[port] for port in live)])
                for body in _stepping(node)
            ]
            asserted = [inner.checks(body.controls) for body in _stepping(node)]
            done = f"{token}:{number}" if number or not any(writes) else token
            if inner._checks and not number:
                checks.append(done)
            if any(writes) or inner._checks:
                # One more result, a number that is computed after the writes and assertions.
                outputs.append(done)
                for side, each in enumerate(map(operator.add, writes, asserted)):
                    marked = inner.emit("_Token", node.name, [], [f"{done}:{side}:"], after=each)
                    results[side].append(marked)
                if is_loop:
                    inputs.append(self.emit("_Token", node.name, [], [f"{done}:first"]))
            if not outputs:
                continue
            if is_loop:
                attributes = inner._loop(node, ordered, live, results[0])
            else:
                attributes = {**node.attributes, "branches": [inner.subnet([], r) for r in results]}
            self.emit(node.op, node.name, inputs, outputs, attributes, after)
            if after:
                # What the bodies take in comes before the writes that they follow.
                made = self.made_by[next(filter(None, outputs))]
                taken = [*after, *(name for each in made.subnets for name in each.captures)]
                self.emit(node.op, node.name, inputs, outputs, attributes, taken)
        return checks

    def _needed(self, region: TFNode, ports: Sequence[int]) -> list[NetNode]:
        return needed_nodes(self._ends(region, ports), self.made_by, {})

    def _ends(self, region: TFNode, ports: Sequence[int]) -> list[str]:
        ends = [str(body.results[port]) for body in _stepping(region) for port in ports]
        ends += [str(ref) for ref in region.bodies[0].results if region.op == "While"]
        controls = [ref for body in region.bodies for ref in body.controls]
        return ends + self.tokens(controls) + self.checks(controls)

    def _live(self, region: TFNode, ports: Sequence[int]) -> list[int]:
        """`ports`, and for a loop the other carries that they need."""
        live = sorted(ports)
        while True:
            needs = (name for each in self._needed(region, live) for name in each.needs)
            used = {*self._ends(region, live), *needs}
            more = [k for k, p in enumerate(region.parameters) if str(p) in used and k not in live]
            if not more:
                return live
            live = sorted(live + more)

    def _loop(
        self, loop: TFNode, ordered: Sequence[TFNode], live: list[int], results: list[str]
    ) -> dict[str, Any]:
        """The attributes of the entry for `While`."""
        needed = {each.name for each in self._needed(loop, live)}
        plan = counting.analyse(self._nodes, loop, live, [n for n in ordered if n.name in needed])
        carried = [loop.parameters[port] for port in live]
        place = {parameter: at for at, parameter in enumerate(carried)}
        parameters = [*carried, *[f"^{loop.name}:carry"] * (len(results) - len(live))]
        return {
            "condition": self.subnet(parameters, loop.bodies[0].results),
            "body": self.subnet([*parameters, *plan.reads], results),
            "limits": self.subnet([], [limit for _, limit, _ in plan.limits]),
            "limited": tuple((place[counter], extra) for counter, _, extra in plan.limits),
            "is_exact": plan.is_exact,
            "lists": self.subnet([], [items for items, _ in plan.reads.values()]),
            "read_at": tuple(place[counter] for _, counter in plan.reads.values()),
            "written_at": {
                place[items]: None if counter is None else place[counter]
                for items, counter in plan.writes.items()
            },
            "updated_at": {place[items]: place[at] for items, at in plan.updates.items()},
            "growing": tuple(sorted(place[items] for items in plan.growing)),
        }


def _stepping(region: TFNode) -> Sequence[Body]:
    """The bodies that give a region's results."""
    return region.bodies[1:] if region.op == "While" else region.bodies
