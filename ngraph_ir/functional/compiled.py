"""A function compiled for one signature, which says where other arguments depart from it."""

from __future__ import annotations

from typing import Any, cast

from ngraph_ir.functional.arguments import Arguments, Call, Parameters, describe
from ngraph_ir.functional.programs import TracedProgram
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.trees import TreeError
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.program import Stats


class Compiled:
    """A function for one signature. It refuses any other, and so never compiles again."""

    def __init__(
        self, program: TracedProgram, parameters: Parameters, call: Call, arguments: Arguments
    ) -> None:
        self._program = program
        self._parameters = parameters
        self._structures = {
            name: trees.flatten(tree)[1] for name, tree in parameters.labelled(call).items()
        }
        self._structure, self._kinds = arguments.structure, arguments.kinds
        self._paths = parameters.paths(call)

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
        if arguments.structure != self._structure:
            arguments = Arguments(self._reordered(call), self._parameters)
        if arguments.kinds != self._kinds:
            for path, wanted, given in zip(self._paths, self._kinds, arguments.kinds, strict=True):
                if given != wanted:
                    raise self._refusal(path, describe(given), describe(wanted))
        numbers = self._program.tape.replay(arguments.numbers)
        if numbers is None:
            raise self._number_refusal(arguments.numbers)
        return self._program.run(arguments.buffers, numbers)

    def _number_refusal(self, given: list[Any]) -> TreeError:
        tape = self._program.tape
        pairs = zip(self._paths, self._kinds, strict=True)
        paths = [path for path, kind in pairs if isinstance(kind, type)]
        traced = tape.values[: len(given)]
        i = next(i for i in range(len(given)) if not tape.replay(given[: i + 1] + traced[i + 1 :]))
        return self._refusal(paths[i], given[i], f"{traced[i]}, which its Python code has read")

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
        for path, kind, leaf in zip(self._paths, self._kinds, leaves, strict=True):
            if not trees.is_leaf(leaf):
                raise self._refusal(path, trees.outline(leaf), describe(kind))
        return cast(Call, self._structure.unflatten(leaves))

    @staticmethod
    def _refusal(path: str, given: object, wanted: object) -> TreeError:
        return TreeError.at_source(
            f"{path} is {given}, but the function was compiled for {wanted}",
            hint="the ng.jit function itself compiles again for each new signature",
        )
