"""The distributions of dropout, categorical and permutation."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


@pytest.fixture
def seeded(transformer_factory):
    return ng.transformers.make_transformer_factory(transformer_factory.name, seed=1)()


def test_dropout_rescales_and_its_gradient_has_the_same_mask(seeded):
    x, rate = ng.placeholder({"C": 100, "N": 200}), ng.placeholder(())
    y = ng.dropout(x, rate)
    run = seeded.computation([y, ng.deriv(y, x, 1.0)], x, rate)
    (first, gradient), (second, _) = run(3, 0.75), run(3, 0.75)
    assert set(first.flat) == {0, 12}
    assert (first == 0).mean() == pytest.approx(0.75, abs=0.015)
    assert (first == second).mean() == pytest.approx(0.625, abs=0.015)
    np.testing.assert_array_equal(gradient * 3, first)
    assert not np.any(run(np.inf, 1))


def test_dropout_shares_its_mask_along_the_other_axes(seeded):
    y = seeded.computation(ng.dropout(ng.constant(1, {"W": 5, "C": 64}), axes="C"))()
    assert (y == y[0]).all()
    assert set(y[0]) == {0, 2}


@pytest.mark.parametrize("shift", [0, 2**22])
def test_categorical_follows_the_softmax(seeded, shift):
    logits = np.array([0, 1, -np.inf, 2])
    tiled = ng.broadcast(ng.constant(logits + shift, {"V": 4}), {"V": 4, "N": 20000})
    shares = np.bincount(seeded.computation(ng.categorical(tiled))()) / 20000
    np.testing.assert_allclose(shares, np.exp(logits) / np.exp(logits).sum(), atol=0.012)
    assert shares[2] == 0


def limited(chances, top_k=None, top_p=1):
    kept = np.argsort(-chances, kind="stable")[:top_k]
    totals = np.cumsum(chances[kept]) / chances[kept].sum()
    kept = kept[: np.searchsorted(totals, top_p) + 1]
    return np.where(np.isin(np.arange(len(chances)), kept), chances, 0) / chances[kept].sum()


@pytest.mark.parametrize(
    "limits",
    [{"top_k": 3}, {"top_k": 99}, {"top_p": 0.65}, {"top_p": 1}, {"top_k": 3, "top_p": 0.65}],
    ids=str,
)
def test_top_k_and_top_p_draw_among_the_likeliest(seeded, limits):
    chances = np.array([0.12, 0.4, 0, 0.12, 0.2, 0.04, 0.12, 0])
    logits = ng.log(ng.constant(chances.reshape(2, 4), {"A": 2, "B": 4}))
    drawn = ng.categorical(ng.broadcast(logits, {"A": 2, "N": 20000, "B": 4}), **limits)
    shares = np.bincount(seeded.computation(drawn)(), minlength=8) / 20000
    expected = limited(chances, **limits)
    np.testing.assert_array_equal(shares > 0, expected > 0)
    np.testing.assert_allclose(shares, expected, atol=0.012)


def test_top_p_may_be_fed_for_each_draw(seeded):
    logits, share = ng.placeholder({"N": 2, "REC": 300, "V": None}), ng.placeholder({"N": 2})
    run = seeded.computation(ng.categorical(logits, top_k=4, top_p=share), logits, share)
    values = np.broadcast_to(np.log([0.2, 0.5, 0.3]), (2, 300, 3))
    assert [set(row) for row in run(values, [0.4, 0.7])] == [{1}, {1, 2}]
    with pytest.raises(ng.CheckError, match="top_p lies between 0 and 1"):
        run(values, [0.4, np.nan])


def test_top_k_of_a_vocabulary_sorts_only_candidates():
    values = np.random.default_rng(0).normal(size=49152)
    logits = ng.placeholder({"V": len(values)})
    transformer = ng.transformers.make_transformer_factory("cpu", seed=1)()
    run = transformer.computation(ng.categorical(logits, top_k=5, top_p=0.999), logits)
    assert {int(run(values)) for _ in range(200)} == set(np.argsort(values)[-5:])
    sorts = [line for line in run.ir("simplified").splitlines() if "= argsort" in line]
    assert sorts and not any("49152" in line for line in sorts)


def test_every_permutation_is_equally_likely(seeded):
    run = seeded.computation(ng.permutation({"N": 6000, "A": 3}, "A"))
    orders, counts = np.unique(run(), axis=0, return_counts=True)
    assert (np.sort(orders) == [0, 1, 2]).all()
    np.testing.assert_allclose(counts, [1000] * 6, atol=120)
    assert (run() != run()).any()


def test_a_random_subset_of_each_class(seeded):
    """At most 4 positives, and negatives up to 10 in all, from labels of any length."""
    labels = ng.placeholder({"anchor": None}, np.int32)
    order = ng.permutation(labels)
    shuffled, slots = ng.take(labels, "anchor", order), ng.make_axis(10, "slot")

    def choose(mask, most):
        found, count = ng.nonzero(mask, "anchor", slots)
        count = ng.minimum(count, most)
        return ng.where(ng.arange(slots) < count, ng.take(order, "anchor", found), -1), count

    positives, taken = choose(shuffled > 0, 4)
    run = seeded.computation([positives, choose(ng.equal(shuffled, 0), 10 - taken)[0]], labels)
    for values, sizes in [([1, 0, -1, 2] * 8, (4, 6)), ([0] * 20 + [5, -1], (1, 9))]:
        chosen = [set(found[found >= 0]) for found in run(values)]
        assert tuple(map(len, chosen)) == sizes
        assert all(values[i] > 0 for i in chosen[0])
        assert all(values[i] == 0 for i in chosen[1])


def test_dropout_drops_nothing_in_inference_mode():
    ones = ng.tensor(1.0, {"F": 100})
    for drop in ng.dropout, ng.jit(ng.dropout), lambda x: ng.dropout(x, ng.tensor(0.5)):
        assert not np.asarray(drop(ones)).all()
        with nn.Layer.inference_mode_on():
            assert (np.asarray(drop(ones)) == 1).all()
        assert not np.asarray(drop(ones)).all()
