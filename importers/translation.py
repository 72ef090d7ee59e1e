"""From a net's nodes to ops. Only what is asked for is translated."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ngraph_ir import progress
from ngraph_ir.importers import limits
from ngraph_ir.importers.blaming import blamed, blamed_with_inputs
from ngraph_ir.importers.errors import ModelError, NeedsLengths, NeedsState, UnsupportedError
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Subnet
from ngraph_ir.importers.positional import folded, with_names
from ngraph_ir.importers.stand_ins import (
    Labels,
    StandIn,
    Unrounded,
    exposed,
    passed_through,
    rounded,
    unrounded,
)
from ngraph_ir.importers.weights import FrozenWeights, Weights
from ngraph_ir.op_graph.errors import AxisError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.op_graph.symbolic import UndecidedError
from ngraph_ir.op_graph.walk import post_order

# What an entry raises when a file's values make no sense for its op.
MISFITS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def producers(nodes: Iterable[NetNode]) -> dict[str, NetNode]:
    found: dict[str, NetNode] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if found.setdefault(name, node) is not node:
                raise ModelError(
                    f"the nodes {found[name].name!r} and {node.name!r} both compute {name!r}"
                )
    return found


def needed_nodes(
    names: Iterable[str], made_by: Mapping[str, NetNode], given: Mapping[str, Any]
) -> list[NetNode]:
    """The nodes that lead from `given` to `names`, in an order in which they can run."""

    def makers(names: Iterable[str]) -> list[NetNode]:
        return [made_by[name] for name in names if name in made_by and name not in given]

    order = post_order(makers(names), lambda node: makers(node.needs))
    places = {node: place for place, node in enumerate(order)}
    for node in order:
        for maker in makers(node.needs):
            if places[maker] >= places[node]:
                raise ModelError(
                    f"the graph has a cycle through the nodes {node.name!r} and {maker.name!r}"
                )
    return order


class Translation:
    """A net on one set of inputs. `axes` names the dimensions of tensors."""

    def __init__(
        self,
        net: Net,
        weights: Weights | FrozenWeights,
        inputs: Mapping[str, Any],
        axes: Mapping[str, Sequence[str | None]],
    ) -> None:
        self.net, self.weights, self.axes = net, weights, axes
        self.nodes_built = 0
        self._scope = _Scope(self, Subnet(net.nodes, (), net.outputs, net.weights), inputs, None)

    def values(self, names: Sequence[str]) -> list[Any]:
        return list(map(exposed, self._scope.values(names)))

    def operands(self, names: Sequence[str]) -> list[Any]:
        """As `values`, but each as later nodes read it, so that derivatives pass through it."""
        read = {name for node in self.net.nodes for name in node.needs}
        pairs = zip(names, self._scope.values(names), strict=True)
        return [exposed(unrounded(value) if name in read else value) for name, value in pairs]

    def presenters(self, names: Sequence[str]) -> dict[str, Callable[[Any], Any]]:
        """For those that are no tensors, what makes a call's result of their computed values."""
        values = zip(names, self._scope.values(names), strict=True)
        return {name: value.presented for name, value in values if isinstance(value, StandIn)}

    def require_supported(self, nodes: Sequence[NetNode]) -> None:
        self.net.operators.require_supported(nodes)

    def results(self, node: NetNode, build: Callable[[NetNode], Sequence[Any]]) -> Sequence[Any]:
        """Every node is built through this, so that a subclass can watch or step in."""
        return build(node)


class _Scope:
    def __init__(
        self,
        translation: Translation,
        graph: Subnet,
        given: Mapping[str, Any],
        outer: _Scope | None,
    ) -> None:
        self.translation, self._weights, self._outer = translation, graph.weights, outer
        self._made_by, self._outputs = producers(graph.nodes), graph.outputs
        self._leaving: dict[frozenset[str], set[str]] = {}
        self._given = given
        self._values: dict[str, Any] = {}
        self.depth: int = 0 if outer is None else outer.depth + 1
        limits.require_nesting(self.depth)

    def values(self, names: Sequence[str]) -> list[Any]:
        have = ChainMap[str, Any](self._values, self._given)  # type: ignore[arg-type]
        nodes = needed_nodes(names, self._made_by, have)
        self.translation.require_supported(nodes)
        origin = current_origin()
        if self._outer is None and nodes:
            with progress.stage("translating nodes", len(nodes)) as stage:
                for node in nodes:
                    self._build(node, origin)
                    stage.done += 1
        else:
            for node in nodes:
                self._build(node, origin)
        return [self._value(name) for name in names]

    def leaving(self, through: frozenset[str]) -> set[str]:
        """The outputs, and the tensors that reach them through nodes of these op types alone."""

        def sources(name: str) -> Sequence[str]:
            node = self._made_by.get(name)
            return node.inputs if node is not None and node.op_type in through else ()

        if through not in self._leaving:
            self._leaving[through] = set(post_order(self._outputs, sources)) - {""}
        return self._leaving[through]

    def _value(self, name: str) -> Any:
        if not name:
            return None
        if name not in self._values:
            if name in self._given:
                self._keep(name, self._given[name])
            elif name in self._weights and self._weights[name].value.dtype == object:
                self._keep(name, Labels.stored(self._weights[name].value))
            elif name in self._weights:
                self._keep(name, self.translation.weights.op(name, self._weights[name]))
            elif self._outer is not None:
                return self._outer.values([name])[0]
            else:
                label, hint = self.translation.net.label, self.translation.net.hint_for_missing
                known = map(label, [*self._made_by, *self._weights])
                hint = hint or did_you_mean(label(name), known)
                raise ModelError(
                    f"the tensor {label(name)!r} is missing: no node computes it, and it is "
                    f"neither an input nor a weight\n  hint: {hint}"
                )
        return self._values[name]

    def _keep(self, name: str, value: Any) -> None:
        if self._outer is None and name in self.translation.axes:
            rename = partial(with_names, wanted=self.translation.axes[name], what=repr(name))
            value = value.changed(rename) if isinstance(value, Unrounded) else rename(value)
        self._values[name] = value

    def _build(self, node: NetNode, origin: Origin) -> None:
        line = SourceLine.of_node(node.name, node.op_type)
        try:
            # Within an origin, ops broadcast as the format says, with no check of their names.
            with Origin(line, origin.metadata):
                try:
                    results = self.translation.results(node, self._results)
                except UndecidedError as error:
                    raise NeedsLengths(str(error)) from None
        except ModelError as error:
            if type(error) is not UnsupportedError or not error.ops:
                error.args = (blamed(line, error),)
            raise
        except AxisError as error:
            label = self.translation.net.label
            inputs = {label(name): rounded(self._values.get(name)) for name in node.inputs}
            raise ModelError(blamed_with_inputs(line, error, inputs)) from error
        except MISFITS as error:
            raise ModelError(blamed(line, error)) from error
        for name, value in zip(node.outputs, results, strict=False):
            if name and name not in self._given:
                self._keep(name, value)

    def _results(self, node: NetNode) -> Sequence[Any]:
        self.translation.nodes_built += 1
        if self.translation.nodes_built > limits.MAX_NODES:
            raise ModelError(f"the model expands to more than {limits.MAX_NODES} nodes")
        operators = self.translation.net.operators
        entry = operators.find(node)
        assert entry is not None
        attributes = {
            name: value
            for name, value in node.attributes.items()
            if name not in operators.inert or name in entry.attributes
        }
        call = Call(node, [self._value(name) for name in node.after], self)
        inputs = [self._value(name) for name in node.inputs]
        for position in entry.frozen(node):
            if not self.translation.weights.chosen.get(node.inputs[position]):
                inputs[position] = stop_gradient(inputs[position])
        result = passed_through(
            node, inputs, lambda given: operators.build(entry, given, attributes, call)
        )
        results = result if type(result) in (tuple, list) else [result]
        if any(node.outputs[len(results) :]):
            raise UnsupportedError(f"only {len(results)} of its outputs can be computed")
        for value in map(rounded, results):
            if isinstance(value, Op):
                _require_size(value, self.translation.weights.is_state)
        return [folded(value) if isinstance(value, Op) else value for value in results]


def _require_size(result: Op, is_state: Callable[[Op], bool]) -> None:
    """A result that no input or weight goes into has a size that the file only declares."""
    lengths = [n if isinstance(n := axis._set_length(), int) else None for axis in result.axes]
    limit = limits.MAX_TENSOR_BYTES
    is_large = (
        math.prod(n or 1 for n in lengths) * result.dtype.itemsize > limits.MAX_DECLARED_BYTES
    )
    if is_large and not any(op.is_placeholder or is_state(op) for op in Op.ordered_ops(result)):
        limit = limits.MAX_DECLARED_BYTES
    limits.require_size(lengths, result.dtype, "its result", limit)


@dataclass(frozen=True)
class Call:
    """What an entry gets as `node`: the node in the file, and a way to translate its subnets."""

    source: NetNode
    after: Sequence[Any]
    _scope: _Scope

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def version(self) -> int:
        return self.source.version

    @property
    def depth(self) -> int:
        """How many subnets the node lies within."""
        return self._scope.depth

    @property
    def output_count(self) -> int:
        return len(self.source.outputs)

    def wants(self, output: int) -> bool:
        return output < self.output_count and bool(self.source.outputs[output])

    def is_output_through(self, op_types: frozenset[str]) -> bool:
        """Whether a result leaves the node's graph, directly or through nodes of these types."""
        return not self._scope.leaving(op_types).isdisjoint(self.source.outputs)

    def may_write(self, tensor: Op) -> bool:
        """Whether it is state. An entry asks this before it writes a tensor."""
        if self._scope.translation.weights.is_state(tensor) and not tensor._is_state:
            raise NeedsState
        return tensor._is_state

    def run(self, subnet: Subnet, inputs: Sequence[Any] = ()) -> list[Any]:
        """The outputs of a subnet. Each run builds new ops.

        A branch or a loop's body gives the types that it declares. A function's body is no border.
        """
        if len(inputs) != len(subnet.inputs):
            raise ModelError(f"its subgraph takes {len(subnet.inputs)} inputs, not {len(inputs)}")
        given = dict(zip(subnet.inputs, inputs, strict=True))
        values = _Scope(self._scope.translation, subnet, given, self._scope).values(subnet.outputs)
        return list(map(rounded, values)) if self.source.subnets else values
