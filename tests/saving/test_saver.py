"""`nn.Saver`: state by name."""

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from . import models
from .editing import refusal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.npz"


def save(path, graph, transformer):
    saver = nn.Saver()
    saver.setup_save(transformer, graph)
    saver.save(path)


def restore(path, graph, transformer):
    saver = nn.Saver()
    saver.setup_restore(transformer, graph, path)
    saver.restore()
    return transformer


def test_training_state_restores_into_a_second_model_for_inference(transformer_factory, path):
    first = transformer_factory()
    training, inference = models.build()
    models.losses(first.add_computation(training), range(2))
    save(path, training, first)
    x, _ = models.batch(9)
    _, second_inference = models.build()
    second = transformer_factory()
    predict = second.add_computation(second_inference)
    expected = first.add_computation(inference)(x)
    assert not np.array_equal(predict(x), expected)
    restore(path, second_inference, second)
    np.testing.assert_array_equal(predict(x), expected)


def test_numpy_reads_the_arrays_by_name(tmp_path, reference):
    tensors = [ng.variable((), initial_value=n, name=name) for n, name in enumerate(["w", "w"])]
    tensors += [ng.variable(()), ng.persistent_tensor({"A": 2}, ml_dtypes.bfloat16, [0.5, 3])]
    only_written, unused = ng.variable((), name="written"), ng.variable((), name="parameter")
    graph = ng.computation([*tensors[::-1], ng.assign(only_written, 1)], unused)
    save(tmp_path / "run.1", graph, reference())
    with np.load(tmp_path / "run.1.npz") as file:
        assert {key: value.tolist() for key, value in file.items()} == {
            **{"w": 0, "w_1": 1, "variable": 0, "persistent_tensor": [0.5, 3]},
            **{"written": 0, "parameter": 0},
        }


def test_each_save_takes_the_current_values(path, reference):
    w, transformer, saver = ng.variable({"A": 999}, ml_dtypes.bfloat16), reference(), nn.Saver()
    saver.setup_save(transformer=transformer, computation={"w": w})
    saver.save(filename=path)
    size = path.stat().st_size
    transformer.set(w, 2.5)
    saver.save(filename=path, compress=True)
    assert path.stat().st_size < size / 2
    assert (restore(path, w, reference()).get(w) == 2.5).all()


def test_arrays_that_numpy_saved_are_matched_by_key(path, reference):
    tensors = [ng.variable({"A": 2, "B": 3}, name="w") for _ in range(2)]
    value = np.arange(6, dtype=">f4").reshape(3, 2).T
    np.savez(path, w=value, w_1=value * 2)
    transformer = restore(path, tensors, reference())
    np.testing.assert_array_equal(transformer.get(tensors[1]), value * 2)
    np.savez(path, other=value)
    with pytest.raises(ValueError, match=r"(?s)foreign.*'w' is missing"):
        restore(path, tensors, reference())
    np.savez(path, w=np.array([{}]))
    assert "pickled" in str(refusal(lambda path: restore(path, tensors, reference()), path))


@pytest.mark.parametrize(
    ("axes", "dtype", "name", "text"),
    [
        ({"A": 2, "B": 2}, None, "weigth", "'weigth' is missing; did you mean 'weight'"),
        ({"A": 2, "B": 3}, None, "weight", r"float32\[A=2, B=2\] in the file.*B=3"),
        ({"B": 2, "A": 2}, None, "weight", r"here 'weight' f32\[B=2, A=2\]"),
        ({"A": 2}, None, "weight", r"f32\[A=2\]"),
        ({"A": 2, "B": 2}, np.float64, "weight", "f64"),
    ],
)
def test_a_mismatch_changes_nothing(axes, dtype, name, text, path, reference):
    bias = ng.variable((), initial_value=1, name="bias")
    save(path, [bias, ng.variable({"A": 2, "B": 2}, name="weight")], reference())
    transformer = reference()
    transformer.set(bias, 7)
    with pytest.raises(ValueError, match=text):
        restore(path, [bias, ng.variable(axes, dtype, name=name)], transformer)
    assert transformer.get(bias) == 7


def test_damage_in_the_last_array_changes_nothing(path, reference):
    tensors = [ng.variable({"A": 5000}, initial_value=n) for n in (1, 2)]
    save(path, tensors, reference())
    before, two, after = path.read_bytes().rpartition(np.float32(2).tobytes() * 4)
    path.write_bytes(before + bytes(len(two)) + after)
    transformer = reference()
    transformer.set(tensors[0], 7)
    assert refusal(lambda path: restore(path, tensors, transformer), path).reason == "damaged"
    assert (transformer.get(tensors[0]) == 7).all()


def test_all_faults_are_counted(path, reference):
    save(path, ng.variable(()), reference())
    with pytest.raises(ValueError, match=r"(?s)'w0' is missing.*'w9' is missing.*and 5 more"):
        restore(path, [ng.variable((), name=f"w{n}") for n in range(15)], reference())


def test_part_of_a_model_with_repeated_names_is_never_guessed(path, reference):
    def layer(length, value=0):
        return ng.variable([ng.make_axis(length)], initial_value=value, name="W")

    save(path, [layer(2, 1), layer(3, 2), layer(2, 3)], reference())
    tail = [layer(3), layer(2)]
    transformer = restore(path, tail, reference())
    assert [transformer.get(w)[0] for w in tail] == [2, 3]
    with pytest.raises(ValueError, match="do not tell which 1 are meant"):
        restore(path, layer(2), reference())
    with pytest.raises(ValueError, match="1 of 4 missing"):
        restore(path, [layer(2) for _ in range(4)], reference())


def test_state_with_unset_lengths(path, reference):
    x = ng.placeholder({"N": None})
    last = ng.persistent_tensor(x.axes)
    graph, first = ng.computation(ng.assign(last, x), x), reference()
    with pytest.raises(ValueError, match="no call has decided its lengths"):
        save(path, graph, first)
    first.add_computation(graph)([1, 2])
    save(path, graph, first)
    assert restore(path, graph, reference()).get(last).tolist() == [1, 2]
    other = reference()
    other.add_computation(graph)([1, 2, 3])
    with pytest.raises(ValueError, match=r"held with the shape \(3,\)"):
        restore(path, graph, other)


def test_setting_up_comes_first(path, reference):
    with pytest.raises(ValueError, match="setup_save"):
        nn.Saver().save(path)
    with pytest.raises(ValueError, match="setup_restore"):
        nn.Saver().restore()
    with pytest.raises(TypeError, match="a transformer and then"):
        nn.Saver().setup_save(ng.variable(()), reference())


def test_a_float32_copy_follows_a_file_of_weights(transformer, tmp_path):
    w = ng.variable((), np.float16, 4, name="w")
    step = transformer.computation(nn.GradientDescentMomentum(1)(w))
    save(tmp_path / "weights", w, transformer)
    for graph in w, step:
        step(), step()
        restore(tmp_path / "weights", graph, transformer)
        step()
        assert transformer.get(w) == 3


def test_a_float32_copy_is_saved_with_its_step(transformer, tmp_path):
    w = ng.variable((), np.float16, 1, name="w")
    step = transformer.computation(nn.GradientDescentMomentum(2e-4)(w))
    step()
    save(tmp_path / "step", step, transformer)
    transformer.set(w, 7), step()
    restore(tmp_path / "step", step, transformer)
    assert transformer.get(w) == 1
    step()
    assert transformer.get(w) == np.float16(1 - 4e-4) < 1
