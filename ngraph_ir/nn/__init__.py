"""Layers, optimisers and what else training needs, all built from public ops."""

from ngraph_ir.nn.activations import (
    Explin,
    Identity,
    Logistic,
    Normalizer,
    Rectlin,
    Rectlinclip,
    Softmax,
    Tanh,
)
from ngraph_ir.nn.axes import ax
from ngraph_ir.nn.binding import make_bound_computation
from ngraph_ir.nn.containers import Activation, Preprocess, Sequential
from ngraph_ir.nn.dropout import Dropout
from ngraph_ir.nn.initializers import (
    ConstantInit,
    GaussianInit,
    GlorotInit,
    KaimingInit,
    UniformInit,
    XavierInit,
)
from ngraph_ir.nn.iterators import ArrayIterator, SequentialArrayIterator
from ngraph_ir.nn.layer import Layer
from ngraph_ir.nn.linear import Affine, Bias, Linear
from ngraph_ir.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from ngraph_ir.nn.optimizers import (
    Adagrad,
    Adam,
    AdamW,
    CommonSGDOptimizer,
    GradientDescentMomentum,
    LearningRateOptimizer,
    RMSProp,
)
from ngraph_ir.saving.saver import Saver

__all__ = [
    "Activation",
    "Adagrad",
    "Adam",
    "AdamW",
    "Affine",
    "ArrayIterator",
    "BatchNorm",
    "Bias",
    "CommonSGDOptimizer",
    "ConstantInit",
    "Dropout",
    "Explin",
    "GaussianInit",
    "GlorotInit",
    "GradientDescentMomentum",
    "GroupNorm",
    "Identity",
    "KaimingInit",
    "Layer",
    "LayerNorm",
    "LearningRateOptimizer",
    "Linear",
    "Logistic",
    "Normalizer",
    "Preprocess",
    "RMSNorm",
    "RMSProp",
    "Rectlin",
    "Rectlinclip",
    "Saver",
    "Sequential",
    "SequentialArrayIterator",
    "Softmax",
    "Tanh",
    "UniformInit",
    "XavierInit",
    "ax",
    "make_bound_computation",
]
