"""Looks for inputs that a model takes, starting from a typical call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ngraph_ir.cli.fitting import fitted
from ngraph_ir.cli.kinds import Kind
from ngraph_ir.cli.lengths import STEPS, Chooser, Lengths, shapes_of
from ngraph_ir.cli.models import Imported, Saved
from ngraph_ir.cli.roles import Role
from ngraph_ir.cli.tables import cause_of, type_text
from ngraph_ir.cli.values import Maker
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.op_graph.dtypes import Array, is_float
from ngraph_ir.op_graph.errors import CheckError, OutOfRangeError

# Only a run meets these, so the lengths fit the graph, and a value may be at fault.
OF_A_RUN = (OutOfRangeError, CheckError)
_INPUTS_SHOWN = 4
_LARGEST_SETTING = 64


class Call(NamedTuple):
    """`made_up` describes the values of the arrays that were not given."""

    arrays: dict[str, Array]
    made_up: dict[str, str]
    lengths: Lengths

    @property
    def varied(self) -> list[str]:
        """The inputs with a length that was made up, apart from a batch."""
        fixed = (None, Kind.BATCH)
        return [name for name, own in self.lengths.items() if any(x.kind not in fixed for x in own)]

    @property
    def settings(self) -> list[str]:
        """The inputs that were made up, and might be a shape or a choice."""
        few = (name for name in self.made_up if self.arrays[name].size <= _LARGEST_SETTING)
        return [n for n in few if self.arrays[n].ndim < 2 and not is_float(self.arrays[n].dtype)]

    def __str__(self) -> str:
        texts = [f"{name!r} as {type_text(array)}" for name, array in self.arrays.items()]
        return ", ".join([*texts[:_INPUTS_SHOWN], "..."][: len(texts)])


class NoCall(ValueError):
    """`error` is that of the `first` call that was tried."""

    def __init__(self, first: Call, error: ValueError) -> None:
        self.first, self.error = first, error
        super().__init__(
            f"no inputs were found that the model takes; with {first}: {cause_of(error)}\n"
            "  hint: give lengths with --lengths or --shape, or values with --input or --constant"
        )


class Search:
    """`given` has the inputs that need not be made up, and `asked` has lengths by name."""

    def __init__(
        self,
        model: Imported | Saved,
        given: Mapping[str, Array] | None = None,
        asked: Mapping[str, int] | None = None,
        batch: int | None = None,
        will_run: bool = True,
    ) -> None:
        self._model, self._given, self._will_run = model, given or {}, will_run
        self._ports = model.ports({name: array.shape for name, array in self._given.items()})
        self._chooser = Chooser(self._ports, asked, batch, model.format == "TensorFlow")
        self._may_fit = True

    def typical(self) -> Call:
        return self._call(self._chooser.lengths(0), None)

    def find(self, attempt: Callable[[dict[str, Array]], object]) -> Call:
        """The first call for which `attempt` raises no error. Lengths that do not fit are refused
        before anything is compiled, and one program serves all that do."""
        errors: list[ValueError] = []
        first, tried = None, []
        for call in self._calls(errors):
            if (key := (shapes_of(call.lengths), call.made_up)) in tried:
                continue
            first = first or call
            tried.append(key)
            try:
                attempt(call.arrays)
            except ValueError as error:
                if type(error) is UnsupportedError:
                    raise
                errors.append(error)
            else:
                return call
        assert first is not None
        raise NoCall(first, errors[0]) if first.varied or first.settings else errors[0]

    def _calls(self, errors: list[ValueError]) -> Iterator[Call]:
        """`errors` has those of the calls so far."""
        ran, seen = [], []
        for step in range(STEPS):
            if (lengths := self._chooser.lengths(step)) in seen:
                continue
            seen.append(lengths)
            yield self._call(lengths, None)
            if not isinstance(errors[-1], OF_A_RUN):
                yield self._call(lengths := self._fitted(lengths), None)
            if isinstance(errors[-1], OF_A_RUN):
                ran.append(lengths)
        for fill in 1, 0:
            for lengths in ran or seen[:1]:
                yield self._call(lengths, fill)

    def _fitted(self, lengths: Lengths) -> Lengths:
        """They stay as they are if the graph depends on them, or none fit."""
        if not self._may_fit or not any(x.kind for own in lengths.values() for x in own):
            return lengths
        call = self._call(lengths, None)
        # A flag or a sample rate may choose a branch, and then only that one has to fit.
        flags = {
            name: array
            for name, array in call.arrays.items()
            if name in self._ports and not any(x.kind for x in lengths[name])
            if name in self._given or self._ports[name].role in (Role.DATA, Role.SAMPLE_RATE)
            if array.ndim < 2 and array.size <= _LARGEST_SETTING
        }
        shapes = {
            name: [None if each.kind else each.length for each in own]
            for name, own in lengths.items()
            if name not in flags
        }
        try:
            return fitted(*self._model.free_graph(shapes, flags), lengths)
        except ValueError:
            self._may_fit = False
            return lengths

    def _call(self, lengths: Lengths, fill: int | None) -> Call:
        maker = Maker(self._ports, lengths, fill)
        absent = [name for name in self._ports if name not in self._given]
        made = {name: maker.made_up(name, self._will_run) for name in absent}
        arrays = {n: made[n].array if n in made else self._given[n] for n in self._ports}
        descriptions = {name: each.description for name, each in made.items()}
        return Call(arrays | {**self._given}, descriptions, lengths)
