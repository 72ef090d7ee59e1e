"""Ways to grow a graph with ops that call Python."""

from . import moves
from .program import FLOATS


def transform(g, x):
    along, name = g.axis(x), g.random.choice(["fft", "ifft", "rfft", "irfft"])
    # An empty signal has no transform, and a free length or a count may be 0 or 1.
    is_short = g.is_free(along) or along.length < 2
    n = g.random.choice([1, 4, 7, 12] + [None] * 4 * (not is_short))
    given = x if name == "rfft" or g.chance(0.3) else f"({x}, {g.partner(x)})"
    norm = g.random.choice(["backward", "ortho", "forward"])
    part = "" if name == "irfft" else f"[{g.random.randint(0, 1)}]"
    return f"ng.fft.{name}({given}, {along.name!r}, {n}, {norm!r}){part}"


def callback(g, x):
    """It is its own transpose, and rounds nothing."""
    g.require(x.dtype in FLOATS)
    call = "lambda f, x: ng.callback(np.flip, x, x.axes, x.dtype, lambda error, *_: f(f, error))"
    return f"(lambda f: f(f, {x}))({call})"


HOST = [
    *[transform, transform, callback, moves.differentiated(transform)] * 5,
    *moves.LOOPS,
    *[moves.while_loop, moves.write, moves.write, moves.read],
]
