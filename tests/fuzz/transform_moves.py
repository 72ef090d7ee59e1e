"""Moves that map, take whole Jacobians, and write their own derivatives."""

from . import moves


def vmap(g, x):
    axis = g.axis(x)
    g.require(not g.is_counted(axis))

    def finish(given):
        y = g.pool[-1]
        kept = [own for own in y.axes - axis if not g.is_counted(own)]
        return g.like(y, y.axes & kept, y.dtype)

    body = g.function([(x.axes - axis, x.dtype)], finish)
    g.require("ng.sequential" not in "\n".join(g._lines))
    return f"ng.vmap({body}, {axis.name!r})({x})"


def jacobian(g, x):
    by = moves._ancestor(g, x)
    g.require(max(x.axes.size, by.axes.size) < 100)
    g.require(not any(map(g.is_counted, x.axes | by.axes)))
    if g.chance(0.3):
        return f"ng.hessian(ng.sum(ng.sin({x}), out_axes=()), {by})"
    return f"ng.jacobian({x}, {by})"


def custom_vjp(g, x):
    g.require(x.dtype.startswith("float"))
    backward = g.function(moves.typed(x, x, x), lambda dy, *_: f"{moves.next_of(g, dy)} * {dy}")
    g.require("ng.sequential" not in "\n".join(g._lines))
    return f"ng.custom_vjp(ng.tanh, {backward})({x})"


TRANSFORMS = [
    *[vmap, jacobian, jacobian, *map(moves.differentiated, [vmap, vmap, custom_vjp])] * 10,
    *moves.CONTROL * 4,
    *moves.PLAIN,
    *moves.COSTLY[::2],
]
