"""Whether a model can run, as far as can be told without compiling it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ngraph_ir.cli.fitting import fitted
from ngraph_ir.cli.lengths import Chooser, shapes_of
from ngraph_ir.cli.models import Imported, Saved
from ngraph_ir.cli.searching import Call, NoCall, Search
from ngraph_ir.cli.tables import cause_of
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.rehearsal import Fault, Rehearsal
from ngraph_ir.importers.summary import Summary, is_unusable
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError

_COUNTS = "the data decides some lengths, and only a run checks those"


@dataclass
class Verdict:
    """`runs` is None if it could not be told. With an `error`, the file contradicts itself."""

    runs: bool | None
    # Node names, by the op or by the op and the cause.
    unsupported: Mapping[str, Sequence[str]] = field(default_factory=dict)
    misfits: Sequence[Fault] = ()
    notes: Sequence[str] = ()
    shapes: Mapping[str, tuple[int, ...]] | None = None
    error: ValueError | None = None


def check(model: Imported | Saved, summary: Summary) -> Verdict:
    return _of_saved(model) if isinstance(model, Saved) else _Check(model, summary).verdict()


def _of_saved(model: Saved) -> Verdict:
    """All its ops are supported, or it would not have loaded."""
    first = Chooser(model.ports({})).lengths(0)
    try:
        return Verdict(True, shapes=shapes_of(fitted(*model.free_graph({}, {}), first)))
    except GraphError as error:
        return Verdict(None, notes=[f"no lengths were found at which it runs: {cause_of(error)}"])


class _Check:
    def __init__(self, model: Imported, summary: Summary) -> None:
        self._opened: OpenedModel = model._model
        self._summary, self._rehearsal = summary, Rehearsal(self._opened)
        self._shapeless = [name for name, info in summary.inputs.items() if info.shape is None]
        self._search = Search(model, will_run=False)
        self._misfits: list[Fault | None] = []

    def verdict(self) -> Verdict:
        unsupported, missing = self._opened.unsupported() | self._unusable_inputs(), self._missing()
        if unsupported or missing or self._shapeless:
            return self._surveyed(unsupported, missing)
        try:
            call = self._search.find(self._attempt)
        except NoCall as failure:
            return self._failed(failure.first, failure.error)
        except ValueError as error:
            return self._failed(self._search.typical(), error)
        inner, has_counts = self._rehearsal.inner_misfit, self._rehearsal.has_counts
        self._try_other_branches(call)
        if faults := self._rehearsal.unsupported():
            notes = ["a call that does not take the branch of those nodes may run"]
            return Verdict(False, _grouped([*faults, *self._survey(call)]), notes=notes)
        if inner:
            note = f"a call fails if it gets to node {inner.node!r} ({inner.op}): {inner.cause}"
            return Verdict(None, notes=[note])
        notes = [_COUNTS] * has_counts
        if unbuilt := self._rehearsal.unbuilt():
            notes.append(
                f"branches that a typical call does not take hold {len(unbuilt)} of the nodes, "
                f"such as {unbuilt[0].name!r}: only their ops and attributes' names were checked"
            )
        return Verdict(True, notes=notes, shapes=shapes_of(call.lengths))

    def _attempt(self, arrays: Mapping[str, Array]) -> None:
        try:
            self._rehearsal.call(arrays)
        finally:
            self._misfits.append(self._rehearsal.misfit)

    def _try_other_branches(self, call: Call) -> None:
        flags = {name: ~x for name, x in call.arrays.items() if x.dtype == bool and x.size == 1}
        if flags and self._rehearsal.unbuilt():
            with suppress(ValueError):
                self._rehearsal.call(call.arrays | flags)

    def _failed(self, call: Call, error: ValueError) -> Verdict:
        """`error` is that of the typical `call`. No other was found to pass either."""
        surveyed, first = self._survey(call), next(iter(self._misfits), None)
        if unsupported := _grouped([*self._rehearsal.unsupported(), *surveyed]):
            return Verdict(False, unsupported)
        if self._may_be_of_guesses(call, first):
            hint = "give lengths with --shape, or values with --constant"
            return Verdict(None, notes=[cause_of(NoCall(call, error)), hint])
        if first and isinstance(error, UnsupportedError):
            return Verdict(False, _grouped([first._replace(is_unsupported=True)]))
        others = [] if call.varied or call.settings else surveyed
        misfits = [first, *(x for x in others if x.node != first.node)] if first else others
        return Verdict(False, misfits=misfits, error=error)

    def _may_be_of_guesses(self, call: Call, fault: Fault | None) -> bool:
        """Whether lengths or values that were made up may have caused it."""
        if type(self._summary.fault) is ModelError or (fault and self._rehearsal.is_always(fault)):
            return False
        read = self._rehearsal.inputs_of(fault) if fault else call.arrays.keys()
        return not read.isdisjoint([*call.varied, *call.settings])

    def _surveyed(self, unsupported: Mapping[str, Sequence[str]], missing: list[Fault]) -> Verdict:
        """No call can be built whole."""
        unsupported = {**unsupported, **_grouped(self._survey(self._search.typical()))}
        if unsupported or missing:
            error = self._summary.fault if missing else None
            return Verdict(False, unsupported, missing, error=error)
        note = f"the file gives no shape for the input {self._shapeless[0]!r}; give it with --shape"
        return Verdict(None, notes=[note])

    def _survey(self, call: Call) -> list[Fault]:
        unusable = [name for names in self._unusable_inputs().values() for name in names]
        return self._rehearsal.survey(call.arrays, [*self._shapeless, *unusable])

    def _unusable_inputs(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for label, info in self._summary.inputs.items():
            if is_unusable(self._opened._net.declared(self._opened._resolve(label))):
                found.setdefault(f"an input of type {info.dtype}", []).append(label)
        return found

    def _missing(self) -> list[Fault]:
        model, label = self._opened, self._opened._net.label
        absent = model._leaves(model._placeholders) - {*model._placeholders, *model._net.weights}
        return [
            Fault(node.name, node.op_type, f"the tensor {label(name)!r} is missing", False)
            for node in model._nodes
            for name in dict.fromkeys(node.needs)
            if name in absent
        ]


def _grouped(faults: Sequence[Fault]) -> dict[str, list[str]]:
    """Of those that are unsupported."""
    found: dict[str, list[str]] = {}
    for fault in dict.fromkeys(each for each in faults if each.is_unsupported):
        found.setdefault(f"{fault.op}: {fault.cause}", []).append(fault.node)
    return found
