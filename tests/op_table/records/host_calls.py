"""Fourier transforms and callbacks."""

import numpy as np

import ngraph_ir as ng

from ..record import FLOATS, BadInput, Match, OpRecord, Sample, axis_of, floating, joint, tensor


def _parts(name, inputs, **options):
    """A sample for each part of the transform along B."""
    pair = len(inputs) == 2

    def sample(part):
        def reference(*x):
            z = getattr(np.fft, name)(x[0] + 1j * x[1] if pair else x[0], **options)
            return (z.real, z.imag)[part]

        def call(op, *x):
            return op(x if pair else x[0], "B", **options)[part]

        return Sample(inputs, inputs[0], reference, call, joint, nonempty="B")

    return [sample(0), sample(1)]


def _transform(name, samples, *bad_inputs):
    common = [
        BadInput(lambda op: op(tensor(A=3), "B"), "along [B]: the operand has no such axis"),
        BadInput(lambda op: op(tensor(A=0), "A"), "of length 0 along 'A'"),
        BadInput(lambda op: op(tensor(A=3), "A", n=0), "n is a whole number from 1 up"),
        BadInput(lambda op: op(tensor(A=3), "A", norm="orto"), "did you mean 'ortho'"),
        BadInput(lambda op: op(tensor(A=3), tensor(A=3), "A"), "the parts go in as one pair"),
    ]
    return OpRecord(f"fft.{name}", samples, [*common, *bad_inputs], floating, match=Match.SUMMED)


_OF_PAIRS = [
    BadInput(lambda op: op((tensor(A=3), tensor(A=4)), "A"), "length 3 on one side and 4"),
    BadInput(lambda op: op([tensor(A=3)] * 3, "A"), "(real, imaginary), not 3 parts"),
]


def _power(op, x, exponent=3):
    """Each derivative is a callback again."""

    def backward(error, result, x):
        return exponent * error * _power(ng.callback, x, exponent - 1) if exponent else None

    return op(_POWERS[exponent], [x], x.axes, x.dtype, backward)


_POWERS = [lambda x, n=n: (x.astype(np.float64) ** n).astype(x.dtype) for n in range(4)]


def _weighted(op, x, w):
    def backward(error, result, x, w):
        return error * w, ng.dot(error, x)

    x = ng.axes_with_order(x, ["A", "B"])
    return op(lambda x, w: x.astype(float) @ w.astype(float), [x, w], "A", x.dtype, backward)


RECORDS = [
    _transform(
        "fft",
        [*_parts("fft", ["A B", "A B"]), _parts("fft", ["B"], n=5, norm="forward")[0]],
        *_OF_PAIRS,
    ),
    _transform(
        "ifft",
        [*_parts("ifft", ["A B", "A B"]), _parts("ifft", ["B", "B"], n=6, norm="ortho")[0]],
        *_OF_PAIRS,
    ),
    _transform(
        "rfft",
        [*_parts("rfft", ["A B"]), _parts("rfft", ["D B"], n=7, norm="ortho")[1]],
        BadInput(lambda op: op((tensor(A=3), tensor(A=3)), "A"), "a real tensor, not a pair"),
    ),
    _transform(
        "irfft",
        [
            Sample(
                ["A B", "A B"],
                "A B",
                lambda x, y: np.fft.irfft(x + 1j * y, 7),
                lambda op, x, y: op((x, y), "B", 7),
                joint,
            ),
            Sample(
                ["K D", "K D"],
                "K D",
                lambda x, y: np.fft.irfft(x + 1j * y, axis=0, norm="forward"),
                lambda op, x, y: op((x, y), "K", norm="forward"),
                joint,
                lengths={"K": 4},
                shortest={"K": 2},
            ),
            Sample(
                ["B", "A"],
                "B",
                lambda x, y: np.fft.irfft(x, len(y)),
                lambda op, x, y: op(x, "B", axis_of(y, "A")),
                nonempty="A B",
            ),
        ],
        *_OF_PAIRS,
    ),
    OpRecord(
        "callback",
        [
            Sample(["A B"], "A B", lambda x: x**3, _power),
            Sample(["A B", "B"], "A", np.matmul, _weighted),
        ],
        [
            BadInput(lambda op: op(3, [], (), float), "takes a function, not 3", TypeError),
            BadInput(lambda op: op(abs, [tensor(A=3)], "B", float), "has the axis 'B'"),
            BadInput(lambda op: op(abs, [tensor(A=3)], "A", complex), "is not supported"),
        ],
        match=Match.SUMMED,
        dtypes=FLOATS,
    ),
]
