"""`ng.linalg`, on matrices that are well conditioned, with eigenvalues that lie far apart."""

import numpy as np

import ngraph_ir as ng

from ..record import BadInput, Match, OpRecord, Sample, Tensor, floating, replacing, tensor

PAIR = ("A", "B")
SQUARE, TALL, WIDE = {"A": 3, "B": 3}, {"A": 4, "B": 2}, {"A": 2, "B": 4}


def dominant(rng, shape, dtype):
    """It is so in every dtype."""
    diagonal = np.eye(*shape[-2:]) * (5 + 4 * np.arange(shape[-1]))
    return diagonal + rng.uniform(0, 1.5, shape) * (dtype.kind != "b")


ONE, MANY = Tensor("A B", draw=dominant), Tensor("N A B", draw=dominant)
# Of these, `banded` makes a matrix that is square at any length.
BANDS = [Tensor("A", draw=lambda rng, shape, _: rng.uniform(4, 7, shape)), Tensor("A", 0, 1)]


def banded(diagonal, above):
    at = ng.arange(diagonal.axes)
    offset = ng.rename(at, {"A": "B"}) - at
    matrix = ng.where(ng.equal(offset, 0), diagonal, ng.where(ng.equal(offset, 1), above, 0))
    return ng.axes_with_order(matrix, PAIR)


def band(diagonal, above):
    return np.diag(diagonal) + np.eye(len(above), k=1) * above[:, None]


def symmetric(a):
    return (a + a.mT) / 2


def magnitudes(vectors):
    """Their signs are LAPACK's choice."""
    return ng.absolute(vectors, metadata=vectors.metadata)


def of_matrix(matrix, axes, reference, lengths=SQUARE, pick=lambda x: x, order=None, **options):
    def call(op, a):
        return pick(op(a, PAIR, **options))

    return Sample([matrix], axes, reference, call, order, lengths=lengths)


def of_bands(axes, reference, pick=lambda x: x):
    return Sample(
        BANDS,
        axes,
        lambda *bands: reference(band(*bands)),
        lambda op, *bands: pick(op(banded(*bands), PAIR)),
        order=None,
    )


def solution_order(a, b):
    return [name for name in a if name not in (*PAIR, *b)] + replacing(A="B")(b)


def systems(solve, lengths=SQUARE, **options):
    """`solve` takes matrices for its right-hand sides."""

    def sample(inputs, axes, reference):
        def call(op, a, b):
            return op(a, b, PAIR, **options)

        return Sample(inputs, axes, reference, call, solution_order, lengths=lengths)

    return [
        sample([MANY, "N A D"], "N B D", solve),
        sample([ONE, "D A"], "D B", lambda a, b: solve(a, b.T).T),
        sample([MANY, "A"], "N B", lambda a, b: solve(a, b[:, None])[..., 0]),
    ]


def banded_system(solve, **options):
    return Sample(
        [*BANDS, "A D"],
        "B D",
        lambda diagonal, above, b: solve(band(diagonal, above), b),
        lambda op, diagonal, above, b: op(banded(diagonal, above), b, PAIR, **options),
        order=lambda *orders: replacing(A="B")(orders[-1]),
    )


def bad_matrices(apply, is_square=True):
    oblong = BadInput(lambda op: apply(op, tensor(A=2, B=3), PAIR), "must be square")
    return [
        BadInput(lambda op: apply(op, tensor(A=2, B=2), ("A", "Z")), "has no such axis"),
        BadInput(lambda op: apply(op, tensor(A=2, B=2), "A"), "a matrix is a pair of axes"),
        BadInput(lambda op: apply(op, tensor(A=2, B=2), {*PAIR}), "a matrix is a pair of axes"),
        BadInput(lambda op: apply(op, tensor(A=2, B=2), (0, 1)), "by name, not by position"),
        BadInput(lambda op: apply(op, tensor(A=2, B=2), ("A", "A")), "is repeated"),
        BadInput(lambda op: apply(op, np.eye(2), PAIR), "expected a tensor", TypeError),
        *[oblong] * is_square,
    ]


def alone(op, a, axes):
    return op(a, axes)


def bad_systems(is_square=True):
    def beside(**lengths):
        return lambda op: op(tensor(N=2, A=2, B=2), tensor(**lengths), PAIR)

    return [
        *bad_matrices(lambda op, a, axes: op(a, tensor(A=2), axes), is_square),
        BadInput(beside(D=2), "cannot solve along [A]"),
        BadInput(beside(A=2, B=2), "which the solution is to get"),
        BadInput(beside(A=3), "axis 'A' has length 2 on one side and 3"),
        BadInput(beside(A=2, N=3), "axis 'N' has length 2 on one side and 3"),
    ]


def bad_factorings(is_square):
    taken = BadInput(lambda op: op(tensor(k=2, A=2, B=2), PAIR), "give another name as new_axis")
    return [*bad_matrices(alone, is_square), taken]


def record(name, samples, bad_inputs):
    return OpRecord(f"linalg.{name}", samples, bad_inputs, takes=floating, match=Match.SUMMED)


def first(factors):
    return factors[0]


def second(factors):
    return factors[1]


def shortest(a, b):
    return np.linalg.pinv(a) @ b


def thin_svd(a):
    return np.linalg.svd(a, full_matrices=False)


def logdet(a):
    return np.linalg.slogdet(a)[1]


RECORDS = [
    record(
        "cholesky",
        [
            of_matrix(MANY, "N A B", lambda a: np.linalg.cholesky(symmetric(a)), order=replacing()),
            of_bands("A B", lambda a: np.linalg.cholesky(symmetric(a))),
        ],
        bad_matrices(alone),
    ),
    record("solve", [*systems(np.linalg.solve), banded_system(np.linalg.solve)], bad_systems()),
    record(
        "solve_triangular",
        [
            *systems(lambda a, b: np.linalg.solve(np.tril(a), b))[::2],
            systems(
                lambda a, b: np.linalg.solve(np.triu(a, 1) + np.eye(3), b),
                lower=False,
                unit_diagonal=True,
            )[1],
            banded_system(np.linalg.solve, lower=False),
        ],
        bad_systems(),
    ),
    record(
        "lstsq",
        [systems(shortest, TALL)[0], systems(shortest, WIDE)[2], banded_system(shortest)],
        [
            *bad_systems(is_square=False),
            BadInput(
                lambda op: op(tensor(A=2, B=2), tensor(A=2), PAIR, rcond=tensor(A=2)), "one number"
            ),
        ],
    ),
    record(
        "inv",
        [
            of_matrix(MANY, "N B A", np.linalg.inv, order=replacing(A="B", B="A")),
            of_bands("B A", np.linalg.inv),
        ],
        bad_matrices(alone),
    ),
    record("logdet", [of_matrix(MANY, "N", logdet), of_bands("", logdet)], bad_matrices(alone)),
    record(
        "eigh",
        [
            of_matrix(MANY, "N k", lambda a: np.linalg.eigvalsh(symmetric(a)), pick=first),
            of_matrix(
                MANY,
                "N A mode",
                lambda a: abs(np.linalg.eigh(symmetric(a))[1]),
                pick=lambda factors: magnitudes(factors[1]),
                new_axis="mode",
            ),
            of_bands("k", lambda a: np.linalg.eigvalsh(symmetric(a)), first),
        ],
        bad_factorings(is_square=True),
    ),
    record(
        "svd",
        [
            of_matrix(MANY, "N A k", lambda a: thin_svd(a).U, TALL, first),
            of_matrix(ONE, "k B", lambda a: abs(thin_svd(a).Vh), WIDE, lambda x: magnitudes(x[2])),
            of_matrix(ONE, "k", lambda a: thin_svd(a).S, {"A": 2}, second),
        ],
        bad_factorings(is_square=False),
    ),
    record(
        "qr",
        [
            of_matrix(MANY, "N A k", lambda a: np.linalg.qr(a).Q, TALL, first),
            of_matrix(MANY, "N k B", lambda a: np.linalg.qr(a).R, WIDE, second),
            of_matrix(ONE, "A k", lambda a: np.linalg.qr(a).Q, WIDE, first),
            Sample(
                BANDS,
                "k B",
                lambda *bands: np.linalg.qr(band(*bands).T).R,
                lambda op, *bands: op(ng.cast_role(banded(*bands), PAIR[::-1]), PAIR)[1],
                order=None,
            ),
        ],
        bad_factorings(is_square=False),
    ),
]
