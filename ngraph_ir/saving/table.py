"""The stored name and attributes of every primitive and length rule.

The strings here are the file format. Classes and fields may be renamed or moved, but a name that
has been released keeps its meaning: a primitive that changes gets a new name, and the old one keeps
an entry that builds its equivalent. Of two entries for one class, the later is written. Attributes
are listed in the order of the class's fields.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ngraph_ir.op_graph import lengths
from ngraph_ir.op_graph.control import body, checkpoint, cond, scan, while_loop
from ngraph_ir.op_graph.ops import (
    activations,
    arithmetic,
    checks,
    contraction,
    correlation,
    ctc,
    identity,
    indexing,
    joining,
    leaves,
    logic,
    operands,
    pooling,
    positions,
    random,
    recurrence,
    reductions,
    reshaping,
    resizing,
    slicing,
    softmax,
    sorting,
    sparse,
    state,
    transcendental,
    views,
    windows,
)
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.saving.codecs import (
    ARRAY,
    AXES,
    AXIS,
    BOOL,
    DTYPE,
    FLOAT,
    INT,
    OPS,
    TEXT,
    Codec,
    UnstorableError,
    choice,
    either,
    look_up,
    optional,
    record,
    tuple_of,
)

if TYPE_CHECKING:
    from ngraph_ir.saving.reader import Reader
    from ngraph_ir.saving.writer import Writer


class Entry:
    """A class with the codecs of its fields, or one elementwise function."""

    def __init__(self, source: type | Elementwise, /, **fields: Codec) -> None:
        self.source = source
        self.fields = fields
        self.codec = record(source if isinstance(source, type) else lambda: source, **fields)


class Table:
    def __init__(self, what: str, entries: Mapping[str, Entry]) -> None:
        self.entries = entries
        self._what = what
        self._names = {entry.source: name for name, entry in entries.items()}

    def name_of(self, value: Any) -> str:
        source = value if isinstance(value, Elementwise) else type(value)
        if source not in self._names:
            label = getattr(value, "label", type(value).__name__)
            raise UnstorableError(f"the {self._what} {label!r} has no stored form")
        return self._names[source]

    def write(self, writer: Writer, value: Any) -> dict[str, Any]:
        name = self.name_of(value)
        entry = self.entries[name]
        attributes = {"with": entry.codec.write(writer, value)} if entry.fields else {}
        return {self._what: name, **attributes}

    def read(self, reader: Reader, stored: dict[str, Any]) -> Any:
        entry = look_up(self.entries, stored[self._what], self._what)
        return entry.codec.read(reader, stored.get("with", {}))


_BOUNDS = {"start": optional(INT), "stop": optional(INT), "step": optional(INT)}
_ITEMS = tuple_of(either(int, INT, record(lengths.Span, **_BOUNDS)))
_PADDING = either(
    str, choice("padding", "valid", "same", "same_lower", "causal", "full"), tuple_of(INT)
)
_STEPS = {"stride": INT, "dilation": INT, "padding": _PADDING, "rounds_up": BOOL}
_SLIDE = record(windows.Slide, **_STEPS)
_WINDOWS = {"inputs": AXES, "taps": AXES, "slides": tuple_of(_SLIDE)}
_EXTREME = choice("extreme", "max", "min")
_BODY = record(body.Body, parameters=OPS, results=OPS)
_INITIAL = Codec(
    lambda writer, initial: ARRAY.write(writer, initial._array),
    lambda reader, stored: leaves.InitialValue.holding(ARRAY.read(reader, stored)),
)

LENGTH_RULES = Table(
    "rule",
    {
        "total": Entry(lengths.Total, extra=INT),
        "remainder": Entry(lengths.Remainder),
        "product": Entry(lengths.Product),
        "quotient": Entry(lengths.Quotient),
        "least": Entry(lengths.Least),
        "span": Entry(lengths.Span, **_BOUNDS),
        "slide": Entry(windows.Slide, **_STEPS),
        "unslide": Entry(windows.Unslide, slide=_SLIDE, extra=INT),
        "prefixes": Entry(ctc.Prefixes),
        "scaled": Entry(resizing.Scaled, factor=FLOAT),
        "scaled_in_float32": Entry(resizing.ScaledInFloat32, factor=FLOAT),
    },
)

_FUNCTIONS = {
    "add": arithmetic.ADD,
    "subtract": arithmetic.SUBTRACT,
    "multiply": arithmetic.MULTIPLY,
    "divide": arithmetic.DIVIDE,
    "floordivide": arithmetic.FLOORDIVIDE,
    "mod": arithmetic.MOD,
    "maximum": arithmetic.MAXIMUM,
    "minimum": arithmetic.MINIMUM,
    "negative": arithmetic.NEGATIVE,
    "absolute": arithmetic.ABSOLUTE,
    "sign": arithmetic.SIGN,
    "square": arithmetic.SQUARE,
    "reciprocal": arithmetic.RECIPROCAL,
    "sqrt": arithmetic.SQRT,
    "rsqrt": arithmetic.RSQRT,
    "floor": arithmetic.FLOOR,
    "ceil": arithmetic.CEIL,
    "round": arithmetic.ROUND,
    "equal": logic.EQUAL,
    "not_equal": logic.NOT_EQUAL,
    "less": logic.LESS,
    "less_equal": logic.LESS_EQUAL,
    "greater": logic.GREATER,
    "greater_equal": logic.GREATER_EQUAL,
    "and": logic.AND,
    "or": logic.OR,
    "not": logic.NOT,
    "isnan": logic.ISNAN,
    "isfinite": logic.ISFINITE,
    "select": logic.SELECT,
    "exp": transcendental.EXP,
    "expm1": transcendental.EXPM1,
    "log": transcendental.LOG,
    "log1p": transcendental.LOG1P,
    "sin": transcendental.SIN,
    "cos": transcendental.COS,
    "tanh": transcendental.TANH,
    "erf": transcendental.ERF,
    "power": transcendental.POWER,
    "safelog": transcendental.SAFELOG,
    "safelog_complement": transcendental.SAFELOG_COMPLEMENT,
    "sigmoid": activations.SIGMOID,
    "relu": activations.RELU,
    "softplus": activations.SOFTPLUS,
    "xor": random.XOR,
    "shift_right": random.SHIFT_RIGHT,
}

PRIMITIVES = Table(
    "op",
    {
        **{name: Entry(function) for name, function in _FUNCTIONS.items()},
        "cast": Entry(operands.Cast, dtype=DTYPE),
        "position_cast": Entry(positions.PositionCast, dtype=DTYPE, axes=AXES),
        # Leaves
        "constant": Entry(leaves.Constant, value=ARRAY, axes=AXES),
        "tensor": Entry(
            leaves.Storage,
            kind=choice("tensor", "placeholder", "variable", "persistent_tensor", "temporary"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(_INITIAL),
        ),
        "verdict": Entry(
            checks.Verdict,
            kind=choice("verdict", "temporary"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(choice("initial value of a verdict")),
        ),
        "iota": Entry(leaves.Iota, axis=AXIS),
        "size": Entry(leaves.Size, axes=AXES),
        "random_bits": Entry(random.RandomBits, axes=AXES),
        "random_stream": Entry(random.RandomStream),
        # Along axes
        "dot": Entry(contraction.Dot, over=AXES),
        "reduce": Entry(
            reductions.Reduce, kind=choice("reduction", "sum", "prod", "max", "min"), over=AXES
        ),
        "arg_reduce": Entry(reductions.ArgReduce, kind=_EXTREME, over=AXES),  # Format 1: int32.
        "arg_extreme": Entry(reductions.ArgReduce, kind=_EXTREME, over=AXES, dtype=DTYPE),
        "variance": Entry(reductions.Variance, over=AXES),
        "softmax": Entry(softmax.Softmax, over=AXES),
        "log_softmax": Entry(softmax.LogSoftmax, over=AXES),
        "logsumexp": Entry(softmax.LogSumExp, over=AXES),
        "recurrence": Entry(recurrence.Recurrence, axis=AXIS),
        "argsort": Entry(sorting.ArgSort, axis=AXIS, descending=BOOL),
        # Shapes and positions
        "broadcast": Entry(views.Broadcast, axes=AXES),
        "relabel": Entry(views.Relabel, axes=AXES),
        "merge": Entry(reshaping.Merge, parts=AXES, into=AXIS),
        "split": Entry(reshaping.Split, axis=AXIS, parts=AXES),
        "slice": Entry(slicing.Slice, items=_ITEMS),
        "update": Entry(slicing.Update, items=_ITEMS),
        "concat": Entry(joining.Concat, axis=AXIS),
        "concat_piece": Entry(joining.Window, start=AXIS, piece=AXIS),
        "checked_index": Entry(indexing.CheckedIndex, axis=AXIS, wraps=BOOL),
        "requirement": Entry(checks.Requirement, axis=AXIS, wraps=BOOL, problem=TEXT),
        "clamped_index": Entry(resizing.Clamped, axis=AXIS),
        "gather": Entry(indexing.Gather, axis=AXIS),
        "scatter": Entry(indexing.Scatter, axis=AXIS, adds=BOOL),
        # Sliding windows
        "correlation": Entry(
            correlation.Correlation,
            gives=choice("correlation", "input", "filters", "output"),
            sliding=AXES,
            slides=tuple_of(_SLIDE),
            over=AXES,
        ),
        "max_pool": Entry(pooling.MaxPool, **_WINDOWS),
        "pool_winners": Entry(pooling.Winners, **_WINDOWS),
        "from_pool_winners": Entry(pooling.FromWinners, **_WINDOWS),
        "to_pool_winners": Entry(pooling.ToWinners, **_WINDOWS),
        # Sparse matrices
        "sparse_tensor": Entry(
            sparse.SparseStorage,
            kind=choice("sparse tensor", "placeholder"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(choice("initial value of a sparse tensor")),
        ),
        "csr_arrays": Entry(sparse.Addresses),
        "sparse_dot": Entry(sparse.SparseDot, axes=AXES, dtype=DTYPE, transposed=BOOL),
        # State and order
        "identity": Entry(identity.Identity),
        "stop_gradient": Entry(identity.StopGradient),
        "no_derivative": Entry(checks.NoDerivative, problem=TEXT),
        "seen": Entry(identity.Seen),
        "print": Entry(identity.Print, prefix=optional(TEXT)),
        "print_each": Entry(identity.PrintEach, prefix=optional(TEXT)),
        "reread": Entry(identity.Reread),
        "assign_where": Entry(state.AssignWhere, path=tuple_of(_ITEMS)),
        "assign": Entry(state.Assign, path=tuple_of(_ITEMS)),
        "doall": Entry(state.DoAll),
        "sequential": Entry(state.Sequential, has_value=BOOL),
        # Loops and branches
        "scan": Entry(
            scan.Scan, body=_BODY, axis=AXIS, carries=INT, sequences=INT, sums=INT, reverse=BOOL
        ),
        "cond": Entry(cond.Cond, if_true=_BODY, if_false=_BODY),
        "while": Entry(while_loop.While, body=_BODY, carries=INT, max_trips=optional(INT)),
        "checkpoint": Entry(checkpoint.Checkpoint, body=_BODY, recomputes=BOOL),
        "parameter": Entry(body.Parameter, axes=AXES, dtype=DTYPE),
        "output": Entry(body.Output, position=INT),
    },
)
