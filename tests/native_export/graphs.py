"""Small models to export."""

import numpy as np
from importers.onnx_models import normal

import ngraph_ir as ng


def cpu(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


def classifier(seed=0):
    """It looks tokens up, and multiplies by a constant and by a variable."""
    ids = ng.placeholder({"N": None, "T": None}, np.int32, name="ids")
    table = ng.constant(normal(50, 32, seed=seed), {"V": 50, "F": 32})
    hidden = ng.tanh(
        ng.dot(ng.take(table, "V", ids), ng.constant(normal(32, 96), {"F": 32, "G": 96}))
    )
    head = ng.variable({"G": 96, "C": 5}, initial_value=normal(96, 5), name="head")
    return {"scores": ng.softmax(ng.dot(ng.sum(hidden, "T"), head), "C"), "hidden": hidden}, ids


def tokens(*shape):
    return np.random.default_rng(shape).integers(-50, 50, shape, np.int32)
