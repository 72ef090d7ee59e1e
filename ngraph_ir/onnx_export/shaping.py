"""Nodes that compute free lengths, and that reshape, repeat, cut and pad tensors by them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ngraph_ir.onnx_export.nodes import SMALL, Builder, Shape, Tensor
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from ngraph_ir.op_graph.symbolic import Length, Symbolic
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.op_graph.symbolic.formulas import atoms_under
from ngraph_ir.runtime.formulas import Operation

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_BEFORE_THE_FIRST = -(2**63) + 1


class Shaper(Builder):
    """`length_of` gives the length of an axis that a symbol stands for, as a vector of one."""

    def __init__(self, length_of: Callable[[Axis], Tensor]) -> None:
        super().__init__()
        self._length_of = length_of

    def length(self, length: Length) -> Tensor:
        """As a vector of one int64."""
        atoms = atoms_under([length])
        known = {a: self._length_of(a.owner) for a in atoms if a.operation is Operation.SYMBOL}
        with self.hoisting():
            for atom in atoms:
                if atom not in known:
                    known[atom] = self._atom(atom, known)
            return self._polynomial(length, known)

    def _polynomial(self, length: Length, known: dict[Atom, Tensor]) -> Tensor:
        if not isinstance(length, Symbolic):
            return self.integers(length)
        terms = []
        for monomial, factor in length.terms:
            factors = [known[atom] for atom in monomial] + [self.integers(factor)] * (factor != 1)
            terms.append(functools.reduce(functools.partial(self.map, "Mul"), factors))
        terms += [self.integers(length.constant)] * bool(length.constant)
        return functools.reduce(functools.partial(self.map, "Add"), terms)

    def _atom(self, atom: Atom, known: dict[Atom, Tensor]) -> Tensor:
        x, y = (self._polynomial(each, known) for each in atom.operands)
        if atom.operation is Operation.MAXIMUM:
            return self.map("Max", x, y)
        if atom.operation is Operation.DIVIDE:
            return self.map("Div", x, y if y.number else self.map("Max", y, 1))
        dtype = FLOAT64 if atom.operation is Operation.SCALE else FLOAT32
        factor = float(np.int64(y.number).view(np.float64))
        return self.cast(self.map("Floor", self.map("Mul", self.cast(x, dtype), factor)), INT64)

    def lengths(self, lengths: Sequence[Length]) -> Tensor:
        if all(isinstance(n, int) for n in lengths):
            return self.constant(lengths, INT64)
        parts = list(map(self.length, lengths))
        with self.hoisting():
            return self.concat(parts, 0)

    def scalar(self, length: Length) -> Tensor:
        return self.reshape(self.length(length), ())

    def positions(self, length: Length) -> Tensor:
        if isinstance(length, int) and length <= SMALL:
            return self.constant(np.arange(length, dtype=INT64))
        bounds = [self.scalar(n) for n in (0, length, 1)]
        with self.hoisting():
            return self.node("Range", bounds, [length])

    def reshape(self, x: Tensor, shape: Sequence[Length]) -> Tensor:
        shape = tuple(shape)
        while x.shape != shape and x.op_type in RESHAPES:
            x = x.inputs[0]
        if x.shape == shape:
            return x
        if x.value is not None and all(isinstance(n, int) for n in shape):
            return self.constant(x.value.reshape(shape), name=x.name)
        for op_type, short, long in ("Unsqueeze", x.shape, shape), ("Squeeze", shape, x.shape):
            if units := _extra_units(short, long):
                return self.node(op_type, [x, self.integers(*units)], shape)
        # A 0 copies the input's length, which spares computing it.
        copied = [
            n if isinstance(n, int) or x.shape[at : at + 1] != (n,) else 0
            for at, n in enumerate(shape)
        ]
        if 0 not in shape and all(isinstance(n, int) for n in copied):
            return self.node("Reshape", [x, self.lengths(copied)], shape)
        return self.node("Reshape", [x, self.lengths(shape)], shape, allowzero=1)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if x.op_type == "Transpose":
            x, order = x.inputs[0], [x.attributes["perm"][at] for at in order]
        shape, moved = [x.shape[at] for at in order], [at for at in order if x.shape[at] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x.value is not None:
            return self.constant(x.value.transpose(order), name=x.name)
        return self.node("Transpose", [x], shape, perm=list(order))

    def expand(self, x: Tensor, shape: Sequence[Length]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        target = self.lengths(shape)
        if target.is_weight and not all(isinstance(n, int) and n for n in shape):
            # ONNX Runtime drops an Expand to a length that it knows to be 0.
            x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
            if all(own in (1, n) for own, n in zip(x.shape, shape, strict=True)):
                repeats = [n if own == 1 else 1 for own, n in zip(x.shape, shape, strict=True)]
                return self.node("Tile", [x, self.lengths(repeats)], shape)
        return self.node("Expand", [x, target], shape)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.op_type == "Transpose" and x.dtype != dtype:
            # ONNX Runtime crashes as it opens some runs of Transpose, Cast and MatMul.
            return self.transpose(self.cast(x.inputs[0], dtype), x.attributes["perm"])
        return super().cast(x, dtype)

    def concat(self, parts: Sequence[Tensor], at: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = resized(parts[0].shape, at, sum(x.shape[at] for x in parts))
        return self.node("Concat", parts, shape, axis=at)

    def stretch_of(self, x: Tensor, at: int, start: Length, length: Length) -> Tensor:
        """So many positions of one dimension."""
        if start == 0 and length == x.shape[at]:
            return x
        bounds = self.length(start), self.length(start + length), self.integers(at)
        return self.node("Slice", [x, *bounds], resized(x.shape, at, length))

    def block(self, x: Tensor, shape: Sequence[Length]) -> Tensor:
        """The first positions of each dimension."""
        if x.shape == tuple(shape):
            return x
        return self.node("Slice", [x, self.integers(*[0] * len(shape)), self.lengths(shape)], shape)

    def flip(self, x: Tensor, at: int) -> Tensor:
        bounds = [self.integers(n) for n in (-1, _BEFORE_THE_FIRST, at, -1)]
        return self.node("Slice", [x, *bounds], x.shape)

    def gather(self, x: Tensor, at: int, indices: Tensor) -> Tensor:
        shape = x.shape[:at] + indices.shape + x.shape[at + 1 :]
        return self.node("Gather", [x, indices], shape, axis=at)

    def pad(self, x: Tensor, widths: Sequence[tuple[Length, Length]], fill: Tensor) -> Tensor:
        befores, afters = zip(*widths, strict=True)
        if not any(befores + afters):
            return x
        shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
        return self.node("Pad", [x, self.lengths(befores + afters), fill], shape)

    def reduce(self, op_type: str, x: Tensor, over: Sequence[int]) -> Tensor:
        """The dimensions `over` stay, with a length of 1."""
        if not (over := sorted(at for at in over if x.shape[at] != 1)):
            return x
        shape = [1 if at in over else n for at, n in enumerate(x.shape)]
        return self.node(op_type, [x, self.integers(*over)], shape)

    def total(self, x: Tensor, over: Sequence[int]) -> Tensor:
        """ONNX Runtime's ReduceSum adds integers as floats, so they end a running sum instead."""
        if is_float(x.dtype):
            return self.reduce("ReduceSum", x, over)
        for at in over:
            widths = [(int(own == at), 0) for own in range(len(x.shape))]
            x = self.pad(x, widths, self.constant(0, x.dtype))
            x = self.node("CumSum", [x, self.constant(at, INT64)], x.shape)
            x = self.gather(x, at, self.integers(-1))
        return x


def resized(shape: Shape, at: int, length: Length) -> Shape:
    return (*shape[:at], length, *shape[at + 1 :])


def _extra_units(short: Shape, long: Shape) -> list[int]:
    """The places of the ones without which `long` is `short`, if there are such."""
    units: list[int] = []
    for at, length in enumerate(long):
        matched = at - len(units)
        if short[matched : matched + 1] != (length,):
            units.append(at)
    fits = len(long) - len(units) == len(short) and all(long[at] == 1 for at in units)
    return units if fits else []
