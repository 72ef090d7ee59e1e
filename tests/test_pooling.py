"""Pooling over random geometries against plain loops, and its rules for ties and padding."""

import numpy as np
import pytest
from op_table.sliding import reads, window_contents

import ngraph_ir as ng


def geometry(rng):
    while True:
        length, taps, stride, dilation, before, after = map(
            int, rng.integers(1, [9, 5, 4, 3, 4, 4])
        )
        options = stride, (before - 1, after - 1), dilation
        table = reads(length, taps, *options)
        if len(table) and table.any(axis=(1, 2)).all():
            return taps, *options, table


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("seed", range(8))
def test_value_and_gradient_in_any_geometry(transformer, kind, seed):
    rng = np.random.default_rng(seed)
    over = "DHW"[: [1, 2, 2, 3][seed % 4]]
    taps, strides, padding, dilation, tables = zip(*(geometry(rng) for _ in over), strict=True)
    # Few distinct values, so that there are ties.
    x = rng.integers(-3, 0, [*(table.shape[2] for table in tables), 3]).astype(float)
    dy = rng.normal(size=[*map(len, tables), 3])
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for window, cells in window_contents(tables):
        for n in range(3):
            values = [x[cell][n] for cell in cells]
            chosen = [cells[np.argmax(values)]] if kind == "max" else cells
            for cell in chosen:
                y[window][n] += x[cell][n] / len(chosen)
                dx[cell][n] += dy[window][n] / len(chosen)

    px = ng.placeholder(dict(zip([*over, "N"], x.shape, strict=True)), np.float64)
    pooled = ng.pool(px, dict(zip(over, taps, strict=True)), kind, strides, padding, dilation)
    pdy = ng.placeholder(pooled.axes, np.float64)
    actual = transformer.computation([pooled, ng.deriv(pooled, px, pdy)], px, pdy)(x, dy)
    np.testing.assert_allclose(actual[0], y, atol=1e-12)
    np.testing.assert_allclose(actual[1], dx, atol=1e-12)


def along_a_line(transformer, values, size, *arguments, **options):
    x = ng.placeholder({"W": None})
    y = ng.pool(x, {"W": size}, *arguments, **options)
    results = transformer.computation([y, ng.deriv(ng.sum(y), x)], x)(values)
    return [result.tolist() for result in results]


def test_padding_never_wins_and_nan_does(transformer):
    y, dx = along_a_line(transformer, [-np.inf, 7, np.nan, np.nan, np.nan], 2, padding=(1, 0))
    np.testing.assert_array_equal(y, [-np.inf, np.nan, np.nan])
    assert dx == [1, 0, 1, 1, 0]


def test_a_window_of_padding_alone_gives_no_gradient(transformer):
    assert along_a_line(transformer, [3], 1, padding=(1, 0)) == [[-np.inf, 3], [1]]
    assert along_a_line(transformer, [3], 1, "avg", padding=(1, 0)) == [[0, 3], [1]]


def test_ceil_mode_keeps_a_last_window_that_starts_inside(transformer):
    assert along_a_line(transformer, [1, 2, 3], 2, ceil_mode=True) == [[2, 3], [0, 1, 1]]
    assert along_a_line(transformer, [1, 2, 3], 2, padding=1, ceil_mode=True)[0] == [1, 3]
    assert along_a_line(transformer, [1, 2, 3], 2, "avg", ceil_mode=True)[0] == [1.5, 3]


def test_count_padding_counts_the_padding_and_not_what_lies_beyond(transformer):
    options = {"strides": 2, "padding": 1, "count_padding": True}
    assert along_a_line(transformer, [3, 6, 9, 12], 3, "avg", **options)[0] == [3, 9]
    rounded_up = along_a_line(transformer, [3, 6, 9, 12], 3, "avg", ceil_mode=True, **options)
    assert rounded_up[0] == [3, 9, 6]


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_window_far_larger_than_the_input_costs_no_more_than_the_input(transformer, kind):
    images = np.random.default_rng(0).normal(size=(64, 7, 5))
    x = ng.placeholder({"C": 64, "H": 7, "W": 5}, np.float64)
    y = ng.pool(x, {"H": 30_000, "W": 30_000}, kind, padding=(15_000, 0), ceil_mode=True)
    pooled, dx = transformer.computation([y, ng.deriv(ng.sum(y), x)], x)(images)
    expected = (np.max if kind == "max" else np.mean)(images, (1, 2), keepdims=True)
    np.testing.assert_allclose(pooled, expected)
    np.testing.assert_allclose(dx, images == expected if kind == "max" else 1 / 35)
