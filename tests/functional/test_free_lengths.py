"""One trace of a `jit` function, and one program of an eager op, serve all lengths."""

import copy
import gc
import pickle

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir import shaped as ns
from ngraph_ir.transformers.base import Transformer

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def computations(monkeypatch):
    """A list that gets an entry whenever a computation is made."""
    made, add = [], Transformer.add_computation
    monkeypatch.setattr(Transformer, "add_computation", lambda *a: made.append(0) or add(*a))
    return made


class TestJit:
    def test_n_and_rec_are_free_and_results_have_the_calls_lengths(self, transformer_factory):
        @ng.jit
        def function(x):
            return ng.mean(x, "N"), ng.flatten(ng.concat_along_axis([x[1:], x], "N"))

        for n, steps in [(3, 3), (1, 4), (17, 1), (3, 3)]:
            x = array(n, steps, 2)
            mean, joined = function(ng.tensor(x, ["N", "REC", "F"]))
            assert_close(mean, x.mean(0))
            assert_close(ng.unflatten(joined), np.concatenate([x[1:], x]))
            assert str(mean.axes) == f"[REC={steps}, F=2]"
        assert function.stats.traces == 1

    @pytest.mark.parametrize(
        ("free", "traces"), [((), 3), (["H"], 1), ("H", 1), (ng.make_axis(9, "H"), 1), (False, 4)]
    )
    def test_free_names_others_or_none(self, free, traces):
        function = ng.jit(free=free)(lambda x: ng.sum(x, "H"))
        function = copy.copy(function)
        for n, height in [(2, 3), (2, 4), (5, 4), (5, 6)]:
            assert_close(function(random(N=n, H=height)), array(n, height).sum(1))
        assert function.stats.traces == traces

    def test_a_name_that_no_argument_has_is_refused(self):
        with pytest.raises(ng.AxisError, match=r"cannot leave 'hight' free(.|\n)*hint: .*height"):
            ng.jit(ng.exp, free=["hight"])(random(height=2))
        with pytest.raises(TypeError, match="names of axes, or False for none, not True"):
            ng.jit(ng.exp, free=True)

    @pytest.mark.parametrize(
        "read",
        [
            lambda x: x.axes["N"].length,
            lambda x: x.axes.lengths[0],
            lambda x: x.axes.batch_axes().size,
            lambda x: x[1:].axes[0].length + 1,
            lambda x: int(str(x.axes[0])[2:]),
            lambda x: copy.deepcopy(x.axes[0]).length,
            lambda x: ng.evaluate(ng.tensor_size(x, "N")).item(),
        ],
    )
    def test_to_read_a_length_is_to_pin_it(self, read):
        function = ng.jit(lambda x: x * read(x))
        for n in (2, 3, 2, 3):
            assert_close(function(random(N=n, F=2)), array(n, 2) * n)
        assert function.stats.traces == 2

    def test_positional_ops_pin_nothing(self):
        @ng.jit(free=["POS_1"])
        def function(x, labels):
            logits = ns.add(ns.matmul(x, ng.tensor(array(3, 3))), x)
            return logits, ns.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)

        for n in (2, 3, 7):
            logits, _ = function(array(n, 3), ng.tensor(np.zeros(n, int), "N"))
            assert_close(logits, array(n, 3) @ array(3, 3) + array(n, 3))
        assert function.stats.traces == 1

    def test_stats_say_why(self):
        @ng.jit
        def function(x, times=1):
            return x[:, 0] * x.axes["REC"].length * len(range(times))

        x = random(N=2, REC=3, F=2)
        assert (function.stats.traces, function.stats.compiles) == (0, 0)
        function(x, 1), function(random(N=2, REC=4, F=2), 1), function(random(N=2, REC=4, F=5), 1)
        function(random(N=2, REC=4, F=5), 2), function(x, 2.0 > 1), function(x)
        with nn.Layer.inference_mode_on():
            function(x)
        line = function.__wrapped__.__code__.co_firstlineno + 2
        assert function.stats.retraced_because == (
            f"test_free_lengths.py:{line} needs x.REC == 3, but x.REC=4",
            "x is a tensor f32[N=2, REC=4, F=5] on cpu, not a tensor f32[N=2, REC=4, F=2] on cpu",
            "times is 2, not 1, which its Python code has read",
            "x is a tensor f32[N=2, REC=3, F=2] on cpu, not a tensor f32[N=2, REC=4, F=5] on cpu",
            "the arguments are trees of another structure",
            "Layer.inference_mode is True",
        )
        function(random(N=9, REC=3, F=2))
        stats = function.stats
        assert (stats.traces, stats.compiles, stats) == (7, 8, function.stats)
        assert stats.recompiled_because[:-1] == stats.retraced_because
        assert "numpy transformer compiles this for exact lengths" in stats.recompiled_because[-1]

    @pytest.mark.parametrize("order", [1, -1])
    def test_lengths_that_never_meet_may_differ(self, order):
        function = ng.jit(lambda x, y: (x + total(y), y))
        for n, m in [(2, 2), (2, 5), (0, 1)][::order]:
            moved, same = function(random(N=n), random(N=m))
            assert_close(moved, array(n) + array(m).sum())
            assert_close(same, array(m))
        assert function.stats.traces == 1

    @pytest.mark.parametrize("is_first", [True, False])
    def test_errors_have_numbers_and_lose_nothing(self, is_first):
        layer, optimiser = nn.Linear(0.5, 2), nn.Adam(0.1)

        @ng.jit
        def step(x, y):
            cost = optimiser(total(layer(x)))
            return cost, x[1:] + y, x[2]

        if not is_first:
            step(random(N=4, F=3), random(N=3))
        before = None if is_first else step.transformer.get(layer.W)
        text = r"length 4 on one side and 2 on(.|\n)*x\[1:\] \+ y(.|\n)*f32\[N=4, F=3\]"
        with pytest.raises(ng.IncompatibleAxesError, match=text):
            step(random(N=5, F=3), random(N=2))
        with pytest.raises(IndexError, match="index 2 is out of range for axis N=2"):
            step(random(N=2, F=3), random(N=1))
        assert (step.transformer.get(layer.W) == (0.5 if is_first else before)).all()
        step(random(N=6, F=3), random(N=5))
        assert step.stats.traces == 1

    def test_axes_that_leak_are_ordinary_ones(self):
        leaked = []
        first = ng.jit(lambda x: (leaked.append(x[1:].axes[0]), -x)[1])
        first(random(N=4))
        assert (leaked[0].length, pickle.loads(pickle.dumps(leaked[0])).length) == (3, 3)
        assert_close(first(random(N=6)), -array(6))
        second = ng.jit(lambda x: x + ng.arange(leaked[0]))
        assert_close(second(random(N=3)), array(3) + np.arange(3))
        with pytest.raises(ng.IncompatibleAxesError, match="length 5 on one side and 3"):
            second(random(N=5))
        axes = ng.jit(lambda x: x.axes)
        assert [axes(random(N=n)).lengths for n in (2, 3)] == [(2,), (3,)]

    def test_state_and_data_of_a_length_pin_it_but_scratch_does_not(self):
        with_state = ng.jit(lambda x: x + ng.persistent_tensor(x.axes, initial_value=1))
        with_data = ng.jit(lambda x: x + ng.tensor(1.0, x.axes))

        @ng.jit
        def with_scratch(x):
            scratch = ng.temporary(x.axes)
            ng.fill(scratch, 1)
            return x + scratch

        for function, traces in [(with_state, 2), (with_data, 2), (with_scratch, 1)]:
            for n in (2, 3, 2):
                assert_close(function(random(N=n)), array(n) + 1)
            assert function.stats.traces == traces

    def test_an_argument_is_trained_at_each_length(self):
        sgd = nn.GradientDescentMomentum(0.25)
        step = ng.jit(lambda x: (sgd(total(x), variables=[x]), x)[1])
        for n in (2, 3, 2):
            assert_close(step(random(N=n)), array(n) - 0.25, 1e-4)

    def test_a_compiled_function_and_its_file_take_the_lengths_of_its_trace(self, tmp_path):
        function = ng.jit(lambda x: ng.sum(x, "N") / x.axes["REC"].length)
        function(random(N=2, REC=2))
        compiled = function.compile(random(N=3, REC=2))
        assert_close(compiled(random(N=5, REC=2)), array(5, 2).mean(0) * 2.5)
        with pytest.raises(ng.TreeError, match=r"other lengths: .* x\.REC == 2, but x\.REC=3"):
            compiled(random(N=3, REC=3))
        ng.save(tmp_path / "graph", compiled)
        (loaded,) = ng.load(tmp_path / "graph")(array(7, 2))
        np.testing.assert_allclose(loaded, array(7, 2).sum(0) / 2, atol=1e-6)


class TestEager:
    @pytest.mark.parametrize(
        ("function", "reference"),
        [
            (lambda x: x * x, lambda a: a * a),
            (lambda x: ng.sum(x, x.axes[0]), lambda a: a.sum(0)),
            (lambda x: ng.broadcast(x[0], x.axes), lambda a: a * 0 + a[0]),
            (lambda x: ng.pad(x, [(1, 2), (0, 0)]), lambda a: np.pad(a, [(1, 2), (0, 0)])),
            (lambda x: x * ng.arange(x.axes[1]), lambda a: a * np.arange(a.shape[1])),
            (lambda x: ng.unflatten(-ng.flatten(x)), lambda a: -a),
            (lambda x: ng.flatten(x)[1:] * 2.0, lambda a: a.ravel()[1:] * 2),
            (ng.grad(lambda x: ng.mean(x * x, out_axes=())), lambda a: 2 * a / a.size),
            (
                lambda x: ng.scan(lambda h, row: (h + row, h + row), x[0], x, "A")[1],
                lambda a: a.cumsum(0) + a[0],
            ),
        ],
    )
    def test_one_program_serves_all_lengths(self, function, reference, computations):
        counts = []
        for a, b in [(3, 3), (2, 5), (18, 4)]:
            assert_close(function(random(A=a, B=b)), reference(array(a, b)))
            counts.append(len(computations))
        assert counts[0] == counts[-1] > 0

    def test_lengths_that_were_equal_by_chance_may_differ(self, transformer_factory):
        for a, b in [(2, 2), (2, 3), (0, 1)]:
            joined = ng.concat_along_axis([random(A=a), random(A=b)], "A")
            assert_close(joined, np.concatenate([array(a), array(b)]))

    def test_a_known_op_still_checks_lengths(self):
        random(A=3) + random(A=3), random(A=3)[2]
        with pytest.raises(ng.IncompatibleAxesError, match="length 3 on one side and 4"):
            random(A=3) + random(A=4)
        with pytest.raises(IndexError, match="index 2 is out of range for axis A=2"):
            random(A=2)[2]


def test_memory_stops_growing_with_the_count_of_shapes():
    function = ng.jit(lambda x: x[::2])

    def held_after(lengths):
        for n in lengths:
            x = ng.tensor(np.zeros((n, 0)), ["N", "F"])
            assert function(x[1:]).axes.lengths == (n // 2, 0)
        gc.collect()
        return len(gc.get_objects())

    first, second = held_after(range(2, 302)), held_after(range(302, 602))
    assert second - first < 100
