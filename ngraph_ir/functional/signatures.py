"""The call that a function was traced for, and where another call departs from it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ngraph_ir.functional.arguments import Arguments, described
from ngraph_ir.functional.free_lengths import FreeLengths
from ngraph_ir.functional.tape import Tape
from ngraph_ir.functional.value_types import ValueType, components
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.watching import Watch


class Departure(NamedTuple):
    path: str
    given: object
    wanted: object


class TracedCall:
    """It keeps none of the call's data."""

    def __init__(self, arguments: Arguments, paths: list[str]) -> None:
        self.structure, self.kinds, self.paths = arguments.structure, arguments.kinds, paths
        self.tape, self.free = Tape(arguments.numbers), FreeLengths()
        self._lengths, self._is_inference = arguments.lengths, inference.get()
        # The attributes of layers and optimisers that the trace has read, and if some are numbers.
        self.settings, self.has_varying_settings = Watch(()), False

    def described(self) -> list[str]:
        return described(self.kinds, self._lengths)

    def other_leaf(self, arguments: Arguments) -> Departure | None:
        """The first leaf of another kind, or with another length that is not free."""
        given, wanted = described(arguments.kinds, arguments.lengths), self.described()
        end = 0
        for at, (new, old) in enumerate(zip(arguments.kinds, self.kinds, strict=True)):
            if isinstance(new, ValueType) and isinstance(old, ValueType):
                end += len(components(old.unset_axes))
                is_like = new.is_like(old) and not self.free.is_changed(arguments.lengths[:end])
            else:
                is_like = new == old
            if not is_like:
                return Departure(self.paths[at], given[at], wanted[at])
        return None

    def other_number(self, given: list[Any]) -> Departure:
        """The first number that the tape does not accept."""
        tape = self.tape
        pairs = zip(self.paths, self.kinds, strict=True)
        paths = [path for path, kind in pairs if isinstance(kind, type)]
        traced = tape.values[: len(given)]
        i = next(i for i in range(len(given)) if not tape.replay(given[: i + 1] + traced[i + 1 :]))
        return Departure(paths[i], given[i], f"{traced[i]}, which its Python code has read")

    def objection(self, arguments: Arguments) -> str:
        """Why its trace does not serve a call."""
        if inference.get() != self._is_inference:
            return f"Layer.inference_mode is {inference.get()}"
        if changed := self.settings.changed():
            return f"{changed[0]} has changed"
        if arguments.structure != self.structure:
            return "the arguments are trees of another structure"
        found = self.other_leaf(arguments)
        if found is None and arguments.kinds != self.kinds:
            return "the name of an axis was made up in one call, and given in the other"
        if found is None and self.tape.replay(self.tape.values[: len(arguments.numbers)]) is None:
            return "a number among the settings has changed, and Python code has read it"
        if found is None and self.tape.replay(arguments.numbers) is None:
            found = self.other_number(arguments.numbers)
        if found is None:
            return self.free.objection(arguments.lengths)
        return f"{found.path} is {found.given}, not {found.wanted}"
