"""Under `jit`, stateful calls take effect in Python's order."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("on_numpy")


def scalar(value=0):
    return ng.variable((), initial_value=value)


def plain(results):
    return [None if x is None else x.numpy().tolist() for x in results]


def held(function, *tensors):
    return [function.transformer.get(tensor).tolist() for tensor in tensors]


class TestStatefulCalls:
    @pytest.mark.parametrize("pack", [tuple, ng.doall, ng.sequential, sum, lambda steps: None])
    def test_optimiser_steps_see_each_other(self, pack):
        v, sgd = scalar(), nn.GradientDescentMomentum(0.25)
        twice = ng.jit(lambda: pack([sgd(ng.square(v - 1)), sgd(ng.square(v - 1))]))
        twice()
        assert held(twice, v) == [0.75]

    def test_a_generator_trains_against_the_updated_discriminator(self):
        g, d, sgd = scalar(1), scalar(1), nn.GradientDescentMomentum(0.5)
        step = ng.jit(lambda: (sgd(d * g, [d]), sgd(-d * g, [g])))
        assert plain(step()) == [1, -0.5]
        assert held(step, d, g) == [0.5, 1.25]

    def test_decoding_steps_share_one_cache(self):
        attention, cache = nn.MultiHeadAttention(2, causal=True), nn.KeyValueCache(8)
        x = random(REC=3, F=4)
        steps = ng.jit(lambda x: [attention(x[i], cache=cache, position=i) for i in range(3)])(x)
        np.testing.assert_allclose(plain(steps), ng.jit(attention)(x).numpy(), atol=1e-6)

    @pytest.mark.parametrize("wrap", [ng.jit, ng.grad, lambda f: ng.jit(ng.value_and_grad(f))])
    def test_a_batch_norm_moves_in_each_call(self, wrap):
        norm = nn.BatchNorm(rho=0.5)
        wrap(lambda x: total(norm(x) + norm(2 * x)))(ng.tensor(4.0, {"N": 2}))
        assert ng.jit(lambda: norm.gmean)().item() == 5

    def test_gradients_use_the_weights_of_their_cost(self):
        w, sgd = scalar(3), nn.GradientDescentMomentum(1.0)

        @ng.jit
        def function():
            cost, other = w * w, ng.log(ng.sigmoid(w))
            ng.assign(w, 0)
            slopes = ng.deriv(cost, w), ng.deriv(other, w), ng.deriv(w * w + 5 * w, w)
            sgd(cost)
            return *slopes, w

        assert plain(function()) == pytest.approx([6, 1 / (1 + np.exp(3)), 5, -6])

    def test_a_variable_is_returned_as_it_is_when_its_own_function_ends(self):
        v = scalar(1)
        read = ng.jit(lambda: v)
        assert plain(ng.jit(lambda: (v, read(), ng.assign(v, 2), read()))()) == [2, 1, None, 2]

    def test_prints_come_in_the_order_of_their_making(self, capsys):
        ng.jit(lambda x: [ng.PrintOp(x + i) for i in range(3)][::-2])(1.0)
        assert capsys.readouterr().out.split() == ["1.0", "2.0", "3.0"]

    def test_a_step_compiles_to_the_kernels_of_its_graph(self, transformer):
        model = nn.Affine(nn.GlorotInit(), 8, batch_norm=True)
        sgd, x = nn.GradientDescentMomentum(0.1, 0.9), random(N=4, F=3)

        def step(x):
            return sgd(total(model(x) ** 2))

        fed = ng.placeholder(x.axes)
        plans = ng.jit(step, free=False).compile(x), transformer.computation(step(fed), fed)
        assert len({(plan.stats.kernels, plan.stats.arena_bytes) for plan in plans}) == 1

    def test_there_is_no_limit_on_the_steps(self, monkeypatch):
        monkeypatch.setattr(ng.op_graph.ordering, "MAX_ORDERED_STEPS", 4)
        v = scalar()
        bump = ng.jit(lambda: [ng.sequential([ng.assign(v, v + 1), v]) for _ in range(9)])
        assert plain(bump()) == list(range(1, 10))


class TestGroups:
    def test_doall_swaps(self):
        u, v = scalar(1), scalar(2)

        @ng.jit
        def function():
            ng.assign(u, u * 10)
            ng.doall([ng.assign(u, v + 0), ng.doall([ng.assign(v, u + 0)])])
            return u + 0, v + 0

        assert plain(function()) == [2, 10]

    def test_a_sequential_runs_writes_as_listed(self):
        v = scalar(1)
        listed = ng.jit(lambda: ng.sequential([ng.assign(v, v * 2 + i) for i in range(3)][::-1]))
        listed()
        assert held(listed, v) == [18]

    def test_a_sequential_computes_an_op_where_it_is_listed(self):
        x = scalar()

        @ng.jit
        def function():
            write, a, b, unlisted = ng.assign(x, 2), x + x, x + x, x + x
            late = x * 10
            ng.sequential([a, write, b, a])
            return a, b, unlisted, ng.sequential([ng.assign(x, 3), late])

        assert plain(function()) == [0, 4, 4, 30]

    def test_updates_listed_in_any_order_leave_the_cost_before_them(self):
        a, b = scalar(2), scalar(3)

        @ng.jit
        def step():
            cost = a * b
            updates = [ng.assign(each, each - ng.deriv(cost, each)) for each in (a, b)]
            return ng.sequential([*updates[::-1], cost]), a, b

        assert plain(step()) == [6, -1, 1]

    def test_the_input_of_a_call_keeps_its_value(self):
        v = scalar(1)
        passing = ng.jit(lambda x: ng.sequential([ng.assign(v, v + 1), x]))

        def adding(x):
            return ng.sequential([ng.assign(v, v * 2), x + v])

        assert plain(ng.jit(lambda: (passing(v * 10), adding(adding(v * 10))))()) == [10, 32]


class TestBodies:
    def test_a_loop_trains_without_returning_its_steps(self):
        w, sgd = scalar(), nn.GradientDescentMomentum(0.25)

        def step(_, target):
            sgd((w - target) ** 2)
            return None, None

        @ng.jit
        def function(x):
            before = w + 0
            ng.assign(w, w + 2)
            ng.scan(step, None, x, "T")
            return before, w * 2

        assert plain(function(ng.tensor([4.0, 5.0], ["T"]))) == [0, 8]

    def test_a_body_that_is_called_again_for_a_wider_carry_writes_once(self):
        v = scalar()

        def step(carry, x):
            ng.assign(v, v + 1)
            return carry + x, v + 0

        function = ng.jit(lambda x: (ng.scan(step, 0, x, "T")[1], v))
        assert plain(function(random(T=3, F=2))) == [[1, 2, 3], 3]

    def test_each_branch_has_its_own_writes_and_prints(self, capsys):
        v = scalar(1)

        def branch(by):
            ng.assign(v, v * by)
            ng.PrintOp(v)

        function = ng.jit(lambda p: [ng.cond(p, lambda: branch(2), lambda: branch(3)), v])
        assert [function(ng.tensor(p))[1].item() for p in (1.0, 0.0)] == [2, 6]
        assert capsys.readouterr().out.split() == ["2.0", "6.0"]

    def test_the_condition_of_a_while_loop_writes_once_for_each_test(self):
        tests, trips = scalar(), scalar()

        def goes_on(n):
            ng.assign(tests, tests + 1)
            return trips < 3

        def trip(n):
            ng.assign(trips, trips + 1)
            return n + tests

        function = ng.jit(lambda: (ng.while_loop(goes_on, trip, 0.0), tests, trips))
        assert plain(function()) == [6, 4, 3]

    def test_a_checkpoint_writes_once(self):
        calls = scalar()

        def block(x):
            ng.assign(calls, calls + 1)
            return x * x * calls

        function = ng.jit(ng.grad(lambda x: ng.checkpoint(block, ng.checkpoint(block, x))))
        assert function(1.0).item() == 8
        assert held(function, calls) == [2]

    @pytest.mark.parametrize("x", [ng.placeholder({"T": 2}), random(T=2)], ids=["graph", "eager"])
    def test_without_jit_a_dropped_step_is_refused(self, x):
        v = scalar()

        def dropping(y):
            nn.GradientDescentMomentum(0.1)(v * v)
            return y

        for build in (
            lambda: ng.scan(lambda c, y: (c, dropping(y)), None, x, "T"),
            lambda: ng.cond(x[0], abs, dropping, x),
            lambda: ng.while_loop(lambda y: y[0], dropping, x),
            lambda: ng.checkpoint(dropping, x),
        ):
            with pytest.raises(ng.GraphError, match=r"would never happen(.|\n)*ng.sequential"):
                build()


class TestOpsFromOutside:
    @pytest.mark.parametrize("loop", ["python", "scan", "both"])
    def test_they_follow_the_writes(self, loop):
        w, sgd = scalar(1), nn.GradientDescentMomentum(1 / 16)
        tied = w * 2

        def step(*_):
            return None, sgd(tied * tied)

        @ng.jit
        def function():
            for _ in range({"python": 3, "scan": 0, "both": 2}[loop]):
                step()
            trips = {"python": 0, "scan": 3, "both": 1}[loop]
            if trips:
                ng.scan(step, None, None, ng.make_axis(trips))
            return tied

        assert function().item() == 2 / 8

    def test_a_derivative_by_one_uses_the_value_that_its_cost_used(self):
        w = scalar(1)
        tied = w * 2

        @ng.jit
        def function():
            first = tied * tied
            ng.assign(w, 5)
            second = tied * tied
            return ng.deriv(first, tied), ng.deriv(second, tied)

        assert plain(function()) == [4, 20]

    def test_a_step_that_was_built_outside_happens_where_it_is_used(self):
        w = scalar(3)
        step = nn.GradientDescentMomentum(0.25)(w * w)
        function = ng.jit(lambda: (ng.assign(w, 4), step + 0, w + 0, step))
        assert plain(function()) == [None, 16, 2, 16]

    def test_a_substituted_graph_uses_the_current_weights(self):
        x, w, sgd = ng.placeholder(()), scalar(1), nn.GradientDescentMomentum(0.125)
        model = -w * x
        twice = ng.jit(lambda a: [sgd(ng.substitute(model, {x: a}) ** 2) for _ in range(2)])
        assert plain(twice(ng.tensor(1.0))) == [1, 0.75**2]

    def test_a_substituted_graph_keeps_its_own_order_and_runs_each_time(self):
        x, v, count = ng.placeholder(()), scalar(1), scalar()
        graph = [ng.assign(v, x), ng.assign(count, count + 1), v + x, v * 10, v]

        @ng.jit
        def function(a):
            ng.substitute(graph, {x: a})
            return *ng.substitute(graph, {x: a + 1})[2:], count

        assert plain(function(ng.tensor(5.0))) == [11, 50, 6, 2]


class TestOnPlaceholders:
    def test_a_function_keeps_its_order_and_its_effects(self):
        x, w, sgd = ng.placeholder(()), scalar(), nn.GradientDescentMomentum(0.25)

        @ng.jit
        def twice(x):
            sgd((w - x) ** 2)
            loss = (w - x) ** 2
            sgd(loss)
            return loss

        loss = twice(x)
        assert ng.evaluate([loss, ng.deriv(loss, w), w], {x: 4}) == (4, -4, 3)

    def test_effects_that_no_result_could_carry_are_refused(self):
        v = scalar()
        with pytest.raises(ng.GraphError, match="returns no op"):
            ng.jit(lambda x: [ng.assign(v, x), None][1])(ng.placeholder(()))


class TestOneDraw:
    USES = (
        lambda f, x: f(x),
        lambda f, x: ng.jit(f)(x),
        lambda f, x: ng.jit(lambda x: ng.cond(x, f, abs, x))(x),
        lambda f, x: ng.value_and_grad(lambda x: (x, f(x)), has_aux=True)(x)[0][1],
    )

    @pytest.mark.parametrize("first", range(len(USES)))
    @pytest.mark.parametrize(
        "draw",
        [
            lambda: ng.normal({"F": 9}),
            lambda: ng.exp(ng.uniform({"F": 9})) * 2,
            lambda: ng.permutation({"F": 9}),
            lambda: ng.scan(lambda c, _: (c, ng.uniform(())), None, None, ng.make_axis(9))[1],
        ],
    )
    def test_a_random_op_from_outside_keeps_its_value(self, draw, first):
        noise, x = draw(), ng.tensor(1.0)
        uses = [self.USES[first], *self.USES]
        seen = [use(lambda x: x * noise, x).numpy().tolist() for use in uses]
        assert len(set(seen[0])) == 9
        assert all(each == seen[0] for each in seen)

    @pytest.mark.parametrize("wrap", [ng.grad, lambda f: ng.jit(ng.grad(f))])
    def test_as_an_argument(self, wrap):
        noise, x = ng.normal({"F": 9}), ng.tensor(1.0, {"F": 9})
        slope = wrap(lambda x, noise: total(x * noise))
        assert plain([slope(x, noise), slope(x, noise)]) == plain([x * noise]) * 2

    def test_beside_state_and_beside_a_fresh_draw(self):
        noise, w = ng.normal({"F": 9}), scalar(1)
        scaled = noise * w
        function = ng.jit(lambda: (scaled, noise, ng.normal({"F": 9})))
        first, second = plain(function()), plain(function())
        assert first[0] == first[1] == second[0] == (noise * ng.tensor(1.0)).numpy().tolist()
        assert first[2] != second[2]


class TestLostWrites:
    @pytest.mark.parametrize(
        "result", [lambda loss, p: loss, lambda loss, p: p["w"] ** 2, lambda loss, p: p["b"]]
    )
    def test_a_step_on_an_argument_must_be_returned(self, result):
        sgd = nn.GradientDescentMomentum(0.25)
        step = ng.jit(lambda p: result(sgd(p["w"] * p["b"], p), p))
        with pytest.raises(ng.GraphError, match=r"step on p\['w'\] would be lost(.|\n)*return"):
            step({"w": ng.tensor(1.0), "b": ng.tensor(1.0)})

    def test_a_returned_argument_is_trained_with_one_momentum_for_all_traces(self):
        sgd, w = nn.GradientDescentMomentum(1.0, 0.5), ng.tensor(0.0)
        step = ng.jit(lambda w, x: (sgd(w * ng.mean(x, out_axes=()), w), w))
        for n in (2, 2, 1):
            _, w = step(w, ng.tensor(1.0, {"N": n}))
        assert w.item() == -1 - 1.5 - 1.75

    def test_an_argument_may_be_written_if_it_is_then_read(self):
        x = random(F=3)
        cleared = ng.jit(lambda x: (ng.fill(x[0], 0), total(x))[1])
        assert_close(cleared(x), array(3)[1:].sum())
        for lost in (lambda x: ng.fill(x[0], 0), lambda x: (total(x), ng.assign(x, 0))):
            with pytest.raises(ng.GraphError, match="write to x would be lost"):
                ng.jit(lost)(x)

    @pytest.mark.parametrize("inside", ["layer", "optimiser", "variable"])
    def test_state_made_inside_does_not_start_again_in_a_new_trace(self, inside):
        layer, sgd = nn.Linear(0.5, 2), nn.GradientDescentMomentum(0.1)

        @ng.jit
        def step(x):
            if inside == "variable":
                return sgd(total(x * ng.variable(())))
            if inside == "layer":
                return sgd(total(nn.Linear(0.5, 2)(x)))
            return nn.Adam()(total(layer(x)))

        assert step(random(N=4, F=3)).item() != step(random(N=4, F=3)).item()
        with pytest.raises(ng.GraphError, match=r"each time(.|\n)*outside the function"):
            step(random(F=3, N=2))

    def test_an_evaluation_does_not_keep_a_layer_of_its_own(self):
        sgd = nn.GradientDescentMomentum(0.1)

        @ng.jit
        def run(x, trains):
            cost = total(nn.Linear(0.5, 2)(x))
            return sgd(cost) if trains else cost

        run(random(F=3), False)
        with pytest.raises(ng.GraphError, match="outside the function"):
            run(random(F=3), True)

    def test_state_that_loses_nothing_may_be_made_in_any_trace(self):
        sgd = nn.GradientDescentMomentum(1.0, 0.5)
        step = ng.jit(lambda layer, x: sgd(total(layer(x))))
        for layer in (nn.Bias(0.0), nn.Bias(0.0)):
            assert [step(layer, ng.tensor(0.0, {"F": 1})).item() for _ in range(3)] == [0, -1, -2.5]
        normalise = ng.jit(lambda x: nn.BatchNorm()(x))
        for n in (4, 5):
            centred = array(n) - array(n).mean()
            assert_close(normalise(random(N=n)), centred / np.sqrt(centred.var() + 1e-3))
