"""A complex tensor as two real ones, and its arithmetic. Operands broadcast by position."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.stand_ins import StandIn
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64
from ngraph_ir.op_graph.op import Op

PART_TYPES = {"complex64": FLOAT32, "complex128": FLOAT64}


def of_complex_type(*op_types: str) -> list[str]:
    """The names under which nodes of these ops reach the entries, if they have a complex type."""
    return [f"{op} of type {name}" for op in op_types for name in PART_TYPES]


def complex_only(*op_types: str) -> Callable[[Any], Any]:
    """Registers an op that is complex by default, and so need not name its type."""
    return tf_op(*op_types, *of_complex_type(*op_types))


@dataclass(frozen=True)
class Complex(StandIn):
    """The two parts have the same shape and type."""

    real: Op
    imag: Op

    @classmethod
    def of(cls, x: Complex | Op) -> Complex:
        return x if isinstance(x, Complex) else cls(x, ps.full_like(x, 0))

    def exposed(self) -> Op:
        raise UnsupportedError(
            "a complex tensor cannot be an output\n"
            "  hint: end the graph in Real, Imag or ComplexAbs, or name a real tensor in outputs="
        )

    def stacked(self) -> Op:
        """One tensor, whose last dimension is the part."""
        return ps.stack([self.real, self.imag], -1)

    @staticmethod
    def holding(stacked: Op) -> Complex:
        return Complex(*ps.unstack(stacked, -1))

    def each(self, function: Callable[[Op], Op]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def scaled(self, function: Callable[[Op, Op], Op], by: Op) -> Complex:
        return self.each(lambda part: ps.elementwise(function, part, by))

    def size(self) -> Op:
        """It overflows only where the result does, and its gradient at 0 is 0."""
        unit = self._unit()
        return norms.sqrt(ng.square(self.real / unit) + ng.square(self.imag / unit)) * unit

    def _unit(self) -> Op:
        """A factor that brings the larger part to 1."""
        larger = ng.maximum(abs(self.real), abs(self.imag))
        return ng.stop_gradient(ng.where((larger > 0) & ng.isfinite(larger), larger, 1))

    def angle(self) -> Op:
        return ng.atan2(self.imag, self.real)

    def exp(self) -> Complex:
        return Complex(ng.cos(self.imag), ng.sin(self.imag)).scaled(ng.multiply, ng.exp(self.real))

    def log(self) -> Complex:
        return Complex(ng.log(self.size()), self.angle())

    def times(self, other: Complex, product: Callable[[Op, Op], Op] | None = None) -> Complex:
        """`product` is bilinear, and by default elementwise."""
        by = product or (lambda a, b: ps.elementwise(ng.multiply, a, b))
        real = by(self.real, other.real) - by(self.imag, other.imag)
        return Complex(real, by(self.real, other.imag) + by(self.imag, other.real))

    def over(self, other: Complex) -> Complex:
        near_one = other.scaled(ng.divide, other._unit())
        divisor = near_one.real * other.real + near_one.imag * other.imag
        return self.times(near_one.conjugate()).scaled(ng.divide, divisor)
