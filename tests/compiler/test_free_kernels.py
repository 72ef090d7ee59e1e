"""The kernels that only large tensors get, with lengths that each call decides."""

import numpy as np
import pytest
import scipy.sparse
from fuzz.guards import no_known_kernels
from numpy.lib.stride_tricks import sliding_window_view

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import stencils, sweeps

from .guarded import INSTRUCTION_SETS, cpu, guarded_call, whole_numbers
from .test_winograd import USUAL_ERROR, assert_within, data

IMAGE = ["H", "W"]


@pytest.fixture(params=INSTRUCTION_SETS)
def transformer(request):
    with no_known_kernels():
        yield cpu(threads=3, instruction_set=request.param)


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))
    return calls


@pytest.mark.parametrize("is_constant", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_winograd(transformer, is_constant):
    _, filters = data(1, 1, 1, 35, 49)
    x = ng.placeholder({"N": None, "H": None, "W": None, "C": 35})
    axes = dict(zip("HWCK", filters.shape, strict=True))
    w = ng.constant(filters, axes) if is_constant else ng.variable(axes, initial_value=filters)
    run, used = transformer.computation(ng.conv(x, w, IMAGE, padding=1), x), set()
    large = [(2, 64, 65), (9, 23, 21), (1, 130, 34), (300, 4, 5), (1, 4, 1031), (70, 7, 8)]
    for shape in [*large, (1, 9, 9), (500, 3, 9), (1, 1, 1), (0, 9, 9), *large[:1]]:
        images, _ = data(*shape, 35, 49)
        assert_within(USUAL_ERROR, guarded_call(run, images), images, filters)
        if "llvm.vector.reduce.or" in run.ir("llvm"):
            used.add(shape)
    assert used == set(large)
    assert run.stats.compiles == 1


IMAGES = [(1, 23, 27), (2, 5, 5), (1, 6, 10), (3, 11, 12), (1, 18, 19), (1, 17, 18), (1, 60, 31)]


@pytest.mark.parametrize("channels", [37, None])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2)])
def test_stencils(transformer, taps, stride, channels, monkeypatch):
    generated = calls_of(monkeypatch, stencils.StencilKernel, "generate")
    x = ng.placeholder({"N": None, "H": None, "W": None, "C": channels})
    w = ng.placeholder([*ng.make_axes({"H": taps, "W": taps}), x.axes["C"]])
    results = [
        ng.conv(x, w, IMAGE, (), strides=stride),
        ng.pool(x, dict.fromkeys(IMAGE, taps), strides=stride),
    ]
    run = transformer.computation(results, x, w)
    for shape, count in zip(IMAGES, [33, 1, 7, 8, 16, 17, 64], strict=True):
        images = whole_numbers((*shape, channels or count))
        filters = whole_numbers((taps, taps, channels or count))
        windows = sliding_window_view(images, (taps, taps), (1, 2))[:, ::stride, ::stride]
        sums, maxima = guarded_call(run, images, filters)
        np.testing.assert_array_equal(sums, np.einsum("nhwcrs,rsc->nhwc", windows, filters))
        np.testing.assert_array_equal(maxima, windows.max((-2, -1)))
    assert generated
    assert run.stats.compiles == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("free", ["bij", "bi", "bj"])
def test_transposes(transformer, free, dtype, monkeypatch):
    generated = calls_of(monkeypatch, sweeps, "generate_transposing")
    axes = {name: ng.make_axis(None if name in free else 67, name) for name in "bij"}
    x, y = (ng.placeholder([axes[name] for name in order], dtype) for order in ("bij", "jbi"))
    run, sides = transformer.computation(y + x, x, y), [65, 1, 2, 3, 4, 0, 5, 7, 8, 9, 15, 16, 17]
    for turn, i in enumerate(sides):
        shape = turn % 3 + 1, axes["i"].length or i, axes["j"].length or sides[turn - 4]
        a, b = whole_numbers(shape, dtype), whole_numbers(shape, dtype, seed=1)
        np.testing.assert_array_equal(guarded_call(run, a, b.transpose(2, 0, 1).copy()), a + b)
    # Vectors hold so few float64s that the cost model may do without them.
    assert generated or dtype == "f8"
    assert run.stats.compiles == 1


@pytest.mark.parametrize("formula", ["AD,DB->AB", "DA,BD->AB", "AD,D->A"])
def test_sparse_products(transformer, formula):
    axes = {name: ng.make_axis(name=name) for name in "ABD"}
    left, right, _ = formula.replace("->", ",").split(",")
    s = ng.sparse_placeholder([axes[name] for name in left])
    x = ng.placeholder([axes[name] for name in right])
    run = transformer.computation(ng.dot(s, x), s, x)
    shapes = [
        (5, 33, 7),
        (1, 1, 1),
        (0, 3, 3),
        (3, 0, 3),
        (3, 3, 0),
        (700, 65, 300),
        (2, 7, 20_000),
    ]
    for shape in shapes + [(9, columns, 40) for columns in (3, 4, 8, 9, 16, 31, 32, 64, 129)]:
        lengths = dict(zip("ABD", shape, strict=True))
        matrix, dense = (whole_numbers([lengths[name] for name in each]) for each in (left, right))
        actual = guarded_call(run, scipy.sparse.csr_array(matrix), dense)
        np.testing.assert_array_equal(actual, np.einsum(formula, matrix, dense), str(lengths))
    assert run.stats.compiles == 1


PART = 16384


@pytest.mark.parametrize(
    ("layout", "lengths"),
    [("T", {}), ("FT", {"F": 3}), ("TF", {"F": 5}), ("TF", {"F": 37}), ("TUF", {"F": 2})],
)
def test_reductions_in_parts(transformer, layout, lengths):
    x = ng.placeholder({name: lengths.get(name) for name in layout})
    over = [name for name in layout if name != "F"]
    positions = tuple(map(layout.index, over))
    run = transformer.computation([ng.sum(x, over), ng.max(x, over), ng.argmax(x, "T")], x)
    edges = [count * PART // lengths.get("F", 1) + by for count in (1, 2, 5) for by in (-1, 0, 1)]
    for turn, length in enumerate([5, 1, *edges, 300 * PART // lengths.get("F", 1) // 3]):
        values = whole_numbers([{"T": length, "U": turn % 3 + 1, **lengths}[x] for x in layout])
        values.flat[-1 if turn % 2 else values.size // 2] = 9
        expected = values.sum(positions), values.max(positions), values.argmax(layout.index("T"))
        np.testing.assert_equal(guarded_call(run, values), expected)
    assert "(part i0)" in run.ir("loops")
    assert run.stats.compiles == 1


TENTH = float(np.float32(0.1))
LONG_SUMS = {
    "sum": lambda x: ng.sum(x, ["A", "B"]),
    "mean": lambda x: ng.mean(x, ["A", "B"]) * ng.tensor_size(x, ["A", "B"]),
    "product": lambda x: ng.dot(x, ng.rename(ng.sign(x), {"F": "G"}), ["A", "B"]),
    "softmax": lambda x: TENTH / ng.softmax(x, ["A", "B"]),
    "gradient": lambda x: ng.deriv(x * (w := ng.variable(x.axes["F"])), w, ng.sign(x)),
    "scattered": lambda x: ng.sum(
        ng.scatter_add(x, ng.make_axis(1, "V"), ng.constant(0, x.axes["A"], np.int32)), ["V", "B"]
    ),
}


@pytest.mark.parametrize("layout", ["ABF", "FAB", "AFB"])
@pytest.mark.parametrize("kind", LONG_SUMS)
def test_long_float32_sums_stay_accurate_whatever_length_came_first(kind, layout):
    x = ng.placeholder({name: 9 if name == "F" else None for name in layout})
    run = cpu().computation(LONG_SUMS[kind](x), x)
    for a, b in (2, 3), (300_000, 1), (1, 300_000), (100_000, 3), (3, 100_000), (550, 550):
        tenths = np.full([{"A": a, "B": b, "F": 9}[name] for name in layout], TENTH, np.float32)
        np.testing.assert_allclose(run(tenths), a * b * TENTH, 2e-5, err_msg=f"{a} by {b}")
