"""The ops of `ai.onnx.ml` that prepare features, which lie along the last dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx.scores import as_matrix, class_labels, ml_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.stand_ins import Labels, Maps
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import differ, least


def _by_feature(values: Sequence[float], x: Op, dtype: DTypeLike) -> Op:
    """One value for all features, or one for each."""
    if len(values) != 1 and differ(len(values), ps.shape(x)[-1]):
        raise ModelError(f"{len(values)} values do not fit the features of {ps.shape(x)}")
    return ps.along(ps.constant(values, dtype), x, -1)


@ml_op("Scaler")
def scaler(x: Op, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Op:
    x = converted(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return ng.cast((x - _by_feature(offset, x, x.dtype)) * _by_feature(scale, x, x.dtype), FLOAT32)


@ml_op("Normalizer")
def normalizer(x: Op, *, norm: str = "MAX") -> Op:
    """`MAX` is the largest value, and not the largest size."""
    x = converted(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    sizes: dict[str, Any] = {"MAX": ng.max, "L1": ng.L1_norm, "L2": norms.euclidean}
    size = choose("norm", norm, sizes)(x, ps.axes_at(x, -1))
    return ng.cast(x / ng.where(ng.equal(size, 0), 1, size), FLOAT32)


@ml_op("Imputer")
def imputer(
    x: Op,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Op:
    new = imputed_value_floats if is_float(x.dtype) else imputed_value_int64s
    old = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    is_missing = ng.isnan(x) if np.isnan(old) else ng.equal(x, old)
    return ng.where(is_missing, _by_feature(new, x, x.dtype), x)


@ml_op("Binarizer")
def binarizer(x: Op, *, threshold: float = 0.0) -> Op:
    return ng.cast(x > threshold, x.dtype)


@ml_op("ArrayFeatureExtractor")
def array_feature_extractor(x: Op, indices: Op) -> Op:
    rows = ps.unsqueeze(x, 0) if ps.rank(x) == 1 else x
    return ps.gather(rows, ps.reshape(indices, [ps.product(ps.shape(indices))]), -1, wraps=False)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*inputs: Op, inputdimensions: Sequence[int]) -> Op:
    """Each input is cut, or padded with zeros, to its number of features."""
    pieces = []
    for x, count in zip(inputs, inputdimensions, strict=True):
        rows = ps.flatten(converted(x, FLOAT32), min(ps.rank(x) - 1, 1))
        given = least(ps.shape(rows)[1], count)
        pieces.append(ps.pad(ps.slice_along(rows, 1, 0, given), [(0, 0), (0, count - given)]))
    return ps.concat(pieces, 1)


def _matches(x: Op, keys: ArrayLike) -> Op:
    """Which of the keys each element is, along a new last dimension. NaN matches NaN."""
    if np.asarray(keys).dtype.kind not in "iuf":
        raise UnsupportedError("its keys are strings\n  hint: number the categories beforehand")

    def is_same(a: Op, b: Op) -> Op:
        return ng.equal(a, b) | (ng.isnan(a) & ng.isnan(b))

    return ps.elementwise(is_same, ps.unsqueeze(x, -1), ps.constant(keys))


@ml_op("OneHotEncoder")
def one_hot_encoder(
    x: Op, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Op:
    hot = _matches(ng.cast(x, INT64), class_labels(cats_int64s, cats_strings))
    result = ng.cast(hot, FLOAT32)
    if zeros:
        return result
    return required(result, ps.reduce(ng.max, hot, -1), "OneHotEncoder got an unknown category")


@ml_op("LabelEncoder", since=2)
def label_encoder(
    x: Op,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Array | None = None,
) -> Op | Labels:
    """Of equal keys, the last one counts."""
    keys = _one_of("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _one_of("values", values_floats, values_int64s, values_strings, values_tensor)
    if keys.shape != values.shape or keys.ndim != 1:
        raise ModelError(f"it has keys of shape {keys.shape}, but values of shape {values.shape}")
    is_text = values.dtype == object
    default = (
        default_string if is_text else default_float if values.dtype.kind == "f" else default_int64
    )
    choices = np.insert(values, 0, default if default_tensor is None else default_tensor.item())
    found = ps.select(_matches(x, keys), ps.iota(len(keys), INT32) + 1, 0)
    chosen = ng.cast(ps.reduce(ng.max, found, -1), INT64)
    return (
        Labels(chosen, choices.astype(str))
        if is_text
        else ps.gather(ps.constant(choices), chosen, 0)
    )


def _one_of(what: str, *forms: Any) -> Array:
    """From floats, integers, strings or a tensor."""
    typed = zip(forms, (FLOAT32, INT64, object, None), strict=True)
    given = [np.asarray(form, dtype) for form, dtype in typed if form is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one list of {what}, not {len(given)}")
    return given[0]


@ml_op("ZipMap")
def zip_map(
    x: Op, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Maps:
    keys, rows = class_labels(classlabels_int64s, classlabels_strings), as_matrix(x)
    if differ(ps.shape(rows)[1], len(keys)):
        raise ModelError(f"{len(keys)} classes do not fit the shape {ps.shape(x)}")
    return Maps(rows, keys)
