"""The edges of ops whose ordinary behaviour is in the op table."""

import numpy as np
import pytest

import ngraph_ir as ng


def gradient(transformer, function, values):
    x = ng.placeholder({"i": len(values)})
    return transformer.computation(ng.deriv(ng.sum(function(x), out_axes=()), x), x)(values)


def test_the_gradient_of_cumprod_is_exact_at_zeros(transformer):
    actual = gradient(transformer, lambda x: ng.cumprod(x, "i"), [2, 0, 3, 0, 5])
    np.testing.assert_array_equal(actual, [1, 8, 0, 0, 0])


def test_the_gradient_of_std_is_zero_for_equal_elements(transformer):
    np.testing.assert_array_equal(gradient(transformer, ng.std, [2, 2, 2]), 0)


def test_equal_winners_of_scatter_max_share_the_gradient(transformer):
    at, start = ng.constant([0, 0, 0, 1, 2], {"i": 5}, int), ng.full({"V": 4}, 1)
    actual = gradient(transformer, lambda x: ng.scatter_max(x, "V", at, start), [3, 2, 3, 1, 0])
    np.testing.assert_array_equal(actual, [0.5, 0, 0.5, 0.5, 0])


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_at_every_length_with_ties_and_nan(transformer, side):
    x, values = ng.placeholder({"T": None}), ng.placeholder({"Q": None})
    run = transformer.computation(ng.searchsorted(x, "T", values, side), x, values)
    choices = np.array([-np.inf, -1, -0.0, 0.0, 2, np.inf, np.nan], np.float32)
    rng = np.random.default_rng(0)
    for length in [*range(1, 18), 1023, 1024, 1025, 0]:
        ordered = np.sort(rng.choice(choices, length))
        np.testing.assert_array_equal(
            run(ordered, choices), np.searchsorted(ordered, choices, side)
        )


def test_searchsorted_holds_no_table_of_all_pairs():
    x, values = ng.linspace(0, 1, {"T": 10**6}), ng.placeholder({"Q": 10**5})
    sought = np.random.default_rng(0).random(10**5, np.float32)
    run = ng.transformers.make_transformer().computation(ng.searchsorted(x, "T", values), values)
    expected = np.searchsorted(np.linspace(0, 1, 10**6).astype(np.float32), sought)
    np.testing.assert_array_equal(run(sought), expected)


def test_a_diagonal_meets_the_rows_of_its_matrix_at_every_length():
    x = ng.placeholder({"i": None, "j": None})
    y = x * ng.diagonal(x, ("i", "j")) + ng.eye(x.axes)
    run = ng.transformers.make_transformer().computation(y, x)
    for length in (3, 1, 8):
        a = np.arange(length**2).reshape(length, length)
        np.testing.assert_array_equal(run(a), a * np.diag(a)[:, None] + np.eye(length))
    assert run.stats.compiles == 1


@pytest.mark.parametrize("slide", [ng.conv, ng.conv_transpose])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_names_its_output_channel(slide, groups):
    rng = np.random.default_rng(0)
    x = ng.tensor(rng.normal(size=(2, 4, 5)), ["N", "C", "W"])
    shape = (4, 4 // groups, 3) if slide is ng.conv else (4 // groups, 4, 3)
    filters = ng.tensor(rng.normal(size=shape), ["K", "C", "W"])
    named = slide(x, filters, "W", groups=groups, padding="same", out_channel="C")
    assert named.axes == x.axes
    np.testing.assert_array_equal(named, slide(x, filters, "W", groups=groups, padding="same"))


def test_only_a_single_output_channel_can_be_named():
    x = ng.placeholder({"C": 4, "W": 5})
    with pytest.raises(ng.AxisError, match="out_channel names one axis"):
        ng.conv(x, ng.variable({"C": 4, "W": 3}), "W", channel=(), out_channel="K")
