"""Convolution over random geometries against plain loops, and what its plans cost."""

import numpy as np
import pytest
from op_table.sliding import reads

import ngraph_ir as ng

PADDINGS = [0, 1, 3, (0, 2), (2, 1), "valid", "same", "same_lower", "causal", "full"]


def geometry(rng):
    """The options along one axis, and the table of what each tap reads."""
    while True:
        length, taps, stride, dilation = map(int, rng.integers(1, [10, 6, 5, 4]))
        padding = PADDINGS[rng.integers(len(PADDINGS))]
        table = reads(length, taps, stride, padding, dilation)
        if len(table):
            return {"strides": stride, "padding": padding, "dilation": dilation}, table


def shuffled(rng, array, names):
    """A placeholder with the axes in a random order, and the array for it."""
    order = rng.permutation(len(names))
    axes = {names[dim]: array.shape[dim] for dim in order}
    return ng.placeholder(axes, np.float64), array.transpose(order)


@pytest.mark.parametrize("seed", range(24))
def test_value_and_gradients_in_any_geometry_and_axis_order(transformer, seed):
    rng = np.random.default_rng(seed)
    rank = [1, 1, 1, 2, 2, 3][seed % 6]
    along, tables = zip(*(geometry(rng) for _ in range(rank)), strict=True)
    over, taps, windows = "DHW"[:rank], "trs"[:rank], "mpq"[:rank]
    options = {key: {a: own[key] for a, own in zip(over, along, strict=True)} for key in along[0]}
    channels, made = rng.integers(1, 4, 2)
    x = rng.normal(size=[2, channels, *(table.shape[2] for table in tables)])
    w = rng.normal(size=[made, channels, *(table.shape[1] for table in tables)])
    dy = rng.normal(size=[2, made, *map(len, tables)])
    (px, fed_x), (pw, fed_w), (pdy, fed_dy) = (
        shuffled(rng, array, names + over) for array, names in [(x, "NC"), (w, "KC"), (dy, "NK")]
    )
    y = ng.conv(px, pw, list(over), "C", **options)
    results = zip([y, *ng.deriv(y, [px, pw], pdy)], ["NK", "NC", "KC"], strict=True)
    ordered = [ng.axes_with_order(op, list(names + over)) for op, names in results]
    actual = transformer.computation(ordered, px, pw, pdy)(fed_x, fed_w, fed_dy)

    arrays = {f"NK{windows}": dy, f"NC{over}": x, f"KC{taps}": w}
    geometries = dict(zip(map("".join, zip(windows, taps, over, strict=True)), tables, strict=True))
    for free, got in zip(arrays, actual, strict=True):
        given = {key: value for key, value in (arrays | geometries).items() if key != free}
        expected = np.einsum(
            f"{','.join(given)}->{free}", *given.values(), optimize=("greedy", 1e8)
        )
        np.testing.assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("groups", [1, 2])
def test_transpose_is_the_gradient_of_the_input(transformer, groups):
    rng = np.random.default_rng(0)
    x = ng.constant(0, {"N": 2, "C": 4, "H": 8, "W": 7})
    shape = {"K": 6, "C": 4 // groups, "H": 3, "W": 2}
    w = ng.constant(rng.normal(size=list(shape.values())), shape)
    options = {"strides": (2, 3), "padding": (1, 0), "groups": groups}
    y = ng.conv(x, w, ["H", "W"], **options)
    dy = ng.placeholder(y.axes)
    back = ng.conv_transpose(dy, w, ["H", "W"], output_padding=(1, 2), **options)
    assert (back.axes, back.axes.lengths) == (x.axes, x.axes.lengths)
    run = transformer.computation([back, ng.deriv(y, x, dy)], dy)
    ng.testing.assert_allclose(*run(rng.normal(size=y.axes.lengths)), atol=1e-5)


def test_other_axes_are_batch_axes_and_output_channels_stand_for_the_channel():
    x = ng.placeholder({"REC": 2, "W": 9, "C": 3, "view": 4, "N": 5})
    w = ng.placeholder({"heads": 2, "C": 3, "K": 6, "W": 3, "view": 4})
    assert str(ng.conv(x, w, "W", "C").axes) == "[REC=2, W=7, heads=2, K=6, view=4, N=5]"
    assert str(ng.conv(x, w, "W").axes) == "[REC=2, W=7, heads=2, K=6, N=5]"
    assert str(ng.conv(x, ng.placeholder({"K": 6, "W": 3}), "W").axes[-2:]) == "[N=5, K=6]"


def test_one_sliding_axis_takes_a_pair_as_its_padding():
    y = ng.conv(ng.placeholder({"W": 9}), ng.placeholder({"W": 3}), "W", padding=(4, 1))
    assert y.axes.lengths == (12,)


def test_same_padding_follows_each_call_s_length(transformer):
    x, w = ng.placeholder({"W": None}), ng.constant([1, 10, 100], {"W": 3})
    run = transformer.computation(ng.conv(x, w, "W", strides=2, padding="same"), x)
    assert run([1, 2, 3]).tolist() == [210, 32]
    assert run([1, 2, 3, 4]).tolist() == [321, 43]


def test_a_length_bound_too_short_is_an_error_at_the_call(transformer):
    x = ng.placeholder({"W": None})
    run = transformer.computation(ng.conv(x, ng.constant(1, {"W": 3}), "W"), x)
    with pytest.raises(ng.AxisError, match="spans 3 positions does not fit W=2"):
        run([1, 2])


def test_third_derivative(transformer):
    """The sum of conv(x, x) squared is quartic in x, so its third derivative is linear in it."""
    x = ng.placeholder({"W": 3}, np.float64)
    y = ng.squared_L2(ng.conv(x, x, "W", strides=2, padding="full"))
    for _ in range(3):
        y = ng.sum(ng.deriv(y, x))
    table, at = reads(3, 3, 2, "full"), np.array([1.0, -2.0, 2.5])
    moved = [(np.einsum("otw,t,w->o", table, at + h, at + h) ** 2).sum() for h in range(5)]
    expected = 6 * np.polyfit(range(5), moved, 4)[1]
    assert transformer.computation(y, x)(at) == pytest.approx(expected)
