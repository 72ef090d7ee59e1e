"""Axes: names, lengths, roles and set algebra."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph import axes as axes_module

A, B, C, D = (ng.make_axis(n, name) for n, name in enumerate("ABCD", 2))
N, REC = ng.make_axis(8, "N"), ng.make_axis(9, "REC")


def test_axes_are_uniquely_named_by_default():
    assert len({ng.make_axis(3).name for _ in range(100)}) == 100
    assert ng.make_axis(3) != ng.make_axis(3)


def test_an_axis_keeps_what_it_was_given():
    axis = ng.make_axis(length=np.int8(3), name="rows", docstring="top to bottom")
    assert (axis.length, axis.name, axis.docstring) == (3, "rows", "top to bottom")
    assert type(axis.length) is int
    assert ng.make_axis().length is None


def test_equality_and_hash_use_the_name_only():
    longer = ng.make_axis(100, "A")
    assert longer == A
    assert hash(longer) == hash(A)
    assert ng.make_axis(A.length, "other") != A
    assert A != "A"


def test_existing_ops_see_a_new_name_and_length():
    axis = ng.make_axis()
    x = ng.placeholder([axis, B])
    y = ng.exp(x)[1:]
    assert axis.named("T") is axis
    axis.length = 5
    assert (y.axes.names, y.axes.lengths) == (("T", "B"), (4, 3))
    axis.name, axis.length = "N", 2
    assert y.axes.batch_axis().length == 1


def test_lengths_are_fixed_when_a_computation_is_made(transformer):
    axis = ng.make_axis(2)
    counted = ng.arange(axis)
    short = transformer.computation(counted)
    axis.length = 3
    assert transformer.computation(counted)().tolist() == [0, 1, 2]
    assert short().tolist() == [0, 1]


def test_a_changed_length_is_checked_again_when_a_computation_is_made(transformer):
    first, second = ng.make_axis(2, "T"), ng.make_axis(2, "T")
    total = ng.arange(first) + ng.arange(second)
    second.length = 3
    with pytest.raises(ng.IncompatibleAxesError, match="length 2 on one side and 3"):
        transformer.computation(total)


def test_a_bad_length_is_refused_and_changes_nothing():
    with pytest.raises(ValueError, match="negative length -1"):
        ng.make_axis(-1)
    axes = ng.make_axes({"P": 1, "Q": 2})
    with pytest.raises(ValueError, match="negative"):
        axes[0].length = -1
    with pytest.raises(ValueError, match="negative"):
        axes.set_shape((5, -1))
    with pytest.raises(ValueError, match="does not fit"):
        axes.set_shape((5,))
    assert axes.lengths == (1, 2)
    axes.set_shape((0, 7))
    assert axes.lengths == (0, 7)


@pytest.mark.parametrize("length", [2.0, "3", True])
def test_a_length_is_an_integer(length):
    with pytest.raises(TypeError, match="must be an integer"):
        ng.make_axis(length)


def test_a_derived_length_cannot_be_assigned():
    with pytest.raises(ng.AxisError, match="it follows from"):
        ng.slice_axis(D, slice(1, None)).length = 2


def test_roles_come_from_names():
    roles = [(a.is_batch, a.is_recurrent, a.is_channel) for a in (N, REC, C, A)]
    assert roles == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)]
    assert ng.slice_axis(N, slice(2)).is_batch
    assert not ng.make_axis(1, "n").is_batch


def test_axes_are_found_by_role():
    axes = ng.make_axes([C, N, A, REC])
    assert (axes.batch_axis(), axes.recurrent_axis(), axes.channel_axis()) == (N, REC, C)
    picked = axes.batch_axes(), axes.sample_axes(), axes.feature_axes()
    assert [each.names for each in picked] == [("N",), ("C", "A", "REC"), ("C", "A")]
    plain = ng.make_axes([A])
    assert (plain.batch_axis(), plain.recurrent_axis(), plain.channel_axis()) == (None,) * 3
    assert plain.batch_axes() == ng.make_axes()


@pytest.mark.parametrize(
    "s", [np.s_[:], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-2], np.s_[4:1], np.s_[-9:99]]
)
def test_a_sliced_axis_has_the_name_and_the_length_of_the_slice(s):
    sliced = ng.slice_axis(D, s)
    assert (sliced.name, sliced.length) == ("D", len(np.empty(5)[s]))


def test_slice_axis_refuses_what_is_no_slice():
    with pytest.raises(TypeError, match="takes a slice"):
        ng.slice_axis(D, 1)
    with pytest.raises(ValueError, match="step cannot be zero"):
        ng.slice_axis(D, slice(0, 2, 0))


def test_axes_are_made_from_an_axis_an_iterable_or_a_dict():
    expected = ng.make_axes([A, B])
    for given in [(A, B), iter([A, B]), expected, {"A": 2, "B": 3}]:
        made = ng.make_axes(given)
        assert (made.names, made.lengths) == (("A", "B"), (2, 3))
    assert ng.make_axes(A).names == ("A",)
    assert (len(ng.make_axes()), ng.make_axes().size) == (0, 1)


@pytest.mark.parametrize("given", ["A", ["A"], (2, 3), 4, [A, None]])
def test_other_things_are_not_axes(given):
    with pytest.raises(ng.AxisError, match="expected an Axis"):
        ng.make_axes(given)


def test_a_repeated_name_is_an_error_that_names_it():
    with pytest.raises(ValueError, match="'B' is repeated"):
        ng.make_axes([A, B, ng.make_axis(7, "B")])
    with pytest.raises(ValueError, match="'A' is repeated"):
        ng.make_axes([A, B]) + ng.make_axes([C, A])


def test_axes_are_an_immutable_sequence():
    source = [A, B, C]
    axes = ng.make_axes(source)
    source.clear()
    assert (axes[0], axes[-1], axes["B"], list(reversed(axes))) == (A, C, B, [C, B, A])
    assert isinstance(axes[1:], ng.Axes)
    assert axes[1:].names == ("B", "C")
    assert (axes.index(C), axes.index("B"), axes.size) == (2, 1, 24)
    assert (B in axes, "B" in axes, D in axes) == (True, True, False)
    assert (axes.find_by_name("B").names, axes.find_by_name("Z").names) == (("B",), ())
    with pytest.raises(ValueError, match="no axis 'D'"):
        axes.index(D)
    with pytest.raises(TypeError):
        axes[0] = D


@pytest.mark.parametrize(
    ("left", "right"),
    [(ng.make_axes, ng.make_axes), (ng.make_axes, list), (list, ng.make_axes), (tuple, ng.Axes)],
)
def test_set_algebra_keeps_the_left_order(left, right):
    a, b = left([C, A, B]), right([B, D, C])
    results = a - b, a & b, a | b, a + right([D])
    assert ["".join(axes.names) for axes in results] == ["A", "CB", "CABD", "CABD"]


def test_either_side_may_be_one_axis():
    axes = ng.make_axes([A, B])
    results = axes + C, C + axes, axes - A, A - axes, B & axes, B | axes, A + B, A | A
    expected = ["ABC", "CAB", "B", "", "B", "BA", "AB", "A"]
    assert ["".join(each.names) for each in results] == expected


def test_names_can_pick_from_axes():
    axes = ng.make_axes([REC, A, N])
    assert (axes - "REC").names == ("A", "N")
    assert (axes & ["N", REC]).lengths == (9, 8)


def test_equality_is_ordered_and_the_set_tests_are_not():
    axes = ng.make_axes([A, B])
    assert axes == [A, B] == ng.make_axes({"A": 9, "B": None})
    assert hash(axes) == hash(ng.make_axes({"A": 9, "B": None}))
    assert axes[:1] == A == axes[:1]
    assert all(axes != other for other in ([B, A], [A], [A, A], (2, 3), None))
    others = [B, A], [A], [B, C, A], [C]
    assert [axes.is_sub_set(other) for other in others] == [True, False, True, False]
    assert [axes.is_super_set(other) for other in others] == [True, True, False, False]
    assert [axes.is_equal_set(other) for other in others] == [True, False, False, False]
    assert [axes.is_not_equal_set(other) for other in others] == [False, True, True, True]


def test_a_nested_sequence_becomes_a_flattened_axis():
    axes = ng.make_axes([A, [B, (C, D)]])
    assert [axis.is_flattened for axis in axes] == [False, True]
    assert (axes.lengths, axes.full_lengths) == ((2, 60), (2, (3, (4, 5))))
    assert axes == [A, [B, [C, D]]]
    assert axes.flatten().length == axes.size == 120


def test_flattened_axes_are_equal_when_their_components_are():
    flat = ng.FlattenedAxis([A, B])
    assert flat.axes == [A, B]
    assert {flat} == {ng.make_axes([A, B]).flatten()}
    assert flat != ng.FlattenedAxis([B, A])
    assert flat != ng.make_axis(6, flat.name)


def test_a_flattened_axis_has_no_role_and_follows_its_components():
    batch = ng.make_axis(name="N")
    flat = ng.FlattenedAxis([batch, B])
    assert not ng.FlattenedAxis([batch]).is_batch
    assert flat.length is None
    batch.length = 4
    assert flat.length == 12


def test_the_size_needs_every_length():
    with pytest.raises(ValueError, match="'T' is not set"):
        _ = ng.make_axes({"A": 2, "T": None}).size


def test_the_errors_and_the_public_module():
    assert issubclass(ng.UnmatchedAxesError, ng.IncompatibleAxesError)
    assert issubclass(ng.IncompatibleAxesError, ValueError)
    assert ng.op_graph.axes is axes_module
    assert all(getattr(ng, name) is getattr(axes_module, name) for name in axes_module.__all__)
