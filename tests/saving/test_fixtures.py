"""Files that were written once, and that every release must read. Never write them again."""

import dataclasses
import json
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from op_table.reach import needs_python

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.saving.table import LENGTH_RULES, PRIMITIVES

from . import released
from .freeze import FIXTURES, fed, frozen_features
from .test_saver import restore


def test_every_stored_name_is_in_a_fixture():
    names = {("op", name) for name in PRIMITIVES.entries}
    names |= {("rule", name) for name in LENGTH_RULES.entries}
    names.add(("axis", "count"))
    missing = names - frozen_features()
    assert not missing, "run `python -m saving.freeze` in tests/"


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("ops-*.npz")), ids=lambda path: path.stem)
def test_saved_ops_give_what_they_gave(stored, transformer):
    loaded = ng.load(stored.with_suffix(".safetensors"), transformer)
    is_on_card = transformer.transformer_name == "gpu"
    kept = [i for i, op in enumerate(loaded.results) if not (is_on_card and needs_python([op]))]
    some = [loaded.results[i] for i in kept]
    run = transformer.computation(some, *loaded.parameters) if is_on_card else loaded
    with np.load(stored) as arrays:
        inputs = [arrays[f"input{i}"] for i in range(len(loaded.parameters))]
        assert len(arrays) == len(loaded.results) + len(loaded.parameters)
        for i, result in zip(kept, run(*fed(loaded.parameters, inputs)), strict=True):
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


each_format = pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("runs-*")), ids=lambda f: f.name
)
each_run = pytest.mark.parametrize("run", released.RUNS, ids=lambda run: run.__name__)


def assert_trains_on(folder, run, transformer, steps):
    expected = json.loads((folder / "losses.json").read_text())[run.__name__]
    # Format 1 was written before steps were kept in a float32 copy.
    is_rounded = run is released.half_precision and folder.name == "runs-1"
    np.testing.assert_allclose(
        released.losses(transformer, steps), expected, 2e-3 if is_rounded else 1e-5
    )


@each_format
@each_run
def test_a_restored_run_trains_on(run, folder, reference):
    np.random.seed(1)
    steps, transformer = run(), reference()
    released.losses(transformer, steps)
    assert_trains_on(folder, run, restore(folder / run.__name__, steps, transformer), steps)


@each_format
@each_run
def test_arrays_that_numpy_saved_again_are_never_swapped(run, folder, reference, tmp_path):
    with np.load(folder / f"{run.__name__}.npz") as arrays:
        np.savez(tmp_path / "plain.npz", **arrays)
    steps = run()
    # Only format 1 has state for a variable that the cost does not use.
    has_idle_state = run is released.unnamed_variables and folder.name == "runs-1"
    if run is released.inner_layers_called_backwards or has_idle_state:
        with pytest.raises(ng.GraphError, match="does not say whether"):
            restore(tmp_path / "plain", steps, reference())
    else:
        assert_trains_on(folder, run, restore(tmp_path / "plain", steps, reference()), steps)


@each_format
@each_run
def test_a_loaded_run_trains_on(run, folder, reference):
    loaded = ng.load(folder / f"{run.__name__}.safetensors")
    assert_trains_on(folder, run, loaded.transformer, loaded.results)
    with np.load(folder / f"{run.__name__}.npz") as arrays:
        assert sorted(loaded.state) == sorted(arrays)


@dataclasses.dataclass
class Progress:
    step: int
    note: str


# What `tree-2.safetensors` holds.
def tree():
    plain = [2**70, 0.1, -np.inf, 1j, "é", b"\0", None, True, np.str_("s"), np.int8(-3)]
    nested = OrderedDict(b=(1,), a=frozenset([2]))
    return {"plain": plain, "nested": nested, "at": Progress(7, "x"), "array": np.arange(3.0)}


def test_a_saved_tree():
    assert repr(ng.load(FIXTURES / "tree-2.safetensors").results) == repr(tree())


def test_the_origins_of_saved_ops():
    """The file holds an imported Tanh, its derivative, and a product made in the scope `head`."""
    results = ng.load(FIXTURES / "origins-2.safetensors").results
    titles = {op._line.title for op in ng.Op.ordered_ops(list(results))}
    assert {"the model's inputs", "Tanh y", "Tanh y (gradient)", "head origins.py:9"} <= titles
