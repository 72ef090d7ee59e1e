"""A function compiled for one signature, which says where other arguments depart from it."""

from __future__ import annotations

from typing import Any, cast

from ngraph_ir.functional.arguments import Arguments, Call, Parameters
from ngraph_ir.functional.programs import TracedProgram
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.trees import TreeError
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.feeding import Parameter
from ngraph_ir.transformers.program import Stats

_HINT = "the ng.jit function itself compiles again for each new signature"


class Compiled:
    """A function for one signature. It refuses any other, and so never traces again."""

    def __init__(
        self, program: TracedProgram, parameters: Parameters, call: Call, numbers: list[Any]
    ) -> None:
        # The program may have been traced for other numbers, which its tape still holds.
        self._program, self._numbers = program, numbers
        self._parameters = parameters
        self._structures = {
            name: trees.flatten(tree)[1] for name, tree in parameters.labelled(call).items()
        }

    @property
    def computation(self) -> Computation:
        """The traced graph on flat lists of leaves, which `ng.save` and `Saver` take."""
        return self._program.computation

    @property
    def transformer(self) -> Transformer:
        return self.computation.transformer

    @property
    def stats(self) -> Stats:
        return self.computation.stats

    def ir(self, stage: str | None = None) -> str:
        """The program as text at one stage of compilation, or by default at each in turn."""
        return self.computation.ir(stage)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._parameters.normalised(args, kwargs) if kwargs else (args, kwargs)
        arguments = Arguments(call, self._parameters)
        program, traced = self._program, self._program.call
        if changed := traced.settings.changed():
            raise GraphError.at_source(
                f"{changed[0]} has changed since the function was compiled", hint=_HINT
            )
        if arguments.structure != traced.structure:
            arguments = Arguments(self._reordered(call), self._parameters)
        if arguments.kinds != traced.kinds and (other := traced.other_leaf(arguments)):
            raise self._refusal(*other)
        if (lengths := program.result_lengths(arguments.lengths)) is None:
            if other := traced.other_leaf(arguments):
                raise self._refusal(*other)
            reason = traced.free.objection(arguments.lengths)
            raise TreeError.at_source(
                f"the function was compiled for other lengths: {reason}",
                hint=_HINT,
            )
        if (numbers := program.tape.replay(arguments.numbers)) is None:
            raise self._refusal(*traced.other_number(arguments.numbers))
        return program.run(arguments.buffers, numbers, lengths)

    def _reordered(self, call: Call) -> Call:
        """The call with its dicts in the compiled order, if that is the only difference."""
        given = self._parameters.labelled(call)
        if given.keys() != self._structures.keys():
            raise self._refusal("the list of arguments", list(given), list(self._structures))
        leaves = [
            leaf
            for name, structure in self._structures.items()
            for leaf in trees.flatten_like(structure, given[name], name, "the compiled function")
        ]
        traced = self._program.call
        for at, leaf in enumerate(leaves):
            if not trees.is_leaf(leaf):
                raise self._refusal(traced.paths[at], trees.outline(leaf), traced.described()[at])
        return cast(Call, traced.structure.unflatten(leaves))

    @staticmethod
    def _refusal(path: str, given: object, wanted: object) -> TreeError:
        return TreeError.at_source(
            f"{path} is {given}, but the function was compiled for {wanted}",
            hint=_HINT,
        )


def fixed_numbers(graph: object) -> dict[Op, Array]:
    """What a jit function has worked out from the Python numbers that it was compiled for.

    These are its computation's last parameters and their values, which an export makes constants.
    """
    if not isinstance(graph, Compiled):
        return {}
    pairs = graph._program.tape.parameters.items()
    return {op: Parameter(op, op.axes).accept(graph._numbers[at]) for (at, _), op in pairs}


def plain_numbers(graph: object) -> list[Op]:
    """Those of `fixed_numbers` that a caller could feed in place of the function's arguments."""
    return graph._program.tape.plain_parameters() if isinstance(graph, Compiled) else []
