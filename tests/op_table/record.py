"""What the table says about an op. Axes are written as names with spaces between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

import ml_dtypes
import numpy as np

import ngraph_ir as ng

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def same(dtype):
    return dtype


def number(dtype):
    return np.dtype(np.float32) if dtype.kind == "b" else dtype


def summed(dtype):
    return np.dtype(np.int64) if dtype in INTEGERS and dtype.itemsize < 4 else number(dtype)


def dotted(dtype):
    if dtype in INTEGERS and dtype.itemsize < 4:
        return np.dtype(np.uint32 if dtype == np.uint16 else np.int32)
    return number(dtype)


def floating(dtype):
    return dtype if dtype in FLOATS else np.dtype(np.float32)


def always(dtype):
    return lambda _: np.dtype(dtype)


class Match(Enum):
    BITS = auto()  # The same value, and zeros of the same sign.
    VALUE = auto()  # The same value; a zero may have either sign.
    ROUNDED = auto()  # Within a few roundings of each element, and zeros of the same sign.
    SUMMED = auto()  # Within a few roundings of the terms, which may cancel.


class Specials(Enum):
    NONE = auto()
    PAIRED = auto()  # Every special value, and every pair of them for two operands.
    SCATTERED = auto()  # Those whose effect does not depend on the order of a sum.


@dataclass(frozen=True)
class Tensor:
    """An input, which is fed through a placeholder."""

    axes: str
    low: float = -3
    high: float = 3
    # None follows the dtype under test.
    dtype: type | None = None
    # Holds positions along this axis, from either end, in place of values between the bounds.
    indexes: str | None = None
    # `draw(rng, shape, dtype)` gives the values, where bounds cannot describe them.
    draw: Callable | None = None


def joint(*orders):
    """The order of an elementwise result."""
    result = orders[0]
    for order in orders[1:]:
        result = order if set(result) <= set(order) else list(dict.fromkeys(result + order))
    return result


def as_met(*orders):
    """The first input's order, then the others'."""
    return list(dict.fromkeys(name for order in orders for name in order))


def replacing(**new_names):
    """The first input's order, with some axes replaced by others."""
    return lambda x, *_: [new for name in x for new in new_names.get(name, name).split()]


@dataclass(frozen=True)
class Sample:
    """One use of an op: `call(op, *placeholders)`, whose value is `reference(*arrays)`.

    The reference gets floats as float64, laid out as `inputs` say, and gives the layout `axes`.
    """

    inputs: Sequence[Tensor | str]
    axes: str
    reference: Callable
    call: Callable = lambda op, *inputs: op(*inputs)
    # From the inputs' axis orders to the result's, less what the result lacks; None is `axes`.
    order: Callable | None = as_met
    # The op reads axes by position, so permuted inputs are put back in order before it.
    positional: bool = False
    # Lengths that the sample needs, whatever a test would choose.
    lengths: Mapping[str, int] = field(default_factory=dict)
    # Those of `lengths` that only the reference needs, each with the least that the op takes.
    shortest: Mapping[str, int] = field(default_factory=dict)
    nonempty: str = ""
    # Overrides the record's rule for the result's dtype.
    gives: Callable | None = None
    # From the result to the part of it that the reference can predict.
    observe: Callable = same

    @property
    def tensors(self):
        return [Tensor(each) if isinstance(each, str) else each for each in self.inputs]


@dataclass(frozen=True)
class BadInput:
    """`call(op)` must raise `error`, with `text` in its message."""

    call: Callable
    text: str
    error: type[Exception] = ValueError


@dataclass(frozen=True)
class OpRecord:
    """The first sample runs in every dtype, and on special values."""

    name: str
    samples: Sequence[Sample]
    bad_inputs: Sequence[BadInput]
    # From the inputs' dtype to the one that they are converted to, and then to the result's.
    takes: Callable = same
    gives: Callable = same
    match: Match = Match.BITS
    specials: Specials = Specials.NONE
    # The derivative is zero by definition, although the value moves.
    blocks_gradient: bool = False
    # The inputs' dtypes that the op accepts.
    dtypes: Sequence[np.dtype] = tuple(DTYPES)

    @property
    def op(self):
        return attrgetter(self.name)(ng)


def tensor(dtype=None, **lengths):
    """A placeholder, for bad inputs."""
    return ng.placeholder(lengths, dtype)


def axis_of(x, name):
    return x.axes[x.axes.index(name)]
