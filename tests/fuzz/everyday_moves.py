"""Moves for matrices, searches, composed functions, long products and indexing by name."""

from . import moves
from .moves import names, one_of, template


def _pair(g, x):
    g.require(len(x.axes) > 1)
    return g.some(x.axes, 2, 2)


def triangle(g, x):
    function = g.random.choice(["tril", "triu", "diagonal", "trace"])
    return f"ng.{function}({x}, {names(_pair(g, x))}, {g.random.choice([0, 0, 1, -1, 4])})"


def identity(g, x):
    return f"{x} + ng.eye({g.spell(_pair(g, x))}, {x.dtype!r})"


def ramp(g, x):
    axis = g.axis(x)
    stop = g.leaf(g.some(x.axes - axis, most=1), x.dtype)
    return f"{x} * ng.linspace(-1, {stop}, {g.spell(axis)}, {g.chance(0.7)})"


def roll(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        return f"ng.roll({x}, {g.leaf(g.some(x.axes - axis), 'int32')}, {axis.name!r})"
    return f"ng.roll({x}, {g.random.choice([1, -1, 0, 2, -5, 40])}, {axis.name!r})"


def search(g, x):
    name, side = g.axis(x).name, g.random.choice(["left", "right"])
    return f"ng.searchsorted(ng.sort({x}, {name!r}), {name!r}, {g.partner(x)}, {side!r})"


def scatter_max(g, x):
    source = g.axis(x)
    if g.chance(0.5):
        return f"ng.scatter_max({x}, {source.name!r}, {g.indices([source], source)}, {x} * 2)"
    axis = g.new_axis(x)
    return f"ng.scatter_max({x}, {g.spell(axis)}, {g.indices([source], axis)})"


def _factors(g, x):
    """Each has few of the axes, so that their product has more than any of them."""
    return [x, *(g.leaf(g.some(g.axes, 1, 2), x.dtype) for _ in range(g.random.randint(2, 3)))]


def long_dot(g, x):
    g.require(g._program.data != "wild")  # The order, and so NaN, depends on which lengths are set.
    factors = _factors(g, x)
    shared = [axis for axis in g.axes if sum(axis in each.axes for each in factors) > 1]
    return f"ng.dot({', '.join(map(str, factors))}, {names(g.some(shared, 1))})"


def sum_of_product(g, x):
    product = g.let(" * ".join(map(str, _factors(g, x))))
    return f"{product}.{g.random.choice(['sum', 'sum', 'mean'])}({names(g.some(product.axes, 1))})"


def by_name(g, x):
    def item(axis):
        return g.indices(g.some(g.axes, most=1), axis) if g.chance(0.3) else moves._item(g, axis)

    return f"{x}[{ {axis.name: item(axis) for axis in g.some(x.axes, 1, 2)} }]"


_FUNCTIONS = [
    one_of("ng.#({x})", "tan atan sinh cosh erfc lgamma"),
    one_of("ng.#(ng.tanh({x}) * 0.9)", "asin acos"),
    one_of("ng.#({x}, {y})", "atan2 logaddexp"),
    template("ng.std({x}, {axes})"),
    template("ng.cumprod({x}, {axis})"),
    *[triangle, ramp, roll, scatter_max, long_dot, sum_of_product, by_name],
]
EVERYDAY = [
    *_FUNCTIONS * 2,
    *map(moves.differentiated, _FUNCTIONS),
    *[identity, search, search, sum_of_product],
    one_of("ng.#({x} > 0, {axes})", "any all"),
    one_of("{x} + ng.#({x})", "zeros ones"),
    template("{x} * ng.full({x}, 1)"),
    *[moves.scan, moves.cond, moves.cast, moves.cut, moves.layer, moves.reorder, moves.derivative],
]
