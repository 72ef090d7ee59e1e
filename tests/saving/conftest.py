import pytest

import ngraph_ir as ng


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def reference():
    """Makes numpy transformers, for tests that are about files and not about kernels."""
    factory = ng.transformers.make_transformer_factory("numpy")
    ng.transformers.set_transformer_factory(factory)
    yield factory
    ng.transformers.set_transformer_factory(None)


@pytest.fixture
def round_trip(path, reference):
    def saved_and_loaded(graph, transformer=None, **options):
        ng.save(path, graph, transformer, **options)
        return ng.load(path)

    return saved_and_loaded
