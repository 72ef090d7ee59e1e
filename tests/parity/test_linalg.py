"""`ng.linalg` against PyTorch: values, gradients, forward derivatives and Hessian products."""

import numpy as np
import pytest
import torch

import ngraph_ir as ng

PAIR = ("i", "j")
# Forward mode scripts some of PyTorch's own rules when it is first used.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


def general(rng, m, n):
    return rng.normal(size=(2, m, n))


def definite(rng, m, n):
    x = general(rng, m, n)
    return x @ x.mT / n + np.eye(n)


def deficient(rng, m, n):
    return general(rng, m, 2) @ general(rng, 2, n)


def with_a_zero_column(rng, m, n):
    return general(rng, m, n) * (np.arange(n) > 0)


def repeated(rng, m, n):
    return np.stack([np.eye(m, n), 2 * np.eye(m, n)])


def squares(factors):
    """The signs of vectors are LAPACK's choice."""
    return [x * x for x in factors]


def triangular(lower, unit):
    return (
        lambda a, b: [ng.linalg.solve_triangular(a, b, PAIR, lower=lower, unit_diagonal=unit)],
        lambda a, b: [torch.linalg.solve_triangular(a, b, upper=not lower, unitriangular=unit)],
    )


# Ours and PyTorch's.
FUNCTIONS = {
    "cholesky": (
        lambda a, b: [ng.linalg.cholesky(a, PAIR)],
        lambda a, b: [torch.linalg.cholesky(a)],
    ),
    "solve": (lambda a, b: [ng.linalg.solve(a, b, PAIR)], lambda a, b: [torch.linalg.solve(a, b)]),
    "lower": triangular(True, False),
    "upper": triangular(False, False),
    "unit": triangular(True, True),
    "inv": (lambda a, b: [ng.linalg.inv(a, PAIR)], lambda a, b: [torch.linalg.inv(a)]),
    "logdet": (lambda a, b: [ng.linalg.logdet(a, PAIR)], lambda a, b: [torch.logdet(a)]),
    "slogdet": (
        lambda a, b: [ng.linalg.logdet(a, PAIR, absolute=True)],
        lambda a, b: [torch.linalg.slogdet(a)[1]],
    ),
    "eigh": (
        lambda a, b: squares(ng.linalg.eigh(a, PAIR)),
        lambda a, b: squares(torch.linalg.eigh(a)),
    ),
    "svd": (
        lambda a, b: squares(ng.linalg.svd(a, PAIR)),
        lambda a, b: squares(torch.linalg.svd(a, full_matrices=False)),
    ),
    "qr": (lambda a, b: ng.linalg.qr(a, PAIR), lambda a, b: torch.linalg.qr(a)),
    "lstsq": (
        lambda a, b: [ng.linalg.lstsq(a, b, PAIR)],
        lambda a, b: [torch.linalg.lstsq(a, b, driver="gelsd").solution],
    ),
    "pinv": (lambda a, b: [ng.linalg.lstsq(a, b, PAIR)], lambda a, b: [torch.linalg.pinv(a) @ b]),
    "sum of eigenvalues": (
        lambda a, b: [ng.sum(ng.exp(ng.linalg.eigh(a, PAIR)[0]), "k")],
        lambda a, b: [torch.linalg.eigvalsh(a).exp().sum(-1)],
    ),
    "sum of singular values": (
        lambda a, b: [ng.sum(ng.square(ng.linalg.svd(a, PAIR)[1]), "k")],
        lambda a, b: [torch.linalg.svdvals(a).square().sum(-1)],
    ),
    "first singular vector": (
        lambda a, b: squares([ng.linalg.svd(a, PAIR)[0][..., 0]]),
        lambda a, b: squares([torch.linalg.svd(a, full_matrices=False)[0][..., 0]]),
    ),
}
SHAPES = [(5, 5), (7, 4), (4, 7), (1, 3), (3, 1)]
SMOOTH = [
    *((name, definite, (n, n)) for name in ("cholesky", "logdet", "eigh") for n in (1, 6)),
    *((name, definite, (6, 6)) for name in ("lower", "upper", "unit")),
    *((name, general, (n, n)) for name in ("solve", "inv", "slogdet") for n in (1, 6)),
    *((name, general, shape) for name in ("svd", "qr", "lstsq") for shape in SHAPES),
    *(("pinv", draw, shape) for draw in (deficient, repeated) for shape in SHAPES[:3]),
    ("cholesky", definite, (200, 200)),
    ("solve", definite, (200, 200)),
]
# PyTorch's second derivatives are not finite at these.
DEGENERATE = [
    ("sum of eigenvalues", repeated, (4, 4)),
    *(("sum of singular values", d, shape) for d in (repeated, deficient) for shape in SHAPES[:3]),
    ("first singular vector", with_a_zero_column, (4, 4)),
]


def theirs(function, point, tangents):
    def cost(*point):
        return sum(torch.sin(x).sum() for x in function(*point))

    point = [torch.tensor(x, requires_grad=True) for x in point]
    tangents = [torch.tensor(x) for x in tangents]
    gradients = torch.autograd.grad(cost(*point), point, create_graph=True, materialize_grads=True)
    pairing = sum((g * t).sum() for g, t in zip(gradients, tangents, strict=True))
    second = torch.autograd.grad(pairing, point, materialize_grads=True)
    slope = torch.func.jvp(cost, tuple(x.detach() for x in point), tuple(tangents))[1]
    return [x.detach().numpy() for x in (*function(*point), slope, *gradients, *second)]


def ours(transformer, function, point, tangents, dtype):
    a = ng.placeholder(dict.fromkeys(["N", "i", "j"]), dtype)
    inputs = [a, ng.placeholder(a.axes[:2] + ng.make_axis(name="side"), dtype)]
    directions = [ng.placeholder(x.axes, dtype) for x in inputs]
    results = function(*inputs)
    cost = sum(ng.sum(ng.sin(x), out_axes=()) for x in results)
    gradients = ng.deriv(cost, inputs)
    second = ng.deriv(sum(map(ng.dot, gradients, directions)), inputs)
    wanted = [*results, ng.jvp(cost, inputs, directions), *gradients, *second]
    return transformer.computation(wanted, *inputs, *directions)(*point, *tangents)


def both(transformer, name, draw, shape, dtype):
    rng = np.random.default_rng(0)
    point = [draw(rng, *shape), general(rng, shape[0], 3)]
    tangents = [rng.normal(size=x.shape) for x in point]
    if name in ("cholesky", "eigh", "sum of eigenvalues"):
        tangents[0] = tangents[0] + tangents[0].mT
    own, other = FUNCTIONS[name]
    actual = ours(transformer, own, point, tangents, dtype)
    return list(zip(actual, theirs(other, point, tangents), strict=True))


def assert_close(pairs, tolerance):
    for actual, expected in pairs:
        bound = tolerance * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def label(value):
    return getattr(value, "__name__", str(value))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-3)])
@pytest.mark.parametrize(("name", "draw", "shape"), SMOOTH, ids=label)
def test_values_and_two_derivatives(transformer, name, draw, shape, dtype, tolerance):
    assert_close(both(transformer, name, draw, shape, dtype), tolerance)


@pytest.mark.parametrize(("name", "draw", "shape"), DEGENERATE, ids=label)
def test_first_derivatives_where_values_repeat_or_vanish(transformer, name, draw, shape):
    value, _, gradient, *_ = both(transformer, name, draw, shape, "float64")
    assert_close([value, gradient], 1e-11)
