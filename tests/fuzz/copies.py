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
