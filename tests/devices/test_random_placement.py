import pytest

import ngraph_ir as ng

from .placed_graphs import PlacedGraph
from .support import assert_same, check, make


def seeds(quick, end):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, end))]


def tolerance_for(graph):
    """Ties share a gradient in fractions, which exact graphs do round."""
    return {"f4": 1e-4, "f8": 1e-8}.get(graph.dtype.str[1:], 0)


def compare(seed, device):
    graph = PlacedGraph(seed)
    options = {"threads": 1 + seed % 5, "bucket_bytes": [1, 512, 2**22][seed % 3]}
    check(graph.results, graph.feeds, device, tolerance_for(graph), **options)


@pytest.mark.parametrize("seed", seeds(60, 500))
def test_any_placement_gives_the_values_of_one_device(seed):
    compare(seed, "numpy")


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_any_placement_gives_them_on_native_devices(seed):
    compare(seed, "cpu")


@pytest.mark.parametrize("seed", seeds(0, 40))
def test_any_placement_gives_them_at_other_lengths(seed):
    graph = PlacedGraph(seed)
    graph.unset_lengths()
    f, oracle = (make(x).computation(graph.results, *graph.feeds) for x in ("hetr", "numpy"))
    for values in map(graph.cropped_feeds, (5, None, 1)):
        try:
            expected = oracle(*values)
        except ng.GraphError as error:  # Slices and indices may not fit the shorter axes.
            with pytest.raises(type(error)):
                f(*values)
        else:
            assert_same(f(*values), expected, tolerance_for(graph))
