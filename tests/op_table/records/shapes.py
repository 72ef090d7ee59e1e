"""Ops that move elements or relabel axes, and keep the dtype."""

import numpy as np

import ngraph_ir as ng

from ..record import BadInput, OpRecord, Sample, Specials, Tensor, axis_of, replacing, same, tensor


def shape_op(name, samples, *bad_inputs):
    return OpRecord(name, samples, bad_inputs, specials=Specials.SCATTERED)


def by_position(inputs, axes, reference, call, **more):
    return Sample(inputs, axes, reference, call, positional=True, **more)


def unset(*names):
    return [ng.make_axis(name=name) for name in names]


def renaming(name):
    return shape_op(
        name,
        [
            Sample(["A B"], "X B", same, lambda op, x: op(x, {"A": "X"}), replacing(A="X")),
            Sample(
                ["A B"],
                "B A",
                same,
                lambda op, x: op(x, {"A": "B", "B": "A"}),
                replacing(A="B", B="A"),
            ),
        ],
        BadInput(lambda op: op(tensor(A=2), {"B": "X"}), "cannot rename [B]"),
        BadInput(lambda op: op(tensor(A=2, B=2), {"A": "B"}), "axis 'B' is repeated"),
    )


def padding(mode, widths):
    return by_position(
        ["A B"],
        "A B",
        lambda x: np.pad(x, widths, mode),
        lambda op, x: op(x, widths, mode=mode),
        nonempty="" if mode == "constant" else "A B",
    )


def merged(x, first, count):
    shape = x.shape
    return x.reshape(*shape[:first], np.prod(shape[first : first + count]), *shape[first + count :])


RECORDS = [
    shape_op(
        "broadcast",
        [
            Sample(
                ["B D", "D A B"],
                "D A B",
                lambda x, like: np.broadcast_to(x.T[:, None], like.shape),
                lambda op, x, like: op(x, like.axes),
                lambda x, like: like,
            )
        ],
        BadInput(lambda op: op(tensor(A=2), {"B": 2}), "[A=2] is not among [B=2]"),
        BadInput(lambda op: op(tensor(A=1), {"A": 2}), "a length of 1 does not stretch"),
    ),
    shape_op(
        "axes_with_order",
        [
            Sample(["A B"], "B A", np.transpose, lambda op, x: op(x, ["B", "A"]), None),
            Sample(["D A B"], "B A D", np.transpose, lambda op, x: op(x, ["B", "A", "D"]), None),
        ],
        BadInput(lambda op: op(tensor(A=2, B=3), ["A"]), "that leaves out [B=3]"),
        BadInput(lambda op: op(tensor(A=2), ["A", "B"]), "the operand has no such axis"),
    ),
    shape_op(
        "expand_dims",
        [
            by_position(
                ["A B"],
                "A X B",
                lambda x: np.repeat(x[:, None], 3, 1),
                lambda op, x: op(x, ng.make_axis(3, "X"), 1),
            )
        ],
        BadInput(lambda op: op(tensor(A=2), {"A": 2}, 0), "the operand already has it"),
        BadInput(lambda op: op(tensor(A=2), {"B": 2}, 2), "at position 2 of 1"),
    ),
    shape_op(
        "cast_axes",
        [by_position(["A B"], "B X", same, lambda op, x: op(x, unset("B", "X")))],
        BadInput(lambda op: op(tensor(A=2), {"X": 3}), "A=2 and X=3 differ in length"),
        BadInput(lambda op: op(tensor(A=2, B=3), {"X": 6}), "cannot relabel 2 axes"),
    ),
    shape_op(
        "cast_role",
        [by_position(["A B"], "X A", same, lambda op, x: op(x, {"X": 99, "A": 98}))],
        BadInput(lambda op: op(tensor(A=2, B=3), {"X": 6}), "cannot relabel 2 axes"),
    ),
    renaming("rename"),
    renaming("map_roles"),
    shape_op(
        "tensor_slice",
        [
            by_position(
                ["A B"],
                "A B",
                lambda x: x[1:, ::-2],
                lambda op, x: op(x, np.s_[1:, ::-2]),
            ),
            by_position(
                ["A D B"],
                "X Y",
                lambda x: x[::3, -1, :-1],
                lambda op, x: op(x, np.s_[::3, -1, :-1], unset("X", "Y")),
                nonempty="D",
            ),
            by_position(
                ["A B", Tensor("", -2, 2, np.int8), Tensor("", -3, -1, np.int64)],
                "A B",
                lambda x, i, step: x[i:, :i:step],
                lambda op, x, i, step: op(x, np.s_[i:, :i:step]),
            ),
        ],
        BadInput(lambda op: op(tensor(A=2), [slice(tensor())]), "must be an integer"),
        BadInput(lambda op: op(tensor(A=2), [slice(tensor(int, B=1))]), "must be a scalar"),
        BadInput(lambda op: op(tensor(A=2), [2]), "index 2 is out of range for axis A=2"),
        BadInput(lambda op: op(tensor(A=2, B=2), [0]), "cannot slice 2 axes with 1 indices"),
        BadInput(lambda op: op(tensor(A=2), [slice(None, None, 0)]), "step cannot be zero"),
        BadInput(lambda op: op(tensor(A=2), [tensor()]), "ng.take", TypeError),
    ),
    shape_op(
        "slice_along_axis",
        [
            Sample(["A B"], "A", lambda x: x[:, 0], lambda op, x: op(x, "B", 0), nonempty="B"),
            Sample(["A B"], "A B", lambda x: x[1::2], lambda op, x: op(x, "A", np.s_[1::2])),
        ],
        BadInput(lambda op: op(tensor(A=2), "B", 0), "cannot slice along [B]"),
        BadInput(lambda op: op(tensor(A=2), "A", -3), "index -3 is out of range"),
    ),
    shape_op(
        "flip",
        [
            Sample(["A B"], "A B", np.fliplr, lambda op, x: op(x, "B")),
            Sample(["A B"], "A B", np.flip, lambda op, x: op(x, ["B", "A"])),
        ],
        BadInput(lambda op: op(tensor(A=2), "B"), "cannot flip [B]"),
    ),
    shape_op(
        "pad",
        [
            padding("constant", [(1, 0), (2, 3)]),
            padding("reflect", [(2, 5), (1, 0)]),
            padding("symmetric", [(0, 0), (5, 2)]),
            padding("edge", [(2, 1), (0, 3)]),
            by_position(
                ["A B"],
                "X Y",
                lambda x: np.pad(x, 2, constant_values=1),
                lambda op, x: op(x, [2, 2], unset("X", "Y"), value=1),
            ),
        ],
        BadInput(lambda op: op(tensor(A=2, B=2), [1]), "cannot pad 2 axes by [1]"),
        BadInput(lambda op: op(tensor(A=2), [-1]), "integers that are not negative"),
        BadInput(lambda op: op(tensor(A=2), [(1, 2, 3)]), "one width or (before, after)"),
        BadInput(lambda op: op(tensor(A=2), [1], mode="reflekt"), "did you mean 'reflect'?"),
        BadInput(lambda op: op(tensor(A=0), [1], mode="edge"), "A=0 in mode 'edge': it is empty"),
    ),
    shape_op(
        "stack",
        [
            Sample(
                ["A B", "B A", "A B"],
                "A X B",
                lambda x, y, z: np.stack([x, y.T, z], 1),
                lambda op, *pieces: op(pieces, ng.make_axis(3, "X"), 1),
                lambda x, *_: [x[0], "X", x[1]],
            ),
            Sample(["", ""], "X", lambda *xs: np.stack(xs), lambda op, *xs: op(xs, "X"), None),
        ],
        BadInput(lambda op: op([], "X"), "cannot stack an empty list"),
        BadInput(lambda op: op([tensor(A=2)], {"X": 2}), "cannot stack 1 tensors along X=2"),
        BadInput(lambda op: op([tensor(A=2), tensor(B=2)], "X"), "with different axes"),
        BadInput(lambda op: op([tensor(A=2), tensor(A=3)], "X"), "axis 'A' has length"),
    ),
    shape_op(
        "concat_along_axis",
        [
            Sample(
                ["A B", "D A"],
                "A B",
                lambda x, y: np.concatenate([x, y.T, x], 1),
                lambda op, x, y: op([x, ng.rename(y, {"D": "B"}), x], "B"),
            ),
            Sample(
                ["A B", "A B"],
                "A B",
                lambda *xs: np.concatenate(xs),
                lambda op, *xs: op(xs, axis_of(xs[0], "A")),
            ),
        ],
        BadInput(lambda op: op([], "A"), "cannot join an empty list"),
        BadInput(lambda op: op([tensor(A=2), tensor(B=2)], "A"), "cannot join along [A]"),
        BadInput(lambda op: op([tensor(A=2, B=2), tensor(A=2, B=3)], "A"), "axis 'B' has length"),
    ),
    shape_op(
        "flatten",
        [
            by_position(["A B"], "(A,B)", np.ravel, lambda op, x: op(x)),
            by_position(
                ["A B D"],
                "A (B,D)",
                lambda x: merged(x, 1, 2),
                lambda op, x: op(x, [x.axes[0], x.axes[1:]]),
            ),
        ],
        BadInput(lambda op: op(tensor(A=2, B=3), {"X": 5}), "span 5 positions"),
    ),
    shape_op(
        "flatten_at",
        [
            by_position(["A D B"], "(A,D) B", lambda x: merged(x, 0, 2), lambda op, x: op(x, 2)),
            by_position(["A D B"], "A (D,B)", lambda x: merged(x, 1, 2), lambda op, x: op(x, 1)),
        ],
        BadInput(lambda op: op(tensor(A=2), 2), "cannot flatten at position 2 of 1 axes"),
    ),
    shape_op(
        "unflatten",
        [
            by_position(["A B"], "A B", same, lambda op, x: op(ng.flatten(x))),
            by_position(
                ["A B"],
                "X Y",
                lambda x: x.reshape(2, 6),
                lambda op, x: op(ng.flatten(x), {"X": 2, "Y": 6}),
                lengths={"A": 3, "B": 4},
            ),
        ],
        BadInput(lambda op: op(tensor(A=6), {"X": 2, "Y": 2}), "span 4 positions"),
    ),
    shape_op(
        "split_axis",
        [
            Sample(
                ["A B"],
                "A X Y",
                lambda x: x.reshape(len(x), 3, 7),
                lambda op, x: op(x, "B", {"X": 3, "Y": None}),
                replacing(B="X Y"),
                lengths={"B": 21},
            )
        ],
        BadInput(lambda op: op(tensor(A=7), "A", {"X": 2, "Y": None}), "but A=7 does not"),
        BadInput(lambda op: op(tensor(A=4, B=2), "A", {"B": 2, "Y": 2}), "axis 'B' is repeated"),
    ),
    shape_op(
        "merge_axes",
        [
            Sample(
                ["A D B"],
                "X D",
                lambda x: merged(x.transpose(2, 0, 1), 0, 2),
                lambda op, x: op(x, ["B", "A"], "X"),
                lambda x: list(dict.fromkeys(replacing(A="X", B="X")(x))),
            )
        ],
        BadInput(lambda op: op(tensor(A=2, B=3), ["A", "B"], {"X": 5}), "span 6 positions"),
        BadInput(lambda op: op(tensor(A=2), ["A", "B"], "X"), "cannot merge [B]"),
    ),
]
