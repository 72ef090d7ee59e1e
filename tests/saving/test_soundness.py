"""A file with valid checksums cannot send a kernel outside its tensors by an index or a matrix."""

import contextlib
import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.saving.table import PRIMITIVES

from .editing import contents, edit, refusal


def entries(graph, name):
    return [entry for entry in graph["ops"] if entry["op"] == name]


def without_the_check(graph):
    (check,) = entries(graph, "checked_index")
    check["op"] = "identity"
    del check["with"]


def checked_for_a_longer_axis(graph):
    graph["axes"].append({"name": "A", "length": 99})
    entries(graph, "checked_index")[0]["with"]["axis"] = len(graph["axes"]) - 1


@pytest.mark.parametrize("change", [without_the_check, checked_for_a_longer_axis])
@pytest.mark.parametrize("op", [ng.take, lambda *where: ng.put(*where, 0)], ids=["take", "put"])
def test_indices_are_checked_whatever_the_file_says(op, change, path, reference):
    ng.save(path, op(ng.constant([1, 2, 3], {"A": 3}), "A", ng.placeholder((), np.int64)))
    edit(path, change)
    loaded = ng.load(path)
    loaded(2)
    with pytest.raises(ng.OutOfRangeError, match="index 3"):
        loaded(3)


def test_a_check_is_added_once_at_most(round_trip, path):
    x = ng.placeholder({"T": None})
    graph, counts = [ng.take(x[1:], "T", 0), ng.sort(x, "T"), ng.top_k(x[1:], "T", 2)], []
    for _ in range(3):
        graph = round_trip(graph)
        counts.append(len(entries(contents(path)[0], "checked_index")))
    assert counts == [1, 2, 2]


def test_arguments_of_the_wrong_dtype(path):
    ng.save(path, ng.placeholder(()) + ng.placeholder(()))
    edit(path, lambda graph: graph["ops"][0]["with"].update(dtype="int8"))
    assert "add has an argument of type float32, not int8" in str(refusal(ng.load, path))


PLACES = {
    "plain": lambda f, x: f(x),
    "scan": lambda f, x: ng.scan(lambda h, _: (f(h), None), x, None, ng.make_axis(2))[0],
    "cond": lambda f, x: ng.cond(ng.constant(1) > 0, f, lambda h: h, x),
    "nested": lambda f, x: ng.checkpoint(lambda h: PLACES["scan"](f, PLACES["cond"](f, h)), x),
    "while": lambda f, x: ng.while_loop(
        lambda s: s[1] < 3, lambda s: (f(s[0]), s[1] + 1), (x, 0), max_trips=3
    )[0],
}


@pytest.fixture(params=PLACES)
def sparse_graph(request, path, reference):
    matrix, x = ng.sparse_placeholder({"row": 2, "F": 2}), ng.placeholder({"F": 2})
    y = PLACES[request.param](lambda h: ng.rename(ng.dot(matrix, h), {"row": "F"}), x)
    computation = reference().computation([y, ng.deriv(ng.squared_L2(y), x)], matrix, x)
    ng.save(path, computation)
    return computation


def test_sparse_products_survive(sparse_graph, path):
    values = csr_array([[0.0, 2.0], [1.0, 1.0]]), [1, 2]
    np.testing.assert_array_equal(ng.load(path)(*values), sparse_graph(*values))


def another_dtype(graph):
    entries(graph, "sparse_dot")[0]["with"]["dtype"] = "float64"


def fewer_rows(graph):
    graph["axes"].append({"name": "row", "length": 1})
    entries(graph, "sparse_tensor")[0]["with"]["axes"][0] = len(graph["axes"]) - 1


def constant_addresses(graph):
    graph["axes"].append({"name": "csr_array", "length": 3})
    for entry in entries(graph, "csr_arrays"):
        entry.update(op="constant", args=[])
        entry["with"] = {"value": {"dtype": "int64", "bits": 8}, "axes": [len(graph["axes"]) - 1]}


@pytest.mark.parametrize("change", [another_dtype, fewer_rows, constant_addresses])
def test_sparse_products_read_only_their_own_matrix(sparse_graph, change, path):
    edit(path, change)
    assert "does not read a sparse placeholder" in str(refusal(ng.load, path))


@pytest.mark.parametrize("reduce", [ng.sum, ng.softmax, lambda x, axis: ng.dot(x, x, axis)])
def test_an_op_over_an_axis_that_its_operand_lacks(reduce, path):
    x, other = ng.placeholder({"A": 2, "B": 3}), ng.placeholder({"C": 4})
    ng.save(path, [other, reduce(x, "A")])

    def move_to_the_other_axis(graph):
        (entry,) = (each for each in graph["ops"] if "over" in each.get("with", {}))
        entry["with"]["over"] = [[axis.get("name") for axis in graph["axes"]].index("C")]

    edit(path, move_to_the_other_axis)
    assert "lacks the axes [C=4]" in str(refusal(ng.load, path))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"op": "add"}, "add has 1 arguments, not 2"),
        ({"op": "sin"}, "sin has an argument of type int32, not float32"),
        ({"op": "ceil"}, "ceil has an argument of type int32, not float32"),
        ({"op": "not"}, "not has an argument of type int32, not bool"),
        ({"args": [0, 0]}, "negative has 2 arguments, not 1"),
    ],
)
def test_a_function_of_the_wrong_count_or_kind_of_arguments(change, fault, path):
    ng.save(path, -ng.placeholder({"A": 2}, "int32"))
    edit(path, lambda graph: graph["ops"][-1].update(change))
    assert fault in str(refusal(ng.load, path))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
def test_every_function_that_a_file_may_apply_to_a_type_compiles_for_it(dtype, path):
    x = ng.placeholder({"A": 3}, dtype)

    def apply(name, count):
        ng.save(path, ng.equal(x, x))
        edit(path, lambda graph: graph["ops"][1].update(op=name, args=[0] * count))
        factories = map(ng.transformers.make_transformer_factory, ["cpu", "numpy"])
        return [ng.load(path, make())(np.array([0, 1, 3]).astype(dtype)) for make in factories]

    accepted = set()
    for name, entry in PRIMITIVES.entries.items():
        for count in (1, 2, 3) if isinstance(entry.source, Elementwise) else ():
            with contextlib.suppress(ng.SavedFileError):
                np.testing.assert_array_equal(*apply(name, count), err_msg=name, strict=True)
                accepted.add(name)
    assert {"equal", "maximum", "absolute"} <= accepted


@pytest.mark.parametrize(
    "function",
    [lambda x: ng.cast(x, "int8"), ng.softmax, ng.variance, ng.value_of, ng.stop_gradient],
)
def test_an_argument_too_many(function, path):
    ng.save(path, function(ng.placeholder({"A": 2})))
    edit(path, lambda graph: graph["ops"][1].update(args=[0, 0]))
    assert "has 2 arguments, not 1" in str(refusal(ng.load, path))


def test_a_dilation_of_zero(path):
    ng.save(path, ng.pool(ng.placeholder({"A": 5}), {"A": 2}, dilation=3))
    edit(path, lambda graph: graph["ops"][-1]["with"]["slides"][0].update(dilation=0))
    assert "a dilation must be an integer of at least 1" in str(refusal(ng.load, path))


def test_the_gradient_of_a_pooled_maximum_without_its_winners(path):
    x = ng.placeholder({"A": 4})
    ng.save(path, ng.jvp(ng.pool(x, {"A": 2}), x, x))
    edit(path, lambda graph: entries(graph, "from_pool_winners")[0]["args"].pop())
    assert "has 1 arguments, not 2" in str(refusal(ng.load, path))


def with_wider_padding(graph, pooling):
    pooling["slides"][0]["padding"] = "full"


def with_a_longer_input(graph, pooling):
    graph["axes"].append({"name": "A", "length": 9999})
    pooling["inputs"] = [len(graph["axes"]) - 1]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("max_pool", with_a_longer_input),
        *itertools.product(
            ["pool_winners", "from_pool_winners", "to_pool_winners"],
            [with_wider_padding, with_a_longer_input],
        ),
    ],
)
def test_windows_that_do_not_match_their_arguments(name, change, path):
    x = ng.placeholder({"A": 6})
    y = ng.pool(x, {"A": 3})
    derived = {"max_pool": y, "from_pool_winners": ng.jvp(y, x, x)}
    ng.save(path, derived.get(name, ng.deriv(ng.sum(y), x)))
    edit(path, lambda graph: change(graph, entries(graph, name)[0]["with"]))
    assert "cannot pool" in str(refusal(ng.load, path))


@pytest.mark.parametrize(
    ("changed", "fault"), [("dtype", "of type float16, not float32"), ("over", "lacks the axes")]
)
def test_a_convolution_of_arguments_that_do_not_match(changed, fault, path):
    ng.save(path, ng.conv(ng.placeholder({"A": 5}), ng.placeholder({"K": 2, "A": 3}), "A", []))

    def change(graph):
        filters, correlation = graph["ops"][1]["with"], entries(graph, "correlation")[0]["with"]
        if changed == "dtype":
            filters["dtype"] = "float16"
        else:
            correlation["over"] = filters["axes"][:1]

    edit(path, change)
    assert fault in str(refusal(ng.load, path))


def test_branches_with_different_parameters(path):
    x, y = ng.placeholder(()), ng.placeholder(())
    ng.save(path, ng.cond(x > 0, lambda a, b: a + b, lambda a, b: -b, x, y))
    edit(path, lambda graph: entries(graph, "cond")[0]["with"]["if_false"]["parameters"].pop(0))
    assert "take different parameters" in str(refusal(ng.load, path))


def test_a_write_of_another_dtype(path):
    ng.save(path, ng.assign(ng.variable({"A": 2}), ng.placeholder({"A": 2})))
    edit(path, lambda graph: graph["ops"][1]["with"].update(dtype="uint16"))
    assert "assign has an argument of type uint16, not float32" in str(refusal(ng.load, path))


def test_a_body_that_gives_a_region(path):
    ng.save(path, ng.checkpoint(lambda x: ng.checkpoint(ng.sin, x), ng.placeholder(())))

    def change(graph):
        inner, outer = entries(graph, "checkpoint")
        outer["with"]["body"]["results"] = [graph["ops"].index(inner)]

    edit(path, change)
    assert "a result of a body has no value" in str(refusal(ng.load, path))


def test_a_counted_output_that_is_longer_than_what_its_region_gives(path):
    x, n = ng.placeholder({"A": 3}), ng.placeholder((), np.int64)
    ng.save(path, ng.computation([ng.arange({"A": n}), ng.checkpoint(ng.sin, x) + 1], x, n))

    def change(graph):
        (output,), (iota,) = entries(graph, "output"), entries(graph, "iota")
        output["op"], output["with"]["axes"] = "counted_output", [iota["with"]["axis"]]

    edit(path, change)
    with pytest.raises(ng.AxisError, match="length"):
        ng.load(path)([1, 2, 3], 1000)


def position(graph, name):
    return graph["ops"].index(entries(graph, name)[0])


def with_a_vector_as_condition(graph):
    entries(graph, "cond")[0]["args"][0] = position(graph, "less")


def with_a_region_as_operand(graph):
    entries(graph, "not")[0]["args"] = [position(graph, "cond")]


def with_a_write_as_value(graph):
    entries(graph, "sequential")[0]["args"].pop()


def with_a_foreign_parameter(graph):
    at, body = position(graph, "cond"), entries(graph, "cond")[0]["with"]["if_false"]
    graph["ops"][at + 1 :] = []
    graph["ops"].insert(at, graph["ops"][body["parameters"][0]])
    body["parameters"][0] = at


def with_a_region_as_result(graph):
    graph["results"]["list"][0] = {"op": position(graph, "cond")}


def with_an_output_counted_from_the_end(graph):
    entries(graph, "output")[0]["with"]["position"] = -1


def with_a_tensor_in_a_body(graph):
    entries(graph, "sin")[0]["args"] = [entries(graph, "cond")[0]["args"][-1]]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (with_a_region_as_result, "a result is a whole cond"),
        (with_an_output_counted_from_the_end, "has no output -1"),
        (with_a_tensor_in_a_body, "a body uses a placeholder directly"),
        (with_a_vector_as_condition, "is not one bool"),
        (with_a_region_as_operand, "an argument of not has no value"),
        (with_a_write_as_value, "an argument of sequential has no value"),
        (with_a_foreign_parameter, "a parameter of another"),
    ],
)
def test_regions_and_writes_where_values_belong(change, fault, path):
    x, seen = ng.placeholder({"A": 2}), ng.variable({"A": 2}, bool)
    y = ng.sequential([ng.assign(seen, x < 0), ng.cond(x[0] > 0, ng.sin, ng.cos, x)])
    ng.save(path, [seen & (x < 0), y, ng.logical_not(y > 0)])
    edit(path, change)
    assert fault in str(refusal(ng.load, path))


@pytest.mark.parametrize("length", [99, None])
def test_a_body_with_counts_that_takes_an_argument_for_longer_than_it_is(length, path):
    x = ng.placeholder({"A": None}, metadata={"spare": ng.make_axis(length, "A", "spare")})
    at = ng.placeholder((), np.int64)
    y = ng.checkpoint(lambda v: ng.take(v, "A", at) * ng.arange(at), x)
    ng.save(path, ng.computation(y, x, at))

    def change(graph):
        other = [axis.get("docstring") for axis in graph["axes"]].index("spare")
        (parameter,) = (each for each in entries(graph, "parameter") if each["with"]["axes"])
        parameter["with"]["axes"] = [other]
        entries(graph, "checked_index")[0]["with"]["axis"] = other

    edit(path, change)
    with pytest.raises(ng.AxisError, match="length"):
        ng.load(path)([1, 2, 3], 50)


def test_a_pool_needs_the_axes_that_it_slides_along(path):
    x, other = ng.placeholder({"A": 4, "B": 4}), ng.placeholder({"B": 4})
    ng.save(path, [ng.pool(x, {"A": 2, "B": 2}, "max"), other])
    edit(path, lambda graph: entries(graph, "max_pool")[0].update(args=[1]))
    assert "lacks the axes" in str(refusal(ng.load, path))


def test_the_factors_of_a_recurrence_have_no_axes_that_its_terms_lack(path):
    x, other = ng.placeholder({"A": 4}), ng.placeholder({"A": 4, "B": 2})
    ng.save(path, [ng.cumsum(x, "A"), other])
    edit(path, lambda graph: entries(graph, "recurrence")[0].update(args=[0, 1]))
    assert "lacks the axes" in str(refusal(ng.load, path))
