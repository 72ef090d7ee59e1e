"""Builds the ops of a call without compiling them, to learn which nodes of a model cannot run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.importers.calling import CallGraph, Calls
from ngraph_ir.importers.errors import ModelError, NeedsValues, UnsupportedError
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.inputs import Placeholders, making_inputs
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.nodes import NetNode, nested_nodes
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.positional import constant
from ngraph_ir.importers.positional.naming import axes_for
from ngraph_ir.importers.translation import MISFITS, Translation, needed_nodes
from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.walk import post_order

# What stands for a tensor of which nothing is known. Most ops take an image.
ANY_SHAPE = (1, 4, 8, 8)


class Fault(NamedTuple):
    """Why a node cannot be built. If it is not unsupported, it does not fit its inputs."""

    node: str
    op: str
    cause: str
    is_unsupported: bool


class Rehearsal:
    """Arrays go by the labels of the model's inputs."""

    def __init__(self, model: OpenedModel) -> None:
        self._model = model
        self._calls = Calls(model._net, model._weights, model._placeholders, model._calls._outputs)
        self._built: set[NetNode] = set()
        self._refused: dict[NetNode, Fault] = {}
        # Whether the data decides lengths, which then only a run can check.
        self.has_counts = False
        # The node at which the latest call failed.
        self.misfit: Fault | None = None
        # A bad index in a loop or a branch, which only fails a call that gets there.
        self.inner_misfit: Fault | None = None

    def call(self, arrays: Mapping[str, Array]) -> None:
        """Raises what a call would, short of the faults that the values of its inputs cause."""
        self.misfit = self.inner_misfit = None
        ops = Op.ordered_ops(_ops_in(self._graph(arrays, partial(_Watched, self)).results))
        self.has_counts = any(op._counts for op in ops)
        if found := _bad_index(ops):
            self.misfit, error = found
            raise error

    def is_always(self, fault: Fault) -> bool:
        """Whether it is an index that is out of range at any lengths."""
        with suppress(ModelError):
            found = _bad_index(Op.ordered_ops(_ops_in(self._model.outputs.values())))
            return found is not None and found[0] == fault
        return False

    def unsupported(self) -> list[Fault]:
        """Also those in a branch that the calls so far have got round."""
        return [fault for node, fault in self._refused.items() if node not in self._built]

    def unbuilt(self) -> list[NetNode]:
        """After a call that has passed, the nodes of the branches that it has not taken."""
        return [node for node in nested_nodes(self._model._nodes) if node not in self._built]

    def survey(self, arrays: Mapping[str, Array], guessed: Collection[str] = ()) -> list[Fault]:
        """The faults of a model that fails, by going on past each. Of the inputs that are
        `guessed`, not even the rank is known."""
        model, faults = self._model, dict[NetNode, Fault]()
        unknown = {model._resolve(label) for label in guessed}
        with suppress(ModelError):
            self._graph(arrays, partial(_Persistent, faults, unknown))
        return list(faults.values())

    def inputs_of(self, fault: Fault) -> set[str]:
        """The labels of the inputs that go into the node, or into the one around it."""
        model = self._model
        outer = [n for n in model._nodes if any(x.name == fault.node for x in nested_nodes([n]))]
        names = [name for node in outer for name in node.needs]
        earlier = needed_nodes(names, model._made_by, model._placeholders)
        used = {*names, *(name for node in earlier for name in node.needs)}
        return {model._net.label(name) for name in model._placeholders if name in used}

    def _graph(self, arrays: Mapping[str, Array], kind: Callable[..., Translation]) -> CallGraph:
        named = {self._model._resolve(label): array for label, array in arrays.items()}
        return self._calls.graph(named, {name: x.shape for name, x in named.items()}, {}, kind)


def free_graph(
    model: OpenedModel,
    shapes: Mapping[str, Sequence[int | None]],
    constants: Mapping[str, Array],
) -> tuple[list[Op], dict[str, Op]]:
    """The outputs and the inputs, on unset lengths where `shapes` has None."""
    net, resolve = model._net, model._resolve
    dtypes = {label: model._feed(label)[1] for label in shapes}
    given = {resolve(label): Input(dtypes[label], shape) for label, shape in shapes.items()}

    def built(trusted: Sequence[str]) -> tuple[list[Op], dict[str, Op]]:
        placeholders = Placeholders(net, given, {}, trusted)
        inputs = {label: placeholders[resolve(label)] for label in shapes}
        with making_inputs():
            fed = inputs | {label: constant(value) for label, value in constants.items()}
        translation = Translation(net, model._weights, {resolve(n): fed[n] for n in fed}, {})
        return _ops_in(translation.values(list(model._outputs.values()))), inputs

    try:
        return built([])
    except ModelError:
        if not (names := Placeholders(net, given, {}).repeated_names()):
            raise
    return built(names)


def _ops_in(results: Iterable[Any]) -> list[Op]:
    flat = (x for each in results for x in (each if isinstance(each, tuple) else [each]))
    return [x for x in flat if isinstance(x, Op)]


def _bad_index(ops: Sequence[Op]) -> tuple[Fault, GraphError] | None:
    """Among the indices and assertions that need no input's values."""
    for op in ops:
        if isinstance(check := op._primitive, CheckedIndex) and not op._counts:
            try:
                if not check.axis._is_set:
                    continue
                if (indices := known_or_none(op.args[0])) is not None:
                    check.check(op, indices)
                elif check.axis.length == 0 and op.axes._are_set and op.axes.size:
                    check.check(op, np.zeros(1, INT64))
            except GraphError as error:
                return Fault(op._line.scope, op._line.node_type, _cause(error), False), error
    return None


def _cause(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _fault(node: NetNode, error: Exception) -> Fault:
    return Fault(node.name, node.op_type, _cause(error), type(error) is UnsupportedError)


class _Watched(Translation):
    """An error counts against the innermost of the file's own nodes that it comes from."""

    def __init__(self, rehearsal: Rehearsal, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._rehearsal, self._nodes = rehearsal, set(nested_nodes(self.net.nodes))
        self._outermost = set(self.net.nodes)
        self._latest: Exception | None = None

    def results(self, node: NetNode, build: Callable[[NetNode], Sequence[Any]]) -> Sequence[Any]:
        rehearsal = self._rehearsal
        try:
            results = build(node)
        except MISFITS as error:
            if node in self._nodes and self._latest not in (error, error.__cause__ or error):
                self._latest, rehearsal.misfit = error, _fault(node, error)
                if rehearsal.misfit.is_unsupported:
                    rehearsal._refused[node] = rehearsal.misfit
            raise
        rehearsal._built.add(node)
        if node not in self._outermost and not rehearsal.inner_misfit:
            # Once its body is closed, a stored index is just another of the body's parameters.
            own = post_order(_ops_in(results), lambda x: x.args * (x._line.scope == node.name))
            if found := _bad_index([op for op in own if op._line.scope == node.name]):
                rehearsal.inner_misfit = found[0]
        return results


class _Persistent(Translation):
    """A node that fails is taken to give tensors like its first input. That is a guess, so the
    nodes after it are blamed only for their attributes, or for what an equal node was blamed for.
    """

    def __init__(self, faults: dict[NetNode, Fault], unknown: set[str], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._faults, self._unknown = faults, set(unknown)
        self._nodes = set(nested_nodes(self.net.nodes))
        # The nodes that are being built, from the outermost in, and whether each reads a guess.
        self._open: list[bool] = []
        self._guesses = 0
        self._made: dict[str, Any] = {}
        self._sure_causes: set[tuple[str, str]] = set()
        faults.clear()

    def require_supported(self, nodes: Sequence[NetNode]) -> None:
        """Those that have no entry are stepped over too."""

    def results(self, node: NetNode, build: Callable[[NetNode], Sequence[Any]]) -> Sequence[Any]:
        if node not in self._nodes:
            self.net.operators.require_supported([node])
            return build(node)
        is_unsure = any(self._open) or not self._unknown.isdisjoint(node.needs)
        before, results = self._guesses, None
        if not self.net.operators._faults(node):
            self._open.append(is_unsure)
            try:
                results = build(node)
            except MISFITS as error:
                self._blame(node, error, is_unsure or self._guesses > before)
            finally:
                self._open.pop()
        if results is None:
            self._guesses += 1
            results = [self._stand_in(node) for _ in node.outputs]
        if is_unsure or self._guesses > before:
            self._unknown.update(node.outputs)
        self._made.update(zip(node.outputs, results, strict=False))
        return results

    def _blame(self, node: NetNode, error: Exception, is_unsure: bool) -> None:
        """Raises it again if a node around this one, or the whole call, may try another way."""
        fault = _fault(node, error)
        is_inner = len(self._open) > 1
        can_be_read = isinstance(error, NeedsValues) and bool(error.inputs)
        if not is_unsure and (can_be_read or (is_inner and not fault.is_unsupported)):
            raise error
        if not is_unsure:
            self._sure_causes.add((fault.op, fault.cause))
        is_sure = (fault.op, fault.cause) in self._sure_causes
        if not is_unsure or (fault.is_unsupported and (is_sure or _names_attribute(fault, node))):
            self._faults.setdefault(node, fault)

    def _stand_in(self, node: NetNode) -> Op:
        first = self._made.get(node.inputs[0]) if node.inputs else None
        first = first if isinstance(first, Op) else self._scope._given.get((*node.inputs, "")[0])
        if isinstance(first, Op) and first._primitive.has_value and not first._counts:
            return Op(Storage("placeholder", first.axes, first.dtype))
        return Op(Storage("placeholder", axes_for(ANY_SHAPE), FLOAT32))


def _names_attribute(fault: Fault, node: NetNode) -> bool:
    return any(
        f"{name}=" in fault.cause or (isinstance(value, str) and repr(value) in fault.cause)
        for name, value in node.attributes.items()
    )
