"""Plain calls of a model: one translation on free lengths, with the weights as constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import make_lock
from ngraph_ir.importers import limits
from ngraph_ir.importers.computed import noting_sources
from ngraph_ir.importers.errors import ModelError, NeedsState, NeedsValues
from ngraph_ir.importers.guesses import Answers, Guess, Question, checked, guessing
from ngraph_ir.importers.input_shapes import Declared, InputShapes
from ngraph_ir.importers.inputs import Placeholders, making_inputs
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.patterns import CallPattern
from ngraph_ir.importers.positional import constant
from ngraph_ir.importers.translation import Translation
from ngraph_ir.importers.weights import FrozenWeights, Weights
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import CheckError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.versions import MAX_PROGRAMS

# How many guesses are turned round in search of a graph that can be built.
_MAX_OTHER_GUESSES = 16


class Translated:
    """A computation, and the calls that it serves."""

    def __init__(
        self,
        computation: Computation,
        pattern: CallPattern,
        assumptions: Assumptions,
        weights: Weights | FrozenWeights,
    ) -> None:
        self.computation, self.pattern, self.names = computation, pattern, pattern.names
        self.assumptions, self._weights = assumptions, weights
        # Whether it has been offered to the disk cache.
        self.is_recorded = False
        # What makes a call's results of those outputs that are no tensors.
        self.presenters: Mapping[str, Callable[[Any], Any]] = {}
        # What earlier runs of its calls have found about ranks, and all that it takes them to be.
        self.answers: Answers = {}
        self.guessed: Answers = {}

    @property
    def is_current(self) -> bool:
        return isinstance(self._weights, Weights) or self._weights.is_current

    def corrected(self, error: CheckError) -> Answers | None:
        """The answers to try next, if the error of a run says that a guess was wrong."""
        for question, answer in self.guessed.items():
            if question not in self.answers and question.problem in str(error):
                return {**self.answers, question: not answer}
        return None

    def objection(self, arrays: Mapping[str, Array], answers: Answers) -> str | None:
        """Why it does not serve a call, or None if it does."""
        if answers != self.answers:
            return "the data gives a tensor another rank"
        if objection := self.pattern.objection(arrays):
            return objection
        return None if self.is_current else "weights that were constants have been written"


class CallGraph(NamedTuple):
    """The inputs that were `read` went into it as constants, and the others are `fed`."""

    results: list[Any]
    fed: dict[str, Op]
    read: dict[str, Array]
    shapes: InputShapes
    guesses: Mapping[Question, Guess]
    translation: Translation


class Calls:
    """One translation is enough, unless the graph's structure depends on a length or a value."""

    def __init__(
        self, net: Net, weights: Weights, inputs: Placeholders, outputs: Sequence[str]
    ) -> None:
        self._net, self._weights, self._inputs, self._outputs = net, weights, inputs, outputs
        # The one that was used last comes first.
        self._translated: list[Translated] = []
        # The inputs whose values decide shapes, as translations have found them.
        self._deciding: set[str] = set()
        # Calls that are ready need only the second, which is never held for long.
        self._translating, self._lock = make_lock(), make_lock()

    def find(
        self, arrays: Mapping[str, Array], answers: Answers
    ) -> tuple[Translated, list[Array]] | None:
        """What runs for these arrays and its arguments, if they need no new translation."""
        for each in (translated := self._translated):
            if each.objection(arrays, answers) is None:
                if each is not translated[0]:
                    self._put_first(each)
                return each, [arrays[name] for name in each.names]
        return None

    @collector_paused()
    def add(
        self, arrays: Mapping[str, Array], answers: Answers, transformer: Transformer
    ) -> tuple[Translated, list[Array]]:
        """As `find`, but it translates, unless another thread just has."""
        with self._translating:
            translated = self._translated
            objections = [each.objection(arrays, answers) for each in translated]
            if None in objections:
                new = translated[objections.index(None)]
                self._put_first(new)
            else:
                new = self._translate(arrays, answers, transformer)
                new.computation._signature.result_names = list(map(self._net.label, self._outputs))
                self._put_first(new, new.computation._log.count, next(iter(objections), None))
            return new, [arrays[name] for name in new.names]

    def _put_first(self, chosen: Translated, compiles: int = 0, reason: str | None = None) -> None:
        """It takes over the count of compiles and their reasons, so that its `stats` have all."""
        with self._lock:
            if self._translated:
                old, new = self._translated[0].computation._log, chosen.computation._log
                new.count, new.reasons = old.count, old.reasons
                new.add(reason or "", compiles)
            others = [each for each in self._translated if each is not chosen and each.is_current]
            self._translated = [chosen, *others[: MAX_PROGRAMS - 1]]

    def _translate(
        self, arrays: Mapping[str, Array], answers: Answers, transformer: Transformer
    ) -> Translated:
        declared = {name: self._inputs.dimensions(name, x.ndim) for name, x in arrays.items()}
        exact = {name: array.shape for name, array in arrays.items()}
        try:
            return self._on_lengths(arrays, declared, answers, transformer)
        except ModelError as error:
            if declared == exact:
                raise
            cause = str(error).partition("\n")[0]
        # With numbers in place of free lengths, an error says what the user needs to know.
        translated = self._on_lengths(arrays, exact, answers, transformer)
        reason = f"it was translated for exact lengths, because of {cause}"
        translated.pattern = translated.pattern._replace(exact_because=reason)
        return translated

    def _on_lengths(
        self,
        arrays: Mapping[str, Array],
        declared: Mapping[str, Declared],
        answers: Answers,
        transformer: Transformer,
    ) -> Translated:
        results, fed, read, shapes, guesses, translation = self.graph(arrays, declared, answers)
        self._deciding |= read.keys()
        shapes.fix_pinned()
        results = checked(results, guesses, self._net.nodes)
        computation = transformer.computation(results, *fed.values())
        types = [(op.dtype, len(op.axes)) for op in fed.values()]
        pattern = CallPattern(list(fed), types, shapes.pattern(), read)
        made = Translated(computation, pattern, shapes.assumptions, translation.weights)
        made.presenters, made.answers = translation.presenters(self._outputs), answers
        made.guessed = {question: each.answer for question, each in guesses.items()}
        return made

    def graph(
        self,
        arrays: Mapping[str, Array],
        declared: Mapping[str, Declared],
        answers: Answers,
        translate: Callable[..., Translation] = Translation,
    ) -> CallGraph:
        """The ops of a call with these arrays. Nothing is compiled or kept."""
        label = self._net.label
        weights: Weights | FrozenWeights = FrozenWeights(self._weights)
        deciding, tried, failure = set(self._deciding), dict(answers), None
        while True:
            read = {name: arrays[name].copy() for name in arrays.keys() & deciding}
            names = [name for name in arrays if name not in read]
            shapes = InputShapes(
                {label(name): arrays[name].shape for name in names}, [declared[n] for n in names]
            )
            # Not `ng.placeholder`, whose arguments are looked over for tensors, lengths and all.
            with making_inputs():
                fed = {
                    name: Op(Storage("placeholder", axes, arrays[name].dtype)).named(label(name))
                    for name, axes in zip(names, shapes.axes, strict=True)
                }
                inputs = fed | {name: constant(array) for name, array in read.items()}
            try:
                with noting_sources() as computed, guessing(tried) as guesses:
                    translation = translate(self._net, weights, inputs, {})
                    results = translation.values(self._outputs)
            except NeedsState:
                weights = self._weights
            except ModelError as error:
                wanted = error.inputs if isinstance(error, NeedsValues) else []
                failure = error if wanted else failure or error
                untried = [question for question in guesses if question not in tried]
                if untried and not wanted and len(tried) < len(answers) + _MAX_OTHER_GUESSES:
                    tried[untried[-1]] = True
                    continue
                # What cannot be built on computed lengths may be built on their values.
                sources = set(wanted or Op.ordered_ops(computed))
                names = [name for name, op in fed.items() if op in sources]
                small = [n for n in names if arrays[n].size <= limits.MAX_DECIDING_ELEMENTS]
                if not small or (wanted and small != names):
                    raise failure from failure.__cause__
                deciding.update(small)
                tried, failure = dict(answers), None
            else:
                return CallGraph(results, fed, read, shapes, guesses, translation)
