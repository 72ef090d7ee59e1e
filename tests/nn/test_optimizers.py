"""Optimisers and learning rates against their formulas in NumPy."""

from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn


# Each rule gives the new weight from the old one, the gradient, its state and the step's number.
def momentum(w, g, s, t, lr=0.1, mom=0.0, decay=0.0, nesterov=False):
    d = -lr * (g + decay * w)
    s["v"] = mom * s["v"] + d
    return w + (mom * s["v"] + d if nesterov else s["v"])


def rmsprop(w, g, s, t, rho=0.95, lr=2e-3, eps=1e-6, decay=0.0, mom=0.0):
    s["s"] = rho * s.get("s", 1) + (1 - rho) * g**2
    s["v"] = mom * s["v"] + lr * g / np.sqrt(s["s"] + eps) + lr * decay * w
    return w - s["v"]


def adagrad(w, g, s, t, lr=1e-3, eps=1e-8):
    s["s"] += g**2
    return w - lr * g / np.sqrt(s["s"] + eps)


def adam(w, g, s, t, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8):
    s["m"], s["v"] = b1 * s["m"] + (1 - b1) * g, b2 * s["v"] + (1 - b2) * g**2
    return w - lr * np.sqrt(1 - b2**t) / (1 - b1**t) * s["m"] / (np.sqrt(s["v"]) + eps)


def adamw(w, g, s, t, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, decay=0.01):
    s["m"], s["v"] = b1 * s["m"] + (1 - b1) * g, b2 * s["v"] + (1 - b2) * g**2
    return w - lr * (decay * w + s["m"] / (1 - b1**t) / (np.sqrt(s["v"] / (1 - b2**t)) + eps))


def follow(transformer, optimizer, rule, clip=lambda gs: gs, clamp=lambda w: w):
    """Least squares through two coupled weights, on batches of two sizes by two computations."""
    rng = np.random.default_rng(0)
    weights, states = [rng.normal(size=3), np.array(0.5)], [defaultdict(float) for _ in range(2)]
    w, gain = (ng.variable({"F": 3}, float, weights[0]), ng.variable((), float, weights[1]))
    steps = {}
    for size in 4, 2:
        x = ng.placeholder({"F": 3, "N": size}, float)
        steps[size] = transformer.computation(optimizer(ng.square(gain * ng.dot(w, x) - 1)), x)
    for t, size in enumerate([4, 2, 4, 4], 1):
        value = rng.normal(size=(3, size))
        z = weights[0] @ value
        error = weights[1] * z - 1
        assert_allclose(steps[size](value), error**2, rtol=1e-9)
        gradients = clip([2 * weights[1] * value @ error / size, 2 * z @ error / size])
        weights = [clamp(rule(*each, t)) for each in zip(weights, gradients, states, strict=True)]
    assert_allclose(transformer.get(w), weights[0], rtol=1e-9)
    assert_allclose(transformer.get(gain), weights[1], rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "rule", "arguments"),
    [
        (nn.GradientDescentMomentum, momentum, (0.1,)),
        (nn.GradientDescentMomentum, momentum, (0.1, 0.8, 0.05)),
        (nn.GradientDescentMomentum, momentum, (0.1, 0.8, 0.05, True)),
        (nn.RMSProp, rmsprop, ()),
        (nn.RMSProp, rmsprop, (0.5, 0.1, 0.2, 0.05, 0.8)),
        (nn.Adagrad, adagrad, (0.1, 0.2)),
        (nn.Adam, adam, ()),
        (nn.Adam, adam, (0.1, 0.7, 0.8, 0.2)),
        (nn.AdamW, adamw, (0.1, 0.7, 0.8, 0.2, 0.3)),
    ],
)
def test_steps_follow_the_formula(transformer, kind, rule, arguments):
    follow(transformer, kind(*arguments), lambda *state: rule(*state, *arguments))


def test_the_global_norm_is_clipped_then_gradients_then_weights(transformer):
    def clip(gradients):
        scale = 0.8 / max(0.8, np.sqrt(sum(np.sum(g**2) for g in gradients)))
        return [np.clip(scale * g, -0.4, 0.4) for g in gradients]

    limits = {"gradient_clip_norm": 0.8, "gradient_clip_value": 0.4, "weight_clip_value": 0.52}
    optimizer = nn.GradientDescentMomentum(0.1, **limits)
    follow(transformer, optimizer, momentum, clip, lambda w: np.clip(w, -0.52, 0.52))


def test_only_the_listed_variables_move_and_each_has_its_own_count_of_steps(transformer):
    a, b = ng.variable(()), ng.variable(())
    optimizer = nn.Adam(0.5)
    move_a, move_b = (transformer.computation(optimizer(a + b, w)) for w in ([a], {"b": b}))
    move_a(), move_a(), move_a(), move_b()
    assert_allclose([transformer.get(a), transformer.get(b)], [-1.5, -0.5], rtol=1e-4)


def test_adamw_decays_only_what_it_is_told_to(transformer):
    matrix, bias = ng.variable({"A": 1, "B": 1}, None, 1), ng.variable({"A": 1}, None, 1)
    optimizer = nn.AdamW(0.5, wdecay=0.5, decays=lambda w: len(w.axes) > 1)
    transformer.computation(optimizer(0 * (matrix + bias)))()
    assert (transformer.get(matrix).item(), transformer.get(bias).item()) == (0.75, 1)


def test_a_step_runs_the_writes_of_its_cost_once(transformer):
    norm = nn.BatchNorm(rho=0.5)
    cost = ng.sum(norm(ng.constant([[2, 6]], {"F": 1, "N": 2})))
    transformer.computation(ng.sequential([nn.Adam()(cost), cost]))()
    assert transformer.get(norm.gmean) == 2


def test_state_is_named_after_its_variable_and_is_wide_for_a_narrow_one():
    w = ng.variable((), np.float16, name="w")
    state = [op for op in ng.Op.ordered_ops(nn.Adam()(w * w)) if op._is_state and op is not w]
    assert {op._asked_name: op.dtype.name for op in state} == {
        "w/mean": "float32",
        "w/square": "float32",
        "w/steps": "int64",
        "w/float32": "float32",
    }


def test_common_sgd_follows_the_fed_iteration_and_does_not_divide_by_the_batch(transformer):
    w = ng.variable({"N": 2}, initial_value=1)
    optimizer = nn.CommonSGDOptimizer({"name": "exp", "base_lr": 0.25, "gamma": 0.5})
    cost = ng.sum(w * w, out_axes=())
    step = ng.sequential([optimizer.minimize(cost, cost.variables()), cost])
    assert transformer.computation(step)() == 2
    assert transformer.computation(step, optimizer.get_iter_buffer())(1) == 0.5
    assert transformer.get(w).tolist() == [0.375, 0.375]


i = np.arange(12.0)
RATES = [
    ({"name": "fixed", "gamma": 0.5}, i**0),
    ({"name": "step", "gamma": 0.5, "step": 3}, 0.5 ** (i // 3)),
    ({"name": "schedule", "gamma": 0.5, "schedule": [2, 9]}, [1] * 2 + [0.5] * 7 + [0.25] * 3),
    ({"name": "schedule", "gamma": [0.5, 6], "schedule": [0, 9]}, [0.5] * 9 + [3] * 3),
    ({"name": "exp", "gamma": 0.9}, 0.9**i),
    ({"name": "exp", "gamma": 0.9, "min_lr": 0.1}, np.maximum(0.9**i, 0.5)),
    ({"name": "inv", "gamma": 0.3, "power": 0.75}, (1 + 0.3 * i) ** -0.75),
    ({"name": "poly", "max_iter": 10, "power": 0.5}, np.maximum(1 - i / 10, 0) ** 0.5),
    ({"name": "sigmoid", "gamma": -0.4, "step_size": 5}, 1 / (1 + np.exp(0.4 * (i - 5)))),
    ({"name": "cosine", "max_iter": 10}, np.cos(np.minimum(i, 10) * np.pi / 20) ** 2),
    ({"name": "fixed", "warmup_iter": 4}, [0.25, 0.5, 0.75] + [1] * 9),
    (
        {"name": "cosine", "max_iter": 5, "min_lr": 0.04, "warmup_iter": 2},
        [0.5, 1, 1, 0.8, 0.4] + [0.2] * 7,
    ),
]


def test_rate_policies(transformer):
    iteration = ng.placeholder({"i": 12}, np.int32)
    given = [{**policy, "base_lr": 0.2} for policy, _ in RATES]
    rates = [nn.LearningRateOptimizer(policy, iteration).lrate for policy in given]
    assert given == [{**policy, "base_lr": 0.2} for policy, _ in RATES]
    computed = transformer.computation([ng.broadcast(r, iteration.axes) for r in rates], iteration)
    assert_allclose(computed(i), 0.2 * np.array([scale for _, scale in RATES]), 1e-6, 1e-12)
    constant = nn.Adam({"name": "exp", "base_lr": 1, "gamma": 0.5}, iteration=3).lrate
    assert constant.dtype == np.float32 and transformer.computation(constant)() == 0.125


def test_a_provided_rate_is_its_placeholder():
    rate = ng.placeholder(())
    assert nn.Adam({"name": "provided", "lr_placeholder": rate}).lrate is rate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learning_rate": {"name": "cosin", "base_lr": 1}}, "did you mean 'cosine'"),
        ({"learning_rate": {"name": "step", "base_lr": 1, "step": 2}}, r"needs the keys \['gamma"),
        ({"learning_rate": {"name": "cosine", "base_lr": 1, "max_iter": 0}}, "must be positive"),
        (
            {"learning_rate": {"name": "schedule", "base_lr": 1, "gamma": [1], "schedule": [1, 2]}},
            "2 entries, but gamma has 1",
        ),
        (
            {"learning_rate": {"name": "fixed", "base_lr": 1, "warmup_iters": 9}},
            r"no learning rate policy has the key 'warmup_iters'(.|\n)*mean 'warmup_iter'",
        ),
        ({"learning_rate": -0.1}, "zero or more"),
        ({"beta_2": 1}, "below 1"),
        ({"iteration": 0.5}, "whole number"),
        ({"gradient_clip_norm": 0}, "positive or None"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.Adam(**arguments)


def test_a_cost_without_variables_is_refused():
    with pytest.raises(ValueError, match="no variable to train"):
        nn.Adam()(ng.placeholder(()))


def test_a_rate_in_the_place_of_the_decay_of_rmsprop_is_refused():
    with pytest.raises(ValueError, match="looks like a rate"):
        nn.RMSProp(1e-3)
    assert nn.RMSProp(1e-3, 1e-3).decay_rate == 1e-3


HALVING = {"name": "exp", "base_lr": 1.0, "gamma": 0.5}


@pytest.mark.parametrize("start", [{}, {"iteration": 0}, {"iteration": 2}])
def test_a_schedule_counts_the_steps_of_all_its_computations(transformer, start):
    w, optimizer = ng.variable(()), nn.GradientDescentMomentum(HALVING, **start)
    one, other = (transformer.computation([optimizer(-w), optimizer.lrate]) for _ in range(2))
    rates = [step()[1] for step in (one, other, one)]
    first = start.get("iteration", 0)
    assert rates == [0.5 ** (first + i) for i in range(3)]
    assert (transformer.get(w), transformer.get(optimizer.iteration)) == (sum(rates), first + 3)


def test_a_schedule_advances_in_a_loop_and_for_common_sgd(transformer):
    a, b, optimizer = ng.variable(()), ng.variable(()), nn.GradientDescentMomentum(HALVING)
    _, costs = ng.scan(lambda *_: (None, optimizer(-a)), None, None, ng.make_axis(3))
    assert transformer.computation(costs)().tolist() == [0, -1, -1.5]
    step = transformer.computation(nn.CommonSGDOptimizer(HALVING).minimize(-b, [b]))
    step(), step(), step()
    assert transformer.get(a) == transformer.get(b) == 1.75


def test_under_jit_the_rate_is_that_of_the_next_step():
    w, sgd = ng.variable(()), nn.GradientDescentMomentum(HALVING)
    run = ng.jit(lambda x: (sgd.lrate, sgd(-w * x), sgd(-w * x), sgd.lrate))
    assert [float(each) for each in run(ng.tensor(1.0))] == [1, 0, -1, 0.25]


def test_a_schedule_resumes_from_a_file(transformer_factory, tmp_path):
    def started():
        w, transformer = ng.variable((), name="w"), transformer_factory()
        return w, transformer, transformer.computation(nn.GradientDescentMomentum(HALVING)(-w))

    _, transformer, step = started()
    step(), step()
    saver = nn.Saver()
    saver.setup_save(transformer, step)
    saver.save(tmp_path / "state")
    w, transformer, step = started()
    saver.setup_restore(transformer, step, tmp_path / "state")
    saver.restore()
    step()
    assert transformer.get(w) == 1.75


def through_a_scan(w, x):
    def step(carry, _):
        return (carry[0] * ng.stop_gradient(carry[1]), carry[1] * w), None

    return ng.scan(step, (x, w), None, ng.make_axis(2))[0][0]


def through_a_while_loop(w, x):
    limit = ng.sum(w)
    return ng.while_loop(lambda s: s[1] < limit, lambda s: (2 * s[0], s[1] + 1), (x, 0), 9)[0]


UNREACHED = [
    lambda w, x: x * ng.stop_gradient(w),
    lambda w, x: ng.where(w > 0, x, 0),
    lambda w, x: x * ng.argmax(w),
    lambda w, x: ng.take(x, "F", ng.cast(w[0], int)),
    lambda w, x: ng.cond(w[0] > 0, lambda: x, lambda: x * ng.stop_gradient(w)),
    lambda w, x: ng.checkpoint(lambda: x * ng.stop_gradient(w))(),
    lambda w, x: x,
    through_a_scan,
    through_a_while_loop,
]


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: nn.AdamW(0.1),
        lambda: nn.GradientDescentMomentum(0.1, 0.9, wdecay=0.1),
        lambda: nn.RMSProp(wdecay=0.1, gradient_clip_norm=1),
        lambda: nn.Adagrad(weight_clip_value=0.5),
    ],
)
def test_a_variable_that_no_gradient_reaches_is_left_alone(optimizer):
    x, whole = ng.variable({"F": 2}, None, 1), ng.variable((), np.int32, 3)
    frozen = [ng.variable({"F": 2}, None, [1, 2]) for _ in UNREACHED]
    cost = whole * sum(use(w, x) for use, w in zip(UNREACHED, frozen, strict=True))
    transformer = ng.transformers.make_transformer_factory("numpy")()
    transformer.computation(optimizer()(cost, [x, whole, *frozen]))()
    assert [transformer.get(w).tolist() for w in frozen] == [[1, 2]] * len(frozen)
    assert transformer.get(whole) == 3 and (transformer.get(x) < 1).all()
    with pytest.raises(ValueError, match="no gradient of the cost reaches one"):
        optimizer()(cost, frozen)


def test_a_variable_keeps_its_moments_and_count_through_steps_that_miss_it(transformer):
    trunk, head, optimizer = ng.variable((), float), ng.variable((), float, 1), nn.AdamW(0.1)
    both = transformer.computation(optimizer(trunk + head**2))
    only_trunk = transformer.computation(optimizer(trunk + ng.stop_gradient(head)))
    expected, state = 1, defaultdict(float)
    for t in 1, 2:
        only_trunk(), only_trunk(), both()
        expected = adamw(expected, 2 * expected, state, t, lr=0.1)
    assert_allclose(transformer.get(head), expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", [nn.GradientDescentMomentum, nn.AdamW])
def test_small_steps_add_up_for_a_16_bit_variable(transformer, dtype, kind):
    narrow, wide = ng.variable((), dtype, 1), ng.variable((), None, 1)
    step = transformer.computation(kind(1e-4)(narrow + wide))
    for start in 1, 2, -1:
        transformer.computation([ng.assign(narrow, start), ng.assign(wide, start)])()
        for _ in range(200):
            step()
        assert transformer.get(narrow) == transformer.get(wide).astype(narrow.dtype) != start


@pytest.mark.parametrize("kind", [nn.GradientDescentMomentum, nn.AdamW])
def test_an_empty_batch_leaves_the_state_finite(transformer, kind):
    x, w, noise = ng.placeholder({"N": None}), ng.variable((), None, 1), ng.variable(())
    costs = [
        ng.mean(w * x, "N") * ng.exp(-noise) + noise,
        ng.sqrt(ng.mean((w * x) ** 2, "N")),
        w * x,
    ]
    optimizer = kind(0.1, gradient_clip_norm=1)
    for cost in costs:
        step = transformer.computation(optimizer(cost), x)
        step(np.zeros(0))
        assert np.isfinite(step([1, 2])).all()
    assert np.isfinite([transformer.get(w), transformer.get(noise)]).all()


def test_a_start_that_a_loop_detaches_does_not_decay(transformer):
    w, start = (ng.variable((), initial_value=1) for _ in range(2))
    last, _ = ng.scan(lambda h, _: (ng.stop_gradient(h) * w, None), start, None, ng.make_axis(2))
    transformer.computation(nn.AdamW(0.1, wdecay=0.5)(last))()
    assert transformer.get(w) < transformer.get(start) == 1


def test_a_batch_that_slicing_empties_leaves_state_finite(transformer):
    x, w = ng.placeholder({"N": None}), ng.variable((), initial_value=1)
    transformer.computation(nn.Adam()(w * ng.mean(x[1:], "N")), x)([5])
    assert transformer.get(w) == 1
