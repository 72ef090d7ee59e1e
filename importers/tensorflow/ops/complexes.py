"""Ops on complex tensors: making and taking apart, arithmetic, moving, and Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import fourier
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Ints, Lengths
from ngraph_ir.importers.tensorflow.complexes import (
    PART_TYPES,
    Complex,
    complex_only,
    of_complex_type,
)

# Their entries are the ones that work on each part.
from ngraph_ir.importers.tensorflow.ops import (  # noqa: F401
    elementwise,
    indexing,
    matrices,
    reductions,
    shapes,
    slicing,
    state,
)
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.tensors import DataType, Tensor
from ngraph_ir.op_graph.dtypes import BOOL, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length

# These move or add up elements, and so do the same to each part.
_LINEAR = """Add AddV2 AddN Sub Neg ZerosLike Sum Mean Cumsum Select SelectV2 StopGradient
    Identity EnsureShape Fill Reshape Squeeze ExpandDims Transpose BroadcastTo Tile Concat ConcatV2
    Pack Unpack Split SplitV Reverse ReverseV2 Roll Pad PadV2 MirrorPad Slice StridedSlice Gather
    GatherV2 GatherNd ScatterNd TensorScatterUpdate TensorScatterAdd"""
_OF_THE_SHAPE = "Shape ShapeN Size Rank"


def _register_by_parts(op_type: str, is_complex: bool) -> None:
    entry = tf_op.entry(op_type)
    assert entry is not None

    def of_part(part: str, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        given = [getattr(x, part) if isinstance(x, Complex) else x for x in inputs]
        return entry(given, attributes, None)

    def by_parts(*inputs: Any, **attributes: Any) -> Any:
        real = of_part("real", inputs, attributes)
        if not is_complex:
            return real
        imag = of_part("imag", inputs, attributes)
        return Complex(real, imag) if isinstance(real, Op) else list(map(Complex, real, imag))

    tf_op(
        *of_complex_type(op_type),
        outputs=tf_op.output_names[op_type],
        attributes=entry.attributes,
    )(by_parts)


for _name in f"{_LINEAR} {_OF_THE_SHAPE}".split():
    _register_by_parts(_name, _name in _LINEAR.split())


@tf_op(*of_complex_type("Const"))
def constant(*, value: Tensor) -> Complex:
    return Complex(*map(ps.constant, value.parts()))


@complex_only("Complex")
def from_parts(real: Op, imag: Op) -> Complex:
    imag = ps.expand(imag, ps.shape(real))
    real = ps.expand(real, ps.shape(imag))
    return Complex(real, ps.like(imag, real))


@tf_op(*of_complex_type("Cast"))
def cast(x: Complex | Op, *, DstT: DType | DataType, Truncate: bool = False) -> Complex | Op:
    """A real type takes the real part, but a bool tells whether either part is not 0."""
    value = Complex.of(x)
    if isinstance(DstT, DataType):
        part_type = PART_TYPES.get(DstT.name) or DstT.dtype
        return value.each(lambda part: elementwise.cast(part, DstT=part_type, Truncate=Truncate))
    if DstT == BOOL:
        return ng.logical_or(value.real, value.imag)
    return elementwise.cast(value.real, DstT=DstT, Truncate=Truncate)


def _without_nan(x: Complex, y: Complex) -> Complex:
    is_given = ng.logical_or(y.real, y.imag)
    quotient = x.over(Complex(ng.where(is_given, y.real, 1), y.imag))
    return quotient.each(lambda part: ps.select(is_given, part, 0))


def _equal(x: Complex, y: Complex, *, incompatible_shape_error: bool = True) -> Op:
    same = functools.partial(elementwise.equal, incompatible_shape_error=incompatible_shape_error)
    return same(x.real, y.real) & same(x.imag, y.imag)


def _one_like(x: Complex) -> Complex:
    return Complex.of(ps.full_like(x.real, 1))


for _name, _of_one in {
    "Real": lambda x: x.real,
    "Imag": lambda x: x.imag,
    "ComplexAbs": lambda x: x.size(),
    "Angle": lambda x: x.angle(),
    "Conj": lambda x: x.conjugate() if isinstance(x, Complex) else x,
}.items():
    complex_only(_name)(_of_one)

_FUNCTIONS: dict[str, Callable[..., Complex | Op]] = {
    "Mul": lambda x, y: x.times(y),
    "Div RealDiv": lambda x, y: x.over(y),
    "DivNoNan": _without_nan,
    "Reciprocal Inv": lambda x: _one_like(x).over(x),
    "Square": lambda x: x.times(x),
    "Exp": lambda x: x.exp(),
    "Log": lambda x: x.log(),
    "Sign": lambda x: _without_nan(x, Complex.of(x.size())),
    "OnesLike": _one_like,
    "Equal": _equal,
}
for _names, _function in _FUNCTIONS.items():
    tf_op(*of_complex_type(*_names.split()))(_function)


@tf_op(*of_complex_type("NotEqual"))
def not_equal(x: Complex, y: Complex, *, incompatible_shape_error: bool = True) -> Op:
    return ~_equal(x, y, incompatible_shape_error=incompatible_shape_error)


@tf_op(*of_complex_type("ConjugateTranspose"))
def conjugate_transpose(x: Complex, order: Ints) -> Complex:
    return x.conjugate().each(lambda part: ps.transpose(part, order))


@tf_op(*of_complex_type("MatMul"), attributes=["transpose_a", "transpose_b", "grad_a", "grad_b"])
def matmul(a: Complex, b: Complex, **options: bool) -> Complex:
    return a.times(b, lambda x, y: matrices.matmul(x, y, **options))


@tf_op(*of_complex_type("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"))
def batch_matmul(
    a: Complex,
    b: Complex,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    grad_x: bool = False,
    grad_y: bool = False,
    Tout: DataType | None = None,
) -> Complex:
    """An adjoint is conjugated too. TensorFlow's kernels give the type of their operands."""
    a, b = (x.conjugate() if is_adjoint else x for x, is_adjoint in ((a, adj_x), (b, adj_y)))
    return a.times(b, lambda x, y: ps.matmul(x, y, adj_x, adj_y))


@tf_op(*of_complex_type("Einsum"))
def einsum(a: Complex, b: Complex | None = None, *, equation: str, N: int = 0) -> Complex:
    if b is None:
        return a.each(lambda part: ps.einsum(equation, [part]))
    return a.times(b, lambda x, y: ps.einsum(equation, [x, y]))


def _transformed(x: Op, lengths: list[Length], inverse: bool, is_real: bool) -> Op:
    """Along the last dimensions before the parts. Of a real signal, the last keeps one side."""
    if ps.rank(x) <= len(lengths):
        raise ModelError(f"the shape {ps.shape(x)[:-1]} has no {len(lengths)} dimensions")
    places = range(-len(lengths), 0)
    for place in places if inverse else reversed(places):
        moved = ps.move(x, place - 1, -2)
        moved = fourier.transform(moved, lengths[place], inverse, is_real and place == -1)
        x = ps.move(moved, -2, place - 1)
    return x


def _register_transforms(suffix: str, count: int) -> None:
    def checked(lengths: list[Length]) -> list[Length]:
        if len(lengths) != count:
            raise ModelError(f"fft_length must have {count} elements, not {len(lengths)}")
        return lengths

    def whole(x: Complex, inverse: bool) -> Complex:
        lengths = checked(list(ps.shape(x.real)[-count:]))
        return Complex.holding(_transformed(x.stacked(), lengths, inverse, False))

    complex_only(f"FFT{suffix}")(lambda x: whole(x, False))
    complex_only(f"IFFT{suffix}")(lambda x: whole(x, True))

    @complex_only(f"RFFT{suffix}")
    def of_real(x: Op, lengths: Lengths) -> Complex:
        return Complex.holding(_transformed(ps.unsqueeze(x, -1), checked(lengths), False, True))

    @complex_only(f"IRFFT{suffix}")
    def to_real(x: Complex, lengths: Lengths) -> Op:
        return ps.squeeze(_transformed(x.stacked(), checked(lengths), True, True), -1)


for _count, _suffix in enumerate(["", "2D", "3D"], 1):
    _register_transforms(_suffix, _count)
