"""The public axes, ops, derivatives and errors. `ngraph_ir` exports whatever is listed here.

The root package imports the layers and the importers, so they take this module as their `ng`.
"""

from ngraph_ir.autodiff import deriv, jvp
from ngraph_ir.op_graph.axes import Axes, Axis, FlattenedAxis, make_axes, make_axis, slice_axis
from ngraph_ir.op_graph.control.checkpoint import checkpoint
from ngraph_ir.op_graph.control.cond import cond
from ngraph_ir.op_graph.control.scan import scan
from ngraph_ir.op_graph.control.while_loop import while_loop
from ngraph_ir.op_graph.ctc import ctc
from ngraph_ir.op_graph.errors import (
    AxisError,
    CheckError,
    DeviceError,
    GraphError,
    IncompatibleAxesError,
    OutOfRangeError,
    UnmatchedAxesError,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.activations import gelu, relu, sigmoid, silu, softplus
from ngraph_ir.op_graph.ops.arithmetic import (
    absolute,
    add,
    ceil,
    clip,
    divide,
    floor,
    floordivide,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    reciprocal,
    round,
    rsqrt,
    sign,
    sqrt,
    square,
    subtract,
)
from ngraph_ir.op_graph.ops.contraction import dot
from ngraph_ir.op_graph.ops.convolution import conv, conv_transpose
from ngraph_ir.op_graph.ops.filling import eye, full, linspace, ones, zeros
from ngraph_ir.op_graph.ops.identity import PrintOp, stop_gradient, value_of
from ngraph_ir.op_graph.ops.indexing import one_hot, put, scatter_add, scatter_max, take
from ngraph_ir.op_graph.ops.joining import concat_along_axis, pad, stack
from ngraph_ir.op_graph.ops.leaves import (
    constant,
    persistent_tensor,
    placeholder,
    temporary,
    variable,
)
from ngraph_ir.op_graph.ops.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
    where,
)
from ngraph_ir.op_graph.ops.losses import (
    cross_entropy_binary,
    cross_entropy_binary_inner,
    cross_entropy_multi,
)
from ngraph_ir.op_graph.ops.nonzero import compress, nonzero
from ngraph_ir.op_graph.ops.operands import as_op, cast
from ngraph_ir.op_graph.ops.pooling import pool
from ngraph_ir.op_graph.ops.positional import convolution, deconvolution, lookuptable, pooling
from ngraph_ir.op_graph.ops.positions import arange
from ngraph_ir.op_graph.ops.random import normal, uniform
from ngraph_ir.op_graph.ops.recurrence import cumprod, cumsum
from ngraph_ir.op_graph.ops.reductions import (
    L1_norm,
    L2_norm,
    all,
    any,
    argmax,
    argmin,
    batch_size,
    max,
    mean,
    min,
    prod,
    squared_L2,
    std,
    sum,
    tensor_size,
    variance,
)
from ngraph_ir.op_graph.ops.reshaping import flatten, flatten_at, merge_axes, split_axis, unflatten
from ngraph_ir.op_graph.ops.resizing import resize
from ngraph_ir.op_graph.ops.rolling import roll
from ngraph_ir.op_graph.ops.sampling import categorical, dropout, permutation
from ngraph_ir.op_graph.ops.slicing import flip, slice_along_axis, tensor_slice
from ngraph_ir.op_graph.ops.softmax import log_softmax, logsumexp, softmax
from ngraph_ir.op_graph.ops.sorting import argsort, sort, top_k
from ngraph_ir.op_graph.ops.sparse import sparse_placeholder
from ngraph_ir.op_graph.ops.special import erfc, lgamma, logaddexp
from ngraph_ir.op_graph.ops.state import assign, doall, fill, sequential, set_item
from ngraph_ir.op_graph.ops.transcendental import (
    cos,
    erf,
    exp,
    expm1,
    log,
    log1p,
    power,
    safelog,
    sin,
    tanh,
)
from ngraph_ir.op_graph.ops.triangles import diagonal, trace, tril, triu
from ngraph_ir.op_graph.ops.trigonometry import acos, asin, atan, atan2, cosh, sinh, tan
from ngraph_ir.op_graph.ops.views import (
    axes_with_order,
    broadcast,
    cast_axes,
    cast_role,
    expand_dims,
    map_roles,
    rename,
)
from ngraph_ir.op_graph.ordered_set import OrderedSet
from ngraph_ir.op_graph.origin import metadata
from ngraph_ir.op_graph.rebuild import substitute
from ngraph_ir.op_graph.repeats import repeat, unique
from ngraph_ir.op_graph.searching import searchsorted
from ngraph_ir.op_graph.suppression import non_max_suppression
from ngraph_ir.op_graph.trees import TreeError

__all__ = [
    "Axes",
    "Axis",
    "AxisError",
    "CheckError",
    "DeviceError",
    "FlattenedAxis",
    "GraphError",
    "IncompatibleAxesError",
    "L1_norm",
    "L2_norm",
    "Op",
    "OrderedSet",
    "OutOfRangeError",
    "PrintOp",
    "TreeError",
    "UnmatchedAxesError",
    "absolute",
    "acos",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "as_op",
    "asin",
    "assign",
    "atan",
    "atan2",
    "axes_with_order",
    "batch_size",
    "broadcast",
    "cast",
    "cast_axes",
    "cast_role",
    "categorical",
    "ceil",
    "checkpoint",
    "clip",
    "compress",
    "concat_along_axis",
    "cond",
    "constant",
    "conv",
    "conv_transpose",
    "convolution",
    "cos",
    "cosh",
    "cross_entropy_binary",
    "cross_entropy_binary_inner",
    "cross_entropy_multi",
    "ctc",
    "cumprod",
    "cumsum",
    "deconvolution",
    "deriv",
    "diagonal",
    "divide",
    "doall",
    "dot",
    "dropout",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fill",
    "flatten",
    "flatten_at",
    "flip",
    "floor",
    "floordivide",
    "full",
    "gelu",
    "greater",
    "greater_equal",
    "isfinite",
    "isnan",
    "jvp",
    "less",
    "less_equal",
    "lgamma",
    "linspace",
    "log",
    "log1p",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logsumexp",
    "lookuptable",
    "make_axes",
    "make_axis",
    "map_roles",
    "max",
    "maximum",
    "mean",
    "merge_axes",
    "metadata",
    "min",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "non_max_suppression",
    "nonzero",
    "normal",
    "not_equal",
    "one_hot",
    "ones",
    "pad",
    "permutation",
    "persistent_tensor",
    "placeholder",
    "pool",
    "pooling",
    "power",
    "prod",
    "put",
    "reciprocal",
    "relu",
    "rename",
    "repeat",
    "resize",
    "roll",
    "round",
    "rsqrt",
    "safelog",
    "scan",
    "scatter_add",
    "scatter_max",
    "searchsorted",
    "sequential",
    "set_item",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "slice_along_axis",
    "slice_axis",
    "softmax",
    "softplus",
    "sort",
    "sparse_placeholder",
    "split_axis",
    "sqrt",
    "square",
    "squared_L2",
    "stack",
    "std",
    "stop_gradient",
    "substitute",
    "subtract",
    "sum",
    "take",
    "tan",
    "tanh",
    "temporary",
    "tensor_size",
    "tensor_slice",
    "top_k",
    "trace",
    "tril",
    "triu",
    "unflatten",
    "uniform",
    "unique",
    "value_of",
    "variable",
    "variance",
    "where",
    "while_loop",
    "zeros",
]
