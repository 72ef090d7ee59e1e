"""Ways to grow a graph with attention, and with products of narrow tensors."""

import ngraph_ir as ng

from . import moves
from .moves import names
from .program import FLOATS

# In these, s has the scores, r and k are the places of queries and keys, and m is a further input.
_LOGITS = [
    "{s}",
    "{s} / 3",
    *["ng.where({k} <= {r}, {s} * 0.25, -np.inf)"] * 2,
    "ng.where(({k} <= {r} + 3) & ({k} > {r} - 20), {s}, -3e4)",
    "{s} + ng.cast(ng.where({k} > {r}, -1e4, 0), {s}.dtype)",
    "ng.where({k} >= {r}, 3 * ng.tanh({s}), -np.inf) + {m}",
    "{s} + {m}",
    "{s} * {m}",
    "ng.where({m} > 0, {s}, -np.inf)",
    "ng.where(({m} > -1) & ({k} < 40), {s}, -6e4)",
]
_WEIGHTS = [
    *["{p}"] * 9,
    "ng.dropout({p}, 0.25)",
    "ng.where(ng.isnan({p}), 0, {p})",
    "{p} * {m}",
    "{p} + 0.5",
    "{p} * {p}",
    "{p} - ng.max({p}, {row})",
    "{p} * ng.sum({s}, {key})",
    "ng.flip({p}, {key})",
    "{p} * ng.cumsum({p}, {key})",
    "ng.softmax({p} + {s}, {row})",
    "ng.softmax({p} + {s}, {key})",
    "{p} / ng.sum({p} * 2, {key})",
]
_LENGTHS = [16, 17, 33, 100, 130, 200, 260, 300]


def _float(g):
    return g.dtype if g.dtype in FLOATS else "float32"


def _long_axis(g, name, taken):
    """One of the program's own, which may be free, or a new one."""
    own = [axis for axis in g.axes - taken if axis.length >= 16 or g.is_free(axis)]
    is_own = own and g.chance(0.5)
    return g.random.choice(own) if is_own else ng.make_axis(g.random.choice(_LENGTHS), name)


def _through_views(g, x, batch):
    """As exporters do, it merges the batch's axes and splits them again."""
    if len(batch) < 2 or not g.chance(0.4):
        return g.let(f"ng.axes_with_order({x}, {names(g.some(x.axes, 9))})")
    merged = g.let(f"ng.merge_axes({x}, {names(batch)}, 'merged') * 1.5")
    return g.let(f"ng.split_axis({merged}, 'merged', {g.spell(batch)})")


def attention(g, x):
    dtype, pick = _float(g), g.random.choice
    row = _long_axis(g, "S", [])
    key = _long_axis(g, "T", [row])
    batch = g.some([*(x for x in g.axes - [row, key] if x.length < 4), ng.make_axis(2, "H")], 0, 2)
    shared = g.some(batch, len(batch) - 1) if g.chance(0.3) and batch else batch
    size, width = (ng.make_axis(pick([2, 5, 16, 33]), name) for name in "DE")
    q = g.leaf(g.some([*batch, row, size], 9), dtype, "fed")
    k, v = (g.leaf(g.some([*shared, key, last], 9), dtype, "fed") for last in (size, width))
    # Logits stay small, since the oracle does not model what becomes of denormal weights.
    scale = f"ng.tanh({g.like(x, ng.make_axes(), dtype)})" if g.chance(0.3) else 1
    q = g.let(f"{q} * ({scale} / {size.length**0.5})")
    both = g.spell([row, key])
    fields = {
        "s": _through_views(g, g.let(f"ng.dot({q}, {k}, 'D')"), batch),
        "r": g.let(f"ng.broadcast(ng.arange({g.spell(row)}), {both})"),
        "k": g.let(f"ng.arange({g.spell(key)})"),
        "m": g.leaf(g.some([*batch, row, key], 1), dtype, "fed"),
        "row": repr(row.name),
        "key": repr(key.name),
    }
    logits = g.let(pick(_LOGITS).format(**fields))
    fields["p"] = _through_views(g, g.let(f"ng.softmax({logits}, {key.name!r})"), batch)
    y = g.let(f"ng.dot({g.let(pick(_WEIGHTS).format(**fields))}, {v}, {key.name!r})")
    g.pool += [y, fields["p"]] if g.chance(0.15) else [y]
    for _ in range(pick([0, 1, 1, 1, 2])):
        loss = g.let(f"ng.sum(ng.square({y}), out_axes=())")
        g.pool += [g.let(f"ng.deriv({loss}, {each})") for each in g.some([q, k, v, fields["m"]], 1)]
        y = g.pool[-1]
    return y


def _weight(g, axes, over):
    axes = g.some(axes, 9)
    shape, seed = tuple(axis.length for axis in axes), g.random.randrange(1000)
    drawn = f"np.random.default_rng({seed}).normal(size={shape})"
    form = g.random.choice(["bfloat16", "np.float16", 8, 8, 4, 4, 4])
    if isinstance(form, str):
        return g.let(f"ng.constant({drawn}.astype({form}), {g.spell(axes)}, {form})")
    along = over if g.chance(0.8) else g.random.choice(axes)
    block = g.random.choice([None, 3, 8, 20, 32, 32, 64, 512])
    return g.let(
        f"ng.quantize(ng.constant({drawn}, {g.spell(axes)}), {form}, {along.name!r}, {block})"
    )


def narrow_weight(g, x):
    g.require(not x.axes & ["I", "O", "G"])
    pick = g.random.choice
    inputs, outputs = (ng.make_axis(pick([9, 32, 45, 64, 130, 600]), name) for name in "IO")
    extra = [ng.make_axis(2, "G")] * g.chance(0.2)
    w = _weight(g, [inputs, outputs, *extra], inputs)
    if g.chance(0.15):
        w = g.let(f"ng.slice_along_axis({w}, {pick('IO')!r}, slice({pick([1, 2, 8])}, None))")
    if g.chance(0.2):
        along = g.axis(w)
        return f"ng.take({w}, {along.name!r}, {g.indices(g.some(g.axes, most=1), along)})"
    rows = g.some(x.axes & g.axes, most=2)
    z = g.leaf(g.some([*rows, w.axes["I"], *g.some(extra)], 9), pick([_float(g), "float32"]), "fed")
    y = g.let(f"ng.dot({z}, {w}, {pick(['None', repr('I')])})")
    g.pool.append(y)
    return f"ng.deriv(ng.sum(ng.square({y}), out_axes=()), {z})" if g.chance(0.4) else y


def _dequantised(g, axes, kind, channels=()):
    dtype = g.random.choice(["int8", "uint8"])
    value = g.let(f"ng.cast({g.leaf(g.some(axes, 9), dtype, kind)}, 'float32')")
    if g.chance(0.7):
        value = g.let(f"{value} - ng.cast({g.leaf(g.some(channels), dtype)}, 'float32')")
    if g.chance(0.8):
        scale = f"(ng.cast({g.leaf(g.some(channels), 'int8')}, 'float32') / 64)"
        value = g.let(g.random.choice([f"{value} * {scale}", f"{scale} * {value}"]))
    return value


def integer_product(g, x):
    pick, rows = g.random.choice, g.some(x.axes & g.axes, most=2)
    inputs, outputs = (ng.make_axis(pick([3, 4, 30, 67, 260]), name) for name in "IO")
    kind = pick(["constant", "constant", "fed", "variable"])
    if rows and g.chance(0.4):
        taps = [ng.make_axis(pick([1, 3]), axis.name) for axis in rows]
        image = _dequantised(g, [*rows, inputs], "fed")
        filters = _dequantised(g, [*taps, inputs, outputs], kind, [outputs])
        return f"ng.conv({image}, {filters}, {names(rows)}, 'I', {pick([1, 2])}, 'same')"
    over = [pick(g.axes - rows) if g.chance(0.3) else inputs]
    left = _dequantised(g, [*rows, *over], "fed", rows)
    right = _dequantised(
        g, [*over, outputs], kind, [outputs, *over] if g.chance(0.2) else [outputs]
    )
    return f"ng.dot({left}, {right}, {over[0].name!r})"


ATTENTION = [*[attention] * 8, moves.reorder]
NARROW = [*[narrow_weight] * 5, *[integer_product] * 4, moves.reorder]
