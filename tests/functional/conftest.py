import pytest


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
