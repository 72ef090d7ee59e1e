"""Which entries of a table get a gradient, and which indices are refused."""

import numpy as np
import pytest

import ngraph_ir as ng


def look_up(transformer, **options):
    table = ng.variable({"V": 3, "F": 1}, initial_value=[[10], [20], [30]])
    indices = ng.placeholder({"N": 4})
    rows = ng.lookuptable(table, indices, {"N": 4, "F": 1}, **options)
    return transformer.computation([rows, ng.deriv(rows, table, 1.0)], indices)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [1, 0, 3]), ({"pad_idx": 0}, [0, 0, 3]), ({"update": False}, [0, 0, 0])],
)
def test_gradients_accumulate_except_where_they_are_switched_off(transformer, options, expected):
    rows, gradient = look_up(transformer, **options)([2.0, 0.0, 2.0, 2.0])
    assert rows.ravel().tolist() == [30, 10, 30, 30]
    assert gradient.ravel().tolist() == expected


@pytest.mark.parametrize("index", [3, -1, 0.5, np.nan])
def test_a_bad_index_is_an_error(transformer, index):
    with pytest.raises(ng.OutOfRangeError, match=f"index {index} .* axis V=3"):
        look_up(transformer)([0, index, 1, 2])
