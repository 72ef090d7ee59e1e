"""Ways to grow a graph with linear algebra, on well-conditioned matrices."""

import ngraph_ir as ng

from . import moves
from .moves import names
from .program import FLOATS

# In these, m is a matrix along the pair p, which is (i, "J"), and b has i.
_SYSTEMS = [
    "ng.linalg.solve({m}, {b}, {p})",
    "ng.linalg.solve_triangular({m}, {b}, {p}, lower={flag}, unit_diagonal={other_flag})",
    "ng.linalg.lstsq({m}, {b}, {p}, rcond=1e-4)",
    "ng.linalg.solve({m}, {b}, {p}) * ng.linalg.logdet({m}, {p})",
]
_SQUARE = [
    "ng.linalg.cholesky({m}, {p})",
    "ng.linalg.inv({m}, {p})",
    "ng.linalg.logdet({m}, {p}, absolute={flag})",
    "ng.linalg.eigh({m}, {p})[0]",
    # The signs of vectors are LAPACK's choice.
    "ng.square(ng.linalg.eigh({m}, {p})[1])",
]
_ANY_SHAPE = [
    *(f"ng.square(ng.linalg.svd({{m}}, {{p}})[{factor}])" for factor in range(3)),
    *(f"ng.linalg.qr({{m}}, {{p}})[{factor}]" for factor in range(2)),
    _SYSTEMS[2],
]


def _matrix(g, x, rows, columns, dtype):
    """Its diagonal is 1, 2, 3, ..., and the rest of a row or a column adds up to less than 0.2."""
    batch = g.some(x.axes - rows, most=2)
    noise = g.like(x, ng.make_axes([*batch, rows]), dtype)
    across = g.let(f"ng.rename({g.leaf([columns], dtype)}, {{{columns.name!r}: 'J'}})")
    i, j = (g.let(f"ng.arange({each}, {dtype!r})") for each in (g.spell(rows), f"{across}.axes"))
    small = f"ng.tanh({noise} + {across}) / (16 * ng.square({i} - {j}) + 1) * 0.75"
    matrix = g.let(f"ng.where(ng.equal({i}, {j}), {i} + 1, {small})")
    return g.let(f"ng.axes_with_order({matrix}, {names(g.some(matrix.axes, 9))})")


def matrix_op(g, x):
    g.require(x.axes.is_sub_set(g.axes) and not any(map(g.is_counted, x.axes)))
    dtype = g.dtype if g.dtype in FLOATS else "float32"
    rows, text = g.axis(x), g.random.choice(_SYSTEMS * 2 + _SQUARE + _ANY_SHAPE)
    columns = g.random.choice(g.axes) if text in _ANY_SHAPE else rows
    made = g.let(
        text.format(
            m=_matrix(g, x, rows, columns, dtype),
            b=g.like(x, x.axes, dtype),
            p=(rows.name, "J"),
            flag=g.chance(0.5),
            other_flag=g.chance(0.3),
        )
    )
    # Later moves know only the program's own axes.
    if new := made.axes - g.axes:
        weights = " + ".join(f"ng.arange({made}.axes[{name!r}]) % 3" for name in new.names)
        made = g.let(f"ng.sum({made} * ng.cast({weights} + 1, {dtype!r}), {names(new)})")
    return made


LINALG = [
    *[matrix_op, moves.differentiated(matrix_op)] * 4,
    moves.derivative,
    moves.reorder,
    moves.with_literal,
    *moves.CONTROL,
]
