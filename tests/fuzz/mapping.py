"""`ng.vmap` of a whole random program must equal a Python loop, and so must its gradient."""

import contextlib
import dataclasses
import random
import re

import numpy as np

import ngraph_ir as ng

from .oracle import TooClose, compare
from .program import Built

# A loop would make these draws and writes anew at each position. A copy is no part of a function.
_UNFIT = re.compile(
    r"ng\.(sequential|substitute|uniform|normal|dropout|categorical|permutation)\(|sparse\("
)
POSITIONS = 3


def can_map(program):
    return not _UNFIT.search("\n".join(program.lines))


class _Position(Built):
    """The program at one position. Some of what it is fed differs from position to position."""

    def __init__(self, program, position, varying):
        self._position, self._varying = position, varying
        super().__init__(program)

    def _array(self, key, axes, dtype, fill=None):
        shifted = key + self._position * 10**7 * (key in self._varying)
        return self._arrays.setdefault(key, super()._array(shifted, axes, dtype, fill))


class _Inside(Built):
    """The program as the function that is mapped."""

    def __init__(self, program, given, variables):
        self._given, self._variables = given, iter(variables)
        super().__init__(program)

    def fed(self, key, axes, dtype, fill=None):
        return ng.cast_axes(self._given[key], axes)

    def variable(self, key, axes, dtype):
        return ng.cast_axes(next(self._variables), axes)


def _with_gradients(results, by):
    """Of a cost that is a sum over the positions."""
    floats = [y for y in results if y.dtype.name.startswith("float") and y.dtype.itemsize > 2]
    cost = sum((ng.sum(y, out_axes=()) for y in floats), ng.constant(0.0))
    return [*results, *ng.deriv(cost, by)]


def _run(name, results, parameters, arguments, state):
    # The oracle does not model Winograd's errors.
    options = {"winograd": False} if name == "cpu" else {}
    transformer = ng.transformers.make_transformer_factory(name, **options)()
    for variable, value in state.items():
        transformer.set(variable, value)
    return transformer.computation(results, *parameters)(*arguments)


def check_mapped(program, seed, name="cpu"):
    """Says whether there was anything to compare."""
    rng, program = random.Random(seed), dataclasses.replace(program, free="", placement={})
    first = Built(program)
    keys = list(first._keys.values())
    varying = {key for key in keys if rng.random() < 0.7}
    # The program's own name for an axis must not be taken for the mapped one.
    used = {axis.name for x in [*first.results, *first.parameters] for axis in x.axes}
    batch = ng.make_axis(POSITIONS if seed % 2 else None, min({*"abcdz"} - used))
    if not varying or any(y.axes._counts for y in first.results):
        return False
    positions = [_Position(program, position, varying) for position in range(POSITIONS)]
    wanted = [key for key in varying if first._arrays[key].dtype.name in ("float32", "float64")]
    wanted = wanted[:1] if program.data == "smooth" else []

    def loop():
        rows = []
        for each in positions:
            by = [op for op, key in each._keys.items() if key in wanted]
            results = _with_gradients(each.results, by)
            rows.append(_run("numpy", results, each.parameters, each.arguments(each), each.state))
        return [np.stack(column) for column in zip(*rows, strict=True)]

    try:
        loop()
    except ng.GraphError:
        return False  # Some position's data does not suit the program, or it has no derivative.
    fed = {
        key: ng.placeholder(batch + op.axes if key in varying else op.axes, op.dtype)
        for op, key in first._keys.items()
    }
    arguments = [
        np.stack([each._arrays[key] for each in positions])
        if key in varying
        else first._arrays[key]
        for key in keys
    ]
    results = ng.vmap(lambda given: _Inside(program, given, first.state).results, batch)(fed)
    results = _with_gradients(results, [fed[key] for key in wanted])
    with contextlib.suppress(TooClose):
        compare(_run(name, results, fed.values(), arguments, first.state), loop, program.lengths)
        return True
    return False
