"""Ways to copy a built program. A copy that kept a count of the original would not run."""

import copy
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import ngraph_ir as ng


def _transformer():
    return ng.transformers.make_transformer_factory("numpy", start_from="initial")()


def _with(built, results, parameters, variables):
    other = copy.copy(built)
    other.results, other._keys = results, dict(zip(parameters, built._keys.values(), strict=True))
    other.state = dict(zip(variables, built.state.values(), strict=True))
    return other


def substituted(built):
    fresh = {
        op: ng.placeholder(op.axes, op.dtype)
        for op, key in built._keys.items()
        if isinstance(key, int)
    }
    parameters = [fresh.get(op, op) for op in built.parameters]
    return _with(built, ng.substitute(built.results, fresh), parameters, built.state)


def pickled(built):
    parts = built.results, built.parameters, list(built.state)
    with _transformer().as_source():
        return _with(built, *pickle.loads(pickle.dumps(parts)))


def saved(built):
    with TemporaryDirectory() as folder, mock.patch("os.fsync"):
        transformer = _transformer()
        graph = ng.computation([*built.results, *built.state], *built.parameters)
        ng.save(Path(folder, "graph"), graph, transformer)
        loaded = ng.load(Path(folder, "graph"), transformer)
    count = len(built.results)
    return _with(built, loaded.results[:count], loaded.parameters, loaded.results[count:])


COPIES = [substituted, pickled, saved]


def under_jit(built, bound, free):
    """The results of a program that neither writes nor draws."""
    transformer = _transformer()
    for variable, value in built.state.items():
        transformer.set(variable, value)

    def function(*tensors):
        return ng.substitute(built.results, dict(zip(built.parameters, tensors, strict=True)))

    pairs = zip(built.parameters, built.arguments(bound), strict=True)
    tensors = [ng.tensor(value, op.axes.names, op.dtype) for op, value in pairs]
    results = ng.jit(function, free=list(free), transformer=transformer)(*tensors)
    return [each.numpy() for each in results]
