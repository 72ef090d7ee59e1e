"""What `ng.save` and `ng.load` keep."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from op_table.record import DTYPES
from safetensors.numpy import load_file

import ngraph_ir as ng

from .editing import contents, seeded


def test_results_keep_their_structure(round_trip):
    x = ng.placeholder({"A": 2}, name="x")
    w = ng.variable({"A": 2}, name="w")
    loaded = round_trip({"y": x * 2, 3: [ng.assign(w, x), None, {("a", 1): 7}]})
    results = loaded(x=[1, 2])
    assert results["y"].tolist() == [2, 4]
    assert results[3] == (None, None, {("a", 1): 7})
    assert loaded.transformer.get(loaded.variables["w"]).tolist() == [1, 2]


def test_a_set_of_results_is_keyed_by_the_loaded_ops(round_trip):
    loaded = round_trip({ng.constant(2).named("two")})
    assert loaded() == {loaded.tensor("two"): 2}


def test_inputs_go_by_position_or_by_name(round_trip):
    a, b = ng.placeholder(()), ng.placeholder(())
    scale = ng.placeholder((), initial_value=10, name="self")
    loaded = round_trip(ng.computation((a - b) * scale, b, a))
    assert list(loaded.inputs) == ["placeholder", "placeholder_1", "self"]
    assert loaded(1, 3) == 20
    assert loaded(placeholder=1, placeholder_1=3, self=2) == 4
    with pytest.raises(ValueError, match="did you mean 'self'"):
        loaded(slef=1)
    with pytest.raises(ValueError, match="not both"):
        loaded(1, placeholder_1=3)
    with pytest.raises(ValueError, match="needs the placeholder"):
        loaded(placeholder=1)


def test_unset_and_derived_lengths_are_bound_by_each_call(round_trip):
    x = ng.placeholder({"T": None, "F": 2}, name="x")
    y = ng.flatten(ng.pad(ng.concat_along_axis([x[1:], x[::2]], "T"), [(1, 2), 0]))
    loaded = round_trip(y + ng.arange(y.axes[0]))
    assert loaded.results.axes.lengths == (None,)
    for length in (1, 4, 7):
        value = np.arange(2.0 * length).reshape(length, 2)
        expected = np.pad(np.concatenate([value[1:], value[::2]]), [(1, 2), (0, 0)]).ravel()
        np.testing.assert_array_equal(loaded(value), expected + np.arange(expected.size))
    loaded.inputs["x"].axes[0].length = 4
    assert loaded.results.axes.lengths == (16,)


def test_axes_of_one_name_stay_apart(round_trip):
    a, b = (ng.placeholder({"T": None}) for _ in range(2))
    assert round_trip(ng.concat_along_axis([a, b], "T"))([1], [2, 3]).tolist() == [1, 2, 3]


def test_unnamed_axes_match_each_other_and_nothing_else(round_trip):
    unnamed, lookalike = ng.make_axis(2, docstring="rows"), ng.make_axis(3, "axis_999999")
    twin = ng.make_axis(2, unnamed.name)
    loaded = round_trip(ng.placeholder([unnamed, lookalike]) + ng.placeholder([twin]))
    rows, columns = loaded.results.axes
    assert rows != unnamed
    assert (rows.docstring, columns.name) == ("rows", "axis_999999")


def test_names_metadata_and_source_lines(round_trip, path):
    axis = ng.make_axis(2, 'a "b"\n/é')
    tags = {
        "device_id": ("0", "1"),
        "parallel": axis,
        "notes": {1: [None, True, -np.inf, np.float32(0.5), {"x"}], "axes": ng.make_axes(axis)},
    }
    x = ng.placeholder([axis], name="__metadata__")
    w = ng.variable([axis], name="../é\n")
    hidden = ng.multiply(x, w, name="hidden", metadata=tags)
    loaded = round_trip(ng.tanh(hidden))
    copy = loaded.tensor("hidden")
    assert copy.metadata == tags
    assert copy.metadata["parallel"] is loaded.inputs["__metadata__"].axes[0]
    assert (list(loaded.variables), copy.axes.names) == (["../é\n"], (axis.name,))
    with pytest.raises(ValueError, match=f"made at test_graphs.py:{hidden._line.number}"):
        ng.sum(copy, "missing")
    assert b"tests" not in path.read_bytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits(dtype, round_trip, reference):
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 48, np.uint8)
    value = bits.view(dtype).reshape(2, -1)
    constant = ng.constant(value, dtype=dtype)
    w, transformer = ng.variable(constant.axes, dtype, value[0]), reference()
    transformer.set(w, value[::-1])
    loaded = round_trip([constant, w, ng.constant(value[0, 0], dtype=dtype)], transformer)
    for got, wanted in zip(loaded(), [value, value[::-1], value[0, 0]], strict=True):
        assert (got.dtype, got.tobytes()) == (dtype, wanted.tobytes())


def test_bfloat16_loads_in_a_process_that_has_not_met_it(path):
    ng.save(path, ng.constant([1, 2], dtype=ml_dtypes.bfloat16))
    code = "import sys, ngraph_ir as ng; assert ng.load(sys.argv[1]).results.dtype == 'bfloat16'"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_special_scalars_and_empty_tensors(round_trip):
    values = [np.nan, -0.0, np.inf]
    scalars = [ng.constant(value, dtype=ml_dtypes.bfloat16) for value in values]
    *got, empty = round_trip([*scalars, ng.variable({"A": 0, "B": 2})])()
    assert np.array(got).tobytes() == np.array(values, ml_dtypes.bfloat16).tobytes()
    assert empty.shape == (0, 2)


def trained(reference):
    w = ng.variable({"A": 2, "B": 500}, initial_value=np.ones((500, 2)).T, name="w")
    transformer = reference()
    transformer.set(w, 5)
    return w, transformer


def test_initial_values_are_kept_beside_the_current_ones(round_trip, reference):
    loaded = round_trip(*trained(reference))
    assert (loaded() == 5).all()
    assert (reference().get(loaded.results) == 1).all()
    with pytest.raises(ValueError, match="pass transformer="):
        ng.evaluate(loaded.results)


def test_initial_values_can_be_left_out(round_trip, reference, path):
    loaded = round_trip(*trained(reference), initial_values=False)
    assert (ng.evaluate(loaded.results) == 5).all()
    assert list(load_file(path)) == ["state/w"]


def test_an_untrained_value_is_stored_once(round_trip, path):
    value = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    loaded = round_trip(ng.variable({"A": 3, "B": 4}, initial_value=lambda axes: value, name="w"))
    np.testing.assert_array_equal(loaded(), value)
    assert list(load_file(path)) == ["state/w"]


def test_trained_state_needs_its_transformer(path, reference):
    w, _ = trained(reference)
    with pytest.raises(ValueError, match="pass transformer="):
        ng.save(path, w)
    assert not path.exists()


def test_state_whose_length_a_call_decided(round_trip, reference):
    x = ng.placeholder({"N": None})
    total = ng.persistent_tensor(x.axes, initial_value=lambda axes: np.arange(axes.size))
    step = reference().computation(ng.sequential([ng.assign(total, total + x), total]), x)
    with pytest.raises(ValueError, match="function of lengths that are not set"):
        round_trip(step)
    step([1, 1, 1])
    assert round_trip(step)([10, 10, 10]).tolist() == [11, 12, 13]


def test_gradients_still_see_the_values_from_before_a_write(round_trip):
    w = ng.variable((), initial_value=3)
    cost = w * w
    late = ng.sequential([cost, ng.assign(w, 10), ng.deriv(cost, w)])
    assert round_trip(late)() == 6


def test_loops_that_write_draw_and_print(round_trip, capsys):
    x = ng.placeholder({"T": None}, name="x")
    count = ng.variable((), name="count")

    def step(total, term):
        noisy = ng.PrintOp(term + ng.uniform(term), "trip").named("inner")
        counted = ng.cond(
            term > 0, lambda: ng.sequential([ng.assign(count, count + 1), 1]), lambda: 0
        )
        return total + noisy * counted, noisy

    original = seeded(5).computation(ng.scan(step, ng.constant(0), x, "T"), x)
    original([1, -1])
    loaded = round_trip(original)
    capsys.readouterr()
    expected, printed = original([1, 2, -3]), capsys.readouterr().out
    np.testing.assert_equal(loaded([1, 2, -3]), expected)
    assert capsys.readouterr().out == printed != ""
    assert loaded.transformer.get(loaded.variables["count"]) == 3
    with pytest.raises(ValueError, match="there is no op 'inner'"):
        loaded.tensor("inner")


def test_tensors_come_back_as_tensors(round_trip):
    w = ng.tensor([[1, 2]], ["A", "B"], ml_dtypes.bfloat16)
    loaded = round_trip({"layers": [(w, ng.tensor(3))]}).results
    assert type(loaded["layers"]) is list
    ((matrix, scalar),) = loaded["layers"]
    assert (matrix.axes.names, matrix.dtype) == (("A", "B"), w.dtype)
    assert (matrix * scalar).numpy().tolist() == [[3, 6]]


def test_saving_a_loaded_graph_gives_the_same_document(round_trip, reference, path):
    x = ng.placeholder([ng.make_axis(), ng.make_axis(2, "F")], name="x")
    w = ng.variable(x.axes[1:], initial_value=[1, 2], metadata={"part": 1})
    loaded = round_trip(ng.deriv(ng.sum(ng.tanh(ng.dot(x[1:], w)), out_axes=()), w), reference())
    first, _ = contents(path)
    round_trip(loaded)
    second, _ = contents(path)
    for part in ("ops", "lines", "metadata", "results", "state"):
        assert json.dumps(first[part]) == json.dumps(second[part])


def test_loading_into_a_transformer_leaves_its_other_state(path, reference):
    w, transformer = trained(reference)
    ng.save(path, w, transformer)
    transformer.set(w, 6)
    loaded = ng.load(path, transformer)
    assert (transformer.computation(loaded.results * 10 + w)() == 56).all()


def test_depth_is_unlimited(round_trip):
    y = x = ng.placeholder({"T": None})
    for _ in range(1500):
        y = ng.pad(y[1:], [(0, 1)])
    loaded = round_trip(ng.computation([y, ng.arange(y.axes[0])], x))
    loaded.parameters[0].axes[0].length = 3
    assert loaded.results[1].axes.lengths == (3,)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("tags", "text"),
    [
        ({"hook": print}, "metadata 'hook', a value of type builtin_function_or_method"),
        ({"deep": nested(40)}, "nested more than 32"),
    ],
)
def test_metadata_that_cannot_be_stored(tags, text, path):
    with pytest.raises(ValueError, match=text):
        ng.save(path, ng.constant(1, metadata=tags))
    assert not path.exists()


def test_a_graph_that_could_not_be_loaded_is_not_saved(path, reference):
    axis, transformer = ng.make_axis(2, "A"), reference()
    constant, w = ng.constant([1, 2], axis), ng.variable(axis)
    transformer.set(w, 1)
    axis.length = 3
    with pytest.raises(ng.IncompatibleAxesError, match="does not fit"):
        ng.save(path, constant)
    with pytest.raises(ng.IncompatibleAxesError, match=r"with the shape \(2,\)"):
        ng.save(path, w, transformer)


def test_the_limit_on_the_size_of_a_graph(path, monkeypatch):
    monkeypatch.setattr(ng.saving.container, "MAX_HEADER_BYTES", 500)
    with pytest.raises(ValueError, match="the limit is 500"):
        ng.save(path, [ng.constant(n) for n in range(9)])


def test_the_path_comes_first(path):
    with pytest.raises(TypeError, match="path first"):
        ng.save(ng.constant(1), path)
