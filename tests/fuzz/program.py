"""A random graph is the Python source that builds it, so that a failure can be read and shrunk."""

import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import scipy.sparse

import ngraph_ir as ng

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in [*FLOATS, *INTEGERS, "bool"]}


@dataclass(frozen=True)
class Program:
    """`data` is a key of `_FILLS`, and `free` names the axes whose lengths each call decides.

    `later` has the lengths of the calls after the first. `placement` has the metadata of some
    statements, by the name that they define.
    """

    lengths: dict
    data: str
    lines: tuple = ()
    results: tuple = ()
    free: str = ""
    later: tuple = ()
    placement: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def __str__(self):
        settings = {key: value for key, value in vars(self).items() if key != "lines"}
        return "\n".join([f"# {settings}", *self.lines])


def _smooth(rng, shape, dtype):
    if dtype.name in FLOATS:
        return rng.uniform(-2, 2, shape)
    return rng.integers(0 if dtype.kind in "ub" else -9, 2 if dtype.kind == "b" else 10, shape)


def _whole(rng, shape, dtype):
    """Ties and zeros, which nothing rounds."""
    return _smooth(rng, shape, dtype).round()


def _wild(rng, shape, dtype):
    values = np.array(_whole(rng, shape, dtype)).astype(dtype)
    if dtype.kind == "b":
        return values
    if dtype.name in FLOATS:
        extremes = [np.nan, np.inf, -np.inf, -0.0]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    drawn = rng.choice(np.array(extremes, dtype), shape)
    return np.where(rng.random(shape) < min(0.3, 3 / max(1, values.size)), drawn, values)


_FILLS = {"smooth": _smooth, "whole": _whole, "wild": _wild}


class Built:
    """The ops of a program. With `bound`, its free axes have no lengths, and the data is shared."""

    def __init__(self, program, bound=None, language=ng):
        self.lengths, self._fill = program.lengths, _FILLS[program.data]
        self._arrays = bound._arrays if bound else {}
        self._keys, self.state = {}, {}
        free = program.free if bound else ""
        self.names = {"ng": language, "np": np, "axis": ng.make_axis}
        self.names["bfloat16"] = DTYPES["bfloat16"]
        for leaf in (self.fed, self.variable, self.constant, self.indices, self.sparse):
            self.names[leaf.__name__] = leaf
        for name, length in program.lengths.items():
            self.names[name] = ng.make_axis(None if name in free else length, name)
        for name in program.free:
            self.fed(ord(name) + 10**6, [self.names[name]], "int8")
        for statement in re.split(r"\n(?! )", "\n".join(program.lines)):
            with ng.metadata(**program.placement.get(statement.partition(" ")[0], {})):
                self.run([statement])
        self.results = [self.names[name] for name in program.results]

    @property
    def parameters(self):
        return list(self._keys)

    def arguments(self, bound):
        """The data of a build of the same program with all its lengths."""
        return [bound._arrays[key] for key in self._keys.values()]

    def state_shapes(self):
        ops = [op for op in self.names.values() if isinstance(op, ng.Op)]
        return [op.axes.lengths for op in ops if op._is_state]

    def run(self, lines):
        exec("\n".join(lines), self.names)

    def _array(self, key, axes, dtype, fill=None):
        if key not in self._arrays:
            shape, dtype = ng.make_axes(axes).lengths, np.dtype(dtype)
            values = (fill or self._fill)(np.random.default_rng(key), shape, dtype)
            self._arrays[key] = np.asarray(values).astype(dtype)
        return self._arrays[key]

    def fed(self, key, axes, dtype, fill=None):
        op = ng.placeholder(axes, dtype)
        self._keys[op] = key
        self._array(key, axes, dtype, fill)
        return op

    def variable(self, key, axes, dtype):
        op = ng.variable(axes, dtype)
        self.state[op] = self._array(key, axes, dtype)
        return op

    def constant(self, key, axes, dtype):
        if None in ng.make_axes(axes).lengths:
            return self.fed(key, axes, dtype)
        return ng.constant(self._array(key, axes, dtype), axes, dtype)

    def indices(self, key, axes, dtype, into, wraps=True):
        def positions(rng, shape, dtype):
            if not into.length:
                raise ng.AxisError(f"there is no position along {into}")
            return rng.integers(-into.length * wraps, into.length, shape)

        return self.fed(key, axes, dtype, positions)

    def sparse(self, key, axes, dtype):
        op, dense = ng.sparse_placeholder(axes, dtype), self._array(key, axes, dtype)
        is_stored = np.random.default_rng(key).random(dense.shape) < 0.3
        self._keys[op] = key, "sparse"
        self._arrays[key, "sparse"] = scipy.sparse.csr_array(np.where(is_stored, dense, 0))
        return op
