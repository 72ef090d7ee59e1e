"""The stored name and attributes of every primitive and length rule.

The strings here are the file format. Classes and fields may be renamed or moved, but a name that
has been released keeps its meaning: a primitive that changes gets a new name, and the old one keeps
an entry that builds its equivalent. Of two entries for one class, the later is written. Attributes
are listed in the order of the class's fields.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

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
    Reader,
    UnstorableError,
    Writer,
    choice,
    either,
    look_up,
    optional,
    record,
    tuple_of,
)


class StoredForm:
    """A class with the codecs of its fields, or one elementwise function."""

    def __init__(self, source: type | Elementwise, /, **fields: Codec) -> None:
        self.source = source
        self.fields = fields
        self.codec = record(source if isinstance(source, type) else lambda: source, **fields)


class Table:
    def __init__(self, what: str, entries: Mapping[str, StoredForm]) -> None:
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
        "total": StoredForm(lengths.Total, extra=INT),
        "remainder": StoredForm(lengths.Remainder),
        "product": StoredForm(lengths.Product),
        "quotient": StoredForm(lengths.Quotient),
        "least": StoredForm(lengths.Least),
        "span": StoredForm(lengths.Span, **_BOUNDS),
        "slide": StoredForm(windows.Slide, **_STEPS),
        "unslide": StoredForm(windows.Unslide, slide=_SLIDE, extra=INT),
        "prefixes": StoredForm(ctc.Prefixes),
        "scaled": StoredForm(resizing.Scaled, factor=FLOAT),
        "scaled_in_float32": StoredForm(resizing.ScaledInFloat32, factor=FLOAT),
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
        **{name: StoredForm(function) for name, function in _FUNCTIONS.items()},
        "cast": StoredForm(operands.Cast, dtype=DTYPE),
        "position_cast": StoredForm(positions.PositionCast, dtype=DTYPE, axes=AXES),
        # Leaves
        "constant": StoredForm(leaves.Constant, value=ARRAY, axes=AXES),
        "tensor": StoredForm(
            leaves.Storage,
            kind=choice("tensor", "placeholder", "variable", "persistent_tensor", "temporary"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(_INITIAL),
        ),
        "verdict": StoredForm(
            checks.Verdict,
            kind=choice("verdict", "temporary"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(choice("initial value of a verdict")),
        ),
        "iota": StoredForm(leaves.Iota, axis=AXIS),
        "size": StoredForm(leaves.Size, axes=AXES),
        "random_bits": StoredForm(random.RandomBits, axes=AXES),
        "random_stream": StoredForm(random.RandomStream),
        # Along axes
        "dot": StoredForm(contraction.Dot, over=AXES),
        "reduce": StoredForm(
            reductions.Reduce, kind=choice("reduction", "sum", "prod", "max", "min"), over=AXES
        ),
        "arg_reduce": StoredForm(
            reductions.ArgReduce, kind=_EXTREME, over=AXES
        ),  # Format 1: int32.
        "arg_extreme": StoredForm(reductions.ArgReduce, kind=_EXTREME, over=AXES, dtype=DTYPE),
        "variance": StoredForm(reductions.Variance, over=AXES),
        "softmax": StoredForm(softmax.Softmax, over=AXES),
        "log_softmax": StoredForm(softmax.LogSoftmax, over=AXES),
        "logsumexp": StoredForm(softmax.LogSumExp, over=AXES),
        "recurrence": StoredForm(recurrence.Recurrence, axis=AXIS),
        "argsort": StoredForm(sorting.ArgSort, axis=AXIS, descending=BOOL),
        # Shapes and positions
        "broadcast": StoredForm(views.Broadcast, axes=AXES),
        "relabel": StoredForm(views.Relabel, axes=AXES),
        "merge": StoredForm(reshaping.Merge, parts=AXES, into=AXIS),
        "split": StoredForm(reshaping.Split, axis=AXIS, parts=AXES),
        "slice": StoredForm(slicing.Slice, items=_ITEMS),
        "update": StoredForm(slicing.Update, items=_ITEMS),
        "concat": StoredForm(joining.Concat, axis=AXIS),
        "concat_piece": StoredForm(joining.Window, start=AXIS, piece=AXIS),
        "checked_index": StoredForm(indexing.CheckedIndex, axis=AXIS, wraps=BOOL),
        "requirement": StoredForm(checks.Requirement, axis=AXIS, wraps=BOOL, problem=TEXT),
        "clamped_index": StoredForm(resizing.Clamped, axis=AXIS),
        "gather": StoredForm(indexing.Gather, axis=AXIS),
        "scatter": StoredForm(indexing.Scatter, axis=AXIS, adds=BOOL),
        # Sliding windows
        "correlation": StoredForm(
            correlation.Correlation,
            gives=choice("correlation", "input", "filters", "output"),
            sliding=AXES,
            slides=tuple_of(_SLIDE),
            over=AXES,
        ),
        "max_pool": StoredForm(pooling.MaxPool, **_WINDOWS),
        "pool_winners": StoredForm(pooling.Winners, **_WINDOWS),
        "from_pool_winners": StoredForm(pooling.FromWinners, **_WINDOWS),
        "to_pool_winners": StoredForm(pooling.ToWinners, **_WINDOWS),
        # Sparse matrices
        "sparse_tensor": StoredForm(
            sparse.SparseStorage,
            kind=choice("sparse tensor", "placeholder"),
            axes=AXES,
            dtype=DTYPE,
            initial=optional(choice("initial value of a sparse tensor")),
        ),
        "csr_arrays": StoredForm(sparse.Addresses),
        "sparse_dot": StoredForm(sparse.SparseDot, axes=AXES, dtype=DTYPE, transposed=BOOL),
        # State and order
        "identity": StoredForm(identity.Identity),
        "stop_gradient": StoredForm(identity.StopGradient),
        "no_derivative": StoredForm(checks.NoDerivative, problem=TEXT),
        "seen": StoredForm(identity.Seen),
        "print": StoredForm(identity.Print, prefix=optional(TEXT)),
        "print_each": StoredForm(identity.PrintEach, prefix=optional(TEXT)),
        "reread": StoredForm(identity.Reread),
        "assign_where": StoredForm(state.AssignWhere, path=tuple_of(_ITEMS)),
        "assign": StoredForm(state.Assign, path=tuple_of(_ITEMS)),
        "doall": StoredForm(state.DoAll),
        "sequential": StoredForm(state.Sequential, has_value=BOOL),
        # Loops and branches
        "scan": StoredForm(
            scan.Scan, body=_BODY, axis=AXIS, carries=INT, sequences=INT, sums=INT, reverse=BOOL
        ),
        "cond": StoredForm(cond.Cond, if_true=_BODY, if_false=_BODY),
        "while": StoredForm(while_loop.While, body=_BODY, carries=INT, max_trips=optional(INT)),
        "checkpoint": StoredForm(checkpoint.Checkpoint, body=_BODY, recomputes=BOOL),
        "parameter": StoredForm(body.Parameter, axes=AXES, dtype=DTYPE),
        "output": StoredForm(body.Output, position=INT),
    },
)
