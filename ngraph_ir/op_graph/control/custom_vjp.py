"""Values whose derivative the user has written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.control.backward import zero_gradient
from ngraph_ir.op_graph.control.body import Body, Region, outputs
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class CustomVjp(Region):
    """Of (the results, the results again, what else `backward` reads). It gives the results.

    `backward` never runs. A derivative copies it, with the errors for its first parameters, and
    takes its results for the gradients of the arguments at the positions `targets`.
    """

    backward: Body
    results: int
    targets: tuple[int, ...]

    saved_as = SavedForm("custom_vjp", backward=Body, results=int, targets=tuple[int, ...])

    def check(self, args: Sequence[Op]) -> None:
        self.backward.require_fits([x.axes for x in args], args, "use this in custom_vjp")
        others = set(range(2 * self.results, len(args)))
        is_whole = len(set(self.targets)) == len(self.targets) == len(self.backward.results)
        if not (is_whole and 0 < 2 * self.results <= len(args) and others >= set(self.targets)):
            raise GraphError.at_source("the gradients of a custom_vjp do not match its arguments")

    def output_type(self, args: Sequence[Op], position: int) -> TensorType:
        result = args[: self.results][position]
        return result.axes, result.dtype

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        # The rule gets the outputs, so that the next derivative of them is the user's too.
        results = outputs(op, range(self.results))
        errors = [dys[k] if k in dys else zero_gradient(y) for k, y in enumerate(results)]
        found = self.backward.applied([*errors, *results, *args[2 * self.results :]])
        gradients = dict(zip(self.targets, found, strict=True))
        return [gradients.get(position) for position in range(len(args))]
