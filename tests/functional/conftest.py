import pytest

import ngraph_ir as ng


@pytest.fixture
def on_numpy():
    """For what is settled before a back end sees the graph."""
    ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("numpy"))
    yield
    ng.transformers.set_transformer_factory(None)


@pytest.fixture
def compiles(transformer_factory, monkeypatch):
    """A list that gets an entry whenever a program is compiled."""
    kind, graphs = type(transformer_factory()), []
    compile_graph = kind._compile

    def counted(self, graph, *args):
        graphs.append(graph)
        return compile_graph(self, graph, *args)

    monkeypatch.setattr(kind, "_compile", counted)
    return graphs
