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
from ngraph_ir.nn.attention import MultiHeadAttention
from ngraph_ir.nn.axes import ax
from ngraph_ir.nn.bidirectional import BiRNN
from ngraph_ir.nn.binding import make_bound_computation
from ngraph_ir.nn.caching import KeyValueCache
from ngraph_ir.nn.cells import RNNCell, unroll
from ngraph_ir.nn.containers import Activation, Preprocess, Sequential
from ngraph_ir.nn.convolution import Convolution, Deconvolution, Pooling
from ngraph_ir.nn.dropout import Dropout, ElementDropout
from ngraph_ir.nn.embedding import Embedding, LookupTable
from ngraph_ir.nn.ensemble import Ensemble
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
from ngraph_ir.nn.losses import cross_entropy
from ngraph_ir.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from ngraph_ir.nn.optimizer import LearningRateOptimizer
from ngraph_ir.nn.optimizers import (
    Adagrad,
    Adam,
    AdamW,
    CommonSGDOptimizer,
    GradientDescentMomentum,
    RMSProp,
)
from ngraph_ir.nn.recurrent import GRU, LSTM, Recurrent
from ngraph_ir.nn.rotary import Rotary
from ngraph_ir.nn.saver import Saver
from ngraph_ir.nn.state_dicts import LoadReport

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Adagrad",
    "Adam",
    "AdamW",
    "Affine",
    "ArrayIterator",
    "BatchNorm",
    "BiRNN",
    "Bias",
    "CommonSGDOptimizer",
    "ConstantInit",
    "Convolution",
    "Deconvolution",
    "Dropout",
    "ElementDropout",
    "Embedding",
    "Ensemble",
    "Explin",
    "GaussianInit",
    "GlorotInit",
    "GradientDescentMomentum",
    "GroupNorm",
    "Identity",
    "KaimingInit",
    "KeyValueCache",
    "Layer",
    "LayerNorm",
    "LearningRateOptimizer",
    "Linear",
    "LoadReport",
    "Logistic",
    "LookupTable",
    "MultiHeadAttention",
    "Normalizer",
    "Pooling",
    "Preprocess",
    "RMSNorm",
    "RMSProp",
    "RNNCell",
    "Rectlin",
    "Rectlinclip",
    "Recurrent",
    "Rotary",
    "Saver",
    "Sequential",
    "SequentialArrayIterator",
    "Softmax",
    "Tanh",
    "UniformInit",
    "XavierInit",
    "ax",
    "cross_entropy",
    "make_bound_computation",
    "unroll",
]
