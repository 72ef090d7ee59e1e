"""From ops, or a compiled program, to a diagram."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.hetr.program import PartitionedProgram
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.profiling import Profile
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.stages.program import StagedProgram
from ngraph_ir.viewing.diagram import Diagram
from ngraph_ir.viewing.launches import Launches
from ngraph_ir.viewing.node_groups import group_by_kernels
from ngraph_ir.viewing.partitions import add_partitions
from ngraph_ir.viewing.tidying import tidy
from ngraph_ir.viewing.type_names import FreeLength, TypeNames, name_of_dimension, unset_lengths
from ngraph_ir.viewing.walking import Site, Walker


def of_ops(signature: Signature) -> Diagram:
    ops = Op.ordered_ops(signature.results)
    free = unset_lengths(
        (axis, FreeLength(name_of_dimension(op, position)))
        for op in ops
        if op.is_placeholder
        for position, axis in enumerate(op.axes)
    )
    walker = Walker(TypeNames(free))
    site = Site(walker.diagram.root)
    walker.graph(ops, site)
    for name, op in _named_results(signature):
        value = walker.result(op, site)
        if isinstance(signature.tree, dict) and op._primitive.has_value:
            walker.output(name, value, value.node.devices)
    tidy(walker.diagram.root)
    return walker.diagram


def of_computation(computation: Computation, profile: Profile | None) -> Diagram:
    graph, types = _graph_and_types(computation)
    call, is_staged = computation._versions.latest, computation._is_staged
    program = None if call is None else call.program
    launches = Launches(_plans(program), profile, types, is_staged)
    walker = Walker(types, launches)
    diagram, site = walker.diagram, Site(walker.diagram.root)
    names = _result_names(computation, graph)
    if isinstance(program, PartitionedProgram):
        add_partitions(walker, program, graph, names)
    else:
        as_written = is_staged or _is_imported(graph)
        plan = None if program is None or as_written else program.plan
        for name, value in zip(names, walker.program(graph, plan, site), strict=True):
            walker.output(name, value)
        if as_written:
            group_by_kernels(diagram, walker.bodies, launches.all)
    tidy(diagram.root)
    return diagram


def _is_imported(graph: Graph) -> bool:
    """Whether it is a model's own graph. A training step has much that no file has."""
    lines = {op._line for op in graph.ops()}
    return any(line.node_type for line in lines) and not any(x.derivative_of for x in lines)


def _plans(program: Program | None) -> list[Plan]:
    if isinstance(program, StagedProgram):
        return [plan for part in program._programs() for plan in _plans(part)]
    if isinstance(program, PartitionedProgram):
        return [plan for part in program.programs.values() for plan in _plans(part)]
    plan = None if program is None else program.plan
    return [] if plan is None else [plan]


def _graph_and_types(computation: Computation) -> tuple[Graph, TypeNames]:
    """The graph before any rewrite. Its lengths are bound, unless a call or the data must tell."""
    call, pure = computation._versions.latest, computation._pure
    parameters = computation._signature.parameters

    def free(parameter: int, position: int) -> FreeLength:
        shape = () if call is None else call.shapes[parameter]
        name = name_of_dimension(parameters[parameter], position)
        return FreeLength(name, shape[position] if shape else None)

    if call is None or computation._is_staged:
        return pure.graph, TypeNames(
            unset_lengths(
                (axis, free(parameter, position))
                for parameter, axes in enumerate(pure.parameter_axes)
                for position, axis in enumerate(axes)
            )
        )
    graph, assumptions, deciders, _ = call.version.bound()
    lengths = call.version.domain.lengths(call.shapes)
    found = zip(assumptions.symbols, deciders, lengths, strict=True)
    return graph, TypeNames({atom: free(*place)._replace(value=n) for atom, place, n in found})


def _result_names(computation: Computation, graph: Graph) -> list[str]:
    """A pure graph also gives what its assertions and its print ops need."""
    named = _named_results(computation._signature)
    names = [name for name, op in named if op._primitive.has_value]
    printed = 2 * len(computation._pure.prefixes)
    return names + ["assertion"] * (len(graph.results) - len(names) - printed) + ["print"] * printed


def _named_results(signature: Signature) -> Iterator[tuple[str, Op]]:
    """By their keys, or else by their own names or their places."""

    def within(tree: Any, path: str, has_key: bool) -> Iterator[tuple[str, Op]]:
        if isinstance(tree, dict):
            for key, each in tree.items():
                text = str((key._asked_name or "result") if isinstance(key, Op) else key)
                yield from within(each, f"{path}.{text}" if has_key else text, True)
        elif isinstance(tree, list | tuple):
            for place, each in enumerate(tree):
                yield from within(each, f"{path}[{place}]", has_key)
        elif tree is not None:
            yield path if has_key else tree._asked_name or path, tree

    if signature.result_names:
        for name, each in zip(signature.result_names, signature.tree, strict=True):
            yield from within(each, name, True)
    else:
        yield from within(signature.tree, "result", False)
