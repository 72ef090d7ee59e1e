"""Writes, the order in which reads see them, and who owns the values."""

import random

import numpy as np
import pytest

import ngraph_ir as ng

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
GRID = np.arange(6.0).reshape(2, 3)


def scalar(value=0):
    return ng.variable((), initial_value=value)


def plain(values):
    return [None if value is None else value.tolist() for value in values]


@pytest.fixture
def run(transformer):
    """Computes results once, and gives them as Python values."""
    return lambda *results: plain(transformer.computation(results)())


class TestWrites:
    def test_they_have_no_value(self, run):
        x = scalar()
        writes = ng.assign(x, 1), ng.fill(x, 1), ng.doall([x + 1]), ng.sequential([ng.fill(x, 1)])
        assert run(*writes, ng.sequential([])) == [None] * 5
        for write in writes:
            with pytest.raises(ValueError, match="has no value"):
                write + 1

    def test_building_one_changes_nothing(self, run):
        x = scalar(1)
        ng.assign(x, 2)
        assert run(x) == [1]

    @pytest.mark.parametrize(
        ("value", "expected"),
        [
            (ng.constant(GRID.T, [B, A]), GRID),
            (ng.constant([1, 2], [A]), [[1], [2]]),
            (ng.constant([1, 2, 3], [B], np.int8), [1, 2, 3]),
            (GRID, GRID),
            ([1, 2, 3], [1, 2, 3]),
            ([[1], [2]], [[1], [2]]),
            (2.5, 2.5),
        ],
    )
    def test_ops_go_by_name_and_arrays_by_position(self, run, value, expected):
        w = ng.variable([A, B])
        assert run(ng.assign(w, value), w)[1] == np.broadcast_to(expected, (2, 3)).tolist()

    def test_the_value_takes_the_dtype_of_the_target(self, run):
        count, mask = ng.variable((), np.int64), ng.variable([A], bool)
        writes = ng.doall([ng.assign(count, 2**60 + 1), ng.fill(mask, True)])
        assert run(writes, count, mask) == [None, 2**60 + 1, [True, True]]

    @pytest.mark.parametrize(
        "value", [ng.constant(1, {"C": 2}), ng.constant(1, {"A": 3}), GRID.T, np.ones((2, 2, 3))]
    )
    def test_the_value_must_fit_the_target(self, value):
        with pytest.raises(ng.IncompatibleAxesError):
            ng.assign(ng.variable([A, B]), value)

    @pytest.mark.parametrize(
        "target", [ng.constant(GRID), ng.constant(GRID)[0], scalar() + 1, ng.value_of(scalar()), 3]
    )
    def test_only_a_tensor_or_its_slice_is_a_target(self, target):
        with pytest.raises(ValueError, match="cannot assign to"):
            ng.assign(target, 1)

    def test_fill_takes_a_scalar(self):
        with pytest.raises(ValueError, match="fill takes a scalar"):
            ng.fill(ng.variable([A]), [1, 2])

    def test_a_write_to_a_slice_keeps_the_rest(self, run):
        w = ng.variable([A, B], initial_value=GRID)
        writes = [
            ng.set_item(w, np.s_[0, ::-2], [10, 20]),
            ng.fill(ng.slice_along_axis(w, B, 1), -1),
            ng.assign(w[1][1:][-1], ng.sum(w[0])),
        ]
        assert run(ng.sequential([*writes, w])) == [[[20, -1, 10], [3, -1, 29]]]

    def test_a_slice_with_new_axes_is_written_by_those_axes(self, run):
        w = ng.variable([A, B])
        # The names are swapped, so writing by the tensor's own names would transpose.
        window = ng.tensor_slice(w, [slice(None), slice(1, None)], {"B": 2, "A": 2})
        write = ng.assign(window, ng.constant([1, 2], {"B": 2}))
        assert run(write, w)[1] == [[0, 1, 1], [0, 2, 2]]

    def test_a_value_may_overlap_its_target(self, run):
        values = np.arange(100.0)
        shifted, flipped = (ng.variable({"T": 100}, initial_value=values) for _ in range(2))
        square = ng.variable({"P": 10, "Q": 10}, initial_value=values.reshape(10, 10))
        writes = [
            ng.assign(shifted[1:], shifted[:-1]),
            ng.assign(flipped, flipped[::-1]),
            ng.assign(square, ng.rename(square, {"P": "Q", "Q": "P"})),
        ]
        expected = [np.r_[0, values[:-1]], values[::-1], values.reshape(10, 10).T]
        assert run(shifted, flipped, square, *writes)[:3] == plain(expected)

    def test_a_temporary_starts_each_call_as_zeros(self, transformer):
        scratch = ng.temporary([A])
        step = transformer.computation(ng.sequential([ng.assign(scratch, scratch + 1), scratch]))
        assert plain([step(), step()]) == [[1, 1], [1, 1]]

    def test_a_write_to_a_placeholder_lasts_one_call_and_spares_the_array(self, transformer):
        x, fed = ng.placeholder([A]), np.ones(2, np.float32)
        step = transformer.computation(ng.sequential([ng.assign(x[0], x[0] + 1), x]), x)
        assert plain([step(fed), step(fed), fed]) == [[2, 1], [2, 1], [1, 1]]


class TestEachOpIsEvaluatedOnce:
    def test_a_write_that_is_mentioned_often_lands_once(self, run):
        x = scalar()
        bump = ng.assign(x, x + 1)
        assert run(ng.sequential([bump, bump, ng.doall([bump, bump])]), bump, x)[-1] == 1

    def test_an_op_keeps_its_first_value(self, run):
        x = scalar()
        a, b = x + x, x + x
        p = ng.sequential([a, ng.assign(x, 2), b, a])
        assert run(a, b, p, x) == [0, 4, 0, 2]

    def test_the_order_of_the_results_does_not_matter(self, run):
        x = scalar()
        a, b = x + x, x + x
        p = ng.sequential([a, ng.assign(x, 2), b, a])
        assert run(x, b, p, a) == [2, 4, 0, 0]

    def test_equal_writes_are_not_merged(self, run):
        x = scalar()
        assert run(ng.sequential([*(ng.assign(x, x + 1) for _ in range(3)), x])) == [3]


class TestAReadSeesOnlyTheWritesBeforeIt:
    def test_a_later_element_sees_the_write(self, run):
        x = scalar(1)
        assert run(ng.sequential([ng.assign(x, 5), ng.square(x) + x])) == [30]

    def test_an_op_computed_from_a_later_element_sees_it(self, run):
        x = scalar(1)
        after = ng.sequential([ng.assign(x, 5), ng.constant(100)])
        assert run(after + x, x + after) == [105, 105]

    def test_an_unordered_read_sees_the_older_value(self, run):
        x = scalar(1)
        after = ng.sequential([ng.assign(x, 5), x * 100])
        assert run(after + x * 10, x * 2) == [510, 2]

    def test_listing_results_does_not_order_them(self, run):
        x = scalar(1)
        assert run(ng.assign(x, 5), x + 0) == [None, 1]

    def test_doall_swaps(self, transformer):
        a, b = (ng.variable([B], initial_value=row) for row in GRID)
        swap = transformer.computation([a, b, ng.doall([ng.assign(a, b), ng.assign(b, a)])])
        assert plain(swap()[:2]) == GRID[::-1].tolist()
        assert plain(swap()[:2]) == GRID.tolist()

    def test_sequential_does_not_swap(self, run):
        a, b = scalar(1), scalar(2)
        assert run(a, b, ng.sequential([ng.assign(a, b), ng.assign(b, a)]))[:2] == [2, 2]

    def test_unordered_writes_land_in_listed_order(self, run):
        x, w = scalar(1), ng.variable([B])
        whole = ng.doall([ng.assign(x, x + 10), ng.assign(x, x + 20)])
        assert run(x, w, whole, ng.fill(w[:2], 1), ng.fill(w[1:], 2))[:2] == [21, [1, 2, 2]]

    def test_two_sequentials_do_not_see_each_other(self, run):
        x, y = scalar(1), scalar(2)
        first = ng.sequential([ng.assign(x, 10), x + y])
        second = ng.sequential([ng.assign(y, 20), x + y])
        assert run(first, second) == [12, 21]

    def test_a_snapshot_is_taken_where_it_first_appears(self, run):
        x = scalar(1)
        before, after = ng.value_of(x), ng.value_of(x)
        assert run(ng.sequential([before, ng.assign(x, 5), before * 10 + after])) == [15]

    def test_sequential_has_the_axes_and_dtype_of_its_last_element(self):
        last = ng.sequential([scalar(), ng.variable([B, A], np.int8)])
        assert (last.axes, last.dtype) == ([B, A], np.int8)

    @pytest.mark.parametrize("seed", range(4))
    def test_nested_sequentials_behave_like_statements(self, run, seed):
        rng = random.Random(seed)
        values = np.arange(9).reshape(3, 3)
        tensors = [ng.variable([B], np.int64, row) for row in values]
        reads, expected = [], []

        def statement(depth):
            target, left, right = (rng.randrange(3) for _ in range(3))
            kind = rng.choice(["whole", "slice", "read", "nest", "nest"][: 3 + 2 * (depth < 2)])
            if kind == "nest":
                return ng.sequential([statement(depth + 1) for _ in range(3)])
            if kind == "read":
                reads.append(tensors[left] - 2 * tensors[right])
                expected.append(values[left] - 2 * values[right])
                return reads[-1]
            to, of = (np.s_[1:], np.s_[:-1]) if kind == "slice" else (np.s_[:], np.s_[:])
            values[target, to] = values[left, of] + values[right, to]
            return ng.assign(tensors[target][to], tensors[left][of] + tensors[right][to])

        program = ng.sequential([statement(0) for _ in range(5)])
        assert run(*reads, *tensors, program)[:-1] == plain([*expected, *values])


class TestCallsThatWriteOneTensorGoInTheOrderOfTheirMaking:
    @pytest.mark.parametrize("order", [list, reversed])
    def test_a_batch_norm_keeps_every_update(self, run, order):
        norm = ng.nn.BatchNorm(rho=0.5)
        ys = [norm(ng.constant(value, {"N": 2})) for value in (8, 16, 32)]
        assert run(norm.gmean, norm.gmean + 0, sum(order(ys)))[:2] == [21, 0]

    def test_a_call_on_the_result_of_another(self, run):
        x = scalar(1)

        def call(y):
            return ng.sequential([ng.assign(x, x * 2 + y), x])

        assert run(call(call(1)), x) == [9, 9]

    def test_writes_to_slices_add_up(self, run):
        w = ng.variable([B])
        sums = [ng.sequential([ng.fill(w[i], 10**i), ng.sum(w, out_axes=())]) for i in range(3)]
        assert run(*sums[::-1], w) == [111, 11, 1, [1, 10, 100]]

    def test_an_optimiser_keeps_both_steps(self, run):
        v, sgd = scalar(), ng.nn.GradientDescentMomentum(0.25)
        assert run(sgd((v - 1) ** 2), sgd((v - 1) ** 2), v) == [1, 0.25, 0.75]

    def test_one_that_is_not_asked_for_does_not_run(self, run):
        x = scalar()
        calls = [ng.sequential([ng.assign(x, x + by), x]) for by in (1, 10, 100)]
        assert run(calls[2], calls[0], x) == [101, 1, 101]

    def test_a_sequential_may_order_them_otherwise(self, run):
        x = scalar(1)
        calls = [ng.sequential([ng.assign(x, x * 2 + by), x]) for by in (0, 1)]
        assert run(ng.sequential(calls[::-1]), x) == [6, 6]


class TestATensorThatIsListedDirectly:
    def test_is_read_at_that_point_of_a_sequential(self, run):
        x = scalar(1)
        middle = ng.sequential([ng.assign(x, 2), x])
        assert run(ng.sequential([x, middle, ng.assign(x, 3), x]), middle) == [3, 2]

    def test_is_read_after_all_writes_as_a_result(self, run):
        x = scalar(1)
        assert run(x, ng.value_of(x), ng.assign(x, 2), x) == [2, 1, None, 2]


class TestADependentComesBeforeItsDerivative:
    def test_the_cost_after_the_updates_is_the_one_before_them(self, transformer):
        w = scalar(3)
        cost = w * w
        updates = ng.doall([ng.assign(w, w - 0.25 * ng.deriv(cost, w))])
        step = transformer.computation(ng.sequential([updates, cost]))
        assert plain([step(), step(), transformer.get(w)]) == [9, 2.25, 0.75]

    def test_even_if_the_gradient_does_not_use_the_cost(self, run):
        w, unused = scalar(3), scalar()
        cost = w * 2
        for gradient in (ng.deriv(cost, w), ng.deriv(cost, unused) + 2):
            before = run(w)[0]
            assert run(ng.sequential([ng.assign(w, w - gradient), cost])) == [2 * before]

    def test_gradients_use_the_values_that_the_forward_ops_saw(self, run):
        a, b = scalar(2), scalar(3)
        cost = a * b
        steps = [ng.assign(each, each - ng.deriv(cost, each)) for each in (a, b)]
        assert run(a, b, ng.sequential(steps))[:2] == [-1, 1]

    def test_a_cost_that_is_not_asked_for_is_not_computed(self, run, capsys):
        w = scalar(3)
        assert run(ng.deriv(ng.PrintOp(w * w), w)) == [6]
        assert capsys.readouterr().out == ""


class TestStateBelongsToTheTransformer:
    def test_its_computations_share_it_and_adding_more_does_not_touch_it(self, transformer):
        x = ng.persistent_tensor((), initial_value=1)
        double = transformer.computation(ng.assign(x, 2 * x))
        double()
        read = transformer.computation(x + 0.5)
        transformer.initialize()
        assert read() == 2.5
        double()
        assert read() == 4.5

    def test_a_graph_is_reusable_on_another(self, transformer_factory):
        x = scalar(1)
        bump = ng.sequential([ng.assign(x, x + 1), x])
        first, second = (transformer_factory().computation(bump) for _ in range(2))
        assert plain([first(), first(), second()]) == [2, 3, 2]

    def test_get_and_set_copy(self, transformer):
        w, given = ng.variable([A, B]), GRID.astype(np.float32)
        transformer.set(w, given)
        total = transformer.computation(ng.sum(w))
        given += 1
        transformer.get(w).fill(9)
        assert total() == 15
        transformer.set(w, 2)
        assert total() == 12

    def test_a_refused_set_changes_nothing(self, transformer):
        w = ng.variable([A, B], initial_value=GRID)
        with pytest.raises(ValueError, match="looks transposed"):
            transformer.set(w, GRID.T)
        np.testing.assert_array_equal(transformer.get(w), GRID)

    @pytest.mark.parametrize("op", [ng.placeholder(()), ng.temporary(()), scalar() + 1, "w"])
    def test_only_state_is_stored(self, transformer, op):
        with pytest.raises(ValueError, match="only variables and persistent tensors"):
            transformer.get(op)
        with pytest.raises(ValueError, match="only variables and persistent tensors"):
            transformer.set(op, 1)

    def test_weights_that_a_product_reads_follow_every_kind_of_write(self, transformer):
        w, x = ng.variable({"I": 20, "O": 33}, initial_value=1), ng.placeholder({"N": 9, "I": 20})
        product = transformer.computation(ng.dot(x, w), x)
        writes = [
            transformer.computation(ng.assign(w, w + 1)),
            lambda: transformer.set(w, 3),
            lambda: transformer.computation(None, w)(4),
        ]
        assert set(product(1).flat) == {20}
        for weight, write in enumerate(writes, 2):
            write()
            assert set(product(1).flat) == {20 * weight}

    @pytest.mark.parametrize("how", ["assign", "set", "feed"])
    def test_evaluate_never_silently_shows_an_initial_value(self, transformer, how):
        w = ng.variable((), initial_value=1, name="w")
        assert ng.evaluate(w) == 1
        if how == "assign":
            transformer.computation(ng.assign(w, 5))()
        elif how == "set":
            transformer.set(w, 5)
        else:
            transformer.computation(None, w)(5)
        with pytest.raises(ValueError, match=r"(?s)changed the variable 'w'.*transformer="):
            ng.evaluate(w * 2)
        assert ng.evaluate(w * 2, transformer=transformer) == 10

    def test_evaluate_without_a_transformer_leaves_nothing_behind(self, transformer_factory):
        w = scalar(1)
        bump = ng.sequential([ng.assign(w, w + 1), w])
        assert plain([ng.evaluate(bump), ng.evaluate(bump)]) == [2, 2]
