"""What `deriv` and `jvp` promise beyond each op's own rule, which the op table checks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import ngraph_ir as ng

GRID = np.arange(6.0).reshape(2, 3) - 2


def total(y):
    return ng.sum(y, out_axes=())


def gradients(transformer, build, *values, dtype=np.float32):
    """The gradients of the total of `build`, on placeholders with the axes A, then B."""
    inputs = [ng.placeholder(dict(zip("AB", np.shape(v), strict=False)), dtype) for v in values]
    found = transformer.computation(ng.deriv(total(build(*inputs)), inputs), *inputs)(*values)
    return found[0] if len(values) == 1 else found


@pytest.fixture
def x():
    return ng.placeholder({"A": 2, "B": 3})


def test_the_error_may_have_its_axes_in_any_order(transformer, x):
    error = ng.placeholder(x.axes[::-1])
    gradient = ng.deriv(x * x, x, error)
    assert gradient.axes == x.axes
    assert_array_equal(
        transformer.computation(gradient, x, error)(GRID, GRID.T + 1), 2 * GRID * (GRID + 1)
    )


def test_the_error_is_needed_unless_the_dependent_is_a_scalar(x):
    with pytest.raises(ValueError, match=r"(?s)without an error.*pass error="):
        ng.deriv(x * x, x)


@pytest.mark.parametrize("axes", [{"A": 2}, {"A": 2, "B": 4}, {"A": 2, "B": 3, "D": 1}], ids=str)
def test_errors_and_tangents_with_other_axes_are_refused(x, axes):
    for differentiate in (ng.deriv, ng.jvp):
        with pytest.raises(ng.IncompatibleAxesError):
            differentiate(x * x, x, ng.placeholder(axes))


def test_the_independent_may_be_any_tensor(transformer, x):
    scale, weight = ng.constant([1, 2], x.axes[0]), ng.variable((), initial_value=3)
    inner = x * scale
    cost = total(inner * inner) * weight
    results = ng.deriv(cost, [scale, weight, inner, cost])
    by_scale, by_weight, by_inner, by_cost = transformer.computation(results, x)(GRID)
    value = GRID * [[1], [2]]
    assert_array_equal(by_scale, (6 * value * GRID).sum(1))
    assert_array_equal(by_inner, 6 * value)
    assert (by_weight, by_cost) == ((value**2).sum(), 1)


def test_equal_ops_have_gradients_of_their_own(transformer, x):
    first, second, one, other = x + 1, x + 1, ng.constant(1), ng.constant(1)
    cost = total(first * 2 + second * 3) + one * 4 + other * 5
    results = transformer.computation(ng.deriv(cost, [first, second, one, other]), x)(GRID)
    assert [result.mean() for result in results] == [2, 3, 4, 5]


def test_an_unconnected_independent_gets_zeros(transformer, x):
    other = ng.placeholder({"D": 4}, np.float64)
    results = [ng.deriv(total(x), other), ng.jvp(x * 2, other, 1)]
    backward, forward = transformer.computation(results, x)(GRID)
    assert_array_equal(backward, np.zeros(4), strict=True)
    assert_array_equal(forward, np.zeros((2, 3), np.float32), strict=True)


def test_a_gradient_has_the_float_type_of_its_independent(transformer):
    inputs = [ng.placeholder((), dtype) for dtype in ("float16", "float64", "int32")]
    a, b, c = inputs
    results = transformer.computation(ng.deriv(a * b * c, inputs), *inputs)(2, 0.1, 3)
    for result, expected in zip(
        results, [np.float16(0.3), np.float64(6), np.float32(0.2)], strict=True
    ):
        assert_array_equal(result, expected, strict=True)


def test_float16_gradients_accumulate_in_float32(transformer):
    def build(bias, many):
        return (bias + many) / 4096

    by_bias, _ = gradients(transformer, build, 0, np.zeros(4096), dtype=np.float16)
    assert by_bias == 1


BLOCKED = {
    "stop_gradient": ng.stop_gradient,
    "comparison": lambda x: x > 0,
    "equal": lambda x: ng.equal(x, 1),
    "sign": ng.sign,
    "floordivide": lambda x: x // 0.3 + 7 // x,
    "argmax": ng.argmax,
    "one_hot": lambda x: ng.one_hot(x, {"V": 4}),
    "cast to an integer": lambda x: ng.cast(x, np.int32),
}


@pytest.mark.parametrize("blocked", BLOCKED.values(), ids=BLOCKED)
def test_no_gradient_flows_through(transformer, blocked):
    # The root's slope at 0 is infinite, so a zero that was multiplied in would show as NaN.
    assert gradients(transformer, lambda x: blocked(ng.sqrt(x)), [0, 1, 4]).tolist() == [0, 0, 0]


def test_ties_share_evenly(transformer):
    for extremum, expected in [(ng.maximum, [0, 0.5, 1]), (ng.minimum, [1, 0.5, 0])]:
        by_x, by_y = gradients(transformer, extremum, [1, 2, 3], [2, 2, 2])
        assert (by_x.tolist(), (1 - by_y).tolist()) == (expected, expected)
    rows = np.array([[5, 1, 5, 5, 5], [0, 7, 0, 7, 3]])
    shares = [[0.25, 0, 0.25, 0.25, 0.25], [0, 0.5, 0, 0.5, 0]]
    assert gradients(transformer, lambda x: ng.max(x, "B"), rows).tolist() == shares
    assert gradients(transformer, lambda x: ng.min(x, "B"), -rows).tolist() == shares


def test_absolute_and_relu_have_no_slope_at_zero(transformer):
    assert gradients(transformer, abs, [-2, -0.0, 0, 2]).tolist() == [-1, 0, 0, 1]
    assert gradients(transformer, ng.relu, [-2, -0.0, 0, 2]).tolist() == [0, 0, 0, 1]


def test_products_quotients_and_powers_are_exact_at_zero(transformer):
    rows = [[2, 3, 4], [2, 0, 4], [0, 0, 4]]
    others = [[12, 8, 6], [0, 8, 0], [0, 0, 0]]
    assert gradients(transformer, lambda x: ng.prod(x, "B"), rows).tolist() == others
    by_x, by_c = gradients(transformer, ng.divide, [0, 2], 4)
    assert (by_x.tolist(), by_c) == ([0.25, 0.25], -0.125)
    for exponent, slopes in [(0, [0, 0]), (1, [1, 1]), (2, [0, -4]), (3, [0, 12])]:
        assert gradients(transformer, lambda x, n=exponent: x**n, [0, -2]).tolist() == slopes
    by_base, by_exponent = gradients(transformer, ng.power, [0, 0, 0], [0, 1, 2])
    assert (by_base.tolist(), by_exponent.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_second_derivatives_are_exact_at_zero(transformer):
    def first_slope(y, x):
        return ng.deriv(total(y), x)[0]

    assert gradients(transformer, lambda x: first_slope(x**2, x), [0]).tolist() == [2]
    mixed = gradients(transformer, lambda x: first_slope(ng.prod(x), x), [0, 0, 4])
    assert mixed.tolist() == [0, 4, 0]


def test_where_keeps_an_infinite_slope_from_the_side_that_it_does_not_take(transformer):
    by_x = gradients(transformer, lambda x: ng.sqrt(ng.where(x > 0, x, 0)), [4, -2])
    assert by_x.tolist() == [0.25, 0]


def test_safelog_is_flat_below_its_limit(transformer):
    assert gradients(transformer, ng.safelog, [0.5, 1e-30, 0, -1]).tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_floor_on_logits_limits_the_loss_and_not_its_gradient(transformer, dtype):
    logits, target = (ng.placeholder({"A": 3}, dtype) for _ in range(2))
    losses = [
        ng.cross_entropy_multi(ng.softmax(logits), target),
        ng.cross_entropy_binary(ng.sigmoid(logits), target),
    ]
    results = [*losses, *(ng.deriv(loss, logits) for loss in losses)]
    multi, binary, by_multi, by_binary = transformer.computation(results, logits, target)(
        [1000, -1000, -np.inf], [0, 1, 0]
    )
    assert (multi, binary) == (50, 100)
    assert by_multi.tolist() == by_binary.tolist() == [1, -1, 0]


def test_log_works_from_the_logits(transformer):
    logits = ng.placeholder({"A": 2})
    logs = [ng.log(ng.softmax(logits)), ng.log(ng.sigmoid(logits))]
    results = [*logs, *(ng.deriv(log[1], logits) for log in logs)]
    values = transformer.computation(results, logits)([200, -200])
    assert_allclose(values, [[0, -400], [0, -200], [-1, 1], [0, 1]], atol=1e-30)


def test_the_gradient_for_the_probabilities_is_not_bypassed(transformer):
    logits, target = (ng.placeholder({"A": 3}) for _ in range(2))
    y = ng.softmax(logits)
    results = ng.deriv(ng.cross_entropy_multi(y, target), [logits, y, target])
    values = transformer.computation(results, logits, target)([1, 2, 0], [0, 1, 0])
    p, t = special.softmax([1, 2, 0]), np.array([0, 1, 0])
    assert_allclose(values, [p - t, -t / p, -np.log(p)], rtol=1e-5)


def test_gradients_use_the_values_that_the_forward_ops_saw(transformer):
    w = ng.variable((), initial_value=3)
    cube = w * w * w
    cost = ng.sequential([cube, ng.assign(w, 10), cube + w * w])
    assert transformer.computation([cost, ng.deriv(cost, w), w])() == (127, 27 + 20, 10)


def test_gradients_use_the_draw_that_the_forward_ops_saw(transformer, x):
    noise = ng.normal(x)
    drawn, gradient = transformer.computation([noise, ng.deriv(total(x * noise), x)], x)(GRID)
    assert_array_equal(gradient, drawn)


def test_derivatives_nest_to_any_order(transformer):
    x = ng.placeholder((), np.float64)
    orders = [ng.exp(x) * ng.sin(x)]
    for order in range(5):
        orders.append(ng.jvp(orders[-1], x, 1) if order % 2 else ng.deriv(orders[-1], x))
    expected = [((1 + 1j) ** n * np.exp((1 + 1j) * 0.3)).imag for n in range(6)]
    assert_allclose(transformer.computation(orders, x)(0.3), expected, rtol=1e-12)


def layered_cost(depth):
    hidden = ng.placeholder({"A": 2})
    weights = [ng.variable(hidden.axes) for _ in range(depth)]
    for weight in weights:
        hidden = ng.tanh(hidden * weight)
    return total(hidden), weights


def test_gradients_of_one_cost_share_one_backward_pass():
    def size(depth, as_list):
        cost, weights = layered_cost(depth)
        found = ng.deriv(cost, weights) if as_list else [ng.deriv(cost, w) for w in weights]
        return len(ng.Op.ordered_ops(found))

    assert size(40, as_list=False) == size(40, as_list=True) <= 4.1 * size(10, as_list=True)


def test_each_error_has_a_backward_pass_of_its_own(transformer, x):
    y, errors = x * x, [ng.constant(scale, x.axes) for scale in (1, 3)]
    once, thrice = transformer.computation([ng.deriv(y, x, e) for e in errors], x)(GRID)
    assert_array_equal([once, thrice], [2 * GRID, 6 * GRID])


def test_naming_a_gradient_leaves_the_others_alone(x):
    cost = total(x * x)
    first, second = ng.deriv(cost, x, name="first"), ng.deriv(cost, x, name="second")
    assert first is not second
    assert first.name.startswith("first")
    with pytest.raises(TypeError, match=r"^deriv\(\) got an unexpected keyword argument 'eror'"):
        ng.deriv(cost, x, eror=1)


def test_jvp_sums_over_its_independents(transformer, x):
    w, tangent = ng.placeholder(x.axes[1]), ng.placeholder(x.axes[::-1])
    forward = ng.jvp(ng.tanh(ng.dot(x, w)), [x, w], [tangent, w * 2])
    weights, move = np.array([0.1, -0.2, 0.3]), GRID[::-1] / 4
    expected = (move @ weights + GRID @ weights * 2) / np.cosh(GRID @ weights) ** 2
    actual = transformer.computation(forward, x, w, tangent)(GRID, weights, move.T)
    assert_allclose(actual, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="2 independents but 1 tangents"):
        ng.jvp(x, [x, w], [tangent])


def test_jvp_moves_an_inner_op_and_can_be_differentiated(transformer, x):
    inner = x + 1
    forward = ng.jvp(inner * inner * x, inner, x)
    values = transformer.computation([forward, ng.deriv(total(forward), x)], x)(GRID)
    assert_array_equal(values, [2 * (GRID + 1) * GRID**2, 6 * GRID**2 + 4 * GRID])


def test_forward_over_reverse_is_the_hessian_product(transformer):
    x, v = (ng.placeholder({"A": 3}, np.float64) for _ in range(2))
    product = ng.jvp(ng.deriv(ng.logsumexp(x), x), x, v)
    p, direction = special.softmax([1, 2, 0]), [1, -1, 2]
    actual = transformer.computation(product, x, v)([1, 2, 0], direction)
    assert_allclose(actual, (np.diag(p) - np.outer(p, p)) @ direction, rtol=1e-12)


def test_an_infinite_slope_does_not_spread_in_forward_mode(transformer):
    x = ng.placeholder({"A": 2})
    assert transformer.computation(ng.jvp(ng.sqrt(x), x, 1), x)([0, 4]).tolist() == [np.inf, 0.25]
