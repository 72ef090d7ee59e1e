"""Writes the random program of a seed, one move at a time."""

import dataclasses
import itertools
import math
import random
from typing import NamedTuple

import ngraph_ir as ng
from ngraph_ir.op_graph.axes import DerivedAxis
from ngraph_ir.transformers.cpu.targets import usable_targets

from . import moves
from .counted_moves import COUNTED
from .everyday_moves import EVERYDAY
from .host_moves import HOST
from .linalg_moves import LINALG
from .model_moves import ATTENTION, NARROW
from .program import FLOATS, INTEGERS, Built, Program
from .token_moves import TOKENS
from .transform_moves import TRANSFORMS


class Family(NamedTuple):
    share: float
    lengths: list
    steps: tuple
    max_size: int
    moves: list


_RAGGED = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 64, 70, 130]
# Compiling takes most of the time, so most graphs are small enough to share kernels.
FAMILIES = {
    "small": Family(70, [1, 3, 3, 8, 17, 17], (1, 4), 6000, moves.PLAIN * 6 + moves.COSTLY),
    "ragged": Family(11, _RAGGED, (2, 8), 40_000, moves.PLAIN * 2 + moves.COSTLY),
    "deep": Family(2, [1, 2, 3, 3, 5, 16], (4, 12), 2000, moves.PLAIN + moves.COSTLY * 3),
    "windows": Family(7, [1, 2, 3, 4, 6, 7, 8, 9, 12, 17, 33], (1, 2), 6000, moves.WINDOWS),
    "loops": Family(3, [1, 2, 3, 5, 9, 17], (2, 3), 2000, moves.LOOPS),
    "state": Family(3, _RAGGED, (3, 8), 40_000, moves.STATEFUL),
    "transforms": Family(5, [1, 2, 3, 5, 9], (2, 4), 2000, TRANSFORMS),
    "everyday": Family(8, [1, 2, 3, 5, 9, 17, 17], (1, 4), 90_000, EVERYDAY),
    "empty": Family(1, [0, 0, 1, 3], (1, 5), 2000, moves.PLAIN * 2 + moves.COSTLY),
    "counted": Family(12, [2, 3, 5, 8, 17], (2, 6), 2000, COUNTED),
    # Steps on a few rows of a large table, and losses over many classes.
    "tokens": Family(3, [1, 2, 3, 5, 8, 17], (1, 3), 300_000, TOKENS),
    "attention": Family(3, [1, 2, 3, 16, 20, 97, 140, 270], (1, 2), 400_000, ATTENTION),
    "narrow": Family(4, [1, 2, 3, 7, 17, 40], (1, 2), 400_000, NARROW),
    "host": Family(3, [1, 2, 3, 5, 8, 17], (2, 5), 2000, HOST),
    "linalg": Family(3, [1, 2, 3, 5, 8], (1, 3), 4000, LINALG),
    # Threads, sums in parts, blocks and bands of panels, and transposed squares.
    "large": Family(
        3, [2, 6, 24, 65, 96, 200, 257, 515, 1100, 40_001], (1, 4), 300_000, moves.HEAVY
    ),
}
_REFUSED_ON_PURPOSE = (
    "cannot differentiate through a write",
    "this training step would never",
    "cannot differentiate a while_loop",
)
_LATER_CALLS, _MAX_TRIPS = 3, 33
# What the moves take a counted length to be.
_COUNT = 5
_DTYPES = ["float32"] * 12 + ["float64"] * 5 + ["int32"] * 2 + FLOATS + INTEGERS + ["bool"]


class Unfit(Exception):
    """A move does not apply to its operand."""


class Value(NamedTuple):
    """Formats as its name in the source. Among its `axes`, stand-ins replace the counted ones."""

    name: str
    op: ng.Op
    axes: ng.Axes

    def __repr__(self):
        return self.name

    @property
    def dtype(self):
        return self.op.dtype.name


class Writer:
    def __init__(self, seed, family=None):
        self.random = rng = random.Random(seed)
        shares = [each.share for each in FAMILIES.values()]
        self.family = FAMILIES[family or rng.choices(list(FAMILIES), shares)[0]]
        lengths = dict(zip("abc", rng.choices(self.family.lengths, k=3), strict=True))
        # Two axes of one length can stand in for each other.
        lengths["d"] = lengths["a"]
        data = rng.choices(["smooth", "whole", "wild"], [5, 3, 1.5])[0]
        free = rng.choices(["", "abcd", "ad", "b", "c", "abd", "acd", "bc", "a"], [2, 4, *[1] * 7])[
            0
        ]
        self._program = Program(lengths, data, free=free)
        # State keeps its shape, so it leaves the lengths that it has nothing to vary.
        self.has_free_state = self.chance(0.05)
        self._built = Built(self._program)
        # The stand-in of each counted length, and by its id the axis that it stands for.
        self._stand_ins, self._counted = {}, {}
        self._numbers, self._key = itertools.count(), rng.randrange(1000) * 1000
        # Leaves go among the outermost lines, even while a body is being written.
        self._outermost = self._lines = []
        self.dtype = rng.choice(_DTYPES)
        self.axes = ng.make_axes([self._built.names[name] for name in lengths])
        self.pool, self.variables, self.depth = [], [], 0

    def program(self):
        rng = self.random
        self.pool.append(self.leaf(self.fitting(self.some(self.axes, rng.choice([1, 2, 2]), 3))))
        self.grow(rng.randint(*self.family.steps))
        results = [self.pool[-1], *rng.sample(self.pool, min(len(self.pool), rng.randint(0, 2)))]
        sets = list(usable_targets())
        return dataclasses.replace(
            self._program,
            lines=tuple(self._lines),
            results=tuple(value.name for value in results),
            later=self._later() if self._program.free else (),
            options={"threads": rng.randint(1, 3), "instruction_set": rng.choice(sets[:1] + sets)},
            placement=self._placement() if self.chance(0.06) else {},
        )

    def _later(self):
        """Other lengths for the free axes, with which no value grows too large."""
        first, free = self._program.lengths, self._program.free
        choices = [*self.family.lengths * 2, 0, 1, 2, self.random.choice(_RAGGED)]
        if any("ng.scan" in line or "ng.ctc" in line for line in self._lines):
            choices = [length for length in choices if length <= _MAX_TRIPS]
        values = [self._value(*pair) for pair in self._built.names.items()]
        found = []
        for _ in range(8 * _LATER_CALLS):
            drawn = {name: self.random.choice(choices) for name in "abcd"}
            drawn["d"] = drawn["a" if self.chance(0.8) else "d"]
            lengths = first | {name: drawn[name] for name in free}
            growth = {name: max(lengths[name], 1) / max(first[name], 1) for name in first}
            sizes = (
                math.prod(max(axis.length, 1) * growth.get(axis.name, 1) for axis in value.axes)
                for value in values
            )
            if lengths not in (first, *found) and max(sizes) <= self.family.max_size:
                found.append(lengths)
            if len(found) == _LATER_CALLS:
                break
        return tuple(found)

    def _placement(self):
        group = ("0", "1", "2")[: self.random.choice([2, 2, 3])]
        split = {"device_id": group, "parallel": self.random.choice(self.axes).name}
        tags = [split] * self.random.choice([1, 4, 30])
        tags += [{}, {"device_id": "1"}, {"device_id": ("2", "0"), "parallel": "b"}]
        defined = [line.split()[0] for line in self._lines if line[0] == "v"]
        return {name: self.random.choice(tags) for name in defined}

    def grow(self, steps):
        """Adds so many values to the pool."""
        wanted = len(self.pool) + steps
        while len(self.pool) < wanted:
            lists = self._outermost, self._lines, self.variables, self.pool
            before = list(map(len, lists))
            try:
                made = self.random.choice(self.family.moves)(self, self.operand())
                self.pool.append(made if isinstance(made, Value) else self.let(made))
            except (Unfit, ng.AxisError):
                for items, count in zip(lists, before, strict=True):
                    del items[count:]

    def let(self, expression, lines=None):
        name = self._name()
        try:
            self._built.run([f"{name} = {expression}"])
        except ng.GraphError as error:
            # A body that was written for a count may be given a length that it does not suit.
            self.require(not (self._counted and isinstance(error, ng.OutOfRangeError)))
            self.require(not str(error).startswith(_REFUSED_ON_PURPOSE))
            raise
        value = self._value(name, self._built.names[name])
        self.require(value.axes.size <= self.family.max_size)
        (self._lines if lines is None else lines).append(f"{name} = {expression}")
        return value

    def _value(self, name, op):
        axes = op.axes if isinstance(op, ng.Op) else ng.make_axes()
        return Value(name, op, ng.make_axes(map(self._stand_in, axes)) if axes._counts else axes)

    def _stand_in(self, axis):
        if not axis._counts:
            return axis
        stand_in = self._stand_ins.setdefault(
            (axis.name, axis._length), ng.make_axis(_COUNT, axis.name)
        )
        self._counted[id(stand_in)] = axis
        return stand_in

    def _parameter(self, axes, dtype):
        plain = ng.placeholder([axis for axis in axes if not self.is_counted(axis)], dtype)
        return ng.broadcast(plain, map(self._real, axes)) if plain.axes != axes else plain

    def _real(self, axis):
        return self._counted.get(id(axis), axis)

    def is_counted(self, axis):
        return id(axis) in self._counted

    def _unequal(self, x, axes):
        """The axes of `x` whose namesakes among `axes` may have other lengths."""
        lengths = {axis.name: self._real(axis)._length for axis in axes}
        return [own for own in x.axes & axes if lengths[own.name] != self._real(own)._length]

    def function(self, parameters, finish):
        """Defines a body for (axes, dtype) pairs. `finish(*parameters)` says what it returns."""
        self.require(self.depth < 2)
        name, outer, pool = self._name(), self._lines, self.pool
        given = [self._value(self._name(), self._parameter(*each)) for each in parameters]
        self._built.names.update({value.name: value.op for value in given})
        self._lines, self.pool, self.depth = [], pool + given, self.depth + 1
        try:
            self.grow(self.random.randint(1, 3))
            returned = finish(*given)
            body = [*self._lines, f"return {returned}"]
        finally:
            self._lines, self.pool, self.depth = outer, pool, self.depth - 1
        lines = [f"def {name}({', '.join(map(str, given))}):", *(f"    {line}" for line in body)]
        # Its names are local, so the stand-ins that it was written with are not seen.
        self._built.run(lines)
        self._lines += lines
        return name

    def leaf(self, axes, dtype=None, kind=None, *more):
        self.require(ng.make_axes(axes).size <= self.family.max_size)
        if any(map(self.is_counted, axes)):
            self.require(kind in (None, "indices"))
            return self._cycled(axes, dtype, kind, *more)
        kind = kind or self.random.choices(["fed", "variable", "constant"], [5, 3, 2])[0]
        if kind == "variable" and not all(map(self.suits_state, axes)):
            kind = "fed"
        key = self._key + next(self._numbers)
        arguments = [str(key), self.spell(axes, outermost=True), repr(dtype or self.dtype), *more]
        value = self.let(f"{kind}({', '.join(arguments)})", self._outermost)
        if kind == "variable":
            self.variables.append(value)
        return value

    def _cycled(self, axes, *how):
        """No leaf has a counted axis, so a short one is read over and over."""
        short = [ng.make_axis(7, axis.name) if self.is_counted(axis) else axis for axis in axes]
        value = self.leaf(short, *how)
        for axis in filter(self.is_counted, axes):
            value = self.let(f"ng.take({value}, {axis.name!r}, ng.arange({self.spell(axis)}) % 7)")
        return value

    def indices(self, axes, into, wraps=True):
        self.require(into.length)
        if self.is_counted(into):
            size = f"ng.tensor_size(ng.arange({self.spell(into)}))"
            return self.let(f"{self.leaf(axes, 'int32')} % {size}")
        dtype = self.random.choice(["int32", "int32", "int64", "float32"])
        return self.leaf(axes, dtype, "indices", self.spell(into, outermost=True), str(wraps))

    def spell(self, axes, outermost=False):
        """An axis that follows from free ones is spelled as that of a value which has it."""
        if not isinstance(axes, ng.Axis):
            return f"[{', '.join(self.spell(axis, outermost) for axis in axes)}]"
        name, made = axes.name, self._built.names
        if axes is made.get(name):
            return name
        if not self.is_free(axes):
            return f"axis({axes.length}, {name!r})"
        for line in self._outermost if outermost else self._outermost + self._lines:
            value = self._value(defined := line.partition(" ")[0], made.get(defined))
            if any(axis is axes for axis in value.axes):
                return f"{value}.axes[{name!r}]"
        raise Unfit

    def leaves(self):
        lines = (line.partition(" = ") for line in self._outermost)
        names = [name for name, _, value in lines if value.startswith(("fed(", "variable("))]
        return [self._value(name, self._built.names[name]) for name in names]

    def is_free(self, axis):
        if isinstance(axis, DerivedAxis):
            return any(map(self.is_free, axis._sources))
        free = (self._built.names[name] for name in self._program.free)
        return self.is_counted(axis) or any(axis is each for each in free)

    def suits_state(self, axis):
        return not self.is_counted(axis) if self.has_free_state else not self.is_free(axis)

    def like(self, x, axes, dtype):
        """`x`, made to fit these axes and this dtype."""
        if extra := x.axes - axes | self._unequal(x, axes):
            # A count may well be 0, and only a sum has a value then.
            kinds = ["sum"] if any(map(self.is_counted, extra)) else ["mean", "max", "sum"]
            x = self.let(f"ng.{self.random.choice(kinds)}({x}, {moves.names(x.axes & extra)})")
        if x.dtype != dtype:
            x = self.let(f"ng.cast({x}, {dtype!r})")
        if not x.axes.is_equal_set(axes):
            x = self.let(f"ng.broadcast({x}, {self.spell(axes)})")
        return x

    def operand(self):
        return self.random.choice(self.pool[-2:] if self.chance(0.75) else self.pool)

    def partner(self, x):
        if self.chance(0.5):
            y = self.operand()
            unequal = [*self._unequal(x, y.axes), *self._unequal(y, x.axes)]
            self.require(not any(map(self.is_counted, unequal)))
            return y
        axes = self.some(x.axes | self.some(self.axes, most=1), self.random.randint(0, 2))
        return self.leaf(axes, self.random.choice(_DTYPES) if self.chance(0.15) else x.dtype)

    def axis(self, x):
        self.require(x.axes)
        return self.random.choice(x.axes)

    def new_axis(self, x):
        self.require(self.axes - x.axes)
        return self.random.choice(self.axes - x.axes)

    def fitting(self, axes):
        while ng.make_axes(axes).size > self.family.max_size:
            axes = axes[1:]
        return axes

    def some(self, items, least=0, most=9):
        items = list(items)
        most = min(most, len(items))
        return self.random.sample(items, self.random.randint(min(least, most), most))

    def chance(self, probability):
        return self.random.random() < probability

    def require(self, condition):
        if not condition:
            raise Unfit

    def _name(self):
        return f"v{next(self._numbers)}"


def random_program(seed, family=None):
    return Writer(seed, family).program()
