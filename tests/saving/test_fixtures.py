"""Files that were written once, and that every release must read. Never write them again."""

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.saving.table import LENGTH_RULES, PRIMITIVES

from .freeze import FIXTURES, fed, frozen_features


def test_every_stored_name_is_in_a_fixture():
    names = {("op", name) for name in PRIMITIVES.entries}
    names |= {("rule", name) for name in LENGTH_RULES.entries}
    missing = names - frozen_features()
    assert not missing, "run `python -m saving.freeze` in tests/"


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("ops-*.npz")), ids=lambda path: path.stem)
def test_saved_ops_give_what_they_gave(stored, transformer):
    loaded = ng.load(stored.with_suffix(".safetensors"), transformer)
    with np.load(stored) as arrays:
        inputs = [arrays[f"input{i}"] for i in range(len(loaded.parameters))]
        results = loaded(*fed(loaded.parameters, inputs))
        assert len(arrays) == len(results) + len(loaded.parameters)
        for i, result in enumerate(results):
            expected, where = arrays[f"result{i}"], repr(loaded.results[i])
            np.testing.assert_allclose(result, expected, 1e-4, 1e-4, err_msg=where, strict=True)


# The model in both `model-1` files: w began as 1, and the transformer's seed was 7.
def model():
    axes = ng.make_axes([ng.make_axis(2, "A", "rows"), ng.make_axis(3)])
    w = ng.variable(axes, ml_dtypes.bfloat16, 1, name="w")
    first, second = (ng.persistent_tensor((), np.int64) for _ in range(2))
    return w, first, second


def assert_restored(transformer, w, first, second):
    assert transformer.get(w).tolist() == [[0, 0.5, 1], [-2, 4, 256]]
    assert (transformer.get(first), transformer.get(second)) == (2**62 + 1, -1)
    assert transformer.get(transformer._random_key()) == 7


def test_a_saved_model(reference):
    loaded = ng.load(FIXTURES / "model-1.safetensors")
    w, first, second = loaded.state.values()
    assert list(loaded.state) == ["w", "persistent_tensor", "persistent_tensor_1"]
    assert_restored(loaded.transformer, w, first, second)
    assert (w.dtype, w.axes.lengths, w.axes[0].docstring) == (ml_dtypes.bfloat16, (2, 3), "rows")
    assert (reference().get(w) == 1).all()
    assert loaded.tensor("y").metadata == {"on": ("0", w.axes[0]), "more": [{1: -np.inf}, {None}]}
    assert loaded.results["tensor"].numpy().tolist() == [1, 2]
    assert loaded(x=[1, 2])["y"].tolist() == [[1.5, 258], [3, 516]]


def test_saved_state(reference):
    tensors, transformer, saver = model(), reference(), nn.Saver()
    saver.setup_restore(transformer, tensors, FIXTURES / "model-1")
    saver.restore()
    assert_restored(transformer, *tensors)
