"""Which tensor a key stands for does not depend on the order in which layers are first called."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .test_saver import restore, save

FEATURE = {"F": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.npz"


def linear(start):
    return nn.Linear(start, axes=FEATURE)


class Router(nn.Layer):
    """Calls whichever of its layers it is asked for."""

    def __init__(self, held, find):
        self.held, self._find = held, find

    def __call__(self, x, n):
        return self._find(self.held, n)(x)


def routes(held, find):
    router = Router(held, find)
    return [lambda x, n=n: router(x, n) for n in range(3)]


class Lazy(nn.Layer):
    def __init__(self, start):
        self.start, self.inner = start, None

    def __call__(self, x):
        self.inner = self.inner or linear(self.start)
        return self.inner(x)


def side_by_side(starts):
    return [linear(start) for start in starts]


def nested(starts):
    return [nn.Sequential([nn.Affine(start, axes=FEATURE, bias_init=start)]) for start in starts]


def in_lists_of_lists(starts):
    return routes([[linear(start)] for start in starts], lambda held, n: held[n][0])


def in_a_closure(starts):
    layers = side_by_side(starts)
    return routes(None, lambda _, n: layers[n])


def with_one_name(starts):
    return routes([nn.Linear(s, axes=FEATURE, name="fc") for s in starts], list.__getitem__)


def made_in_the_first_call(starts):
    return [Lazy(start) for start in starts]


def shared_in_other_positions(starts):
    a, b, c = side_by_side(starts)
    return [nn.Sequential([a, nn.Tanh(), b]), nn.Sequential([b, nn.Tanh(), a]), nn.Sequential([c])]


def called_alone_and_from_within(starts):
    a, b, c = side_by_side(starts)
    return [a, nn.Sequential([a, nn.Tanh(), b]), c]


def copied(how):
    def copies(starts):
        layers = [original := linear(0), how(original), how(original)]
        for layer, start in zip(layers, starts, strict=True):
            layer.init = start
        return layers

    copies.__name__ = how.__name__
    return copies


def pickled(layer):
    return pickle.loads(pickle.dumps(layer))


def inside_a_copy(starts):
    return copy.deepcopy(side_by_side(starts)[::-1])[::-1]


MODELS = [
    *(side_by_side, nested, in_lists_of_lists, in_a_closure, with_one_name, inside_a_copy),
    *(made_in_the_first_call, shared_in_other_positions, called_alone_and_from_within),
    *map(copied, (copy.copy, copy.deepcopy, pickled)),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
TRAINED, UNTRAINED = (0.25, 0.5, 0.75), (0, 0, 0)


def called(model, starts, order):
    x, parts = ng.constant(1, FEATURE), model(starts)
    results = {n: parts[n](x) for n in order}
    return [results[n] for n in sorted(results)]


@each_model
def test_weights_go_back_to_their_own_layers(model, path, reference):
    results = called(model, TRAINED, (1, 2, 0))
    save(path, results, reference())
    expected = reference().computation(results)()
    for order in itertools.permutations(range(3)):
        results = called(model, UNTRAINED, order)
        transformer = restore(path, results, reference())
        np.testing.assert_array_equal(transformer.computation(results)(), expected)


@each_model
def test_both_formats_have_the_same_keys_in_any_order(model, path, tmp_path, reference):
    seen = []
    for order in (0, 1, 2), (2, 1, 0):
        results = called(model, TRAINED, order)
        save(path, results, reference())
        with np.load(path) as file:
            seen.append([(key, value.item()) for key, value in file.items()])
        ng.save(tmp_path / "graph", results)
        ng.save(tmp_path / "again", ng.load(tmp_path / "graph"))
        loaded = ng.load(tmp_path / "again")
        seen.append([(key, loaded.transformer.get(op).item()) for key, op in loaded.state.items()])
    assert seen == [seen[0]] * 4


@each_model
def test_a_part_gets_its_own_weights_or_is_refused(model, path, reference):
    whole = called(model, TRAINED, range(3))
    save(path, whole, reference())
    for n in range(3):
        (part,) = called(model, UNTRAINED, [n])
        try:
            transformer = restore(path, part, reference())
        except ng.GraphError as error:
            assert "do not tell which" in str(error)
            assert model is not in_lists_of_lists
        else:
            assert transformer.computation(part)() == reference().computation(whole[n])()


def test_a_loaded_graph_takes_the_state_of_its_model(path, tmp_path, reference):
    ng.save(tmp_path / "graph", called(in_a_closure, UNTRAINED, (2, 0, 1)))
    save(path, called(in_a_closure, TRAINED, (1, 2, 0)), reference())
    loaded = ng.load(tmp_path / "graph")
    restore(path, loaded, loaded.transformer)
    assert list(loaded.variables) == [f"Router/Linear{n}/W" for n in ("", "_1", "_2")]
    assert np.ravel(loaded()).tolist() == list(TRAINED)


def test_variables_number_inner_layers_by_age(reference):
    layers = side_by_side(TRAINED)
    router = Router(None, lambda _, n: layers[n])
    for n in 2, 0, 1:
        router(ng.constant(1, FEATURE), n)
    keys = ["Linear/W", "Linear_1/W", "Linear_2/W"]
    assert router.variables == {key: layer.W for key, layer in zip(keys, layers, strict=True)}


def test_a_name_that_is_given_later_is_the_key(path, reference):
    results = called(side_by_side, TRAINED, range(3))
    results[1].variables()[0].name = "middle"
    save(path, results, reference())
    with np.load(path) as file:
        assert list(file) == ["Linear/W", "middle", "Linear/W_1"]


class Scale(nn.Layer):
    """Makes its variable by hand, in its first call."""

    def __init__(self, start):
        self.start, self.w = start, None

    def __call__(self, x):
        if self.w is None:
            self.w = ng.variable((), initial_value=self.start)
        return self.w * x


def test_variables_that_a_layer_makes_by_hand(path, reference):
    def scales(starts):
        return [Scale(start) for start in starts]

    save(path, called(scales, TRAINED, (2, 0, 1)), reference())
    results = called(scales, UNTRAINED, (1, 2, 0))
    assert np.ravel(restore(path, results, reference()).computation(results)()).tolist() == [
        *TRAINED
    ]


@pytest.mark.parametrize("how", [copy.deepcopy, pickled])
def test_a_copy_of_a_called_layer_comes_after_it(how, path, reference):
    def online_and_target(starts, order):
        layers = [nn.Sequential([layer]) for layer in side_by_side(starts)]
        x = ng.constant(1, FEATURE)
        for n in order:
            layers[n](x)
        return [layer(x) for layer in (*layers, *how([layers[n] for n in order]))]

    save(path, online_and_target(TRAINED, (0, 1, 2)), reference())
    results = online_and_target(UNTRAINED, (2, 0, 1))
    got = restore(path, results, reference()).computation(results)()
    assert np.ravel(got).tolist() == [*TRAINED, 0.75, 0.25, 0.5]


def raw_variables(starts):
    weights = [ng.variable((), initial_value=start) for start in starts]
    return [lambda x, w=w: w * x for w in weights]


@pytest.mark.parametrize("model", [side_by_side, raw_variables, shared_in_other_positions])
def test_optimisers_resume_whatever_the_order_of_terms_and_steps(model, path, reference):
    def steps(starts, order):
        schedule = {"name": "exp", "base_lr": 0.1, "gamma": 0.5}
        optimisers = [nn.Adam(schedule) for _ in range(2)]
        results = called(model, starts, order)
        cost = sum(ng.sum(ng.square(results[n] - n)) for n in order)
        built = {n: optimisers[n](cost) for n in order if n < 2}
        return [built[0], built[1]]

    def losses(transformer, steps, sequence):
        return [transformer.computation(steps[n])() for n in sequence]

    first, trained = reference(), steps(TRAINED, (0, 1, 2))
    losses(first, trained, (0, 0, 1))
    save(path, trained, first)
    resumed = steps(UNTRAINED, (2, 1, 0))
    got = losses(restore(path, resumed, reference()), resumed, (1, 0, 1, 0))
    np.testing.assert_allclose(got, losses(first, trained, (1, 0, 1, 0)), 1e-6)
