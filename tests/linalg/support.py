"""Each function of `ng.linalg` as one of a matrix and a vector, and data for them."""

import numpy as np

import ngraph_ir as ng

PAIR = ("i", "j")
SQUARE = {
    "cholesky": lambda a, b: [ng.linalg.cholesky(a, PAIR)],
    "solve": lambda a, b: [ng.linalg.solve(a, b, PAIR)],
    "solve_triangular": lambda a, b: [ng.linalg.solve_triangular(a, b, PAIR)],
    "inv": lambda a, b: [ng.linalg.inv(a, PAIR)],
    "logdet": lambda a, b: [ng.linalg.logdet(a, PAIR)],
    "eigh": lambda a, b: ng.linalg.eigh(a, PAIR),
}
ANY_SHAPE = {
    "svd": lambda a, b: ng.linalg.svd(a, PAIR),
    "qr": lambda a, b: ng.linalg.qr(a, PAIR),
    "lstsq": lambda a, b: [ng.linalg.lstsq(a, b, PAIR)],
}
FUNCTIONS = SQUARE | ANY_SHAPE


def definite(rng, *shape):
    x = rng.normal(size=(*shape, shape[-1]))
    return x @ x.mT / max(shape[-1], 1) + np.eye(shape[-1])


def tensor(array, names, dtype=np.float64):
    return ng.tensor(np.asarray(array, dtype), names.split(), dtype)


def cost(results):
    """It does not depend on the signs of vectors."""
    return sum(ng.sum(ng.cos(x), out_axes=()) for x in results)
