"""Finds the programs that a model needs, by compiling it beyond each guard of those found so far.

An error says nothing of which other lengths are invalid, so a guard is taken to be a limit of the
model's once a few lengths beyond it have failed.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ngraph_ir.native_export import sampling
from ngraph_ir.native_export.formulas import evaluated
from ngraph_ir.native_export.guards import Condition, in_words
from ngraph_ir.native_export.models import Exportable, UnexportableError
from ngraph_ir.native_export.programs import Program
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.transformers.versions import MAX_PROGRAMS

Lengths = tuple[int, ...]

_GUESSES = 32, 224, 1, 2, 8, 3, 256, 1024
# How many lengths are tried beyond a guard, and beyond the same guard of a later program.
_TRIES, _LATER_TRIES = 4, 1
# With more programs than this that each pin a length above 1, every value is taken to need one.
_MAX_PINNING = 8
# A program that nobody asked for may have twice the constants of one that was, and so many more.
_SPARE_BYTES = 2**24
# Where free lengths fail, an importer takes exact ones, and may then make arrays that long.
_LONGEST_TRY = 2**25


class ProgramSearch:
    """`is_complete` unless valid lengths were found that none of `programs` serves."""

    def __init__(
        self,
        model: Exportable,
        compile_for: Callable[[Lengths], Program],
        asked: Sequence[Mapping[str, int]],
    ) -> None:
        self._model, self._compile_for = model, compile_for
        first = _first_program(model, compile_for, asked)
        self.programs, self.is_complete = [first], True
        self.examples = [_in_order(model, each) for each in asked]
        self._limits: set[Condition] = set()
        self._invalid: set[Lengths] = set()
        self._pinning = [first] * self._pins_unasked(first)
        self._is_pinning_endless = False
        for example in self.examples:
            if not self._serves(np.array(example, INT64)[:, None]).all():
                self.programs.append(compile_for(example))
        self._most_bytes = 2 * max(map(_constant_bytes, self.programs)) + _SPARE_BYTES
        for program in self.programs if model.lengths else ():
            if not (self._is_pinning_endless and program in self._pinning):
                self._explore(program)
        if self._is_pinning_endless:
            self._drop_pinning()

    def served(self) -> list[str]:
        """Lengths are served if they meet any one of these."""
        if self._model.lengths and (common := self._common_conditions()) is not None:
            return [in_words(common)]
        return [in_words(program.conditions) for program in self.programs]

    def _serves(self, points: Array) -> Array:
        is_served = np.zeros(points.shape[1], bool)
        for program in self.programs:
            is_served |= program.serves(points)
        return is_served

    def _explore(self, program: Program) -> None:
        points = sampling.around(program)
        points = points[:, (points <= _LONGEST_TRY).all(0)]
        room, fits = evaluated(program.guards, points)
        faults = (room < 0).sum(0)
        for condition, is_beyond in zip(program.conditions, (room < 0) & fits, strict=True):
            if is_beyond.any():
                is_nearest = is_beyond & (faults == faults[is_beyond].min())
                self._cross(condition, points[:, is_nearest], np.array(program.example)[:, None])

    def _cross(self, condition: Condition, points: Array, example: Array) -> None:
        failures, tries = 0, _LATER_TRIES if condition in self._limits else _TRIES
        while failures < tries and (points := points[:, ~self._serves(points)]).size:
            lengths = points[:, [_next_try(points, example, failures)]]
            points = points[:, (points != lengths).any(0)]
            if (program := self._tried(tuple(lengths[:, 0].tolist()))) is None:
                self._limits.add(condition)
                failures += 1
            elif not self._keeps(program):
                self.is_complete = False
                return

    def _tried(self, lengths: Lengths) -> Program | None:
        if lengths not in self._invalid:
            try:
                return self._compile_for(lengths)
            except (ValueError, MemoryError) as error:
                self.is_complete &= not isinstance(error, UnexportableError)
                self._invalid.add(lengths)
        return None

    def _keeps(self, program: Program) -> bool:
        if _constant_bytes(program) > self._most_bytes:
            return False
        if self._pins_unasked(program):
            self._is_pinning_endless |= len(self._pinning) >= _MAX_PINNING
            if self._is_pinning_endless:
                return False
            self._pinning.append(program)
        if has_room := len(self.programs) < MAX_PROGRAMS + len(self.examples):
            self.programs.append(program)
        return has_room

    def _pins_unasked(self, program: Program) -> bool:
        return any(
            value > 1 and all(example[at] != value for example in self.examples)
            for at, value in program.pinned.items()
        )

    def _drop_pinning(self) -> None:
        """Which of the endless many were found is a matter of chance."""
        if self.programs[0] in self._pinning:
            names = [repr(self._model.lengths[at]) for at in self.programs[0].pinned]
            raise UnexportableError(
                f"the model needs a program of its own for each value of {', '.join(names)}",
                "give the lengths that it is to serve with lengths=",
            )
        self.programs = [program for program in self.programs if program not in self._pinning]

    def _common_conditions(self) -> list[Condition] | None:
        """The fewest guards that tell, of all the lengths tried, which some program serves."""
        points = np.hstack(
            [sampling.around(each)[:, :: len(self.programs)] for each in self.programs]
        )
        holds: dict[Condition, Array] = {}
        for program in self.programs:
            room, fits = evaluated(program.guards, points)
            holds |= zip(program.conditions, (room >= 0) | ~fits, strict=True)
            points, holds = points[:, fits], {key: row[fits] for key, row in holds.items()}
        is_served = self._serves(points)
        common = [condition for condition, row in holds.items() if row[is_served].all()]

        def suffice(conditions: list[Condition]) -> bool:
            rows = [np.ones_like(is_served), *map(holds.__getitem__, conditions)]
            return np.array_equal(np.all(rows, 0), is_served)

        if not suffice(common):
            return None
        for condition in sorted(common, key=lambda each: -len(each.side)):
            if suffice(fewer := [each for each in common if each != condition]):
                common = fewer
        return common


def _constant_bytes(program: Program) -> int:
    return sum(constant.nbytes for constant in program.executable.constants.values())


def _first_program(
    model: Exportable, compile_for: Callable[[Lengths], Program], asked: Sequence[Mapping[str, int]]
) -> Program:
    """It shows which lengths are really one, and is compiled again if there are such."""
    first = compile_for(_in_order(model, asked[0])) if asked else _guessed(model, compile_for)
    equals = [n if n < len(first.example) else None for n in first.settling.outputs]
    kept = model.merge_lengths(equals)
    return (
        first if len(kept) == len(equals) else compile_for(tuple([first.example[n] for n in kept]))
    )


def _in_order(model: Exportable, given: Mapping[str, int]) -> Lengths:
    """The name of an axis stands for all the lengths that axes of that name have."""
    pairs = list(zip(model.lengths, model.axis_names(), strict=True))
    known = list(dict.fromkeys(itertools.chain(*pairs)))
    for name, length in given.items():
        if name not in known:
            raise ValueError(
                f"there is no free length {name!r}\n  hint: {did_you_mean(str(name), known)}"
            )
        if not 0 <= operator.index(length) < ENDLESS:
            raise ValueError(f"the length {name!r} cannot be {length}")
    if missing := [name for name, axis in pairs if name not in given and axis not in given]:
        raise ValueError(f"a set of lengths has no value for {', '.join(map(repr, missing))}")
    return tuple([int(given[name if name in given else axis]) for name, axis in pairs])


def _guessed(model: Exportable, compile_for: Callable[[Lengths], Program]) -> Program:
    failure = None
    for lengths in dict.fromkeys(_guesses(len(model.lengths), model.known_lengths())):
        try:
            return compile_for(lengths)
        except UnexportableError:
            raise
        except ValueError as error:
            if not lengths:
                raise
            failure = failure or (lengths, error)
    assert failure is not None
    tried = ", ".join(f"{name}={n}" for name, n in zip(model.lengths, failure[0], strict=True))
    cause = str(failure[1]).partition("\n")[0]
    raise UnexportableError(
        f"no lengths were found at which the model is valid; with {tried}: {cause}",
        "give some that it runs at with lengths=",
    ) from failure[1]


def _guesses(count: int, known: dict[int, int]) -> Iterator[Lengths]:
    """Lengths that differ come first, since a program for those assumes the least."""
    places = range(count)
    rows = [[_GUESSES[0] * (at + 1) for at in places], *([n] * count for n in _GUESSES)]
    for value in _GUESSES[:2]:
        rows += [
            [other if at == n else value for at in places]
            for other in (1, 2 * value)
            for n in places[:6]
        ]
    for row in rows:
        yield tuple([known.get(at, length) for at, length in enumerate(row)])


def _next_try(points: Array, example: Array, failures: int) -> int:
    """Near the example, then as short as can be, then at random, and only then with a 0."""
    sizes, is_empty = np.log2(points + 1.0), (points == 0).any(0)
    distance = abs(sizes - np.log2(example + 1.0)).sum(0)
    if failures == 2:
        distance += np.random.default_rng(2).exponential(16, len(distance))
    elif failures:
        distance = sizes.sum(0) if failures == 1 else distance - 2e3 * is_empty
    return int(np.argmin(distance + 1e3 * is_empty))
