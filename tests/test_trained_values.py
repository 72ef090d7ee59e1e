"""Trained weights never turn into initial ones: in copies, in pickles, or on other transformers."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.transformers import make_transformer, make_transformer_factory

CLONES = {"deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}
GLOROT = nn.GlorotInit()
ONE = ng.tensor(np.ones((1, 1)), ["N", "F"])


@pytest.fixture(params=CLONES)
def clone(request):
    return CLONES[request.param]


@pytest.fixture
def on_numpy():
    ng.transformers.set_transformer_factory(make_transformer_factory("numpy", seed=0))
    yield
    ng.transformers.set_transformer_factory(None)


def halving(layer=None, **options):
    """A layer with the weight 1, and a function that halves that."""
    layer, sgd = layer or nn.Linear(1.0, axes={"Y": 1}), nn.GradientDescentMomentum(0.25)
    train = ng.jit(lambda x: sgd(ng.sum(layer(x) ** 2, out_axes=())), **options)
    return layer, lambda: train(ONE)


def stepping(layer, optimiser):
    return ng.jit(lambda x: optimiser(ng.mean(ng.square(layer(x) - 1), out_axes=())))


def stack():
    first, second = nn.Affine(GLOROT, 3, activation=ng.tanh), nn.Affine(GLOROT, 2, batch_norm=True)
    return nn.Sequential([first, second, nn.LayerNorm()])


SEQUENCE, IMAGE = {"N": 2, "REC": 3, "F": 4}, {"N": 2, "C": 2, "H": 4, "W": 4}
LAYERS = {
    "stack": (stack, SEQUENCE),
    "lstm": (lambda: nn.LSTM(3, GLOROT, reset_cells=False), SEQUENCE),
    "attention": (lambda: nn.MultiHeadAttention(2, causal=True), SEQUENCE),
    "convolution": (lambda: nn.Convolution((3, 3, 2), GLOROT, activation=nn.Rectlin()), IMAGE),
}


@pytest.mark.usefixtures("on_numpy")
class TestCopies:
    @pytest.mark.parametrize("kind", LAYERS)
    def test_a_copy_of_a_layer_and_its_optimiser_trains_on_as_they_do(self, kind, clone):
        make, axes = LAYERS[kind]
        x = ng.tensor(np.random.default_rng(0).normal(size=list(axes.values())), list(axes))
        layer, optimiser = make(), nn.Adam(0.1)
        step = stepping(layer, optimiser)
        first = step(x).item()
        copied_step = stepping(*clone((layer, optimiser)))
        copied = [copied_step(x).item() for _ in range(3)]
        assert copied == [step(x).item() for _ in range(3)]
        assert len({first, *copied}) == 4

    def test_a_copy_has_its_values_on_any_transformer(self, transformer, clone):
        w, rows = ng.variable({"A": 2}, "float16", 1, name="w"), ng.variable({"N": None})
        transformer.computation(ng.assign(w, w * 3))()
        transformer.set(rows, [1, 2, 3])
        other, other_rows, again = clone([w, rows, w])
        transformer.set(w, 0)
        assert other is again and other.name != w.name and other.is_trainable
        np.testing.assert_array_equal(ng.evaluate(other), np.float16([3, 3]), strict=True)
        other_rows.axes[0].length = 3
        assert ng.evaluate(clone(other_rows)).tolist() == [1, 2, 3]

    def test_values_that_differ_or_are_gone_are_refused_until_a_source_is_chosen(self, clone):
        w, first, second = ng.variable((), initial_value=1), make_transformer(), make_transformer()
        first.set(w, 2)
        second.set(w, 2)
        assert ng.evaluate(clone(w)) == 2
        second.set(w, 3)
        with pytest.raises(ng.GraphError, match=r"(?s)different values.*as_source"):
            clone(w)
        for source, expected in (second, 3), (first, 2), (make_transformer(), 1):
            with source.as_source():
                assert ng.evaluate(clone(w)) == expected
        del second
        with pytest.raises(ng.GraphError, match=r"(?s)is gone.*as_source"):
            clone(w)

    def test_a_deep_graph_with_a_loop_is_copied_whole(self, clone):
        x, w = ng.placeholder({"T": 3}), ng.variable((), initial_value=2)
        y, _ = ng.scan(lambda total, each: (total + ng.exp(each) * w, None), w * 0, x, "T")
        for _ in range(1200):
            y = y + 1
        gradient = ng.deriv(y, w)
        x, y, gradient = clone((x, y, gradient))
        assert ng.evaluate([y, gradient], {x: 0}) == (1206, 3)

    def test_copies_keep_the_order_in_which_repeated_names_are_numbered(self, clone, tmp_path):
        originals = [ng.variable((), initial_value=n) for n in range(3)]
        copies = clone(originals[::-1])[::-1]
        saver, transformer = nn.Saver(), make_transformer()
        saver.setup_save(transformer, copies[::-1] + originals)
        saver.save(tmp_path / "state")
        fresh = [ng.variable(()) for _ in range(6)]
        saver.setup_restore(transformer, fresh, tmp_path / "state")
        saver.restore()
        assert [transformer.get(each) for each in fresh] == [0, 1, 2, 0, 1, 2]

    def test_a_transformer_says_what_to_copy_instead(self, clone):
        for compiled in make_transformer(), make_transformer().computation(ng.variable(())):
            with pytest.raises(TypeError, match="copy the layers"):
                clone(compiled)

    def test_a_pickle_trains_on_in_another_process(self):
        layer, train = halving(nn.Linear(1.0, 1))
        train()
        code = """if True:
            import pickle, sys, ngraph_ir as ng
            layer, x = pickle.load(sys.stdin.buffer)
            ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("numpy"))
            sgd = ng.nn.GradientDescentMomentum(0.25)
            ng.jit(lambda x: sgd(ng.sum(layer(x) ** 2, out_axes=())))(x)
            pickle.dump(layer, sys.stdout.buffer)
        """
        command, sent = [sys.executable, "-P", "-c", code], pickle.dumps((layer, ONE))
        back = pickle.loads(subprocess.check_output(command, input=sent, timeout=100))
        assert [ng.jit(each)(ONE).item() for each in (layer, back)] == [0.5, 0.25]


@pytest.mark.usefixtures("transformer_factory")
class TestOtherTransformers:
    @pytest.mark.parametrize("is_given", [False, True])
    def test_every_way_to_read_what_jit_has_trained_is_refused(self, is_given, tmp_path):
        layer, train = halving(transformer=make_transformer() if is_given else None)
        y, saver, new = layer(ng.constant(1, ONE.axes)), nn.Saver(), make_transformer()
        made_earlier = make_transformer().computation(y)
        assert made_earlier() == 1
        train()
        saver.setup_save(new, y)
        for read in (
            made_earlier,
            lambda: new.computation(y),
            lambda: new.get(layer.W),
            lambda: ng.evaluate(y, transformer=new),
            lambda: ng.jit(layer, transformer=new)(ONE),
            lambda: ng.save(tmp_path / "graph", y, new),
            lambda: saver.save(tmp_path / "state"),
        ):
            with pytest.raises(ng.GraphError, match=r"(?s)ng.jit has changed.*start_from"):
                read()
        assert not list(tmp_path.iterdir())

    def test_a_transformer_can_be_told_which_values_to_take(self):
        layer, train = halving()
        train()
        y = layer(ng.constant(1, ONE.axes))
        trained, initial = (make_transformer(start_from=x) for x in ("trained", "initial"))
        assert (trained.computation(y)(), initial.computation(y)()) == (0.5, 1)
        train()
        assert (trained.get(layer.W), ng.jit(layer)(ONE).item()) == (0.5, 0.25)
        assert make_transformer_factory("numpy", start_from="trained")().get(layer.W) == 0.25

    def test_setting_feeding_and_restoring_tell_it_too(self, tmp_path):
        layer, train = halving()
        train()
        y, saver = layer(ng.constant(1, ONE.axes)), nn.Saver()
        setting, feeding, restoring = (make_transformer() for _ in range(3))
        setting.set(layer.W, 7)
        assert (feeding.computation(y, layer.W)(8), feeding.get(layer.W)) == (8, 8)
        saver.setup_save(setting, y)
        saver.save(tmp_path / "state")
        saver.setup_restore(restoring, y, tmp_path / "state")
        saver.restore()
        assert restoring.computation(y)() == 7

    def test_jit_refuses_what_was_trained_elsewhere_even_after_it_has_compiled(self):
        layer, elsewhere = nn.Linear(1.0, axes={"Y": 1}), make_transformer()
        predict = ng.jit(layer)
        assert predict(ONE).item() == 1
        elsewhere.set(layer.W, 3)
        with pytest.raises(ng.GraphError, match="another transformer has changed"):
            predict(ONE)

    def test_jit_under_another_factory_must_be_told(self):
        layer, train = halving()
        train()
        choose = ng.transformers.set_transformer_factory
        choose(make_transformer_factory("hetr", device="numpy"))
        with pytest.raises(ng.GraphError, match="start_from"):
            ng.jit(layer)(ONE)
        choose(make_transformer_factory("hetr", device="numpy", start_from="trained"))
        assert ng.jit(layer)(ONE).item() == ng.evaluate(layer.W) == 0.5

    def test_without_jit_each_transformer_starts_afresh(self):
        w = ng.variable((), initial_value=1)
        steps = [make_transformer().computation([ng.assign(w, w * 2), w]) for _ in range(2)]
        assert [step()[1] for step in steps * 2] == [2, 2, 4, 4]
        assert make_transformer().get(w) == 1


def test_start_from_is_checked():
    for make in make_transformer, lambda **options: make_transformer_factory("cpu", **options):
        with pytest.raises(ValueError, match="start_from is 'trained' or 'initial', not 'last'"):
            make(start_from="last")
