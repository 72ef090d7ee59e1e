"""What every op has, and the tensors that graphs start from."""

import numpy as np
import pytest

import ngraph_ir as ng

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
GRID = np.arange(6).reshape(2, 3)


def test_ops_are_hashed_and_compared_by_identity():
    x = ng.placeholder([A])
    first, second = x + 1, x + 1
    assert isinstance(first, ng.Op)
    assert (first == first, first == second, first != second) == (True, False, True)
    assert len({first, second, first}) == 2


def test_an_op_has_axes_a_dtype_and_arguments():
    x, y = ng.placeholder([A]), ng.placeholder([B])
    z = x * y
    assert z.axes == z.shape == [A, B]
    assert (z.dtype, z.args, z.metadata) == (np.float32, (x, y), {})


def test_repr_shows_name_dtype_axes_and_shape():
    x = ng.placeholder({"N": None, "F": 3}, "int8", name="shown")
    assert repr(x) == "<placeholder 'shown' int8[N=?, F=3] shape=(None, 3)>"


def test_a_name_that_is_taken_gets_a_suffix():
    first, second = ng.variable([A], name="twin"), ng.variable([A])
    assert second.named("twin") is second
    assert first.name == "twin"
    assert second.name.startswith("twin")
    assert second.name != "twin"
    first.name = "renamed"
    assert ng.variable([A], name="twin").name == "twin"
    assert len({(first + 1).name for _ in range(10)}) == 10


def test_naming_a_result_never_renames_an_operand():
    x = ng.placeholder([A], name="kept")
    same = ng.cast(x, np.float32, name="copy", metadata={"tag": 1})
    assert (x.name, x.metadata, same.name, same.metadata) == ("kept", {}, "copy", {"tag": 1})


def test_metadata_is_copied_and_reaches_the_parts_of_a_composed_op():
    tags = {"layer": "first"}
    x = ng.placeholder([A])
    y = ng.L2_norm(x, metadata=tags)
    tags.clear()
    parts = [op for op in ng.Op.ordered_ops([y]) if op is not x]
    assert len(parts) > 1
    assert all(op.metadata == {"layer": "first"} for op in parts)
    assert (y + 1).metadata == {}


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'inital_value'; did you mean 'initial_value'"):
        ng.variable([A], inital_value=1)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ng.constant(1), {"is_constant", "is_persistent"}),
        (ng.placeholder(()), {"is_placeholder", "is_persistent"}),
        (ng.variable(()), {"is_trainable", "is_persistent"}),
        (ng.persistent_tensor(()), {"is_persistent"}),
        (ng.temporary(()), set()),
        (-ng.variable(()), set()),
    ],
)
def test_each_kind_of_tensor_says_what_it_is(op, expected):
    flags = "is_constant", "is_placeholder", "is_trainable", "is_persistent"
    assert {flag for flag in flags if getattr(op, flag)} == expected


def test_an_op_knows_its_variables_and_placeholders():
    w, b, x = ng.variable([A]), ng.variable([A]), ng.placeholder([A])
    y = w * x + b * w + ng.persistent_tensor([A])
    assert isinstance(y.variables(), ng.OrderedSet)
    assert (list(y.variables()), list(y.placeholders())) == ([w, b], [x])
    assert list(w.variables()) == [w]


def test_an_ordered_set_keeps_the_order_of_insertion():
    items = ng.OrderedSet([3, 1, 3])
    items.add(2)
    items.update([1, 0])
    items.discard(3)
    assert (list(items), items[-1], 2 in items) == ([1, 2, 0], 0, True)
    assert list(items | ng.OrderedSet([7, 1])) == list(items.union([7])) == [1, 2, 0, 7]
    assert list(items - {2}) == [1, 0]
    assert items == {0, 1, 2}


def test_ordered_ops_lists_each_op_once_after_its_arguments_at_any_depth():
    chain = [ng.placeholder(())]
    for _ in range(5000):
        chain.append(chain[-1] * chain[-1])
    assert ng.Op.ordered_ops([chain[-1], chain[10]]) == chain


def test_as_op_wraps_numbers():
    x = ng.placeholder(())
    assert ng.as_op(x) is x
    assert all(ng.as_op(number).is_constant for number in (2, 2.5, np.float64(1)))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, same: x * same,
        lambda x, same: same + x,
        lambda x, same: ng.sum(same),
        lambda x, same: ng.where(same, x, 0),
        lambda x, same: ng.as_op(same),
        lambda x, same: ng.assign(x, same),
        lambda x, same: ng.fill(x, same),
    ],
)
def test_comparing_with_the_identity_operator_points_to_equal(use):
    x = ng.variable([A])
    with pytest.raises(TypeError, match=r"ng\.equal"):
        use(x, x == 0)


def test_an_op_is_not_a_python_value():
    x = ng.placeholder([A])
    with pytest.raises(TypeError, match="no truth value"):
        bool(x > 0)
    with pytest.raises(TypeError, match="not iterable"):
        list(x)
    with pytest.raises(TypeError, match=r"ng\.put"):
        x[0] = 1
    with pytest.raises(TypeError, match=r"ng\.constant\(array, axes\)"):
        np.ones(2) + x


def test_the_dtype_is_float32_whatever_the_data():
    made = ng.constant(GRID), ng.constant(1.0), ng.variable([A, B], initial_value=GRID)
    assert [op.dtype for op in made] == [np.float32] * 3
    for spelling in ("int16", np.int16, np.dtype(">i2")):
        assert ng.placeholder([A], spelling).dtype == np.int16
    with pytest.raises(ValueError, match="complex64 is not supported"):
        ng.placeholder([A], np.complex64)


def test_constants_copy_and_a_scalar_fills_its_axes(transformer):
    source = GRID.astype(np.float32)
    copied, fresh = ng.constant(source, [A, B]), ng.constant(source)
    source += 1
    assert fresh.axes.lengths == (2, 3)
    assert not fresh.axes & ng.constant(source).axes
    values = transformer.computation([copied, fresh, ng.constant(7, [B])])()
    assert [value.tolist() for value in values] == [GRID.tolist(), GRID.tolist(), [7, 7, 7]]


@pytest.mark.parametrize("value", [GRID.T, GRID[0], GRID[:1], np.ones(1)])
def test_a_constant_must_have_the_shape_of_its_axes(value):
    with pytest.raises(ValueError, match="does not fit"):
        ng.constant(value, [A, B])


@pytest.mark.parametrize(
    ("initial_value", "expected"),
    [
        (None, 0),
        (1.5, 1.5),
        (GRID, GRID),
        ([1, 2, 3], [1, 2, 3]),
        ([[1], [2]], [[1], [2]]),
        (ng.constant(GRID.T, [B, A]), GRID),
        (ng.constant(GRID), GRID),
        (ng.constant(4), 4),
        (lambda axes: np.full(axes.lengths, axes.size), 6),
        (lambda axes: ng.constant(GRID.T, [B, A]), GRID),
    ],
)
def test_initial_values(transformer, initial_value, expected):
    value = transformer.get(ng.variable([A, B], initial_value=initial_value))
    np.testing.assert_array_equal(value, np.full((2, 3), expected, np.float32), strict=True)


def test_an_initial_array_is_copied(transformer):
    source = np.ones(2, np.float32)
    w = ng.variable([A], initial_value=source)
    source += 1
    assert transformer.get(w).tolist() == [1, 1]


def test_an_initialiser_is_called_once_when_the_lengths_are_known(transformer_factory):
    calls, late = [], ng.make_axis(name="late")
    w = ng.variable([late], initial_value=lambda axes: calls.append(axes.lengths) or 3)
    assert calls == []
    late.length = 2
    assert [transformer_factory().get(w).tolist() for _ in range(2)] == [[3, 3]] * 2
    assert calls == [(2,)]


@pytest.mark.parametrize(
    ("axes", "initial_value", "message"),
    [
        ([A, B], GRID.T, "looks transposed"),
        ([B], GRID, "does not fit"),
        ({"T": None, "B": 3}, GRID.T, "does not fit"),
        ([A], ng.constant([1], {"A": 1}), "does not stretch"),
        ([A], ng.placeholder([A]), "must be a constant"),
        ([A], "zeros", "expected real numbers, not 'zeros'"),
    ],
)
def test_a_bad_initial_value_is_refused_at_once(axes, initial_value, message):
    with pytest.raises(ValueError, match=message):
        ng.variable(axes, initial_value=initial_value)


def test_print_op_prints_once_in_each_call(transformer, capsys):
    x = ng.placeholder([A])
    shown = ng.PrintOp(x * 2, prefix="doubled:")
    run = transformer.computation(shown + shown, x)
    assert capsys.readouterr().out == ""
    assert run([1, 2]).tolist() == [4, 8]
    run([0, 1])
    assert capsys.readouterr().out == "doubled: [2. 4.]\ndoubled: [0. 2.]\n"
