"""Elementwise functions, reductions, products and norms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.lengths import free_axis
from ngraph_ir.importers.positional.leaves import full
from ngraph_ir.importers.positional.naming import (
    axes_at,
    axis_at,
    axis_names,
    dimension,
    dimensions,
    joint_length,
    labelled,
    named,
    names,
    own_name,
    shape,
    stretched,
    stretching,
)
from ngraph_ir.importers.positional.shaping import flip, pad, slice_along, unsqueeze
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import common_dtype, converted
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to
from ngraph_ir.op_graph.symbolic import Length, differ, simplest

Positions: TypeAlias = int | Iterable[int] | None


def _aligned(operands: Sequence[Op], skip: int = 0) -> tuple[list[Op], list[str]]:
    """Operands that broadcast by name as they would by position, and the names of the result.

    Each one's last `skip` dimensions are left as they are named.
    """
    shapes = [shape(x) for x in operands]
    rank = max(max(map(len, shapes)) - skip, 0)
    if any(x.axes._counts for x in operands):
        columns = (
            [own[-k] for own in shapes if k <= len(own)] for k in range(rank + skip, skip, -1)
        )
        joint = [*map(joint_length, columns), *[None] * skip]
        operands = [stretched(x, joint) for x in operands]
        shapes = [shape(x) for x in operands]
    wanted: list[str | None] = []
    stays: list[list[bool]] = [[] for _ in operands]
    for k in range(rank + skip, skip, -1):
        present = [at for at, lengths in enumerate(shapes) if k <= len(lengths)]
        if (stretches := stretching([shapes[at][-k] for at in present])) is None:
            raise ModelError(f"cannot broadcast the shapes {' and '.join(map(str, shapes))}")
        for at, stretch in zip(present, stretches, strict=True):
            stays[at].append(not stretch)
        own_names = (own_name(operands[at].axes[-k]) for at in present if stays[at][-1])
        wanted.append(next(filter(None, own_names), None))
    labels = axis_names([*wanted, *[None] * skip])[:rank]
    results = []
    for x, kept in zip(operands, stays, strict=True):
        own = [*itertools.compress(labels[rank - len(kept) :], kept), *x.axes.names[len(kept) :]]
        if not all(kept):
            x = x[tuple(slice(None) if stay else 0 for stay in kept)]
        results.append(labelled(x, own))
    return results, labels


def _in_order(x: Op, labels: Sequence[str], operands: Sequence[Op] = ()) -> Op:
    """Where an input's unset axis has met a length that is derived, the result has the former."""
    if x.axes._are_set and x.axes.names == tuple(labels):
        return x
    axes = {axis.name: axis for axis in x.axes}
    plain = {axis.name: axis for each in operands for axis in each.axes if free_axis(axis._length)}
    chosen = Axes(axes[n] if axes[n]._is_set else plain.get(n, axes[n]) for n in labels)
    same = all(a is b for a, b in zip(chosen, x.axes, strict=True))
    return x if same else Op(Broadcast(chosen), x)


def elementwise(function: Callable[..., Op], *operands: Any) -> Op:
    """`function` of ops and numbers, with NumPy's broadcasting."""
    ops, labels = _aligned([x for x in operands if isinstance(x, Op)])
    remaining = iter(ops)
    result = function(*(next(remaining) if isinstance(x, Op) else x for x in operands))
    return _in_order(result, labels, ops)


def truncated_divide(a: Op, b: Op) -> Op:
    """`a / b` as in C: integers round towards zero. Pass it to `elementwise`."""
    if dtypes.is_float(a.dtype):
        return a / b
    if a.dtype.kind == "u":
        return a // b
    return ng.where(ng.not_equal(a < 0, b < 0), a + b - ng.sign(b), a) // b


def truncated_mod(a: Op, b: Op) -> Op:
    """`fmod`: the remainder has the sign of `a`. Pass it to `elementwise`."""
    rest = abs(a) % abs(b)
    return rest if a.dtype.kind == "u" else ng.where(a < 0, -rest, rest)


def along(vector: Op, x: Op, position: int) -> Op:
    """A vector under the name of one dimension of `x`, so that `x + along(bias, x, 1)` works."""
    if len(vector.axes) != 1:
        raise ModelError(f"expected a vector, not the shape {shape(vector)}")
    axis = axis_at(x, position)
    if joint_length([*shape(vector), axis._length]) is not None:
        vector = stretched(vector, [axis._length])
    stretches = stretching([vector.axes[0]._length, axis._length])
    return vector[0] if stretches and stretches[0] else labelled(vector, [axis.name])


def never_empty(x: Op, over: Axes, highest: bool = False) -> Op:
    """With the lowest or highest value after each counted axis of `over`, as a count may be 0."""
    if not over._counts:
        return x
    widths = [(0, int(axis in over and bool(axis._counts))) for axis in x.axes]
    return ng.pad(x, widths, value=full([], dtypes.extremes(x.dtype)[highest], x.dtype))


def reduce(
    function: Callable[[Op, Axes], Op], x: Op, positions: Positions, keep_dims: bool = False
) -> Op:
    """`function(x, axes)`, such as `ng.sum`. Over nothing, `ng.max` gives the lowest value."""
    places = dimensions(positions, len(x.axes))
    if function in (ng.max, ng.min) and axes_at(x, places)._is_empty():
        kept = [length for place, length in enumerate(shape(x)) if place not in places]
        result = full(kept, dtypes.extremes(x.dtype)[function is ng.min], x.dtype)
    elif function in (ng.max, ng.min):
        padded = never_empty(x, axes_at(x, places), highest=function is ng.min)
        result = function(padded, axes_at(padded, places))
    else:
        result = function(x, axes_at(x, places))
    if not keep_dims:
        return named(result)
    # A batch of one is no batch, but other names stay, so that a squeezed-out channel is still C.
    kept_names = [None if p in places and n == "N" else n for p, n in enumerate(names(x))]
    return named(unsqueeze(result, places), kept_names)


def cumsum(x: Op, position: int, exclusive: bool = False, reverse: bool = False) -> Op:
    return _running(ng.cumsum, 0, x, position, exclusive, reverse)


def cumprod(x: Op, position: int, exclusive: bool = False, reverse: bool = False) -> Op:
    return _running(ng.cumprod, 1, x, position, exclusive, reverse)


def _running(
    function: Callable[..., Op], start: int, x: Op, position: int, exclusive: bool, reverse: bool
) -> Op:
    place = dimension(position, len(x.axes))
    if reverse:
        return flip(_running(function, start, flip(x, place), place, exclusive, False), place)
    if exclusive:
        widths = [(int(at == place), 0) for at in range(len(x.axes))]
        x = ng.cast_axes(slice_along(pad(x, widths, value=start), place, None, -1), x.axes)
    return function(x, x.axes[place], x.dtype)


def matmul(a: Op, b: Op, transpose_a: bool = False, transpose_b: bool = False) -> Op:
    """`np.matmul`: leading dimensions broadcast, and a vector's missing dimension is left out."""
    if not (a.axes and b.axes):
        raise ModelError("cannot take the matrix product of a scalar")
    inner = [
        shape(x)[at if len(x.axes) > 1 else 0]
        for x, at in ((a, -1 - transpose_a), (b, -2 + transpose_b))
    ]
    if differ(*inner):
        raise ModelError(f"cannot take the matrix product of the shapes {shape(a)} and {shape(b)}")
    outer: dict[str, str | None] = {}

    def with_roles(x: Op, role: str, is_last: bool) -> Op:
        if len(x.axes) == 1:
            return labelled(x, ["POS_inner"])
        outer[role] = names(x)[-1 if is_last else -2]
        roles = ["POS_inner", role] if is_last else [role, "POS_inner"]
        return labelled(x, [*x.axes.names[:-2], *roles])

    operands = [with_roles(a, "POS_row", transpose_a), with_roles(b, "POS_column", not transpose_b)]
    (left, right), labels = _aligned(operands, skip=2)
    result = _in_order(
        ng.dot(left, right, "POS_inner", dtypes.promote(a.dtype, b.dtype)), [*labels, *outer]
    )
    return named(result, [*names(result)[: len(labels)], *outer.values()])


def einsum(equation: str, operands: Sequence[Op]) -> Op:
    """`np.einsum`, one operand after the other."""
    terms, arrow, out = equation.replace(" ", "").partition("->")
    if len(terms.split(",")) != len(operands):
        raise ModelError(f"the equation {equation!r} does not fit {len(operands)} operands")

    def letters(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(hidden * bool(dots))[::-1]), *after]

    pairs = list(zip(terms.split(","), operands, strict=True))
    hidden = [len(x.axes) - len(term.replace("...", "")) for term, x in pairs]
    spelt = [letters(term, count) for (term, _), count in zip(pairs, hidden, strict=True)]
    if not arrow:
        out = "..." + "".join(sorted(c for c in set(terms) if c.isalpha() and terms.count(c) == 1))
    result = letters(out, max(hidden))
    operands = _jointly_stretched(operands, spelt)
    meeting = [
        pair
        for own, x in zip(spelt, operands, strict=True)
        for pair in zip(own, x.axes, strict=True)
    ]
    lengths: dict[str, list[Length]] = {}
    for letter, axis in meeting:
        lengths.setdefault(letter, []).append(axis._length)
    long = {letter for letter, own in lengths.items() if any(stretching(own) or ())}
    kept = {letter: own_name(axis) for letter, axis in reversed(meeting) if own_name(axis)}
    factors = [_lettered(x, own, long) for own, x in zip(spelt, operands, strict=True)]
    total = factors[0]
    for place, factor in enumerate(factors[1:], 2):
        later = {*result, *(letter for own in spelt[place:] for letter in own)}
        total = ng.dot(total, factor, [a for a in total.axes & factor.axes if a.name not in later])
    ordered = ng.sum(total, out_axes=result, dtype=common_dtype(operands))
    return named(ordered, [kept.get(letter) for letter in result])


def _jointly_stretched(operands: Sequence[Op], spelt: Sequence[list[str]]) -> list[Op]:
    lengths: dict[str, list[Length]] = {}
    for own, x in zip(spelt, operands, strict=True):
        for letter, length in zip(own, shape(x), strict=True):
            lengths.setdefault(letter, []).append(length)
    joint = {letter: joint_length(each) for letter, each in lengths.items()}
    return [stretched(x, [joint[c] for c in own]) for own, x in zip(spelt, operands, strict=True)]


def _lettered(x: Op, letters: list[str], long: set[str]) -> Op:
    """A repeated letter takes the diagonal, and a length of 1 stretches."""
    labels = [letter + "'" * letters[:place].count(letter) for place, letter in enumerate(letters)]
    x = labelled(x, labels)
    for axis, letter in zip(x.axes, letters, strict=True):
        if simplest(axis._length) == 1 and letter in long:
            x = ng.slice_along_axis(x, axis, 0)
        elif axis.name != letter:
            x = ng.take(x, axis, ng.arange(x.axes[letter]))
    return x


def softmax(x: Op, positions: Positions, log: bool = False) -> Op:
    return (ng.log_softmax if log else ng.softmax)(x, axes_at(x, positions))


def standardize(x: Op, positions: Positions, epsilon: float) -> tuple[Op, Op, Op]:
    """`(x - mean) / sqrt(variance + epsilon)`, the mean and the variance, in float32 at least.

    The statistics lack the reduced axes, and broadcast against `x` by name.
    """
    wide = converted(x, dtypes.widened(x.dtype))
    over = axes_at(x, positions)
    mean, variance = ng.mean(wide, over), ng.variance(wide, over)
    return broadcast_to((wide - mean) * ng.rsqrt(variance + epsilon), x.axes), mean, variance


def batch_norm(
    x: Op, scale: Op, bias: Op, mean: Op, variance: Op, epsilon: float, channel: int = 1
) -> Op:
    """With given statistics, as one product and one sum for each element."""
    wide = dtypes.widened(x.dtype)
    scale, bias, mean, variance = (
        along(converted(each, wide), x, channel) for each in (scale, bias, mean, variance)
    )
    factor = scale * ng.rsqrt(variance + epsilon)
    return converted(broadcast_to(x * factor + (bias - mean * factor), x.axes), x.dtype)
