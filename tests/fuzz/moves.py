"""Ways to grow a graph. Each takes the writer and an operand, and gives the source of a value."""

import ngraph_ir as ng

from .program import DTYPES, FLOATS

# Literals that rewrites look for, and some that they must leave alone.
_LITERALS = ["0", "1", "-1", "2", "3", "0.0", "-0.0", "0.5", "4.0", "-1.5", "np.inf"]


def names(axes):
    return [axis.name for axis in axes]


def _labels(names):
    """Axes that give only their names."""
    return f"[{', '.join(f'axis(None, {name!r})' for name in names)}]"


def template(text):
    """A move from source with any of the fields x, y (a partner), axis, axes and flag."""

    def move(g, x):
        fields = {"x": x, "axes": names(g.some(x.axes, g.chance(0.9))), "flag": g.chance(0.5)}
        if "{y}" in text:
            fields["y"] = g.partner(x)
        if "{axis}" in text:
            fields["axis"] = repr(g.axis(x).name)
        return text.format(**fields)

    return move


def one_of(text, functions):
    return lambda g, x: template(text.replace("#", g.random.choice(functions.split())))(g, x)


def with_literal(g, x):
    literal = g.random.choice(_LITERALS)
    g.require(literal != "-1" or x.op.dtype.kind not in "ub")
    pair = f"{x}, {literal}" if g.chance(0.7) else f"{literal}, {x}"
    functions = "add subtract multiply multiply divide power maximum minimum mod floordivide less"
    return f"ng.{g.random.choice(functions.split())}({pair})"


def cast(g, x):
    return f"ng.cast({x}, {g.random.choice([*DTYPES, *FLOATS, g.dtype])!r})"


def product(g, x):
    y = g.partner(x)
    g.require((x.axes | y.axes).size <= 200 * g.family.max_size)
    return f"ng.dot({x}, {y}, {None if g.chance(0.5) else names(g.some(x.axes & y.axes))})"


def layer(g, x):
    over, out = g.some(x.axes, 1, 2), g.new_axis(x)
    batch = g.some(x.axes - over, most=g.chance(0.3))
    weights = g.leaf(g.some([*over, out, *batch], 9), x.dtype)
    pair = f"{x}, {weights}" if g.chance(0.5) else f"{weights}, {x}"
    g.require(x.axes.size * out.length <= 200 * g.family.max_size)
    return f"ng.dot({pair}, {names(over)})"


def sparse_product(g, x):
    g.require(x.dtype in ("float32", "float64", "int32"))
    matrix = g.leaf(g.some([g.axis(x), g.new_axis(x)], 2), x.dtype, "sparse")
    return f"ng.dot({matrix}, {x})" if g.chance(0.5) else f"ng.dot({x}, {matrix})"


def _sliding(g, count):
    paddings = [0, 1, (0, 2), "same", "same", "same_lower", "causal", "full"]
    return ", ".join(
        f"{name}={[g.random.choice(options) for _ in range(count)]}"
        for name, options in [
            ("strides", [1, 1, 2, 3]),
            ("dilation", [1, 1, 1, 2]),
            ("padding", paddings),
        ]
    )


def convolve(g, x):
    g.require(x.axes)
    over = g.some(x.axes, 1, 2)
    channel = g.some(x.axes - over, g.chance(0.8), 1)
    matched = g.some(x.axes - over - channel, most=g.chance(0.3))
    out = [g.new_axis(x)] if g.chance(0.8) else []
    g.require(x.axes.size * ng.make_axes(out).size <= 20 * g.family.max_size)
    taps = [ng.make_axis(g.random.choice([1, 2, 3, 3, 5]), axis.name) for axis in over]
    function, groups = g.random.choice(["conv", "conv", "conv_transpose"]), 1
    if function == "conv" and channel and out and not g.is_free(channel[0]):
        (inputs,), name = channel, out[0].name
        groups = g.random.choice([n for n in range(1, 9) if inputs.length % n == 0])
        if groups > 1:
            channel = [ng.make_axis(inputs.length // groups, inputs.name)]
            out = [ng.make_axis(groups * g.random.choice([1, 1, 2, 5]), name)]
    filters = g.leaf(g.some([*taps, *channel, *matched, *out], 9), x.dtype)
    options = f"{names(over)}, {names(channel)}, {_sliding(g, len(over))}, groups={groups}"
    return f"ng.{function}({x}, {filters}, {options})"


def depthwise(g, x):
    g.require(len(x.axes) > 1)
    channel = g.axis(x)
    over = g.some(x.axes - channel, 1, 2)
    taps = [ng.make_axis(g.random.choice([2, 3, 5]), axis.name) for axis in over]
    filters = g.leaf(g.some([*taps, channel], 9), x.dtype)
    return f"ng.conv({x}, {filters}, {names(over)}, [], {_sliding(g, len(over))})"


def pool(g, x):
    g.require(x.axes)
    window = {axis.name: g.random.randint(1, 3) for axis in g.some(x.axes, 1, 2)}
    kind = g.random.choice(["max", "max", "avg", "sum"])
    flags = f"ceil_mode={g.chance(0.3)}, count_padding={kind == 'avg' and g.chance(0.5)}"
    return f"ng.pool({x}, {window}, {kind!r}, {_sliding(g, len(window))}, {flags})"


def by_position(g, x):
    """The windows that match axes by position."""
    g.require(len(x.axes) == 3 and x.axes.size and x.axes[1].length > 1)
    c, w, n = x.axes
    ones = [ng.make_axis(1, name) for name in "DH"]
    images = g.let(f"ng.broadcast({x}, {g.spell([c, *ones, w, n])})")
    function = g.random.choice(["convolution", "deconvolution", "pooling"])
    params = {f"{key}_{to}": int(key != "pad") for key in ("pad", "str", "dil") for to in "cdhw"}
    operands = [images]
    if function == "pooling":
        params |= {"op": g.random.choice(["max", "avg"]), "J": 1, "T": 1, "R": 1, "S": 2}
    else:
        taps, other = [*ones, ng.make_axis(2, "S")], ng.make_axis(3, "K")
        axes = [c, *taps, other] if function == "convolution" else [other, *taps, c]
        operands.append(g.leaf(axes, x.dtype))
    arguments = ", ".join(map(str, [params, *operands, _labels([c.name, *"DH", w.name, n.name])]))
    return f"ng.{function}({arguments})[:, 0, 0]"


def resize(g, x):
    scales = {g.axis(x).name: g.random.choice([0.5, 1.5, 2])}
    method = g.random.choice(["nearest", "linear"])
    return f"ng.resize({x}, None, {method!r}, {scales}, {method == 'linear' and g.chance(0.5)})"


def reorder(g, x):
    return f"ng.axes_with_order({x}, {names(g.some(x.axes, 9))})"


def add_transposed(g, x):
    return f"{x} + {g.leaf(g.some(x.axes, 9), x.dtype)}"


def spread(g, x):
    axis = g.new_axis(x)
    if g.chance(0.5):
        return f"ng.broadcast({x}, {g.spell(g.some(x.axes + axis, 9))})"
    return f"ng.expand_dims({x}, {g.spell(axis)}, {g.random.randint(0, len(x.axes))})"


def swap(g, x):
    swapped = {old: new for old, new in ("ad", "da") if old in x.axes.names}
    g.require(swapped)
    function = g.random.choice(["rename", "map_roles", "cast_axes", "cast_role"])
    labels = _labels(swapped.get(name, name) for name in x.axes.names)
    return f"ng.{function}({x}, {labels if 'cast' in function else swapped})"


def _item(g, axis):
    if axis.length and g.chance(0.25):
        return g.random.randrange(-axis.length, axis.length)
    ends = [g.random.choice([None, None, 1, -1, axis.length // 2]) for _ in range(2)]
    item = slice(*ends, g.random.choice([1, 1, 1, 2, 3, 5, -1, -2]))
    return item if range(axis.length)[item] or g.chance(0.05) else slice(None, None, item.step)


def cut(g, x):
    if g.chance(0.5):
        return f"ng.tensor_slice({x}, {[_item(g, axis) for axis in x.axes]})"
    axis = g.axis(x)
    return f"ng.slice_along_axis({x}, {axis.name!r}, {_item(g, axis)})"


def rotate(g, x):
    axis = g.axis(x)
    at = g.random.randint(0, axis.length)
    parts = [f"ng.slice_along_axis({x}, {axis.name!r}, {s})" for s in (slice(at, None), slice(at))]
    return f"ng.concat_along_axis([{', '.join(parts)}], {axis.name!r})"


def join(g, x):
    parts = [x, g.like(g.partner(x), x.axes, x.dtype), x][: g.random.randint(2, 3)]
    if g.chance(0.5):
        return f"ng.concat_along_axis({parts}, {g.axis(x).name!r})"
    axis = g.spell(ng.make_axis(len(parts), g.new_axis(x).name))
    return f"ng.stack({parts}, {axis}, {g.random.randint(0, len(x.axes))})"


def pad(g, x):
    paddings = [g.random.choice([0, 0, 1, (0, 2), (3, 1)]) for _ in x.axes]
    mode = g.random.choice(["constant", "constant", "reflect", "symmetric", "edge"])
    value = g.random.choice([0, 0, 1]) if mode == "constant" else 0
    return f"ng.pad({x}, {paddings}, mode={mode!r}, value={value})"


def reshape(g, x):
    g.require(len(x.axes) > 1)
    parts = g.some(x.axes, 2, 2)
    merged = g.let(f"ng.merge_axes({x}, {names(parts)}, {parts[0].name!r})")
    if g.chance(0.3):
        return merged
    return f"ng.split_axis(abs({merged}), {parts[0].name!r}, {g.spell(g.some(parts, 2))})"


def flatten(g, x):
    g.require(len(x.axes) > 1)
    flat = f"ng.flatten({x})" if g.chance(0.5) else f"ng.flatten_at({x}, 1)"
    return f"ng.unflatten(ng.square({flat}))"


def gather(g, x):
    axis = g.axis(x)
    at = g.indices(g.some((x.axes | g.axes) - axis, most=2), axis)
    return f"ng.take({x}, {axis.name!r}, {at})"


def look_up(g, x):
    g.require(len(x.axes) == 2)
    rows = g.new_axis(x)
    at, axes = g.indices([rows], x.axes[0], wraps=False), g.spell([rows, x.axes[1]])
    return f"ng.lookuptable({x}, {at}, {axes}, pad_idx={g.random.choice([None, 0])})"


def scatter(g, x):
    source = g.axis(x)
    axis = source if g.chance(0.5) else g.new_axis(x)
    return f"ng.scatter_add({x}, {g.spell(axis)}, {g.indices([source], axis)})"


def put_several(g, x):
    """Rows at positions that may repeat, or a run of them."""
    axis = g.axis(x)
    name, new = repr(axis.name), g.like(g.partner(x), x.axes, x.dtype)
    if g.chance(0.5):
        return f"ng.put({x}, {name}, {g.indices([axis], axis)}, {new})"
    start = g.random.randint(1, 3)
    return f"ng.put({x}, {name}, {start}, ng.slice_along_axis({new}, {name}, slice({-start})))"


def put(g, x):
    axis = g.axis(x)
    at, value = g.indices(g.some(x.axes - axis), axis), g.partner(x)
    return f"ng.put({x}, {axis.name!r}, {at}, {g.like(value, x.axes - axis, x.dtype)})"


def one_hot(g, x):
    axis = g.axis(x)
    return f"ng.one_hot(ng.argmin({x}, {axis.name!r}), {g.spell(axis)})"


def count(g, x):
    return f"{x} + ng.arange({g.spell(g.axis(x))})"


def top_k(g, x):
    axis = g.axis(x)
    k = min(axis.length, g.random.choice([1, 2, 5, 10]))
    return f"ng.top_k({x}, {axis.name!r}, {k})[{g.random.randrange(2)}]"


def batch_size(g, x):
    return f"{x} * ng.batch_size(ng.rename({x}, {{{g.axis(x).name!r}: 'N'}}))"


def cross_entropy(g, x):
    target, axis = g.leaf(x.axes, x.dtype), g.axis(x)
    if g.chance(0.5):
        return f"ng.cross_entropy_multi(ng.softmax({x}, {axis.name!r}), {target})"
    function = g.random.choice(["cross_entropy_binary", "cross_entropy_binary_inner"])
    return f"ng.{function}(ng.sigmoid({x}), {target})"


def ctc(g, x):
    g.require(len(x.axes) == 3 and 0 < x.axes.size < 2000 and not g.is_free(x.axes[1]))
    samples, symbols = g.spell([x.axes[1]]), x.axes[2]
    labels = g.indices([ng.make_axis(2 * x.axes[1].length, "L")], symbols, wraps=False)
    counts = g.indices([x.axes[1]], ng.make_axis(3, "L"), wraps=False)
    with_blank = f"ng.pad({x}, [0, 0, (1, 0)])"
    return f"ng.ctc({with_blank}, {labels} + 1, ng.constant(100, {samples}), {counts})"


def _ancestor(g, x):
    ops = set(ng.Op.ordered_ops([x.op]))
    found = [each for each in g.pool + g.leaves() if each.op in ops and each.op is not x.op]
    g.require(found and x.dtype in FLOATS and len(ops) < 150)
    return g.random.choice(found)


def derivative(g, x):
    by = _ancestor(g, x)
    if g.chance(0.2):
        return f"ng.jvp({x}, {by}, {g.leaf(by.axes, x.dtype)})"
    if g.chance(0.5):
        return f"ng.deriv({x}, {by}, {g.leaf(g.some(x.axes, 9), x.dtype)})"
    return f"ng.deriv(ng.sum(ng.square({x}), out_axes=()), {by})"


def differentiated(move):
    def both(g, x):
        made = move(g, x)
        return derivative(g, g.let(made) if isinstance(made, str) else made)

    return both


def substitute(g, x):
    old = _ancestor(g, x)
    g.require(not g.depth and old.op.is_placeholder)
    return f"ng.substitute({x}, {{{old}: {g.leaf(old.axes, old.dtype, 'fed')}}})"


def _write(g, x):
    if not g.variables or g.chance(0.2):
        g.leaf(g.some(filter(g.suits_state, x.axes), 9), x.dtype, "variable")
    target, kind = g.random.choice(g.variables), g.random.randrange(6)
    if kind == 0:
        return target, f"ng.fill({target}, 1)"
    if kind == 1:
        item = tuple(_item(g, axis) for axis in target.axes)
        part = g.let(f"{target}[{item}]")
        return target, f"ng.set_item({target}, {item}, {g.like(x, part.axes, part.dtype)})"
    value = g.like(x, target.axes, target.dtype)
    return target, f"ng.assign({target}, {f'{target} - {value}' if kind == 2 else value})"


def write(g, x):
    target, first = _write(g, x)
    if g.chance(0.3):
        first = f"ng.doall([{first}, {_write(g, g.operand())[1]}])"
    return f"ng.sequential([{first}, {target if g.chance(0.5) else g.operand()}])"


def read(g, x):
    g.require(g.variables)
    return g.random.choice(g.variables)


def scratch(g, x):
    g.require(not g.depth)
    is_kept = g.chance(0.5) and all(map(g.suits_state, x.axes))
    kind = "persistent_tensor" if is_kept else "temporary"
    held = g.let(f"ng.{kind}({g.spell(x.axes)}, {x.dtype!r})")
    return f"ng.sequential([ng.assign({held}, {held} + {x}), {held}])"


def typed(*values):
    return [(value.axes, value.dtype) for value in values]


def next_of(g, carry):
    return g.like(g.operand(), carry.axes, carry.dtype)


def scan(g, x):
    axis = g.axis(x)
    g.require(axis.length <= 17)
    carries = [g.leaf(g.some(x.axes - axis, 1), x.dtype), g.operand()][: g.random.randint(1, 2)]

    def finish(*given):
        y = g.operand()
        kept = [own for own in y.axes - axis if not g.is_counted(own) or g.chance(0.3)]
        y = g.like(y, ng.make_axes(kept), y.dtype)
        return f"{[next_of(g, carry) for carry in given[:-1]]}, {y}"

    step = g.function([*typed(*carries), (x.axes - axis, x.dtype)], finish)
    arguments = f"{carries}, {x}, {axis.name!r}, {g.chance(0.4)}"
    both = g.let(f"ng.scan(lambda carry, x: {step}(*carry, x), {arguments})")
    picks = g.some([f"{both}[0][0]", f"{both}[0][-1]", f"{both}[1]"], 1, 2)
    g.pool += map(g.let, picks[1:])
    return picks[0]


def cond(g, x):
    branches = [g.function(typed(x), lambda given: next_of(g, given)) for _ in range(2)]
    return f"ng.cond(ng.sum({g.operand()}, out_axes=()) > 0.3, {', '.join(branches)}, {x})"


def while_loop(g, x):
    body = g.function(typed(x), lambda given: next_of(g, given))
    goes_on = "lambda s: ng.logical_and(ng.max(s[0], out_axes=()) > 0.3, s[1] < 3)"
    advance = f"lambda s: (({body})(s[0]), s[1] + 1)"
    return f"ng.while_loop({goes_on}, {advance}, ({x}, 0), max_trips=3)[0]"


def checkpoint(g, x):
    return f"ng.checkpoint({g.function(typed(x), lambda given: g.pool[-1])}, {x})"


_ARITHMETIC = one_of("ng.#({x}, {y})", "add subtract multiply")
_SUM = one_of("ng.#({x}, {axes})", "sum sum mean")
_EXTREME = one_of("ng.#({x}, {axes})", "max min argmax argmin")
_NORMALISE = one_of("ng.#({x}, {axes})", "softmax log_softmax logsumexp variance")
_ACTIVATE = one_of("ng.#({x})", "relu relu tanh sigmoid gelu silu softplus sin cos erf exp expm1")
_ORDER = one_of("ng.#({x}, {axis}, {flag})", "sort argsort")
_ALONG = one_of("ng.#({x}, {axis})", "cumsum flip flip")
_CENTRE = one_of("{x} - ng.#({x}, {axes})", "mean max")
CONTROL = [scan, scan, scan, cond, while_loop, checkpoint]

PLAIN = [
    *[_ARITHMETIC, with_literal, _SUM, layer, derivative] * 3,
    *[_ACTIVATE, _EXTREME, cast, product, cut, reorder] * 2,
    *[_NORMALISE, _ORDER, _ALONG, _CENTRE, convolve, pool, top_k, write, spread, swap, rotate],
    *[join, pad, reshape, gather, scatter, put, add_transposed],
    one_of("ng.#({x})", "negative absolute sign square floor ceil round reciprocal"),
    one_of("ng.#(abs({x}))", "sqrt rsqrt log log1p safelog"),
    one_of("ng.#({x}, {y})", "divide floordivide mod power maximum minimum"),
    one_of("ng.#({x}, {y})", "equal not_equal less less_equal greater greater_equal"),
    template("ng.where({x} > 0, {x}, {y})"),
]
COSTLY = [
    *CONTROL,
    *map(differentiated, [*CONTROL, convolve, convolve, pool, pool, derivative, derivative]),
    *[sparse_product, by_position, resize, flatten, look_up, one_hot, count, batch_size] * 2,
    *[cross_entropy, cross_entropy, ctc, substitute, scratch, read],
    *[one_of("ng.#({x}, {axes})", "prod squared_L2 L1_norm L2_norm tensor_size")] * 3,
    *[one_of("ng.#({x})", "logical_not isnan isfinite stop_gradient value_of sqrt log")] * 3,
    one_of("ng.#({x}, {y})", "logical_and logical_or"),
    one_of("{x} + ng.#({x})", "uniform normal"),
    one_of("ng.#({x}, {axis})", "categorical permutation"),
    one_of("ng.categorical({x}, {axes}, #)", "top_k=1 top_k=3 top_p=0 top_k=2,top_p=1"),
    put_several,
    template("ng.dropout({x}, 0.25, {axes})"),
    template("ng.clip({x}, 0, 1)"),
    template("ng.nonzero({x}, {axis}, 5)[{flag}]"),
    template("{x} * ng.as_op(2)"),
]
_WINDOWS = [convolve, convolve, convolve, depthwise, pool, pool, by_position, resize, pad]
WINDOWS = [*_WINDOWS, *map(differentiated, _WINDOWS * 2), _ACTIVATE, cut]
# A loop's guard can change how the lengths of views are spelled.
LOOPS = [
    *[_ARITHMETIC, _ACTIVATE, _SUM, layer, gather, pad, rotate, join, reshape, pool, derivative],
    *[scan, scan, differentiated(scan), cut, cut, cut] * 2,
    *[cond, checkpoint],
]
STATEFUL = [
    *[write, write, read, swap] * 2,
    *[_ARITHMETIC, _ALONG, _CENTRE, _NORMALISE, layer, rotate, put, gather, derivative, cut, pad],
]
HEAVY = [
    *[layer] * 5,
    *[product, convolve, convolve, pool, top_k, add_transposed, reorder, write, derivative],
    *[_SUM, _SUM, _EXTREME, _NORMALISE, _CENTRE, _ACTIVATE, _ALONG, gather, scatter, cast, cut],
    *[sparse_product, spread, *map(differentiated, [layer, convolve, pool])],
]
