"""The types in which ONNX ops are run. The standard allows many that runtimes lack."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, INT64, NAMES, DType, is_float, named

_FLOATS = {"float32", "float64"}
_NUMBERS = _FLOATS | {"int32", "int64"}
_GROUPS = {
    "Abs Add Mul Neg Sign Sub Max Min Relu Where Pad CumSum MatMul ScatterElements": _NUMBERS,
    "ReduceSum ReduceProd ReduceMax ReduceMin ArgMax ArgMin TopK": _NUMBERS,
    "Div Mod Less LessOrEqual Greater GreaterOrEqual": _NUMBERS | {"uint64"},
    "Equal Tile": _NUMBERS | {"bool"},
    "Softmax LogSoftmax": _FLOATS,
    "Expand": set(NAMES) - {"bfloat16"},
}
_TYPES = {op_type: types for group, types in _GROUPS.items() for op_type in group.split()}
# Which inputs have the type of the data, where not all do.
_DATA = {"Where": (1, 2), "Pad": (0, 2), "ScatterElements": (0, 2)} | dict.fromkeys(
    ["CumSum", "ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "TopK", "Expand", "Tile"], (0,)
)


def is_data(op_type: str, position: int) -> bool:
    return position in _DATA.get(op_type, (position,))


def working_type(op_type: str, dtype: DType) -> DType:
    """It holds every value of `dtype`. But a uint64 keeps only its bits, and not its order."""
    if dtype.name in _TYPES.get(op_type, NAMES):
        return dtype
    if is_float(dtype):
        return FLOAT32
    return INT64 if dtype in (named("uint32"), named("uint64")) else INT32
