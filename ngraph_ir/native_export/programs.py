"""Compiles a model for one set of lengths, as the cpu transformer would."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ngraph_ir.collector import collector_paused
from ngraph_ir.native_export.formulas import Splicer, evaluated
from ngraph_ir.native_export.guards import Condition, Symbols
from ngraph_ir.native_export.models import Exportable, UnexportableError
from ngraph_ir.native_export.state import State
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.symbolic import product
from ngraph_ir.runtime.executable import Executable
from ngraph_ir.runtime.formulas import Formula
from ngraph_ir.transformers.cpu.building import plan_for
from ngraph_ir.transformers.cpu.steps import Encoded, encode
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.passes.binding import Fed, bind_lengths
from ngraph_ir.transformers.passes.fed_state import with_fed_state
from ngraph_ir.transformers.passes.purify import Purified, purify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.passes.without_python import without_python
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.stages.cutting import needs_stages
from ngraph_ir.transformers.stages.uncounting import without_costly_counts


class TensorForm(NamedTuple):
    """`shape` has each length as text."""

    dtype: DType
    shape: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """All its formulas, that of its executable too, take the model's lengths.

    It serves those for which no output of `guards` is negative; `conditions` has each in words.
    `settling` turns any lengths into ones that are equal where the guards need that. `sizes` gives
    the bytes and then the lengths of each of `tensors`, which are the inputs and the outputs.
    """

    example: tuple[int, ...]
    encoded: Encoded
    guards: Formula
    conditions: tuple[Condition, ...]
    settling: Formula
    tensors: tuple[TensorForm, ...]
    sizes: Formula
    # The arguments that are the same in every call, by their positions.
    numbers: dict[int, Array]
    state: tuple[Op, ...]
    written: frozenset[Op]

    @property
    def executable(self) -> Executable:
        return self.encoded.executable

    def serves(self, points: Array) -> Array:
        room, fits = evaluated(self.guards, points)
        return np.asarray(fits & (room >= 0).all(0))

    @property
    def pinned(self) -> dict[int, int]:
        """The lengths of which it serves just one value, by their positions."""
        values = dict(enumerate(self.settling.constants, self.settling.inputs))
        return {at: values[n] for at, n in enumerate(self.settling.outputs) if n in values}


@collector_paused()
def compile_program(
    model: Exportable, lengths: Sequence[int], state: State, target: Target
) -> Program:
    shapes = model.shapes(lengths)
    traced = model.traced(shapes)
    pure = _purified(traced.signature, state)
    rows = itertools.zip_longest(model.inputs, pure.parameter_axes, shapes)
    feeds = [Fed(f"the input {name!r}", axes, shape) for name, axes, shape in rows]
    bound = bind_lengths(pure.graph, feeds, are_free=True)
    state.take(pure.tensors, bound.graph.state)
    plan = plan_for(verified(bound.graph, "binding"), target, [without_python(_refusal)])
    encoded = encode(plan, target)

    # Compiling is over, so all the guards are in.
    splicer, starts = Splicer(len(lengths)), [0, *itertools.accumulate(map(len, shapes))]
    deciders = [starts[parameter] + dimension for parameter, dimension in bound.deciders]
    own = Symbols(bound.assumptions, deciders, model, splicer)
    outer = Symbols(traced.assumptions, traced.dimensions, model, splicer)
    # An error names the first that fails, so the plainest go first.
    guards = dict(sorted((outer.guards() | own.guards()).items(), key=lambda x: len(x[0].side)))
    assert not any(verdict.axes for verdict in bound.graph.results[len(model.outputs) :])
    inputs = zip(traced.signature.parameters[: len(model.inputs)], bound.shapes, strict=False)
    tensors = [(x.dtype, shape) for x, shape in inputs]
    tensors += [(x.dtype, x.axes._lengths) for x in bound.graph.results[: len(model.outputs)]]
    sizes = [n for dtype, shape in tensors for n in (product(shape) * dtype.itemsize, *shape)]
    table = splicer.formula(own.applied(encoded.executable.formula))
    return Program(
        tuple(lengths),
        encoded._replace(executable=encoded.executable._replace(formula=table)),
        splicer.formula(guards.values()),
        tuple(guards),
        splicer.formula(own.settled(outer.settled(splicer.inputs))),
        tuple([TensorForm(dtype, tuple(map(str, shape))) for dtype, shape in tensors]),
        splicer.formula(own.applied(bound.assumptions.formula(sizes))),
        dict(enumerate(model.numbers, len(model.inputs))),
        pure.tensors,
        frozenset(pure.tensors[position] for position in pure.graph.updates),
    )


def _refusal(op: Op, call: HostCall) -> Exception:
    return UnexportableError(
        f"{call.label} at {op._line.place} {call.lack}, and an exported model runs no Python",
        "export the parts before and after it",
    )


def _purified(signature: Signature, state: State) -> Purified:
    if sparse := [op for op in signature.parameters if is_sparse(op)]:
        raise UnexportableError(f"the input {sparse[0]._describe()} is sparse")
    pure = purify(signature.results, signature.parameters, lambda: state.random_key)
    if pure.prefixes:
        raise UnexportableError("the graph prints", "make what it prints a result")
    pure = with_fed_state(pure, signature.parameters)
    if needs_stages(pure.graph):
        pure = replace(pure, graph=without_costly_counts(pure.graph, True))
    if needs_stages(pure.graph):
        counted = next((op for op in pure.graph.ops() if op._counts), None)
        where = "" if counted is None else f", as at {counted._line.place}"
        raise UnexportableError(
            f"the data decides lengths in the graph{where}",
            "export the part before that, or use a mask in place of the count",
        )
    return pure
