"""Other values and other sizes run in the same program. The stored cases have each operator."""

import numpy as np

from ngraph_ir.importers import load_model

from .support import net, op


def test_a_selection_of_none_one_or_more_rows():
    ops = [
        op("BooleanMask", "x mask", "rows at"),
        op("Reshape", "rows shape", "reshaped old"),
        op("Slice", "x starts ends", "part"),
        op("Cast", "at", "lengths", to=2),
        op("LengthsRangeFill", "lengths", "places"),
    ]
    model = load_model(net(*ops, inputs="x mask shape starts ends", outputs="reshaped part places"))
    for mask, shape, start in ([1, 0, 1], [0, -1], -3), ([0, 0], [-1, 2], 1), ([0, 1], [2, -1], 0):
        x, flags = np.arange(4.0 * len(mask)).reshape(-1, 4), np.array(mask, bool)
        feed = {"x": x, "mask": flags, "shape": shape, "starts": [start], "ends": [-1]}
        reshaped, part, places = model(feed).values()
        np.testing.assert_array_equal(reshaped, x[flags].reshape(shape[0] or sum(mask), shape[1]))
        np.testing.assert_array_equal(part, x[start + (start < 0) :])
        assert places.tolist() == [k for at in np.flatnonzero(flags) for k in range(at)]
    assert model.computation(feed).stats.compiles == 1
