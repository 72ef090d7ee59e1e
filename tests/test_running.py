"""Transformers and computations: parameters, fed values, results and the registry."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import transformers

A, B = ng.make_axis(5, "A"), ng.make_axis(37, "B")
GRID = np.arange(5 * 37, dtype=np.float32).reshape(5, 37)


def scalars(*names):
    return [ng.placeholder((), name=name) for name in names]


class TestRegistry:
    def test_the_choices_are_sorted_and_each_factory_knows_its_name(self):
        choices = transformers.transformer_choices()
        assert choices == sorted(choices)
        assert {"cpu", "numpy"} <= set(choices)
        assert transformers.make_transformer_factory("numpy").name == "numpy"

    def test_make_transformer_builds_a_new_one_from_the_chosen_factory(self, transformer_factory):
        made = transformers.make_transformer()
        assert isinstance(made, transformers.Transformer)
        assert made.transformer_name == transformer_factory.name
        assert made is not transformers.make_transformer()

    def test_the_default_is_cpu(self):
        assert transformers.make_transformer().transformer_name == "hetr"

    def test_bad_names_and_options_are_refused_at_once(self):
        with pytest.raises(ValueError, match="did you mean 'numpy'"):
            transformers.make_transformer_factory("nunpy")
        with pytest.raises(TypeError, match="'sed'"):
            transformers.make_transformer_factory("numpy", sed=1)
        with pytest.raises(TypeError, match="make_transformer_factory"):
            transformers.set_transformer_factory("numpy")

    def test_another_package_adds_a_transformer_through_an_entry_point(self, tmp_path, monkeypatch):
        (tmp_path / "slow_lane.py").write_text(
            "from ngraph_ir.transformers.numpy import NumPyTransformer\n"
            "class SlowLane(NumPyTransformer):\n"
            "    transformer_name = 'slow'\n"
        )
        record = tmp_path / "slow_lane-1.0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: slow-lane\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(
            "[ngraph_ir.transformers]\n"
            "slow = slow_lane : SlowLane [extra]\n"
            "broken = no_such_module:Transformer\n"
            "numpy = slow_lane:SlowLane\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        assert {"broken", "slow"} <= set(transformers.transformer_choices())
        made = transformers.make_transformer_factory("slow", seed=1)()
        assert (made.transformer_name, made.computation(ng.constant(2) + 3)()) == ("slow", 5)
        assert transformers.make_transformer_factory("numpy")().transformer_name == "numpy"
        with pytest.raises(ImportError, match="no_such_module"):
            transformers.make_transformer_factory("broken")

    def test_importing_the_package_loads_no_compiler(self, tmp_path):
        check = "import sys, ngraph_ir; sys.exit('llvmlite' in sys.modules)"
        path = os.pathsep.join(filter(None, sys.path))
        environment = {**os.environ, "PYTHONPATH": path}
        subprocess.run([sys.executable, "-c", check], cwd=tmp_path, env=environment, check=True)


class TestParameters:
    def test_values_go_in_listed_order_and_unused_ones_are_fine(self, transformer):
        x, y, unused = scalars("x", "y", "unused")
        assert transformer.computation(x - y, y, unused, x)(1, 100, 10) == 9

    def test_all_means_every_placeholder_used(self, transformer):
        x, y = scalars("x", "y")
        assert transformer.computation(x - y, "all")(10, 1) == 9
        assert transformer.computation(x - y, y, "all")(1, 10) == 9

    @pytest.mark.parametrize(
        "parameter", [ng.constant(1), ng.temporary(()), -ng.placeholder(()), "x", 1, None]
    )
    def test_only_placeholders_and_state_are_parameters(self, transformer, parameter):
        with pytest.raises(ValueError, match="a parameter is a placeholder"):
            transformer.computation(None, parameter)

    def test_a_parameter_is_listed_once(self, transformer):
        (x,) = scalars("x")
        with pytest.raises(ValueError, match="listed twice"):
            transformer.computation(x, x, x)

    def test_a_needed_placeholder_must_be_listed(self, transformer):
        x, y = scalars("x", "y")
        with pytest.raises(ValueError, match="needs the placeholder 'y'"):
            transformer.computation(x - y, x)

    def test_an_initial_value_stands_in_and_a_fed_value_lasts_one_call(self, transformer):
        x = ng.placeholder((), initial_value=7)
        fed, unfed = transformer.computation(x * 2, x), transformer.computation(x * 2)
        assert (unfed(), fed(1), unfed()) == (14, 2, 14)

    def test_feeding_state_overwrites_it(self, transformer):
        w, (x,) = ng.variable(()), scalars("x")
        assert transformer.computation(w - x, w, x)(10, 1) == 9
        assert transformer.get(w) == 10

    def test_a_call_with_one_bad_value_overwrites_nothing(self, transformer):
        w, (x,) = ng.variable((), initial_value=3), scalars("x")
        with pytest.raises(ValueError, match="cannot feed"):
            transformer.computation(w - x, w, x)(10, [1, 2])
        assert transformer.get(w) == 3

    def test_feed_dict_takes_ops_and_names(self, transformer):
        x, y = scalars("x", None)
        subtract = transformer.computation(x - y, x, y)
        assert subtract(feed_dict={y: 1, x: 10}) == 9
        assert subtract(feed_dict={y.name: 1, "x": 10}) == 9

    def test_names_mean_the_same_however_many_models_came_before(self, transformer):
        earlier = scalars("x", "x")
        first, second = scalars("x", "x")
        assert len({op.name for op in [*earlier, first, second]}) == 4
        subtract = transformer.computation(first - second, second, first)
        assert subtract(feed_dict={"x": 10, "x_1": 1}) == 9
        assert subtract(feed_dict={first.name: 10, second.name: 1}) == 9

    def test_a_call_gives_exactly_one_value_for_each_parameter(self, transformer):
        x, y, other = scalars("input", "y", "other")
        subtract = transformer.computation(x - y, x, y)
        for values, feed_dict, message in [
            ((1,), None, "each parameter: 2, not 1"),
            ((1, 2, 3), None, "each parameter: 2, not 3"),
            ((1,), {y: 2}, "not both"),
            ((1, 2), {}, "not both"),
            ((), {x: 1}, "no value for the placeholder 'y'"),
            ((), {x: 1, y: 2, other: 3}, "'other'.* is not a parameter"),
            ((), {x: 1, "input": 2, y: 3}, "two values for 'input'"),
            ((), {"inptu": 1, y: 2}, "did you mean 'input'"),
            (({x: 1}, 2), None, "pass a dict as feed_dict="),
        ]:
            with pytest.raises(ValueError, match=message):
                subtract(*values, feed_dict=feed_dict)


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return GRID


class HasDLPack:
    def __dlpack__(self, **options):
        return GRID.__dlpack__(**options)

    def __dlpack_device__(self):
        return GRID.__dlpack_device__()


def misaligned():
    array = np.ndarray(GRID.shape, np.float32, bytearray(GRID.nbytes + 1), offset=1)
    array[...] = GRID
    assert not array.flags.aligned
    return array


def field_of_records():
    records = np.zeros(GRID.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = GRID
    return records["value"]


FED_FORMS = {
    "plain": GRID.copy(),
    "column-major": np.asfortranarray(GRID),
    "strided": np.repeat(GRID, 2, axis=1)[:, ::2],
    "reversed": GRID[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.frombuffer(GRID.tobytes(), np.float32).reshape(GRID.shape),
    "misaligned": misaligned(),
    "field of records": field_of_records(),
    "swapped bytes": GRID.astype(GRID.dtype.newbyteorder()),
    "swapped integers": GRID.astype(np.dtype(np.int16).newbyteorder()),
    "float64": GRID.astype(np.float64),
    "longdouble": GRID.astype(np.longdouble),
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "uint8": GRID.astype(np.uint8),
    "objects": GRID.astype(int).astype(object),
    "subclass": GRID.view(np.recarray),
    "lists": GRID.tolist(),
    "tuple of rows": tuple(GRID),
    "memoryview": memoryview(GRID),
    "__array__": HasArray(),
    "DLPack": HasDLPack(),
}


class TestFedValues:
    @pytest.mark.parametrize("form", FED_FORMS)
    @pytest.mark.parametrize("rows", [5, None])
    def test_every_kind_of_array_is_read_and_left_alone(self, transformer, form, rows):
        x, value = ng.placeholder({"A": rows, "B": 37}), FED_FORMS[form]
        same, doubled, products = transformer.computation([x, x * 2, ng.dot(x, x, "B")], x)(value)
        np.testing.assert_array_equal(same, GRID, strict=True)
        np.testing.assert_array_equal(doubled, GRID * 2, strict=True)
        np.testing.assert_array_equal(products, (GRID * GRID).sum(1))
        same += 1
        np.testing.assert_array_equal(GRID if form == "DLPack" else np.asarray(value), GRID)
        assert GRID[0, 0] == 0

    def test_scalars_and_repeating_views_fill_the_axes(self, transformer):
        x = ng.placeholder([A, B])
        total = transformer.computation(ng.sum(x), x)
        for one in (
            1,
            1.0,
            True,
            np.int8(1),
            np.array(1.0),
            np.broadcast_to(np.float32(1), (5, 37)),
        ):
            assert total(one) == 185

    def test_one_array_may_feed_two_parameters(self, transformer):
        x, y = ng.placeholder([A, B]), ng.placeholder([A, B])
        np.testing.assert_array_equal(transformer.computation(x * y, x, y)(GRID, GRID), GRID**2)

    def test_empty_arrays(self, transformer):
        x = ng.placeholder({"E": 0, "B": 3})
        doubled, total = transformer.computation([x * 2, ng.sum(x, "E")], x)(np.empty((0, 3)))
        assert (doubled.shape, total.tolist()) == ((0, 3), [0, 0, 0])

    @pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8"])
    def test_whole_floats_feed_integers(self, transformer, dtype):
        x = ng.placeholder([A], np.int8)
        value = np.array([1, -1, 127, -128, 0], dtype)
        assert transformer.computation(x, x)(value).tolist() == [1, -1, 127, -128, 0]

    def test_large_integers_stay_exact(self, transformer):
        x = ng.placeholder((), np.uint64)
        assert transformer.computation(x - 1, x)(2**64 - 1).item() == 2**64 - 2

    def test_a_float_too_large_for_its_type_is_infinite(self, transformer):
        (x,) = scalars("x")
        same = transformer.computation(x, x)
        assert (same(1e300), same(2**70)) == (np.inf, 2.0**70)

    @pytest.mark.parametrize(
        "value",
        [
            GRID.T,
            GRID[0],
            GRID[:1],
            GRID.ravel(),
            GRID * 1j,
            None,
            "1",
            [[1], [1, 2]],
            scalars("x"),
        ],
        ids=range(9),
    )
    def test_anything_else_is_refused(self, transformer, value):
        x = ng.placeholder([A, B], name="pixels")
        with pytest.raises(ValueError, match=r"cannot feed .*'pixels'"):
            transformer.computation(x, x)(value)


class TestResults:
    def test_one_op_gives_an_array_even_for_a_scalar(self, transformer):
        value = transformer.computation(ng.sum(ng.constant(1, [A])))()
        assert (type(value), value.shape, value.dtype, value) == (np.ndarray, (), np.float32, 5)

    def test_containers_of_results(self, transformer):
        one, two, write = ng.constant(1), ng.constant(2), ng.fill(ng.variable(()), 1)
        for results, expected in [
            ([one], (1,)),
            ((two, None, write, one), (2, None, None, 1)),
            (ng.OrderedSet([two, one]), (2, 1)),
            ({one, two, write}, {one: 1, two: 2, write: None}),
            ({"b": two, "a": [one, {"c": None}]}, {"b": 2, "a": (1, {"c": None})}),
            ([], ()),
            (None, None),
            (write, None),
        ]:
            assert transformer.computation(results)() == expected

    def test_results_are_the_callers_own_arrays(self, transformer):
        x, w, c = ng.placeholder([A]), ng.variable([A]), ng.constant(np.arange(5), [A])
        total = x + c
        results = [x, w, c, total, total, ng.broadcast(c, [B, A]), ng.assign(w, w + 1)]
        step, fed = transformer.computation(results, x), np.ones(5, np.float32)
        first = step(fed)[:-1]
        kept = [value.copy() for value in first]
        second = step(fed * 2)[:-1]
        for value in second:
            value.fill(-1)
        np.testing.assert_equal(list(first), kept)
        arrays = [fed, *first, *second]
        assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
        assert [value.tolist() for value in step(fed)[1:3]] == [[3] * 5, [0, 1, 2, 3, 4]]


class TestLifetime:
    def test_a_description_can_be_added_to_any_transformer(self, transformer_factory):
        (x,) = scalars("x")
        described = ng.computation([x + 1], x)
        for _ in range(2):
            assert transformer_factory().add_computation(described)(1) == (2,)
        with pytest.raises(TypeError, match=r"ng\.computation"):
            transformer_factory().add_computation(x)

    def test_initialize_and_close_are_idempotent_and_computations_stay_callable(self, transformer):
        count = ng.variable(())
        bump = transformer.computation(ng.sequential([ng.assign(count, count + 1), count]))
        for expected, step in enumerate([transformer.initialize, transformer.close] * 2, 1):
            step()
            assert bump() == expected

    def test_compiling_leaves_the_graph_as_it_was(self, transformer):
        x = ng.placeholder({"N": None})
        y = ng.log(ng.softmax(x * 1 + 0, "N"))

        def described():
            return [(op, op.args, repr(op), dict(op.metadata)) for op in ng.Op.ordered_ops(y)]

        before = described()
        transformer.computation(y, x)([1, 2])
        assert described() == before

    def test_calls_from_many_threads_take_turns(self, transformer):
        x, count = ng.placeholder([A, B]), ng.variable((), np.int32)
        step = transformer.computation([ng.sum(x * x), ng.assign(count, count + 1)], x)
        with ThreadPoolExecutor(4) as pool:
            totals = list(pool.map(lambda n: step(n)[0], range(200)))
        assert totals == [185 * n * n for n in range(200)]
        assert transformer.get(count) == 200

    def test_a_computation_shows_its_program(self, transformer):
        x = ng.placeholder([A], name="x")
        run = transformer.computation(ng.tanh(x), x)
        assert "f32[A=5] = tanh(%0)  # test_running.py:" in run.ir("graph")
        assert run.ir("graph") in run.ir()
        assert run.stats.kernels == 1
        with pytest.raises(ValueError, match="did you mean 'graph'"):
            run.ir("grpah")


class TestEvaluate:
    def test_it_feeds_by_op_or_name_and_packs_like_a_computation(self, transformer_factory):
        x, y = scalars("x", "y")
        assert ng.evaluate({"difference": x - y}, {"x": 10, y: 1}) == {"difference": 9}
        assert ng.evaluate(ng.constant(2) * 3) == 6

    def test_an_input_that_a_derivative_does_not_read_can_still_be_named(self, transformer_factory):
        x = ng.placeholder({"T": None}, name="x")
        assert ng.evaluate(ng.deriv(ng.mean(x), x), {"x": [7, 8]}).tolist() == [0.5, 0.5]

    def test_it_names_what_is_missing_or_unknown(self, transformer_factory):
        x, y = scalars("input", "y")
        with pytest.raises(ValueError, match="needs the placeholder 'y'"):
            ng.evaluate(x - y, {x: 1})
        with pytest.raises(ValueError, match="did you mean 'input'"):
            ng.evaluate(x, {"inputs": 1})
