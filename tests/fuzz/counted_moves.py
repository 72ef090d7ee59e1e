"""Ways to grow a graph with lengths that the data decides."""

import ngraph_ir as ng

from . import moves
from .moves import differentiated, names


def _mask(g, x, axes):
    """It may follow from any earlier value, and is seldom all false."""
    source = g.random.choice([x, x, g.operand(), g.leaf(axes)])
    source = g.like(source, axes, source.dtype)
    return g.let(f"{source} {g.random.choice(['> -0.7', '> 0.3', '< 1.3'])}")


def _count(g):
    if g.chance(0.3):
        return g.let(f"abs({g.leaf([], 'int32')}) % 7")
    flags = f"ng.cast({g.operand()} > 0.3, 'int32')"
    return g.let(f"(ng.sum({flags}, out_axes=()) + 2) % {g.random.choice([4, 7, 19])}")


def compress(g, x):
    g.require(x.axes)
    over = x.axes & g.some(x.axes, 1, 1 + g.chance(0.3))
    mask = _mask(g, x, over)
    if len(over) == 1:
        return f"{x}[{mask}]"
    return f"ng.rename(ng.compress({x}, {mask}), {{{'_'.join(over.names)!r}: {over[0].name!r}}})"


def nonzero(g, x):
    axis = g.axis(x)
    at = f"ng.nonzero({_mask(g, x, x.axes & axis)}, {axis.name!r})[0]"
    return f"ng.take({x}, {axis.name!r}, {at})" if g.chance(0.7) else at


def unique(g, x):
    g.require(x.axes.size < 300)
    arguments = f"{g.axis(x).name!r}, True, True, True, {g.chance(0.5)}"
    return f"ng.unique({x}, {arguments})[{g.random.choice([0, 0, 0, 1, 2, 3])}]"


def repeat(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        counts = f"{_count(g)} % 4" if g.chance(0.7) else 2
    else:
        counts = f"2 * ng.cast({_mask(g, x, x.axes & axis)}, 'uint8')"
    return f"ng.repeat({x}, {counts}, {axis.name!r})"


def cut(g, x):
    n = _count(g)
    item = g.random.choice([":#", ":# + 1", "#:", "-#:", "1:#", "#::-1", "::# + 1", "::-1 - #"])
    return f"ng.slice_along_axis({x}, {g.axis(x).name!r}, np.s_[{item.replace('#', n.name)}])"


def spread(g, x):
    return f"{x} * ng.arange({{{g.new_axis(x).name!r}: {_count(g)}}})"


def suppress(g, x):
    axis = g.axis(x)
    g.require(x.axes.size < 300)
    boxes = g.leaf([axis, ng.make_axis(4, "corner")], "float32")
    scores, length = (x, 3) if g.chance(0.3) else (g.like(x, x.axes & axis, x.dtype), None)
    options = f"0.1, {_count(g) if g.chance(0.3) else None}, {g.random.choice([None, 0.3])}"
    at = f"ng.non_max_suppression({boxes}, {scores}, {axis.name!r}, {options}, {length}, 0)[0]"
    return at if length else f"ng.take({x}, {axis.name!r}, {at})"


def _resized(g, given):
    """With the names and the dtype of `given`, but with other lengths."""
    made = g.let(g.random.choice([compress, compress, cut])(g, moves.next_of(g, given)))
    g.require(len(made.axes) == len(given.axes))
    return f"ng.axes_with_order({made}, {names(given.axes)})"


def cond(g, x):
    finishes = g.some([_resized, g.random.choice([_resized, moves.next_of])], 2)
    branches = [g.function(moves.typed(x), lambda given, f=f: f(g, given)) for f in finishes]
    return f"ng.cond({_count(g)} > 1, {', '.join(branches)}, {x})"


def while_loop(g, x):
    """The body cannot rely on the lengths of the carry, so it is written for ones of its own."""
    g.require(x.axes)
    own = g.let(f"{x}[{', '.join(f':{_count(g)}' for _ in x.axes)}]", lines=[])
    body = g.function(moves.typed(own), lambda given: _resized(g, given))
    goes_on = "lambda s: ng.logical_and(ng.tensor_size(s[0]) > 1, s[1] < 3)"
    return f"ng.while_loop({goes_on}, lambda s: ({body}(s[0]), s[1] + 1), ({x}, 0))[0]"


_COUNTING = [*[compress] * 5, nonzero, unique, repeat, repeat, cut, cut, spread, suppress]
_REGIONS = [*moves.CONTROL, moves.checkpoint, cond, cond, while_loop]
COUNTED = [
    *_COUNTING * 5,
    *[*_REGIONS, *map(differentiated, [*_REGIONS[:-1], compress, repeat, cut])] * 2,
    *[moves.write, moves.read, moves.derivative, moves.convolve, moves.flatten] * 3,
    *moves.PLAIN,
    *moves.COSTLY,
]
