"""Ways to grow a graph with steps on a large table, and losses over many classes."""

import ngraph_ir as ng

from . import moves
from .moves import names
from .program import FLOATS

# In these, w and s are tables, g is the gradient, r is a rate, and m has a number for each row.
_GRADIENTS = [
    *["{g}"] * 4,
    "ng.clip({g}, -0.5, 0.5)",
    "{g} / ng.maximum(ng.sqrt(ng.sum({g} * {g}, out_axes=())), 1)",
    "{g} / (ng.max(abs({g}), out_axes=()) + 1)",
    "{g} * ng.mean({g} + {r}, 'V')",
    "{g} * ng.min({g} + {r}, 'V')",
    "ng.where({m} > 0, {g}, 0)",
    "{g} * ({m} > 0)",
    "ng.where(ng.min(ng.isfinite({g}), out_axes=()), {g}, 0)",
    "{g} / (ng.sum(ng.not_equal({g}, 0, dtype='int32'), 'V') + 1)",
    "{g} * {m}",
    "{g} + {r}",
]
_STEPS = [
    *["[ng.assign({w}, {w} - {r} * {g})]"] * 4,
    "[ng.assign({w}, ng.sign({g}) * {r} + {w})]",
    "[ng.assign({w}, ng.where(ng.greater({r}, 0), {w} - {g}, {w}))]",
    "[ng.assign({w}, {w} - {g} / {r})]",
    "[ng.assign({w}, {w} + {g}), ng.assign({s}, {s} - {g} * {g} * {r})]",
    "[ng.assign({w}, {w} - {r} * {g} / ng.where(ng.equal({g}, 0), 1, {s}))]",
    "[ng.assign({w}, {w} - ng.where({g}, {g} / {m}, 0)),"
    " ng.assign({m}, {m} + ng.sum({g} * {g}, out_axes='V'))]",
    # These move rows that have no gradient.
    "[ng.assign({w}, {w} - {g} / ng.sqrt({s}))]",
    "[ng.assign({w}, {w} - {r} * ({g} + {w}))]",
    "[ng.assign({w}, {g} - {w})]",
    "[ng.assign({w}, {s} - {g}), ng.assign({s}, {w} - {g})]",
]


def _float(g):
    return g.dtype if g.dtype in FLOATS else "float32"


def _lookup(g, table, rows):
    """Its indices often repeat, and may be the first or the last row."""
    at = g.indices(g.some(g.axes, most=2), g.random.choice([rows, ng.make_axis(3, "V")]))
    if g.chance(0.3):
        table = g.let(f"ng.rename({table}, {{'V': 'W'}})")
    return g.let(f"ng.take({table}, {'V' if 'V' in table.axes.names else 'W'!r}, {at})")


def table_step(g, x):
    g.require(not g.depth)
    length, *features = g.random.choice([(100_001,), (40_000, 3), (11_000, 17), (14_000, 2, 4)])
    rows, dtype = ng.make_axis(length, "V"), _float(g)
    axes = g.some([rows, *map(ng.make_axis, features, "FG")], 9)
    fields = {name: g.leaf(axes, dtype, "variable") for name in "ws"}
    fields["m"] = g.leaf([rows], dtype, "variable")
    fields["r"] = g.random.choice(["0.25", "np.inf", *[g.leaf([], dtype) for _ in range(3)]])
    scale = g.like(x, ng.make_axes(g.some(x.axes & g.axes, most=1)), dtype)
    lookups = [_lookup(g, fields["w"], rows) for _ in range(g.random.choice([1, 1, 2, 3]))]
    cost = g.let(" + ".join(f"ng.sum(ng.square({y}) * {scale}, out_axes=())" for y in lookups))
    fields["g"] = g.let(f"ng.deriv({cost}, {fields['w']})")
    fields["g"] = g.let(g.random.choice(_GRADIENTS).format(**fields))
    step = g.random.choice(_STEPS).format(**fields)
    after = _lookup(g, fields["w"], rows) if g.chance(0.3) else cost
    return f"ng.sequential([ng.doall({step}), {after}])"


def label_loss(g, x):
    g.require(x.axes and "K" not in x.axes.names)
    x, over = g.like(x, x.axes, _float(g)), g.axis(x)
    classes = ng.make_axis(g.random.choice([1, 7, 130, 4100, 4100]), "K")
    weights = g.leaf(g.some([over, classes], 9), x.dtype)
    # Logits that lie far apart give denormal chances, whose rounding the oracle does not model.
    logits = g.let(f"ng.dot(ng.tanh({x}), {weights}, {over.name!r})")
    rows = list(x.axes - over)
    if len(rows) > 1 and g.chance(0.4):
        logits = g.let(f"ng.merge_axes({logits}, {names(rows[:2])}, {rows[0].name!r})")
    labels = g.indices(list(logits.axes - classes), classes, wraps=False)
    text = g.random.choice(
        [
            "ng.take(ng.log_softmax({z}, 'K'), 'K', {y})",
            "ng.take(ng.softmax({z}, 'K'), 'K', {y})",
            "ng.logsumexp({z}, 'K') - ng.take({z}, 'K', {y})",
            "ng.nn.cross_entropy({z}, {y}, 'K', ignore_index=0, label_smoothing=0.25)",
            "ng.cross_entropy_multi(ng.softmax({z}, 'K'), ng.one_hot({y}, {z}.axes['K']),"
            " out_axes={y}.axes)",
        ]
    )
    loss = g.let(text.format(z=logits, y=labels))
    # A gradient that needs the total loss cannot join the kernel of the rows.
    total = g.random.choice(["ng.sum({}, out_axes=())", "ng.square(ng.sum({}, out_axes=()))"])
    g.pool.append(loss)
    return f"ng.deriv({total.format(loss)}, {g.random.choice([x, weights])})"


TOKENS = [*[table_step, label_loss] * 4, moves.reorder, moves.with_literal]
