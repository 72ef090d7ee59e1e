"""Files as another writer could make them: changed, but with checksums that fit."""

import json

import pytest
from safetensors import safe_open

import ngraph_ir as ng
from ngraph_ir.saving.container import write_file


def contents(path):
    with safe_open(path, "numpy") as file:
        keys = file.keys()
        graph = json.loads(file.metadata()["ngraph_ir.graph"])
        return graph, {key: file.get_tensor(key) for key in keys}


def edit(path, change):
    graph, tensors = contents(path)
    change(graph)
    write_file(str(path), graph, tensors)


def refusal(read, path):
    with pytest.raises(ng.SavedFileError) as caught:
        read(path)
    assert path.name in str(caught.value)
    assert caught.value.reason in str(caught.value)
    return caught.value


def seeded(seed):
    return ng.transformers.make_transformer_factory("numpy", seed=seed)()
