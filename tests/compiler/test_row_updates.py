"""A step on a table costs the rows that it touches, and gives what the dense formula does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.transformers.loops.costs import bytes_moved
from ngraph_ir.transformers.loops.plan import Jump, Label, Launch

from .test_loop_plans import plan_of, total

V, F = 40_000, 6
TABLE_BYTES = V * F * 4
START = np.random.default_rng(0).normal(size=(V, F)).astype(np.float32)
# With repeats within a look-up and across two, the padding row, and both ends of the table.
IDS = np.int32([[0, 5, 5], [V - 2, 5, 3], [6, 4, 0], [77, 77, 77]])
SCHEDULE = {"name": "exp", "base_lr": 0.5, "gamma": 0.5}
CLIPPED = {"gradient_clip_norm": 2.0, "gradient_clip_value": 0.3}


def make(name, **options):
    return ng.transformers.make_transformer_factory(name, **options)()


def model(batch=4, dtype=np.float32):
    ids, w = ng.placeholder({"N": batch, "T": 3}, np.int32), table(dtype)
    layer = nn.Embedding(V, F, init=w, pad_idx=3)
    return ids, w, ng.sum(ng.square(layer(ids)) + layer(ids + 1), ["T", "F"])


def table(dtype=np.float32):
    return ng.variable({"V": V, "F": F}, dtype, START.astype(dtype))


def state_of(step):
    return [op for op in ng.Op.ordered_ops(step) if op._is_state]


def passes_over_a_table(step):
    """The kernels outside branches that move as much as a column of the table."""
    found, skipped_to = [], set()
    for each in plan_of([ng.sequential([step, 0])]).steps:
        if isinstance(each, Jump):
            skipped_to.add(each.label)
        elif isinstance(each, Label):
            skipped_to.discard(each)
        elif isinstance(each, Launch) and not skipped_to and bytes_moved(each.kernel) >= V:
            found.append(each)
    return found


def assert_as_dense(transformer, step, parameters, calls, tolerance=1e-5):
    """`numpy` computes the graph as it is written."""
    oracle = make("numpy")
    actual, dense = (each.computation(step, *parameters) for each in (transformer, oracle))
    for arguments in calls:
        actual(*arguments), dense(*arguments)
        for tensor in state_of(step):
            got, wanted = (np.float64(each.get(tensor)) for each in (transformer, oracle))
            assert_allclose(got, wanted, tolerance, tolerance)
    return actual


@pytest.fixture(params=["cpu", "gpu"])
def transformer_factory(request):
    return ng.transformers.make_transformer_factory(request.param)


@pytest.mark.parametrize(
    ("optimizer", "dtype"),
    [
        (lambda: nn.GradientDescentMomentum(0.1), "float32"),
        (lambda: nn.Adagrad(SCHEDULE, **CLIPPED), "float32"),
        (lambda: nn.Adagrad(0.1, epsilon=0), "float32"),
        (lambda: nn.GradientDescentMomentum(SCHEDULE), "float16"),
    ],
    ids=["sgd", "adagrad, scheduled and clipped", "no epsilon", "16 bits"],
)
def test_a_step_visits_only_the_rows_that_it_touches(transformer, optimizer, dtype):
    ids, w, cost = model(dtype=np.dtype(dtype))
    step = optimizer()(cost)
    assert passes_over_a_table(step) == []
    tolerance = 1e-5 if dtype == "float32" else 2e-3
    run = assert_as_dense(transformer, step, [ids], [[IDS], [IDS[::-1] // 2]], tolerance)
    assert run.stats.arena_bytes < V
    assert_array_equal(transformer.get(w)[100:-30_000], START.astype(dtype)[100:-30_000])


def test_repeated_indices_are_summed_before_they_are_squared(transformer):
    ids, w = ng.placeholder({"T": 3}, np.int32), table()
    cost = total(ng.take(w, "V", ids) * ng.constant([1, 2, 4], {"T": 3}))
    transformer.computation(nn.Adagrad(0.5, epsilon=11)(cost), ids)([9, 2, 9])
    expected = START.copy()
    expected[9] -= 0.5 * 5 / 6
    expected[2] -= 0.5 * 2 / 15**0.5
    assert_allclose(transformer.get(w), expected, 1e-6, 1e-6)


def test_one_program_serves_every_batch_even_with_more_indices_than_rows():
    ids, _, cost = model(batch=None)
    many = np.random.default_rng(1).integers(V - 1, size=(V // 4, 3))
    step = nn.Adagrad(0.1, **CLIPPED)(cost)
    run = assert_as_dense(make("cpu"), step, [ids], [[many], [IDS[:0]], [many * 0], [IDS]])
    assert run.stats.compiles == 1
    assert run.stats.arena_bytes < V


def row_wise_adagrad(w, g):
    s = ng.variable({"V": V}, initial_value=1)
    following = s + ng.mean(g * g, "F")
    return [ng.assign(s, following), ng.assign(w, w - ng.where(g, g / ng.sqrt(following), 0))]


def two_steps(w, g):
    return [ng.sequential([ng.assign(w, w - g), ng.assign(w, w + 0.5 * ng.value_of(g))])]


RULES = {
    "plain": lambda w, g: [ng.assign(w, w - 0.1 * g)],
    "masked": lambda w, g: [ng.assign(w, w - g * (ng.arange(w.axes[0]) > 4))],
    "by the largest": lambda w, g: [ng.assign(w, w - g / ng.max(abs(g), out_axes=()))],
    "by a dot": lambda w, g: [ng.assign(w, w - g / ng.dot(g, g))],
    "by a mean": lambda w, g: [ng.assign(w, w - g * ng.mean(g + 2, "V"))],
    "row-wise": row_wise_adagrad,
    "twice": two_steps,
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_that_is_written_by_hand(transformer, rule):
    ids, w = ng.placeholder({"N": 4, "T": 3}, np.int32), table()
    view = ng.axes_with_order(ng.rename(w, {"V": "F", "F": "V"}), ["V", "F"])
    step = ng.doall(RULES[rule](w, ng.deriv(total(ng.sin(ng.take(view, "F", ids))), w)))
    assert passes_over_a_table(step) == []
    assert assert_as_dense(transformer, step, [ids], [[IDS]]).stats.arena_bytes < V


@pytest.mark.parametrize(
    "optimizer",
    [
        nn.GradientDescentMomentum(0.1, 0.9),
        nn.GradientDescentMomentum(0.1, wdecay=0.1),
        nn.GradientDescentMomentum(0.1, weight_clip_value=0.5),
        nn.Adam(0.1),
    ],
    ids=["momentum", "decay", "clamped", "adam"],
)
def test_what_moves_every_row_keeps_its_meaning(optimizer):
    ids, _, cost = model()
    step = optimizer(cost)
    assert passes_over_a_table(step) != []
    assert_as_dense(make("cpu"), step, [ids], [[IDS], [IDS // 2]], 1e-4)


def test_state_that_may_turn_a_zero_into_nan_is_read():
    ids, w, cost = model()
    s = ng.variable(w.axes, initial_value=START)
    transformer = make("cpu")
    transformer.computation(ng.assign(w, w - ng.deriv(total(cost), w) / ng.sqrt(s)), ids)(IDS)
    assert_array_equal(np.isnan(transformer.get(w)), START < 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_rate_that_is_not_finite_reaches_every_row(transformer, bad):
    (ids, w, cost), rate = model(), ng.placeholder(())
    step = nn.Adagrad(rate)(cost)
    run = assert_as_dense(transformer, step, [ids, rate], [[IDS, 0.1], [IDS, bad]])
    assert np.isnan(transformer.get(w)[100:-100]).all()
    assert run.stats.arena_bytes < V


def test_a_failed_call_changes_no_row(transformer):
    ids, _, cost = model()
    late = ng.placeholder((), np.int32)
    step = nn.Adagrad(SCHEDULE, **CLIPPED)(cost)
    checked = ng.take(ng.constant([1, 2], {"K": 2}), "K", late)
    run = transformer.computation(ng.sequential([step, checked]), ids, late)
    run(IDS, 0)
    before = list(map(transformer.get, state_of(step)))
    for arguments in (IDS + 1, 0), (IDS, 2):
        with pytest.raises(ng.OutOfRangeError):
            run(*arguments)
        for tensor, value in zip(state_of(step), before, strict=True):
            assert_array_equal(transformer.get(tensor), value)


def test_lookups_in_a_loop_and_steps_in_a_loop():
    ids, w = ng.placeholder({"N": 4, "T": 3}, np.int32), table()

    def cell(h, token):
        return ng.tanh(h + ng.take(w, "V", token)), None

    def train(carried, token):
        return carried - 0.1 * ng.deriv(total(ng.sin(ng.take(carried, "V", token))), carried), None

    last, _ = ng.scan(cell, ng.constant(0, {"N": 4, "F": F}), ids, "T")
    for step in nn.Adagrad(0.1)(total(last)), ng.assign(w, ng.scan(train, w, ids, "T")[0]):
        assert passes_over_a_table(step) == []
        assert assert_as_dense(make("cpu"), step, [ids], [[IDS]]).stats.arena_bytes < V


def test_under_jit():
    w, optimizer = table(), nn.GradientDescentMomentum(0.25)

    @ng.jit
    def train(ids):
        return optimizer(total(ng.take(w, "V", ids)))

    ids = ng.tensor(IDS, ["N", "T"])
    train(ids)
    counts = np.bincount(IDS.ravel(), minlength=V)[:, None]
    assert_allclose(train.transformer.get(w), START - 0.25 * counts, 1e-6, 1e-6)
    assert train.compile(ids).stats.arena_bytes < V


@pytest.mark.parametrize("parallel", ["N", "F", "V", None])
def test_on_several_devices(parallel):
    with ng.metadata(device_id=("0", "1") if parallel else "1", parallel=parallel):
        ids, _, cost = model()
    step = nn.Adagrad(SCHEDULE, **CLIPPED)(cost)
    assert_as_dense(make("hetr"), step, [ids], [[IDS], [IDS // 2]])
