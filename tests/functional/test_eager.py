"""Ops on tensors, outside any traced function."""

import gc
import weakref

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import shaped as ns
from ngraph_ir.functional import program_cache

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("transformer_factory")


def test_arithmetic_matches_axes_by_name():
    x, y = random(A=2, B=5), random(B=5, A=2)
    a, b = x.numpy(), y.numpy().T
    assert_close(2 - (y + x) * x / 3, 2 - (a + b) * a / 3)
    assert_close(sum([x, x]) ** 2, 4 * a * a)
    assert_close(ng.dot(x, random(B=5, C=3)), a @ array(5, 3))
    assert_close(ns.add(ng.tensor(array(2, 1)), [1, 2]), array(2, 1) + np.array([1, 2]))


def test_integers_stay_exact_and_literals_take_the_tensors_type():
    assert (ng.tensor([2**60]) + 1).item() == 2**60 + 1
    assert (ng.tensor(1, dtype=np.float64) * 0.1).item() == 0.1
    assert (ng.tensor(1, dtype=np.float16) * 0.5).dtype == np.float16
    byte = ng.tensor(3, dtype=np.uint8)
    assert [(byte * 1).dtype, (byte * 1.0).dtype] == [np.uint8, np.float32]
    with pytest.raises(TypeError, match=r"ng\.equal"):
        byte * True


def test_a_program_serves_other_values_and_other_literals(compiles):
    x = random(A=4)
    for i in range(4, 8):
        y = random(i, A=4)
        assert_close(x * y, x.numpy() * y.numpy())
        assert_close(y * (i / 10), y.numpy() * i / 10)
        assert_close(y + i, y.numpy() + i)
        assert_close(ng.maximum(y, y=i / 10), np.maximum(y.numpy(), i / 10))
    assert len(compiles) == 4


def test_a_program_is_not_mistaken_for_a_like_one():
    x, y = ng.tensor([1.0, 2.0], ["A"]), ng.tensor([3.0, 5.0], ["A"])
    assert_close(x - x, [0, 0])
    assert_close(x - y, [-2, -3])
    assert_close(x - ng.rename(y, {"A": "B"}), [[-2, -4], [-1, -3]])
    assert_close(x ** ng.tensor(2.0), [1, 4])
    assert_close(x ** ng.tensor(3.0), [1, 8])
    assert np.signbit(ng.multiply(x, y=-0.0)).all() != np.signbit(ng.multiply(x, y=0.0)).all()
    for length in (1, 2):
        assert ng.broadcast(x, [*x.axes, ng.make_axis(length, "B")]).axes.lengths == (2, length)


def test_slices_share_memory_and_compile_nothing(compiles):
    x = random(N=6, F=2)
    for start in range(4):
        batch = ng.rename(x[start : start + 2], {"F": "G"})
        np.testing.assert_array_equal(batch, x.numpy()[start : start + 2])
        assert np.shares_memory(np.asarray(batch), np.asarray(x))
    assert not compiles
    assert_close(x[::-2, 1] * 2, x.numpy()[::-2, 1] * 2)


def test_flattened_axes_survive():
    flat = ng.flatten(random(A=2, B=3))
    assert_close(ng.unflatten(-flat), -array(2, 3))
    assert flat[1:].axes == flat.axes
    assert_close(flat[1:] + flat[:-1], array(2, 3).ravel()[1:] + array(2, 3).ravel()[:-1])


def test_several_operands_and_several_results():
    x = ng.tensor([1.0, 3.0, 2.0], ["A"])
    best, where = ng.top_k(x, "A", 2)
    assert (best.numpy().tolist(), where.numpy().tolist()) == ([3, 2], [1, 2])
    assert_close(ng.concat_along_axis([x, best], "A"), [1, 3, 2, 3, 2])
    assert_close(ng.concat_along_axis((each for each in [best, x]), "A"), [3, 2, 1, 3, 2])


def test_constant_ops_join_in_but_placeholders_and_variables_make_a_graph():
    x = ng.tensor([1.0, 2.0], ["A"])
    assert_close(x * ng.arange(x.axes) + ng.constant([5, 6], x.axes), [5, 8])
    assert type(x + ng.variable(x.axes)) is type(ng.arange(x.axes) + 1) is ng.Op
    assert ng.exp(x, name="grown").name.startswith("grown")


def test_loops_and_branches(compiles):
    def running(scale):
        return ng.scan(lambda h, x: (h * scale + x, h), ng.tensor(0.0), xs, "T")

    xs = ng.tensor([1.0, 2.0, 3.0], ["T"])
    for scale in (2.0, 10.0):
        last, earlier = running(ng.tensor(scale))
        assert_close(earlier, [0, 1, scale + 2])
        assert_close(last, (scale + 2) * scale + 3)
    assert len(compiles) == 1
    outside = ng.tensor(7)
    assert_close(ng.cond(outside < 3, lambda: ng.take(xs, "T", outside), lambda: xs[0]), 1)
    assert_close(ng.while_loop(lambda x: x < 9, lambda x: x * 2, xs[2]), 12)
    assert_close(ng.checkpoint(ng.square)(xs), [1, 4, 9])


def test_a_loop_in_a_graph_draws_for_each_trip_even_on_tensors(transformer):
    x, start = ng.tensor(1.0), ng.placeholder(())
    _, draws = ng.scan(lambda h, _: (h, ng.uniform(x)), start, None, ng.make_axis(3))
    assert len(set(transformer.computation(draws, start)(0))) == 3


def test_draws_are_fresh_and_follow_numpys_seed():
    x = random(A=8)
    np.random.seed(1)
    first, second = ng.uniform(x).numpy(), ng.uniform(x).numpy()
    np.random.seed(1)
    assert (first == ng.uniform(x).numpy()).all()
    assert (first != second).all()


def test_a_random_op_is_one_draw_however_often_tensors_meet_it():
    x = ng.tensor(1.0, {"A": 8})
    noise = ng.uniform(x.axes)
    assert_close(x * noise, (x - 1 + noise).numpy())


def test_errors_name_the_line_of_each_call():
    x = random(A=2)
    y = x[:1]
    with pytest.raises(ng.IncompatibleAxesError) as caught:
        x + y
    assert "x + y" in str(caught.value)
    assert f"f32[A=1], made at test_eager.py:{y._line.number}" in str(caught.value)
    ng.take(x, "A", ng.tensor(1))
    with pytest.raises(IndexError, match=r"index 2 is out of range.*\n.*ng\.tensor\(2\)"):
        ng.take(x, "A", ng.tensor(2))
    with pytest.raises(ValueError, match=r"ng\.grad"):
        ng.deriv(total(x), x)


def test_the_cache_holds_no_tensor():
    x = random(A=300)
    y = (x * x) * ng.arange(x.axes)
    alive = [weakref.ref(each) for each in (x, y, x._buffer)]
    del x, y
    gc.collect()
    assert [each() for each in alive] == [None] * 3


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(program_cache, "MAX_PROGRAMS", 2)
    for name in "ABBCA":
        assert_close(-random(**{name: 2}), -array(2))
    assert len(compiles) == 4


@pytest.mark.parametrize("rate", [0.1, 0.75])
def test_replacing_elements_at_a_rate(rate):
    x = random(N=200, F=250)
    kept = ng.uniform(x) >= rate
    damaged = ng.where(kept, x, 5.0)
    assert float(ng.mean(ng.equal(damaged, 5.0), out_axes=())) == pytest.approx(rate, abs=0.01)
    np.testing.assert_array_equal(damaged, np.where(kept.numpy(), x.numpy(), 5))


def test_accuracy_by_argmax():
    scores, labels = random(N=40, Y=3), np.arange(40) % 3
    targets = ng.one_hot(ng.tensor(labels, "N"), {"Y": 3})
    accuracy = ng.mean(ng.equal(ng.argmax(scores, "Y"), ng.argmax(targets, "Y")), "N")
    assert float(accuracy) == pytest.approx((scores.numpy().argmax(1) == labels).mean())


def test_sampling_a_quota_of_positive_labels_and_then_negative_ones():
    def some(mask, most):
        positions, count = ng.nonzero(mask, "box")
        found = positions[: int(count)]
        return ng.take(found, "box", ng.permutation(found)[:most])

    labels = np.array([0, 2, -1, 0, 1, 0, 0, -1, 0, 0, 0, 0])
    x, picks = ng.tensor(labels, "box"), set()
    np.random.seed(0)
    for _ in range(4):
        positives = some(x > 0, 3).numpy()
        negatives = some(ng.equal(x, 0), 6 - len(positives)).numpy()
        assert sorted(positives) == [1, 4]
        assert len(set(negatives)) == 4
        assert not labels[negatives].any()
        picks.add(frozenset(negatives))
    assert len(picks) > 1
