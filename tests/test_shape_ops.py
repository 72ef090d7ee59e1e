"""Rules of the shape ops that the op table does not hold: spellings, and derived lengths."""

import itertools

import numpy as np
import pytest

import ngraph_ir as ng

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def x():
    return ng.placeholder({"A": 2, "B": 3, "D": 4})


def layout(op):
    return dict(zip(op.axes.names, op.axes.lengths, strict=True))


def assert_layout(op, **lengths):
    assert list(layout(op).items()) == list(lengths.items())


def check(transformer, x, cases, *values):
    """`cases` maps ops to NumPy functions of the value of `x`."""
    computation = transformer.computation(list(cases), x)
    for value in values or [GRID]:
        for actual, reference in zip(computation(value), cases.values(), strict=True):
            np.testing.assert_array_equal(actual, np.float32(reference(value)), strict=True)


@pytest.mark.parametrize(
    ("x_axes", "y_axes", "result"),
    [
        ("AB", "BA", "BA"),
        ("A", "BAD", "BAD"),
        ("BAD", "DA", "BAD"),
        ("AB", "DB", "ABD"),
        ("", "BA", "BA"),
        ("BA", "", "BA"),
    ],
)
def test_elementwise_result_axes(x_axes, y_axes, result):
    x, y = (ng.placeholder(dict.fromkeys(names, 2)) for names in (x_axes, y_axes))
    assert (x - y).axes.names == (x < y).axes.names == ng.power(x, y).axes.names == tuple(result)


def test_subscripts_fill_in_missing_slices(transformer, x):
    items = [1, np.int64(-1), np.s_[:, 1:], ..., np.s_[..., 2], np.s_[0, ..., ::-3], (), (1, 2, 3)]
    check(transformer, x, {x[item]: lambda a, item=item: a[item] for item in items})
    assert_layout(x[0, 1:], B=2, D=4)


@pytest.mark.parametrize("item", [None, 0.5, True, [0, 1], np.array([0, 1]), "A"], ids=repr)
def test_subscripts_are_integers_and_slices(x, item):
    with pytest.raises(TypeError, match="an index is an integer or a slice"):
        x[item]


def test_slices_are_numpys_for_every_bound_and_step(transformer):
    line = ng.placeholder({"A": None})
    bounds = [None, -7, -2, 0, 3, 7]
    slices = [slice(*parts) for parts in itertools.product(bounds, bounds, [None, 2, -1, -3])]
    joined = ng.concat_along_axis([line[s] for s in slices], "A")
    cases = {joined: lambda a: np.concatenate([a[s] for s in slices])}
    check(transformer, line, cases, np.arange(5.0))


def test_a_slice_has_the_name_and_its_own_length(x):
    with pytest.raises(ng.IncompatibleAxesError, match="'A' has length 1 on one side and 2"):
        x[1:] + x
    assert_layout(x, A=2, B=3, D=4)


def test_lengths_that_meet_are_checked_at_the_call(transformer):
    line = ng.placeholder({"A": None})
    computation = transformer.computation(line[1:] + line[:2], line)
    assert computation([1, 2, 4]).tolist() == [3, 6]
    with pytest.raises(ng.IncompatibleAxesError, match="'A' has length 3 on one side and 2"):
        computation([1, 2, 4, 8])


def test_an_index_is_checked_at_the_call(transformer):
    line = ng.placeholder({"A": None})
    computation = transformer.computation(line[2], line)
    with pytest.raises(ValueError, match="index 2 is out of range for axis A=2"):
        computation([1, 2])
    assert computation([1, 2, 4]) == 4


def test_derived_lengths_chain(transformer):
    x = ng.placeholder({"A": None, "B": None})
    padded = ng.pad(x[1:], [(2, 0), 1], mode="edge")
    flat = ng.flatten(ng.concat_along_axis([padded, padded[:, ::2]], "B"))

    def reference(a):
        a = np.pad(a[1:], [(2, 0), (1, 1)], "edge")
        a = np.concatenate([a, a[:, ::2]], 1).ravel()
        return a * np.arange(len(a))

    check(transformer, x, {flat * ng.arange(flat.axes): reference}, GRID[0], GRID[:, 0, :1])


def test_top_k_and_split_are_checked_at_the_call(transformer):
    line = ng.placeholder({"A": None})
    for result in (ng.top_k(line, "A", 4)[0], ng.split_axis(line, "A", {"H": 2, "F": None})):
        with pytest.raises(ng.IncompatibleAxesError):
            transformer.computation(result, line)([1, 2, 4])


def test_ops_see_axes_that_are_renamed_later(transformer, x):
    a, b, _ = x.axes
    total = ng.sum(ng.pad(x[:, 1:], [1, 0, 0]), "B")
    flat = ng.flatten_at(x, 2)
    a.name, b.name = "rows", "columns"
    assert_layout(total, rows=4, D=4)
    assert_layout(ng.unflatten(flat), rows=2, columns=3, D=4)
    check(transformer, x, {total: lambda v: np.pad(v[:, 1:].sum(1), [(1, 1), (0, 0)])})


def test_plain_names_stand_for_axes(x):
    assert_layout(ng.broadcast(x[0], ["D", ng.make_axis(5, "S"), "B"]), D=4, S=5, B=3)
    assert_layout(ng.cast_axes(x, ["P", "Q", "R"]), P=2, Q=3, R=4)
    assert_layout(ng.cast_role(x, ["D", "B", "A"]), D=2, B=3, A=4)
    assert_layout(ng.tensor_slice(x, np.s_[0, 0, 1:], "rest"), rest=3)
    assert_layout(ng.unflatten(ng.flatten(x), ["D", "A", "B"]), D=4, A=2, B=3)
    assert ng.flatten(x, ["A", ["B", "D"]]).axes.full_lengths == (2, (3, 4))
    with pytest.raises(ng.AxisError, match="did you mean 'B'"):
        ng.broadcast(x, ["A", "b", "D"])


def test_rename_checks_lengths_and_map_roles_takes_names_only(x):
    longer = ng.make_axis(9, "P")
    assert_layout(ng.map_roles(x, {x.axes[0]: longer}), P=2, B=3, D=4)
    with pytest.raises(ng.IncompatibleAxesError, match="cannot rename 'A' to 'P'"):
        ng.rename(x, {"A": longer})
    for rename, names in itertools.product([ng.rename, ng.map_roles], [{"A": 3}, ["A"]]):
        with pytest.raises(TypeError, match=r"renamed by \{old: new\}"):
            rename(x, names)


def test_new_axes_go_at_any_position(transformer, x):
    new, cases = ng.make_axis(2, "S"), {}
    for position in (0, 2, 3, -1):
        cases[ng.stack([x, -x], new, position)] = lambda a, p=position: np.stack([a, -a], p)
        cases[ng.expand_dims(x, new, position)] = lambda a, p=position: np.stack([a, a], p)
    check(transformer, x, cases)
    assert ng.stack([x, x], new).axes[0] is new


def test_joining_takes_empty_pieces(transformer, x):
    joined = ng.concat_along_axis([x[:, :0], x[:, 2:], x[:, 9:], x], "B")
    check(transformer, x, {joined: lambda a: np.concatenate([a[:, 2:], a], 1)})


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge"])
def test_padding_may_be_wider_than_the_axis(transformer, mode):
    line = ng.placeholder({"A": None})
    cases = {ng.pad(line, [(7, 8)], mode=mode): lambda a: np.pad(a, (7, 8), mode)}
    check(transformer, line, cases, *(np.arange(1.0, end) for end in (2, 3, 4)))


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_padding_by_name_leaves_the_other_axes(transformer, x, mode):
    padded = ng.pad(x, {x.axes[2]: 1, "A": (2, 0)}, mode=mode)
    check(transformer, x, {padded: lambda a: np.pad(a, [(2, 0), (0, 0), (1, 1)], mode)})
    with pytest.raises(ng.AxisError, match=r"cannot pad \[Z\]"):
        ng.pad(x, {"Z": 1}, mode=mode)


def test_flatten_at_keeps_a_group_of_one_plain(x):
    first, rest = ng.flatten_at(x, 1).axes
    assert first is x.axes[0]
    assert rest == ng.FlattenedAxis(x.axes[1:])
    assert ng.flatten_at(x, 0).axes.lengths == (1, 24)
    assert ng.flatten_at(x, 3).axes.lengths == (24, 1)


@pytest.mark.parametrize("lengths", [(2, 3, 4), (None, 3, None), (None, None, None)], ids=str)
def test_unflatten_undoes_flattening(transformer, lengths):
    x = ng.placeholder(dict(zip("ABD", lengths, strict=True)))
    flat = ng.flatten(x)
    cases = {ng.unflatten(ng.flatten_at(x, idx)): lambda a: a for idx in range(4)}
    cases[ng.unflatten(ng.flip(flat, flat.axes))] = np.flip
    cases[ng.unflatten(ng.deriv(ng.squared_L2(flat[::-1]), flat))] = lambda a: 2 * a
    cases[ng.unflatten(ng.unflatten(ng.flatten(ng.flatten_at(x, 2))))] = lambda a: a
    assert all(op.axes == x.axes for op in cases)
    check(transformer, x, cases)


def test_a_shortened_flattened_axis_cannot_be_unflattened(x):
    with pytest.raises(ng.IncompatibleAxesError, match="span 24 positions"):
        ng.unflatten(ng.flatten(x)[1:])


def test_regrouping_goes_by_name_and_otherwise_row_major(transformer, x):
    a, b, d = x.axes
    cases = {
        ng.flatten(x, [[d, a], b]): lambda v: v.transpose(2, 0, 1).reshape(8, 3),
        ng.flatten(x, {"P": 4, "Q": 6}): lambda v: v.reshape(4, 6),
        ng.unflatten(ng.flatten(x), {"P": None, "Q": 2}): lambda v: v.reshape(12, 2),
    }
    check(transformer, x, cases)


def test_flattened_axes_match_only_if_their_components_do():
    wide, tall = (ng.flatten(ng.placeholder({"A": a, "B": b})) for a, b in [(2, 3), (3, 2)])
    with pytest.raises(ng.IncompatibleAxesError, match=r"axis 'A' has length . on one side"):
        wide + tall


def test_heads_split_and_merge_on_an_unset_length(transformer):
    x = ng.placeholder({"N": None, "F": None})
    heads = ng.split_axis(x, "F", {"H": 2, "F": None})
    swapped = ng.merge_axes(heads, ["F", "H"], "F")
    cases = {swapped: lambda a: a.reshape(len(a), 2, -1).transpose(0, 2, 1).reshape(a.shape)}
    check(transformer, x, cases, GRID[0], GRID.reshape(4, 6))


def test_scatter_add_may_permute_an_axis_of_its_own(transformer, x):
    order = ng.constant([2, 0, 1], {"B": 3})
    check(transformer, x, {ng.scatter_add(ng.take(x, "B", order), "B", order): lambda a: a})


@pytest.mark.parametrize(
    ("dtype", "indices"),
    [
        ("int64", [3, -4, 2**62, -(2**63)]),
        ("uint64", [2**64 - 1]),
        ("float32", [0.5, np.nan, 1e30]),
    ],
)
def test_a_bad_index_at_run_time_raises_and_does_no_harm(transformer, x, dtype, indices):
    index = ng.placeholder(x.axes[0], dtype)
    for result in (
        ng.take(x, "B", index),
        ng.put(x, "B", index, 1),
        ng.scatter_add(x[:, 0], "B", index, into=x),
    ):
        computation = transformer.computation(result, x, index)
        before = computation(GRID, [0, 2])
        for bad in indices:
            with pytest.raises(IndexError, match="for axis B=3"):
                computation(GRID, np.array([0, bad], dtype))
        np.testing.assert_array_equal(computation(GRID, [0, 2]), before)
